"""Search for a policy on the first part of a history, and test it on the rest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from polars import col

from queuewise.config import SimulationSettings, WeightedSettings
from queuewise.config.machine import Multifactor
from queuewise.errors import SimulationError
from queuewise.simulation.policies.choosing import default_policy, recipes
from queuewise.simulation.studies.comparison import Comparison, compare, prepare
from queuewise.simulation.studies.selection import Selection
from queuewise.threads import Spread, on_all_threads

SEARCHED_SHARE = 0.7
LEAST_JOBS = 100
_MOST_JOBS_SEARCHED = 200_000
_FINALISTS, _JITTERED_RUNS = 16, 4
# The longest wait must be fair in each of these. A threshold that suits the busiest is too lax for a quiet one.
_PERIODS = 3
_MOST_TRADE_OFFS = 6
# The weights of wait, run time and size.
_ORDERS = ((0, 1, 0), (0, 1, 0.5), (0, 1, 1), (0.5, 1, 0.5))
# Of the baseline's longest wait.
_STARVED_SHARES = (0.1, 0.25, 0.5, 0.75)
_EXPRESS_SECONDS = (0, 5, 30, 150)
# Of the site's largest weight: the size's weight, whether it favours small jobs, and whether it is relative to time.
_SIZES = (
    (0, False, False),
    *itertools.product((0.3, 3, 30), (True, False), [False]),
    *itertools.product((100, 1000, 10_000, 100_000), [False], [True]),
)
_AGES = (0.1, 1, 10)


class Candidate(NamedTuple):
    policy: str = "easy"
    estimates: str = "limit"
    weights: WeightedSettings | None = None
    multifactor: Multifactor | None = None


class Tuning(NamedTuple):
    summary: pl.DataFrame
    """The rows `baseline` and `tuned`, on the jobs that were held back."""
    baseline: Candidate
    best: Candidate
    trade_off: pl.DataFrame
    """Candidates that none beats in both slowdown and longest wait. Figures are shares of the baseline's."""
    searched_jobs: int
    candidates: int
    logged_wait_seconds: float | None
    """The logged mean wait of the jobs that were held back."""


def tune(
    selection: Selection,
    settings: SimulationSettings,
    max_wait_factor: float,
    spread: Spread = on_all_threads,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Tuning:
    """The least slowdown whose longest wait should stay within `max_wait_factor` times the baseline's."""
    early, whole = _split(selection)
    baseline = Candidate(default_policy(selection.machine), multifactor=selection.machine.multifactor)

    def shares(jobs: Selection, candidates: Sequence[Candidate], task: str) -> pl.DataFrame:
        measure, figures = partial(_figures, jobs, settings, _PERIODS if jobs is not whole else 1), []
        for one in spread(measure, [baseline, *candidates]):
            figures.append(one)
            progress(task, len(figures), len(candidates) + 1)
        ratios = np.array(figures)[1:] / figures[0]
        return pl.DataFrame({"slowdown": ratios[:, 0], "longest": ratios[:, 1:].max(axis=1)})

    # A policy sees only the wait since a job's hold ended.
    in_queue = _replay(early, settings, baseline).starts[baseline.policy] - early.jobs["arrival"].to_numpy()
    longest_hours = int(in_queue[early.jobs["reported"].to_numpy()].max()) / 3600
    if baseline.multifactor:
        candidates = list(dict.fromkeys(_weights(baseline.multifactor, longest_hours, early)))
    else:
        candidates = list(_orders(longest_hours, selection.jobs["predicted_seconds"].count() > 0))
    found = shares(early, candidates, "Searching").with_row_index("place")
    is_fair = col("longest") <= max_wait_factor
    finalists = found.filter(is_fair).sort("slowdown", "place").head(_FINALISTS)
    chosen = [candidates[place] for place in finalists["place"]]
    # One replay favours whichever candidate was lucky in its ties.
    again = [shares(early.jittered(seed), chosen, "Confirming") for seed in range(_JITTERED_RUNS)]
    means = (
        pl.concat([finalists, *(runs.with_columns(finalists["place"]) for runs in again)], how="diagonal")
        .group_by("place")
        .mean()
    )
    winner = means.filter(is_fair, col("slowdown") < 1).sort("slowdown", "place")["place"].head(1)
    best = candidates[winner[0]] if len(winner) else baseline

    front = found.sort("longest", "slowdown").filter(
        col("slowdown") < col("slowdown").cum_min().shift(fill_value=np.inf)
    )
    front = front[np.unique(np.linspace(0, front.height - 1, _MOST_TRADE_OFFS).round().astype(int))]
    front = (
        pl.concat([front, found.filter(col("place").is_in(winner.implode()))]).unique("place").sort("longest", "place")
    )
    listed = [candidates[place] for place in front["place"]]
    held_back = shares(whole, listed, "Testing")
    trade_off = pl.DataFrame(
        {
            "chosen": [one == best for one in listed],
            **{
                f"{name}_factor_{part}": rows[column]
                for part, rows in (("searched", front), ("held_back", held_back))
                for name, column in (("slowdown", "slowdown"), ("max_wait", "longest"))
            },
            "policy": [one.policy for one in listed],
            "estimates": [one.estimates for one in listed],
            "weighted": [one.weights and msgspec.structs.asdict(one.weights) for one in listed],
            "multifactor": [one.multifactor and msgspec.structs.asdict(one.multifactor) for one in listed],
        }
    )
    summary = pl.concat(_replay(whole, settings, one).summary for one in (baseline, best))
    summary = summary.select(pl.Series("scenario", ["baseline", "tuned"]), pl.all())
    logged = whole.jobs.select(col("queued_seconds").filter("reported").clip(0).mean()).item()
    return Tuning(summary, baseline, best, trade_off, early.jobs.height, len(candidates), logged)


def _replay(selection: Selection, settings: SimulationSettings, candidate: Candidate) -> Comparison:
    settings = msgspec.structs.replace(settings, weighted=candidate.weights or settings.weighted)
    selection = replace(
        selection, machine=msgspec.structs.replace(selection.machine, multifactor=candidate.multifactor)
    )
    return compare(selection, prepare(selection, settings, candidate.estimates), recipes([candidate.policy]))


def _figures(selection: Selection, settings: SimulationSettings, periods: int, candidate: Candidate) -> list[float]:
    """The slowdown, and the longest wait of each period."""
    done = _replay(selection, settings, candidate)
    waits = done.times_of(candidate.policy, "reported").filter("reported")["wait_seconds"].to_numpy()
    return [
        done.summary["mean_bounded_slowdown"].item(),
        *(part.max(initial=1) for part in np.array_split(waits, periods)),
    ]


def _split(selection: Selection) -> tuple[Selection, Selection]:
    """The search never sees the later jobs. The test replays all, so that its machine does not start empty."""
    jobs, reported = selection.jobs, selection.jobs["reported"].arg_true()
    if len(reported) < LEAST_JOBS:
        raise SimulationError(f"Tuning takes at least {LEAST_JOBS} jobs, and there are {len(reported):,}.")
    border = reported[int(len(reported) * SEARCHED_SHARE)]
    last_reported = reported[int(len(reported) * SEARCHED_SHARE) - 1]
    early = jobs.head(border)[max(0, last_reported + 1 - _MOST_JOBS_SEARCHED) :]
    later = jobs.with_columns(col("reported") & (pl.int_range(pl.len()) >= border))
    return replace(selection, jobs=early), replace(selection, jobs=later)


def _orders(longest_hours: float, has_predictions: bool) -> Iterator[Candidate]:
    estimates = ("limit", "last-2", "predicted")[: 2 + has_predictions]
    yield from (Candidate(policy, source) for policy in ("easy", "sjbf") for source in estimates)
    # Reservations by the limits keep the longest wait in check, so predictions mostly just order the queue.
    beliefs = [("limit", "estimate"), ("last-2", "estimate"), *[("limit", "predicted")] * has_predictions]
    for (source, order_by), order, share, express, backfill in itertools.product(
        beliefs, _ORDERS, _STARVED_SHARES, _EXPRESS_SECONDS, ("order", "shortest")
    ):
        given = dict(zip(("wait", "run", "size"), order, strict=True)) | {"order_by": order_by, "backfill": backfill}
        hours = float(f"{max(share * longest_hours, 0.01):.2g}")
        yield Candidate(
            "weighted",
            source,
            msgspec.convert(given | {"starved_hours": hours, "express_seconds": express}, WeightedSettings),
        )


def _weights(given: Multifactor, longest_hours: float, selection: Selection) -> Iterator[Candidate]:
    """Fair share, queues and QOS say whom the site wants to serve, so their weights stay."""
    scale = max(given.age, given.size, given.fair_share, given.queue, given.qos, 1000)
    longest_limit_hours = min(math.ceil(selection.jobs.select(col("limit_seconds").max()).item() / 3600), 720)
    windows = given.backfill_window_hours, max(given.backfill_window_hours, longest_limit_hours)
    max_ages = given.max_age_hours, math.ceil(longest_hours * 30) / 60
    for (size, favor_small, relative), age, max_age, window in itertools.product(_SIZES, _AGES, max_ages, windows):
        # Slurm's priorities have 32 bits.
        weights = {"age": min(round(age * scale), 2**30), "size": min(round(size * scale), 2**30)}
        others = {"favor_small": favor_small, "size_relative_to_time": relative, "backfill": True}
        hours = {"max_age_hours": float(max_age), "backfill_window_hours": float(window)}
        yield Candidate("multifactor", multifactor=msgspec.structs.replace(given, **weights, **others, **hours))
