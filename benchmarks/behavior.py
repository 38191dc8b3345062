"""`behavior` against its targets, and the figures of docs/behavior.md. `public` needs QUEUEWISE_TEST_DATA."""

from collections import Counter

import polars as pl
from measuring import BIN, DATA, command, measure, row, target, timed
from polars import col
from reacting_users import reacting_users

import queuewise
from queuewise.behavior.study import side_by_side, study
from queuewise.behavior.submissions import COLUMNS
from queuewise.config import BehaviorSettings, ClusterSettings
from queuewise.query.reader import Reader
from queuewise.query.submissions import in_submit_order

LOGS = (
    "KTH-SP2-1996-2.1-cln",
    "CTC-SP2-1996-3.1-cln",
    "HPC2N-2002-2.2-cln",
    "CEA-Curie-2011-2.1-cln",
    "UniLu-Gaia-2014-2",
)
PLANTED = {
    "nothing": {},
    "nothing, but slow users run long jobs": {"confounded": True},
    "nothing, and users do not wait": {"waiting": 0},
    "nothing, and a third of the users wait": {"waiting": 1 / 3},
    "nothing, and two thirds wait": {"waiting": 2 / 3},
    "nothing, and users submit every 4 h": {"waiting": 0, "own_pace": (9.575, 0)},
    "nothing, and users submit about every 2 h": {"waiting": 0, "own_pace": (8.9, 0.7)},
    "wait +15%": {"wait": 0.15},
    "size +10%": {"size": 0.1},
    "mail -30%": {"mail": -0.3},
}


def speed(folder):
    """Every pair counts, and every split and grouping applies, which is the most work that 3,000,000 jobs can be."""
    log, store = folder / "jobs.csv", folder / "store"
    reacting_users(1, 3000, 1000, wait=0.1).with_columns(array_id=col("submit_time") // 86_400).write_csv(log)
    command("ingest", log, "--store", store)
    jobs = in_submit_order(Reader.of(queuewise.Source(store=store)), [*COLUMNS, "science_field", "array_id"]).rechunk()
    sort, _ = timed(jobs.sort, "username", "submit_time", runs=3)
    ours, _ = timed(
        lambda: side_by_side({None: study(jobs, BehaviorSettings(resamples=0), ClusterSettings(), "Europe/Oslo")}),
        runs=3,
    )
    target(
        "all figures, times Polars' sort of the same columns",
        ours / sort,
        "<=",
        10,
        f"{ours:.2f} s against {sort:.2f} s",
    )
    for name, arguments in (("the store", ["--store", store]), ("a table", [log])):
        for resamples in (0, 1000):
            seconds, peak = measure(BIN / "queuewise", "behavior", *arguments, "--quiet", f"--resamples={resamples}")
            target(
                f"GB for the command, from {name}, with {resamples} resamples", peak / 1e9, "<=", 3, f"{seconds:.1f} s"
            )


def planted(folder):
    for name, reaction in PLANTED.items():
        answers, effects = Counter(), []
        for seed in range(100):
            reacting_users(seed, **reaction).write_csv(folder / "jobs.csv")
            found = queuewise.study_behavior(queuewise.Source(folder / "jobs.csv")).tables["conclusions"]
            effects.append(found.select("question", "effect"))
            answers.update(found.filter(col("answer").is_in(["longer", "shorter", "yes"]))["question"])
        means = dict(pl.concat(effects).group_by("question").mean().rows())
        question = next(iter(reaction.keys() & means.keys()), None)
        # A longer wait is a longer response too, and where users do wait for their results, to say so is right.
        true = {question, *["response"] * (question == "wait"), *["feedback"] * bool(reaction.get("waiting", 1))}
        row(
            {
                "planted": name,
                "found in": answers[question] if question else "",
                "mean estimate": f"{means[question]:+.1%}" if question else "",
                "logs with a false answer, for the worst question": max(answers[one] for one in means.keys() - true),
            }
        )


def _effect(found, sign="+"):
    text = f"{found['effect']:{sign}.0%}"
    text = f"**{text}**" if found["answer"] in ("yes", "longer") else text
    shuffled = "" if found["effect_shuffled"] is None else f"; {found['effect_shuffled']:{sign}.0%}"
    return f"{text} ({100 * found['low']:.0f} to {100 * found['high']:.0f}){shuffled}"


def public(_):
    logs = [DATA / "tables/mira-2018.csv", *(DATA / f"swf/{name}.swf.gz" for name in LOGS)]
    tables = queuewise.study_behavior(queuewise.Source(logs), experiment_column="name").tables
    for cluster, pairs in tables["clusters"]["cluster", "counted_pairs"].rows():
        own = {name: rows.filter(cluster=cluster) for name, rows in tables.items()}
        found = own["conclusions"].rows_by_key("question", named=True, unique=True)
        small, large = own["groups"].filter(split="size")["mean_think_seconds"] / 60
        gain, low, high = (
            100 * one for one in own["model_scores"].filter(metric="crps_log")["gain", "low", "high"].row(0)
        )
        errors = own["groupings"]["rmse_seconds"].head(2).drop_nulls()
        row(
            {
                "log": cluster,
                "counted pairs": f"{pairs:,}",
                "near submissions after the end; shuffled": _effect(found["feedback"], ""),
                "response; shuffled": _effect(found["response"]),
                "wait; shuffled": _effect(found["wait"]),
                "size": _effect(found["size"]),
                "mean think time, small and large jobs": f"{small:.0f}, {large:.0f} min",
                "RMSE of no grouping, and of bags by user": ", ".join(f"{error:.0f} s" for error in errors),
                "the model's gain in CRPS": f"{gain:.0f}% ({low:.0f} to {high:.0f})",
            }
        )


BENCHMARKS = {"speed": speed, "planted": planted, "public": public}
