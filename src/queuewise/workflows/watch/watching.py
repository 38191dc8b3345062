"""Look at the running jobs, decide, and act. Each action is recorded before it begins."""

from __future__ import annotations

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from email.message import EmailMessage
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
from msgspec.structs import asdict, replace
from polars import col

from queuewise.errors import MailError, QueuewiseError, SchedulerError, SlowSchedulerError, UsageError
from queuewise.jobs.schema import INTEGER, TEXT, as_time
from queuewise.query.site import Site
from queuewise.query.source import Source, listed, refuse_filters
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.gpu_queue import cancel, gpu_nodes, job_details
from queuewise.readers.slurm.survey import survey
from queuewise.store.actions import Action, Attempt, Kind, as_frame
from queuewise.views.mail import idle_gpus as letters
from queuewise.workflows.digest.mailing import address_of, check_mail_settings, is_exempt, sending
from queuewise.workflows.monitoring.fetching import Monitor
from queuewise.workflows.watch import deciding
from queuewise.workflows.watch.deciding import Decision, Watched, allowed_seconds
from queuewise.workflows.watch.demand import demands, served_by
from queuewise.workflows.watch.evidence import Evidence

log = logging.getLogger(__name__)

_SLURM_TIMEOUT_SECONDS, _QOS_TIMEOUT_SECONDS = 60, 5
# A look that took longer than this is too old to cancel on.
_LONGEST_LAST_LOOK_SECONDS = 120
# Files get their times from the file server's clock.
_CLOCK_SLACK_SECONDS = 3600
_TAKEN = "Another run is acting on it."
_ROWS = pl.Schema(
    dict.fromkeys(("cluster", "job_id", "username", "name", "queue", "verdict"), TEXT)
    | dict.fromkeys(("gpus", "idle_gpus", "idle_seconds", "warnings"), INTEGER)
    | dict.fromkeys(("action", "reason", "waiting_job_id"), TEXT)
)


def watch(source: Source, *, dry_run: bool = False, actions: bool = False) -> pl.DataFrame:
    """Find the running jobs whose GPUs are idle or may be, and do what `[watch]` in the settings allows.

    A row's `action` is none, warned, cancelled or failed; in a `dry_run`, none, would_warn or would_cancel.
    With `actions`, it only lists what earlier runs have done.
    """
    if source.paths:
        raise UsageError("watch asks Slurm for the running jobs, so its Source may have no logs.")
    refuse_filters(source, "watch", but=("user", "account", "queue"))
    site = Site(source)
    if actions:
        return _recorded(site)
    will_act = site.settings.watch.warn and not dry_run
    check_mail_settings(site.settings.digest, will_act)
    if will_act:
        site.existing_store()
    run = _Run(site)
    queue = run.ask_slurm()
    if will_act:
        # This comes first, since it needs no Prometheus.
        run.tell_of_earlier_cancellations(queue)
    look = run.look(queue, _is_chosen(source))
    if will_act:
        rows = run.act(look)
    else:
        rows = [_row(one, "none" if one.action == "none" else f"would_{one.action}") for one in look.decisions]
    return pl.DataFrame(rows, _ROWS)


def _recorded(site: Site) -> pl.DataFrame:
    rows = as_frame(site.existing_store().actions.entries()).filter(_is_chosen(site.source))
    if site.source.cluster:
        rows = rows.filter(cluster=site.source.cluster)
    times = {"time": as_time("time"), "start": as_time("start")}
    return rows.with_columns(**times).rename({"start": "start_time"}).sort("time", maintain_order=True)


def _is_chosen(source: Source) -> pl.Expr:
    given = {"username": source.user, "account": source.account, "queue": source.queue}
    return pl.all_horizontal(True, *(col(name).is_in(listed(names)) for name, names in given.items() if names))


def _row(decision: Decision, action: str, reason: str | None = None) -> dict[str, Any]:
    own = {"cluster": decision.job.attempt.cluster, "action": action, "reason": reason or decision.reason}
    return decision.job._asdict() | decision._asdict() | own | {"warnings": decision.warnings + (action == "warned")}


class _Queue(NamedTuple):
    cluster: str
    seen_at: int
    jobs: pl.DataFrame
    """Those that wait, run or are suspended."""
    held: dict[Attempt, dict[str, Any]]
    """The jobs that have started, and are not ending."""


class _Look(NamedTuple):
    seen_at: int
    decisions: list[Decision]
    steps: dict[Attempt, int]
    """The last step in the record from which the decisions were made."""


class _Run:
    def __init__(self, site: Site) -> None:
        self._site, self._settings, self._mail = site, site.settings.watch, site.settings.digest
        self._slurm = Slurm(site.source.cluster, _SLURM_TIMEOUT_SECONDS, qos_timeout_seconds=_QOS_TIMEOUT_SECONDS)
        self._actions, self._began = site.store.actions, int(time.time())
        # This shows a missing address of Prometheus before Slurm is asked.
        Monitor(site, site.source.cluster)

    def ask_slurm(self) -> _Queue:
        seen = survey(self._slurm)
        if not seen.is_whole:
            log.warning("Slurm hides other users' jobs from this account. Run watch as an Operator.")
        jobs = seen.jobs.join(job_details(self._slurm), on="raw_id")
        held = jobs.filter(col("slurm_state").is_in(["RUNNING", "SUSPENDED"]), col("start_time").is_not_null())
        return _Queue(seen.cluster, seen.seen_at, jobs, {_attempt(job): job for job in held.iter_rows(named=True)})

    def look(self, queue: _Queue, is_chosen: pl.Expr) -> _Look:
        record = self._record(queue)
        past = deciding.by_attempt(record)
        rounds = {attempt.raw_id: deciding.latest_round(past.get(attempt, ())) for attempt in queue.held}
        held = queue.jobs.filter(col("raw_id").is_in(list(rounds))).with_columns(is_exempt=is_exempt(self._mail.exempt))
        monitor, idle_seconds = Monitor(self._site, queue.cluster), allowed_seconds("", self._settings)
        found = Evidence(monitor, held, queue.seen_at, idle_seconds).of(
            is_chosen, {raw_id: actions[0].time for raw_id, actions in rounds.items() if actions}
        )
        nodes = gpu_nodes(self._slurm) if found.height and self._settings.cancel else {}
        waiting = demands(queue.jobs, nodes)
        jobs = []
        for job in found.iter_rows(named=True):
            job.update(attempt=_attempt(job), name=job["name"] or "", waiting=served_by(job, waiting, nodes))
            job.update(address=address_of(job["username"], self._mail))
            jobs.append(Watched(*(job[name] for name in Watched._fields)))
        decisions = deciding.decide(jobs, record, self._settings, queue.seen_at, self._began)
        return _Look(queue.seen_at, decisions, {attempt: actions[-1].step for attempt, actions in past.items()})

    def act(self, look: _Look) -> list[dict[str, Any]]:
        """What fails for one user or job does not stop the others."""
        rows = {one.job.attempt: _row(one, "none") for one in look.decisions}
        by_user = defaultdict[str, list[Decision]](list)
        for decision in look.decisions:
            if decision.action == "warn":
                by_user[decision.job.username].append(decision)
        for decisions in by_user.values():
            rows |= self._warn(decisions, look)
        decisions, tried = look.decisions, set[Attempt]()
        while due := next((one for one in decisions if one.action == "cancel"), None):
            rows[due.job.attempt] = self._cancel(due)
            tried.add(due.job.attempt)
            # The place of a job that was spared, or could not be cancelled, goes to the next.
            rest = [one.job for one in look.decisions if one.is_ripe and one.job.attempt not in tried]
            record = self._actions.of([job.attempt for job in rest], or_since=self._began - _CLOCK_SLACK_SECONDS)
            decisions = deciding.decide(rest, record, self._settings, look.seen_at, self._began)
            rows |= {one.job.attempt: _row(one, "none") for one in decisions}
        return list(rows.values())

    def tell_of_earlier_cancellations(self, queue: _Queue) -> None:
        record = [one for one in self._record(queue) if one.attempt.cluster == queue.cluster]
        for actions in deciding.untold(record, set(queue.held), self._settings, queue.seen_at):
            self._tell(next(one for one in reversed(actions) if one.kind == "cancellation"), actions[-1].step)

    def _record(self, queue: _Queue) -> list[Action]:
        if not self._settings.warn:
            return []
        return self._actions.of(queue.held, or_since=queue.seen_at - deciding.NOTICE_SECONDS)

    def _warn(self, decisions: Sequence[Decision], look: _Look) -> dict[Attempt, dict[str, Any]]:
        """A user gets one mail for all their jobs."""
        rows, begun = {}, []
        for decision in decisions:
            intent = self._intent("warning", decision, look)
            grace_seconds = math.ceil((self._settings.warnings - decision.warnings) * self._settings.grace_minutes * 60)
            cancel_from = intent.time + grace_seconds if self._settings.cancel else None
            intent = replace(intent, number=decision.warnings + 1, cancel_from=cancel_from)
            if self._actions.begin(intent):
                begun.append((decision, intent))
            else:
                rows[intent.attempt] = _row(decision, "none", _TAKEN)
        if not begun:
            return rows
        warnings = [intent for _, intent in begun]
        problem = self._send(warnings, lambda values: letters.warning(values, self._settings, self._mail.sender))
        for decision, intent in begun:
            self._actions.finish(intent, problem)
            rows[intent.attempt] = _row(decision, "failed" if problem else "warned", problem)
        return rows

    def _cancel(self, earlier: Decision) -> dict[str, Any]:
        attempt = earlier.job.attempt
        try:
            look = self.look(self.ask_slurm(), col("raw_id") == attempt.raw_id)
        except QueuewiseError as error:
            return _row(earlier, "failed", f"The last look failed: {error}")
        decision = next((one for one in look.decisions if one.job.attempt == attempt), None)
        if decision is None or decision.action != "cancel":
            why = decision.reason if decision and decision.action == "none" else "It has worked or stopped meanwhile."
            return _row(decision or earlier, "none", f"A last look has spared it. {why}")
        if time.time() - look.seen_at > _LONGEST_LAST_LOOK_SECONDS:
            return _row(decision, "failed", f"The last look took over {_LONGEST_LAST_LOOK_SECONDS} s, and is stale.")
        intent = replace(self._intent("cancellation", decision, look), waiting_job_id=decision.waiting_job_id)
        if not self._actions.begin(intent):
            return _row(decision, "none", _TAKEN)
        try:
            cancel(self._slurm, decision.job.job_id, attempt.raw_id, decision.job.uid)
        except SlowSchedulerError as error:
            # Slurm may still carry it out, so the outcome stays unknown.
            return _row(decision, "failed", str(error))
        except SchedulerError as error:
            self._actions.finish(intent, str(error))
            return _row(decision, "failed", str(error))
        self._tell(self._actions.finish(intent, None), intent.step)
        return _row(decision, "cancelled")

    def _tell(self, cancellation: Action, last_step: int) -> None:
        intent = replace(cancellation, kind="notice", step=last_step + 1, time=int(time.time()), outcome="unknown")
        if self._actions.begin(intent):
            problem = self._send([cancellation], lambda values: letters.notice(values[0], self._mail.sender))
            self._actions.finish(intent, problem)
            if problem:
                log.warning(
                    "%s has not been told that job %s was cancelled. %s", intent.username, intent.job_id, problem
                )

    def _intent(self, kind: Kind, decision: Decision, look: _Look) -> Action:
        job, now = decision.job, int(time.time())
        return Action(
            attempt=job.attempt,
            step=look.steps.get(job.attempt, 0) + 1,
            kind=kind,
            time=now,
            job_id=job.job_id,
            username=job.username,
            account=job.account,
            queue=job.queue,
            name=job.name,
            run_seconds=job.run_seconds + now - look.seen_at,
            idle_seconds=job.idle_seconds or 0,
            allowed_seconds=allowed_seconds(job.comment, self._settings),
            address=job.address,
        )

    def _send(self, actions: Sequence[Action], write: Callable[[list[dict[str, Any]]], EmailMessage]) -> str | None:
        """Return what went wrong, if the server has not taken the mail."""
        cluster = actions[0].attempt.cluster
        zone = ZoneInfo(self._site.zone_of(cluster)[0])
        values = [
            asdict(one) | {"cluster": cluster, "moment": datetime.fromtimestamp(one.cancel_from or one.time, zone)}
            for one in actions
        ]
        try:
            with sending(self._mail) as send:
                refusal = send(write(values))
        except MailError as error:
            return str(error)
        return refusal and f"The mail to {actions[0].address} was refused: {refusal}"


def _attempt(job: dict[str, Any]) -> Attempt:
    return Attempt(job["cluster"], job["raw_id"], int(job["start_time"].timestamp()))
