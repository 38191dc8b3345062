"""Predictions and their scores in plain words."""

from __future__ import annotations

import math
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.jobs import units
from queuewise.prediction.evaluation import Trial
from queuewise.prediction.forecast import LITTLE_HISTORY, NEW_USER
from queuewise.prediction.live import Answer, Grounds
from queuewise.prediction.peers import PEERS
from queuewise.prediction.sweep import RECENT_JOBS

_NOTABLE_RISK, _NOTABLE_FAILURE = 0.05, 0.2
_LEAST_RUNS, _OVERRUN = 3, 1.01
_FALLBACKS = {
    NEW_USER: "Fallback: none of your jobs has ended here yet, so this rests on other users' jobs.",
    LITTLE_HISTORY: "Fallback: there is no trained model, so this rests on simple rules.",
}


def in_words(answer: Answer, brief: bool = False) -> Iterator[str]:
    """`brief` leaves out cores, memory and failure, unless they are a notable risk."""
    figures, request = answer.figures, answer.request
    limit, suggested = request["limit_seconds"], figures["limit_seconds_suggested"]
    yield f"Run time: about {units.span(figures['run_seconds_predicted'])}, of a limit of {units.span(limit)}."
    if usual := _usual_run_beyond_limit(answer):
        yield (
            f"Time limit: it may be too short. Your jobs of this name typically run for {units.span(usual)}, "
            "and these figures are for a shorter run."
        )
    elif suggested < limit and answer.lately_timed_out:
        yield "Time limit: keep it. A job of this name has just run out of time."
    elif suggested < limit:
        yield f"Time limit: --time={units.duration(suggested)} should be enough, if this job is like your others."
    else:
        yield "Time limit: keep it. The history does not show that less is safe."
    if figures["wait_seconds_upper"] == 0:
        yield "Start: at once, in 9 cases of 10."
    elif figures["wait_seconds_upper"] is not None:
        typical, upper = (units.span(figures[f"wait_seconds_{name}"]) for name in ("predicted", "upper"))
        when = f"after about {typical} in the queue" if figures["wait_seconds_predicted"] else "probably at once"
        yield f"Start: {when}, and within {upper} in 9 cases of 10."
    if (cpus := figures["cpus_predicted"]) is not None and not brief:
        yield f"Cores: about {units.number(cpus)} of {request['cpus_requested']:,} will be busy."
    if memory := figures["memory_bytes_suggested"]:
        each = math.ceil(memory / request["cpus_requested"] / 2**20)
        risk = " You ask for less, which is a risk." * (0 < (request["memory_bytes"] or 0) < memory)
        if risk or not brief:
            yield f"Memory: {units.size(memory)} in all (--mem-per-cpu={each}M) should be enough.{risk}"
    elif answer.known["same.memory_failures"][0] >= _NOTABLE_RISK:
        yield "Memory: jobs like this one have lately run out of it. Ask for more than they did."
    if (failure := figures["failure_probability"]) is not None:
        causes = {"running out of time": "timeout_probability", "running out of memory": "out_of_memory_probability"}
        risks = [
            f"{units.percent(figures[key])} of {cause}"
            for cause, key in causes.items()
            if (figures[key] or 0) >= _NOTABLE_RISK
        ]
        if risks or failure >= _NOTABLE_FAILURE or not brief:
            yield f"Failure: a chance of {units.percent(failure)}{', with ' * bool(risks)}{' and '.join(risks)}."
    if figures["basis"] in _FALLBACKS:
        yield _FALLBACKS[figures["basis"]]
    written = {
        "queue": f"the queue {request['queue']}",
        "limit_seconds": f"a limit of {units.duration(limit)}",
        **({} if brief else {"memory_bytes": f"{units.size(request['memory_bytes'])} of memory"}),
    }
    if assumed := [words for name, words in written.items() if name in answer.assumed]:
        yield f"Assumed: {', '.join(assumed)}."


def _usual_run_beyond_limit(answer: Answer) -> float | None:
    """The models take a new, short limit for the sign of a short job, as it mostly is. It may also be a mistake."""
    known = answer.known
    is_new = answer.request["name"] and known["named.ended"][0] >= _LEAST_RUNS > known["same.ended"][0]
    share = float(known["named.median_run"][0])
    return math.exp(share) * answer.request["limit_seconds"] if is_new and share > math.log(_OVERRUN) else None


def doubts(answer: Answer) -> Iterator[str]:
    for name, noun in (("cpus_requested", "CPUs"), ("gpus", "GPUs"), ("memory_bytes", "memory")):
        if name in answer.unprecedented:
            yield f"No job here has had so much in {noun}. It may never start, and this is only a guess."
    if "queue" in answer.unprecedented:
        yield f"No job has run in the queue {answer.request['queue']}."


def reasons(grounds: Grounds) -> Iterator[str]:
    """For each target, what is known of the jobs that moved its prediction the most."""
    for target, describe in (("run_seconds", _runs), ("wait_seconds", _waits), ("failure", _failures)):
        sources = grounds.importance.filter(target=target)["source"].to_list()
        # The run time is a correction to that of the most similar jobs.
        groups = [grounds.similar_group, *sources] if target == "run_seconds" else [*sources, "user", "site"]
        sentences = (describe(grounds, group) for group in groups if group in PEERS)
        if sentence := next(filter(None, sentences), None):
            yield sentence


def _among(group: str) -> str:
    return PEERS[group].label.replace("the user's", "your")


def _runs(grounds: Grounds, group: str) -> str | None:
    shares = [grounds.known.get(f"{group}.{name}_run") for name in ("shortest", "median", "longest")]
    times = [
        units.span(math.exp(share) * (grounds.known["request.limit"] or 0)) for share in shares if share is not None
    ]
    if len(times) < len(shares):
        return None
    count = min(RECENT_JOBS, int(grounds.known[f"{group}.ended"] or 0))
    if count == 1:
        return f"Among {_among(group)}, the only one ran for {times[0]}."
    spread = f"for {times[0]}" if times[0] == times[2] else f"from {times[0]} to {times[2]}, typically {times[1]}"
    return f"Among {_among(group)}, the last {count} ran {spread}."


def _waits(grounds: Grounds, group: str) -> str | None:
    waits, pending = grounds.known.get(f"{group}.last_wait"), grounds.known.get(f"{group}.pending")
    if waits is None or pending is None:
        return None
    wait = units.span(math.expm1(waits))
    return f"Among {_among(group)}, the last to start had waited {wait}, and {pending:,.0f} wait now."


def _failures(grounds: Grounds, group: str) -> str | None:
    share = grounds.known.get(f"{group}.slow_failures", grounds.known.get(f"{group}.failures"))
    return None if share is None else f"Among {_among(group)}, {units.percent(round(share, 2))} have lately failed."


def trial_notes(trial: Trial, scores: pl.DataFrame) -> Iterator[str]:
    training = len(trial.training_rows)
    again = f", and {trial.fits - 1} more times since" if trial.fits > 1 else ""
    yield (
        f"Tested on {units.counted(trial.jobs.height, 'job')} of the last fifth, each as known at its submit second. "
        f"Trained on {units.counted(training, 'job')} that had ended before{again}."
    )
    bases = dict(trial.jobs["basis"].value_counts().rows())
    if count := bases.get(LITTLE_HISTORY):
        yield f"That is too little history for a model: {count:,} predictions are a fallback from simple rules."
    if count := bases.get(NEW_USER):
        yield f"{units.counted(count, 'job')} had a new user, and kept the requested limit."
    slow = scores.filter(col("features").is_not_null())
    slow = slow.filter(col("training_jobs") < col("training_jobs").max().over("target"))
    if slow.height:
        each = slow.select("method", "training_jobs").unique(maintain_order=True).rows()
        yield f"The slow methods learned from a random sample: {', '.join(f'{name} {size:,}' for name, size in each)}."
