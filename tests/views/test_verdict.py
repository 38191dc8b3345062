"""The verdict on scenarios, from results that are made by hand."""

import html
import json
import re

import polars as pl
import pytest
from rich.console import Console

from queuewise.simulation.calibration.causes import CAUSES
from queuewise.simulation.calibration.judging import STAGES, Calibration
from queuewise.simulation.studies.answers import DOUBTS
from queuewise.simulation.studies.scenarios import FIGURES, WhatIf
from queuewise.store import Store
from queuewise.views.calibration import reasons, why_jobs_waited
from queuewise.views.html import scenarios as page
from queuewise.views.html import templates
from queuewise.workflows.simulation.saved import save_what_if, saved_what_if
from queuewise.workflows.simulation.whatif import Outcomes

WAIT = 36_000


def scenario(name, low=0.0, high=0.0, *, long=None, doubts=(), is_choice=True, cost=None):
    """Its mean wait changes by `low` to `high`, and its other figures by the range `long`, or else likewise."""
    ends = dict.fromkeys(FIGURES, long or (low, high)) | {"mean_wait_seconds": (low, high)}
    ranges = {figure: {"low": WAIT * (1 + least), "high": WAIT * (1 + most)} for figure, (least, most) in ends.items()}
    direction = "shorter" if high < 0 else "longer" if low > 0 else "unclear"
    change = {"low": low, "high": high, "direction": direction, "reliable": not doubts, "doubts": list(doubts)}
    return {
        **{figure: one["low"] for figure, one in ranges.items()},
        **{
            "scenario": name,
            "description": "",
            "feedback": "none",
            "cpus": 8,
            "jobs": 100,
            "jobs_left_out": 0,
            "jobs_cut": 0,
        },
        **{"ranges": ranges, "sooner_share": abs(low), "later_share": abs(high), "same_waits": False},
        **{"wait_change": change, "is_choice": is_choice, "cost": cost},
        "wait_hours_saved": {"low": -1000 * high, "high": -1000 * low},
    }


def calibration(**seconds):
    causes = {f"{cause}_seconds": float(seconds.get(cause, 0)) for cause in CAUSES}
    return Calibration(
        pl.DataFrame([{"by": "all", "name": "all jobs", "jobs": 100} | causes]),
        pl.DataFrame({"stage": STAGES, "ratio": [0.4, 0.7, 0.95], "fortnight_error": [0.6, 0.3, 0.1]}),
        pl.DataFrame({"day": [20_000, 20_001]} | {name: [60.0, 90.0] for name in ("logged", *STAGES)}),
        0.05,
        {"outages": 3, "caps": 1, "reduced_capacity": 0, "order": 1},
    )


def result(*rows):
    """Under each scenario, the queue gpu loses."""
    baseline = scenario("baseline", is_choice=False) | {"wait_change": None, "wait_hours_saved": None}
    fit = {"by": "all", "name": "all jobs", "jobs": 100, "ratio": 0.95}
    fit |= {f"{kind}{figure}_wait_seconds": 600.0 for kind in ("logged_", "") for figure in ("mean", "p95")}
    changes = [
        {"scenario": row["scenario"], "by": "queue", "name": "gpu", "jobs": 9, "baseline_mean_wait_seconds": 600.0}
        | {"mean_wait_seconds": 6000 * abs(row["wait_change"]["low"]), "hours_gained": row["wait_change"]["low"] - 2}
        | {"clear": True}
        for row in rows
    ]
    summary = pl.DataFrame([baseline, *rows], infer_schema_length=None)
    return WhatIf(summary, pl.DataFrame([fit]), pl.DataFrame(changes), 5, [], calibration(contention=7, outage=3))


def verdict(*rows):
    return Outcomes(result(*rows)).verdict


def for_people(found):
    """Return all that the terminal and the page show, with the data of the page's charts."""
    console = Console(width=1000)
    with console.capture() as terminal:
        console.print(Outcomes(found))
    block_of = templates().get_template("blocks.html").module.block_of
    return terminal.get() + html.unescape("".join(map(block_of, page.section(found, "What if").blocks)))


def test_each_aim_has_its_own_winner():
    found = verdict(
        scenario("gpus", -0.5, -0.4, long=(-0.2, -0.1), cost=50_000),
        scenario("cpus", -0.3, -0.2, long=(-0.6, -0.5), cost=10_000),
        scenario("fcfs", 0.2, 0.3),
    )
    assert found["Mean wait"].startswith('"gpus" is best: 40% to 50% shorter. Next is "cpus": 20% to 30% shorter.')
    assert found["Long waits"].startswith('"cpus" is best: 50% to 60% shorter.')
    assert found["For the money"].startswith('"cpus" is best: 200 to 300 hours saved per 10,000 spent.')
    assert '"gpus": 80.0 to 100 hours' in found["For the money"]
    assert found["Worse"] == 'The mean wait is longer under "fcfs".'
    assert 'Under "gpus", the mean wait of queue gpu (9 jobs) grows from 10 min to 50 min.' in found["Who loses"]


@pytest.mark.parametrize("rival", [(-0.45, -0.3), (-0.41, 0.1)])
def test_ranges_that_overlap_have_no_winner(rival):
    words = verdict(scenario("a", -0.5, -0.4), scenario("b", *rival), scenario("c", -0.2, -0.1))["Mean wait"]
    assert words.startswith('We cannot tell which of "a" and "b" is best, since their ranges overlap')


def test_a_change_that_may_go_either_way_wins_nothing():
    assert verdict(scenario("a", -0.5, 0.01))["Mean wait"].startswith("No choice clearly shortens")


def test_an_assumption_is_shown_apart_and_never_ranked():
    found = result(scenario("nodes", -0.2, -0.1), scenario("reacting", -0.9, -0.8, is_choice=False, cost=1))
    assert "reacting" not in " ".join(Outcomes(found).verdict.values())
    ranked, apart = for_people(found).split("Assumptions, which a site cannot choose")[:2]
    assert "reacting" not in ranked
    assert re.search(r"reacting +80% to 90% shorter", apart)


@pytest.mark.parametrize("doubt", DOUBTS)
def test_nothing_that_people_see_depends_on_the_size_of_an_unreliable_change(doubt):
    def shown(low, high, doubts):
        return for_people(result(scenario("sure", -0.5, -0.4, cost=9), scenario("x", low, high, doubts=doubts, cost=9)))

    assert shown(-0.9, -0.8, []) != shown(-0.3, -0.2, [])
    assert (text := shown(-0.9, -0.8, [doubt])) == shown(-0.3, -0.2, [doubt])
    assert 'also shorter under "x", for which there is no reliable figure' in text
    assert f"because {reasons([doubt])}" in text
    assert len(reasons([doubt]).split()) > 5


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        ({"contention": 6, "reduced_capacity": 1, "cap": 3}, "More nodes can help with most of the wait: 70% of"),
        ({"contention": 4, "outage": 3, "unexplained": 3}, "More nodes can help with a part of the wait: 40% of"),
        ({"contention": 1, "cap": 9}, "More nodes can help with little of the wait: 10% of"),
        ({"contention": 4, "unexplained": 6}, "We cannot tell"),
        ({}, "These jobs did not wait"),
    ],
)
def test_one_sentence_says_whether_more_nodes_can_help(seconds, words):
    assert why_jobs_waited(calibration(**seconds)).startswith(words)


def test_the_baselines_row_has_the_causes_and_the_fit():
    baseline, other = Outcomes(result(scenario("a", -0.5, -0.4))).summary.to_dicts()
    assert (baseline["causes"][0]["outage_seconds"], baseline["inferred"]["outages"]) == (3, 3)
    assert [stage["ratio"] for stage in baseline["stages"]] == [0.4, 0.7, 0.95]
    assert (other["causes"], other["stages"], other["inferred"]) == (None, None, None)


def test_a_saved_result_shows_the_same(store):
    store.mkdir(exist_ok=True)
    found = result(scenario("a", -0.5, -0.4, cost=10), scenario("b", 0.1, 0.2, doubts=["smaller_machine"]))
    save_what_if(Store(store), "kept", found)
    assert for_people(saved_what_if(Store(store), "kept")) == for_people(found)


@pytest.mark.parametrize(("ratio", "words"), [(0.95, '"a": 40% to 50% shorter'), (0.3, "no reliable figure")])
def test_a_result_of_the_first_release_gets_a_verdict(store, ratio, words):
    store.mkdir(exist_ok=True)
    found = result(scenario("a", -0.5, -0.4), scenario("reacting", -0.9, -0.8) | {"feedback": "gaps"})
    summary = found.summary.drop("wait_change", "is_choice", "cost", "wait_hours_saved").to_dicts()
    fit = found.fit.with_columns(ratio=ratio).to_dicts()
    Store(store).what_ifs.write(
        "old", json.dumps({"summary": summary, "fit": fit, "changes": [], "runs": 5, "notes": []}).encode()
    )
    opened = saved_what_if(Store(store), "old")
    assert words in Outcomes(opened).verdict["Mean wait"]
    assert "reacting" not in Outcomes(opened).verdict["Mean wait"]
    assert "An earlier release saved this result" in for_people(opened)


def test_a_gain_that_nobody_would_notice_wins_nothing():
    found = verdict(scenario("gpus", -0.002, -0.001, cost=50_000))
    assert all(found[line].startswith("No choice clearly") for line in ("Mean wait", "Long waits", "For the money"))
    beside = verdict(scenario("tiny", -0.009, -0.007, cost=10), scenario("large", -0.5, -0.4, cost=50_000))
    assert beside["For the money"].startswith('"large"')


def test_slow_nodes_are_said_to_lengthen_the_runs():
    found = result(scenario("slow", -0.5, -0.4))
    found = found._replace(summary=found.summary.with_columns(mean_run_seconds=pl.Series([100, 150])))
    assert "jobs run 50% longer on average" in Outcomes(found).verdict["Who loses"]
