"""How good predictions were."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.prediction.bounds import KEPT_TO_LIMIT
from queuewise.prediction.forecast import SHORTEST_LIMIT_SECONDS
from queuewise.prediction.history import NO_LIMIT

OURS = "queuewise"
IS_LOWERED = col("limit_seconds_suggested") < col("limit_seconds")
# A job that timed out would have run on, however short its run looks.
OUTRAN = (col("run_seconds") > col("limit_seconds_suggested")) | col("timed_out").fill_null(False)
WAIT_METHODS = {OURS: "wait_seconds_predicted", "recent median": "recent_wait"}
SCORES = pl.Schema(
    {
        **dict.fromkeys(("target", "method", "features", "metric"), pl.String()),
        **{"value": pl.Float64(), "test_jobs": pl.Int64(), "training_jobs": pl.Int64()},
    }
)
Metrics = dict[str, float | None]


class Score(NamedTuple):
    target: str
    method: str
    metrics: Metrics
    test_jobs: int
    training_jobs: int | None = None
    features: str | None = None


def as_rows(scores: Iterable[Score]) -> pl.DataFrame:
    rows = [
        (score.target, score.method, score.features, metric, value, score.test_jobs, score.training_jobs)
        for score in scores
        for metric, value in score.metrics.items()
    ]
    return pl.DataFrame(rows, schema=SCORES, orient="row").fill_nan(None)


def regression(actual: pl.Series, predicted: pl.Series) -> Metrics:
    error = col("predicted") - col("actual")
    mse, spread = (error**2).mean(), col("actual").var(ddof=0)
    both = pl.DataFrame({"actual": actual, "predicted": predicted}).cast(pl.Float64)
    return both.select(mae=error.abs().mean(), mse=mse, r2=pl.when(spread > 0).then(1 - mse / spread)).row(
        0, named=True
    )


def classification(failed: pl.Series, predicted: pl.Series) -> Metrics:
    found: Metrics = {"accuracy": int((failed == predicted).sum()) / len(failed)}
    for name, actual, said in (("completed", ~failed, ~predicted), ("failed", failed, predicted)):
        right, cases, claims = (int(flags.sum()) for flags in (actual & said, actual, said))
        found[f"precision_{name}"] = right / claims if claims else None
        found[f"recall_{name}"] = right / cases if cases else None
        found[f"f1_{name}"] = 2 * right / (cases + claims) if cases + claims else None
    return found


def chance(happened: pl.Series, probability: pl.Series) -> Metrics:
    """PR-AUC is the average precision, which for a guess equals the rate."""
    both = pl.DataFrame({"happened": happened, "probability": probability}).cast(pl.Float64)
    steps = (
        both.group_by("probability")
        .agg(cases=col("happened").sum(), jobs=pl.len())
        .sort("probability", descending=True)
    )
    area = (col("cases") * col("cases").cum_sum() / col("jobs").cum_sum()).sum() / col("cases").sum()
    rest = both.select(brier=((col("probability") - col("happened")) ** 2).mean(), rate=col("happened").mean())
    return {"pr_auc": steps.select(area).item(), **rest.row(0, named=True)}


def score_all(jobs: pl.DataFrame, training_jobs: int) -> Iterator[Score]:
    """Ours and the baselines, for each target that these test jobs tell of."""
    for score in (*score_outcomes(jobs), *score_waits(jobs, WAIT_METHODS)):
        yield score._replace(training_jobs=training_jobs) if score.method == OURS else score


def score_outcomes(jobs: pl.DataFrame) -> Iterator[Score]:
    def told(*names: str) -> pl.DataFrame:
        return jobs.drop_nulls(names)

    def scored(target: str, method: str, metrics: Metrics, some: pl.DataFrame) -> Score:
        return Score(target, method, metrics, some.height)

    for method, name in ((OURS, "run_seconds_predicted"), ("last-2", "last_two")):
        yield scored("run_seconds", method, regression(jobs["run_seconds"], jobs[name]), jobs)
    if (some := jobs.filter(col("limit_seconds") != NO_LIMIT)).height:
        yield scored("run_seconds", "request", regression(some["run_seconds"], some["limit_seconds"]), some)
        yield scored("limit_seconds", OURS, _limits(some), some)
    if (some := told("limit_seconds_soft")).height:
        yield scored("limit_seconds_soft", OURS, _soft_limits(some), some)
    if (some := told("busy_cpus", "cpus_predicted")).height:
        for method, name in ((OURS, "cpus_predicted"), ("request", "size")):
            yield scored("cpus_used", method, regression(some["busy_cpus"], some[name]), some)
    if (some := told("memory_bytes_suggested").filter(col("memory_used_bytes").is_not_null() | "out_of_memory")).height:
        yield scored("memory_bytes", OURS, _memory(some), some)
    if (some := told("failed", "failure_probability")).height:
        for method, name in ((OURS, "failure_probability"), ("last outcome", "last_failed")):
            metrics = chance(some["failed"], some[name]) | classification(some["failed"], some[name] > 0.5)
            yield scored("failure", method, metrics, some)
    for target, outcome in (("timeout", "timed_out"), ("out_of_memory", "out_of_memory")):
        some = told(outcome, f"{target}_probability")
        # Where the log never tells this end apart, only the few jobs at a special risk get a chance of it.
        if some.height and (some[outcome].any() or some.height == jobs[outcome].count()):
            yield scored(target, OURS, chance(some[outcome], some[f"{target}_probability"]), some)


def score_waits(jobs: pl.DataFrame, methods: Mapping[str, str], target: str = "wait_seconds") -> Iterator[Score]:
    """On the jobs for which each method's column has a value. If we gave no job a start, our scores are null."""
    started, wait = jobs.drop_nulls("queued_seconds"), col("queued_seconds")
    some = started.drop_nulls([*methods.values()])
    if some.is_empty() and target == "wait_seconds":
        some = started
    for method, name in methods.items() if some.height else ():
        errors = {"log_mae": (col(name).log1p() - wait.log1p()).abs().mean(), "mae": (col(name) - wait).abs().mean()}
        if method == OURS:
            errors["coverage"] = (wait <= col("wait_seconds_upper")).mean()
            errors["unknown"] = pl.lit(started["wait_seconds_upper"].null_count() / started.height)
        yield Score(target, method, some.select(**errors).row(0, named=True), some.height)


def _limits(jobs: pl.DataFrame) -> Metrics:
    cut, work = col("run_seconds") > col("limit_seconds_suggested"), col("run_seconds") * col("size").cast(pl.Float64)
    return jobs.select(
        exceeded=cut.filter(KEPT_TO_LIMIT).mean(),
        **_of_the_lowered(IS_LOWERED, OUTRAN),
        exceeded_core_hours=(work * cut).filter(KEPT_TO_LIMIT).sum() / work.filter(KEPT_TO_LIMIT).sum(),
        given_back=_given_back(col("limit_seconds_suggested"), col("limit_seconds")),
    ).row(0, named=True)


def _soft_limits(jobs: pl.DataFrame) -> Metrics:
    soft = col("limit_seconds_soft").clip(lower_bound=SHORTEST_LIMIT_SECONDS)
    is_lowered, needs_more = soft < col("limit_seconds"), col("run_seconds") > soft
    kept = pl.when(needs_more).then("limit_seconds").otherwise(soft)
    return jobs.select(
        **_of_the_lowered(is_lowered, needs_more), given_back=_given_back(kept, col("limit_seconds"))
    ).row(0, named=True)


def _memory(jobs: pl.DataFrame) -> Metrics:
    suggested, asked = col("memory_bytes_suggested"), col("memory_bytes")
    overflows = (col("memory_used_bytes") > suggested) | col("out_of_memory").fill_null(False)
    return jobs.select(
        exceeded=(col("memory_used_bytes") > suggested).mean(),
        **_of_the_lowered((suggested < asked).fill_null(True), overflows),
        given_back=_given_back(suggested, asked),
    ).row(0, named=True)


def _of_the_lowered(is_lowered: pl.Expr, needs_more: pl.Expr) -> dict[str, pl.Expr]:
    return {"lowered": is_lowered.sum(), "exceeded_when_lowered": needs_more.filter(is_lowered).mean()}


def _given_back(new: pl.Expr, old: pl.Expr) -> pl.Expr:
    """The share of all that was asked for. A request that is raised takes nothing away from it."""
    return (old - new).clip(lower_bound=0).cast(pl.Float64).sum() / old.cast(pl.Float64).sum()
