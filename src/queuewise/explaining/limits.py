"""The limits of a QOS or an association: which one a reason names, what it is set to, and how much of it is in use.

Slurm has over a hundred such reasons, whose names are put together from an owner, a resource and a scope.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from queuewise.explaining.words import JOB, Facts, Job
from queuewise.jobs import units
from queuewise.jobs.live_queue import Limit, Limits, LiveQueue, amounts_held

KEYS = ("reason", "username", "uid", "account", "qos", "queue", "resources", "licenses", "limit_seconds")

# Each with the start of its name in Slurm's lists, and what we call it.
_RESOURCES = {
    "cpu": ("cpu", "CPU"),
    "mem": ("mem", "memory"),
    "memory": ("mem", "memory"),
    "node": ("node", "node"),
    "gres": ("gres/", "GPU or other generic resource"),
    "license": ("license/", "license"),
    "bb": ("bb/", "burst buffer"),
    "billing": ("billing", "billing unit"),
    "energy": ("energy", "energy"),
    "unknown": ("", "tracked resource"),
}
_UNCOUNTABLE = ("memory", "energy", "burst buffer")
_REASON = re.compile(
    rf"(Assoc|QOS|)(Grp|Max|Min)((?i:{'|'.join(_RESOURCES)})|SubmitJob|Job|Wall)(?:s|Duration)?(RunMin|Min|)(?:s|utes)?"
    r"(?:Per(Job|Node|User|Account))?(?:Limit|NotSatisfied)?"
)
_WHOSE = {"User": "each user's", "Account": "each account's"}


class NamedLimit(NamedTuple):
    owner: str
    """QOS or association."""
    bound: str
    """Grp, Max or Min."""
    subject: str
    """A key of _RESOURCES, or job, submitjob or wall."""
    minutes: str
    """Min for a resource times the minutes used, RunMin for it times the minutes that are left, or empty."""
    scope: str
    """Job, Node, User or Account; empty for all the owner's jobs together."""

    @property
    def key(self) -> str:
        """The controller's name for it."""
        what = {"job": "Jobs", "submitjob": "SubmitJobs", "wall": "Wall"}.get(self.subject, "TRES")
        return self.bound + what + (self.minutes and f"{self.minutes}s") + (self.scope and f"P{self.scope[0]}")

    @property
    def name(self) -> str:
        """sacctmgr's name for it."""
        return f"{self.key[:-2]}Per{self.scope}" if self.scope else self.key

    @property
    def is_per_job(self) -> bool:
        return self.scope in ("Job", "Node")

    @property
    def is_budget(self) -> bool:
        return not self.is_per_job and (self.minutes == "Min" or self.subject == "wall")

    @property
    def comes_free(self) -> bool:
        """Whether a job gets under it as running jobs end."""
        return not (self.is_per_job or self.is_budget)

    @property
    def in_words(self) -> str:
        owner = "QOS" if self.owner == "QOS" else "account"
        if self.bound == "Min":
            return f"It cannot start, as it is below its QOS's minimum for {self.counted()}"
        if self.is_per_job:
            return f"It cannot start, as it is above its {owner}'s limit on {self.counted()}"
        return f"It waits because of its {owner}'s limit on {self.counted()}"

    @property
    def remedy(self) -> str:
        if self.is_budget:
            return "A smaller job may still fit. Otherwise use another account or QOS, or ask the staff for more."
        if self.comes_free:
            return "It can start when enough of the running jobs under that limit have ended."
        if self.subject == "wall":
            return f"If it can finish in that time, lower its limit with `scontrol update jobid={JOB} timelimit=TIME`."
        return f"Cancel it with `scancel {JOB}`, and submit it again with a request that fits, or with another QOS."

    def counted(self, resource: str = "") -> str:
        """Say what it counts, of this very resource if that is known."""
        whose = _WHOSE.get(self.scope, "its")
        if self.subject in ("job", "submitjob"):
            jobs = "running jobs" if self.subject == "job" else "running and waiting jobs"
            return f"{whose} {jobs}" if self.scope else f"the number of {jobs}"
        if self.subject == "wall":
            return "each job's time limit" if self.is_per_job else "the run time that its jobs may use up"
        noun = _noun(resource) if resource else _RESOURCES[self.subject][1]
        if self.minutes:
            noun = f"{noun} minutes"
        elif noun not in _UNCOUNTABLE:
            noun = noun.replace("GPU or", "GPUs or") + "s"
        if self.is_per_job:
            return f"the {noun} of each job" + (" on each node" if self.scope == "Node" else "")
        if self.minutes:
            use = "jobs may use up" if self.minutes == "Min" else "running jobs have left"
            return f"the {noun} that {whose} {use}"
        return f"the {noun} that {whose} running jobs hold"


def limit_named(reason: str) -> NamedLimit | None:
    if not (found := _REASON.fullmatch(reason)):
        return None
    owner, bound, subject, minutes, scope = found.groups("")
    return NamedLimit(
        "association" if owner == "Assoc" else "QOS",
        bound,
        subject.lower(),
        minutes,
        "Job" if bound == "Min" else scope,
    )


def limit_facts(queue: LiveQueue, job: Job) -> Facts:
    """Several owners may set a limit of one kind. Describe the one that the job is furthest over."""
    named = limit_named(job["reason"])
    assert named
    prefix = _RESOURCES.get(named.subject, ("",))[0]
    found = [
        (owner, limit, _asked(named, limit.resource, job))
        for owner, limits in _owners(named, queue, job)
        for limit in limits.get(named.key, ())
        if limit.resource.startswith(prefix)
    ]
    if not found:
        return Facts([f"Slurm does not show us the value of that limit ({named.name})."])
    owner, limit, asked = max(found, key=lambda one: _excess(named, *one[1:]))
    value, wanted = _amount(named, limit, limit.value), _amount(named, limit, asked or 0)
    verb = "sets a minimum for" if named.bound == "Min" else "limits"
    to = "of" if named.bound == "Min" else "to"
    sentences = [f"{owner} {verb} {named.counted(limit.resource)} {to} {value} ({named.name})."]
    if named.is_per_job:
        return Facts([*sentences, f"This job asks for {wanted}."] if asked is not None else sentences)
    use = f"The use is now {_amount(named, limit, limit.used or 0)}"
    sentences.append(f"{use}." if asked is None else f"{use}, and this job would add {wanted}.")
    if (asked or 0) > limit.value:
        sentences.append("The job alone is over the limit, so it cannot start as it is.")
        return Facts(sentences, named._replace(scope="Job", subject="").remedy, math.inf)
    return Facts([*sentences, *_renewal(queue)] if named.is_budget else sentences)


def _owners(named: NamedLimit, queue: LiveQueue, job: Job) -> Iterator[tuple[str, Limits]]:
    accounting, partitions = queue.accounting, (job["queue"] or "").split(",")
    if named.owner == "association":
        if own := accounting.own(job["account"], job["username"], partitions[0]):
            yield f"For {job['username']}, the account {job['account']}", own.limits
        for account, association in accounting.accounts_from(job["account"]):
            above = "" if account == job["account"] else f", which {job['account']} belongs to,"
            yield f"The account {account}{above}", association.limits
        return
    owners = {name: f"The QOS {name}" for name in (job["qos"] or "").split(",")}
    for partition in partitions:
        name = queue.partitions.get(partition, {}).get("qos", "")
        owners.setdefault(name, f"The QOS {name} of the partition {partition}")
    for name, owner in owners.items():
        if qos := accounting.qos.get(name):
            by_scope = {"User": qos.of_users.get(job["uid"], {}), "Account": qos.of_accounts.get(job["account"], {})}
            yield owner, by_scope.get(named.scope, qos.limits)


def _asked(named: NamedLimit, resource: str, job: Job) -> float | None:
    """Return what the job counts for against the limit, or None if squeue does not show that."""
    minutes = job["limit_seconds"] / 60 if job["limit_seconds"] else None
    if named.subject in ("job", "submitjob"):
        return 1
    if named.subject == "wall":
        return minutes
    held = amounts_held(job["resources"] or "")
    amount = held.get(resource, 0 if named.bound == "Min" else None)
    if amount is None or (named.minutes and not minutes):
        return None
    return (
        amount * (minutes if minutes and named.minutes else 1) / (held.get("node", 1) if named.scope == "Node" else 1)
    )


def _excess(named: NamedLimit, limit: Limit, asked: float | None) -> float:
    if named.bound == "Min":
        return limit.value - (asked or 0)
    return -math.inf if asked is None else ((limit.used or 0) + asked + 1e-9) / max(limit.value, 1e-9)


def _noun(resource: str) -> str:
    kind, _, name = resource.partition("/")
    if name.startswith("gpu"):
        return f"{name.partition(':')[2]} GPU".strip()
    if kind == "license":
        return f"{name} license"
    return _RESOURCES[kind][1] if kind in _RESOURCES and kind != "gres" else f"{name or kind} unit"


def _amount(named: NamedLimit, limit: Limit, amount: float) -> str:
    if named.subject == "wall":
        return units.duration(60 * amount)
    if limit.resource == "mem" or limit.resource.startswith("bb/"):
        return units.size(amount * units.MIB) + (" minutes" if named.minutes else "")
    return units.number(round(amount))


def _renewal(queue: LiveQueue) -> Iterator[str]:
    yield "What running jobs may still use can count as well."
    if (period := queue.settings.get("priorityusageresetperiod", "NONE")) not in ("NONE", "NOW"):
        yield f"Slurm resets the use {period.lower()}."
    if (half_life := queue.settings.get("prioritydecayhalflife", "")).strip("0:-"):
        yield f"Past use halves every {half_life}, unless a QOS is exempt."
