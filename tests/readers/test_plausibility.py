"""Figures that cannot be true: how each is mended, and that sound ones are left alone."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import writers
from hypothesis import given
from hypothesis import strategies as st
from support import CASES, picked, run, run_json
from writers import changed

import queuewise
from queuewise.jobs.plausibility import KINDS, plausible
from queuewise.jobs.schema import SCHEMA, conform

HOUR, DAY, GIB = 3600, 86400, 2**30
SUBMIT, START, END = (datetime(2025, 6, 2, hour, tzinfo=UTC) + timedelta(seconds=7) for hour in (8, 9, 11))
RESET, OVERFLOW = datetime(1970, 1, 1, 0, 5, tzinfo=UTC), datetime(2106, 2, 7, 6, 28, 14, tzinfo=UTC)
YEAR_2000, YEAR_2038 = datetime(2000, 1, 1, tzinfo=UTC), datetime(2038, 1, 19, tzinfo=UTC)
SOUND = {
    **{"job_id": "1", "scheduler": "slurm", "state": "completed", "cpus": 4, "nodes": 1},
    **{"submit_time": SUBMIT, "start_time": START, "end_time": END, "run_seconds": 2 * HOUR, "limit_seconds": DAY},
    **{"cpu_seconds": 4.0 * HOUR, "memory_bytes": 4 * GIB, "memory_used_bytes": GIB},
}


def table(*changes):
    return conform(pl.from_dicts([SOUND | change for change in changes], schema=SCHEMA))


def seconds(start, end):
    return int((end - start).total_seconds())


def case(name):
    return queuewise.load_jobs(queuewise.Source(CASES / name)).to_dicts()


def test_impossible_cpu_time_is_unknown_and_enters_no_efficiency():
    first, *others = case("impossible-cpu-time.psv")
    assert picked([first], "job_id", "cpu_seconds", "implausible") == [("110_1", None, "cpu_time")]
    assert picked(others, "cpu_seconds", "implausible") == [(HOUR, None)] * 10
    result = run("efficiency", CASES / "impossible-cpu-time.psv", "--by", "user", "--format", "json")
    assert '"cpu_efficiency":0.05' in result.stdout.replace(" ", "")
    assert "1 job (110_1) has more CPU time" in result.stderr


def test_a_runaway_is_named_and_counts_up_to_its_limit():
    assert picked(case("runaway.psv"), "state", "run_seconds", "implausible")[0] == ("running", DAY, "runaway")
    assert "1 job (133) has a runaway record" in run("ingest", CASES / "runaway.psv").stderr
    months = {row["month"]: row["core_hours"] for row in run_json("usage") if row["core_hours"]}
    assert months == {"2024-01": 64 * 24, "2026-03": 80}


def test_a_run_is_no_longer_than_its_stamps():
    assert picked(case("duration-against-stamps.csv"), "run_seconds", "implausible") == [(HOUR, "run_time")]


def lasting(days):
    return {"end_time": START + timedelta(days=days), "run_seconds": days * DAY}


def from_now(days):
    return datetime.now(UTC).replace(microsecond=0) + timedelta(days=days)


YESTERDAY = {"submit_time": from_now(-1), "start_time": from_now(-1)}
UNKNOWN_RUN = {"run_seconds": None}
MENDED = {
    "start in 1970": ({"start_time": RESET}, {"start_time": START}, "clock"),
    "start in 2000": ({"start_time": YEAR_2000}, {"start_time": START}, "clock"),
    "start in 2106": ({"start_time": OVERFLOW, "run_seconds": 0}, {"start_time": None} | UNKNOWN_RUN, "clock"),
    "end in 2106": ({"end_time": OVERFLOW}, {"end_time": END}, "clock"),
    "end in 2038": ({"end_time": YEAR_2038}, {"end_time": END}, "clock"),
    "end in 1970": ({"end_time": RESET}, {"end_time": END}, "clock"),
    "end before start": ({"end_time": START - timedelta(hours=5)}, {"end_time": END}, "clock"),
    "submit in 1970": ({"submit_time": RESET}, {"submit_time": None}, "clock"),
    "submit in 2000": ({"submit_time": YEAR_2000}, {"submit_time": None}, "clock"),
    "eligible in 1970": ({"eligible_time": RESET}, {"eligible_time": None}, "clock"),
    "elapsed from 1970": (
        {"start_time": RESET, "run_seconds": seconds(RESET, END)},
        {"start_time": None} | UNKNOWN_RUN,
        "clock",
    ),
    "elapsed until 2106": (
        {"end_time": OVERFLOW, "run_seconds": seconds(START, OVERFLOW)},
        {"end_time": None} | UNKNOWN_RUN,
        "clock",
    ),
    "a node's clock": (
        {"start_time": YEAR_2000, "end_time": YEAR_2000 + timedelta(hours=2), "run_seconds": None},
        {"start_time": None, "end_time": None, "run_seconds": 2 * HOUR},
        "clock",
    ),
    "an hour too long": ({"run_seconds": 3 * HOUR}, {"run_seconds": 2 * HOUR}, "run_time"),
    "a code for a run": ({"run_seconds": 2**32 - 2}, UNKNOWN_RUN, "sentinel"),
    "a code in minutes": ({"limit_seconds": (2**32 - 1) * 60}, {"limit_seconds": None}, "sentinel"),
    "a code for CPUs": ({"cpus": 2**32 - 2}, {"cpus": None}, "sentinel"),
    "a code in bytes": ({"memory_used_bytes": 2**32 - 1}, {"memory_used_bytes": None}, "sentinel"),
    "a code in KiB": ({"memory_bytes": (2**32 - 2) * 1024}, {"memory_bytes": None}, "sentinel"),
    "a rounded code": ({"memory_used_bytes": 2**42}, {"memory_used_bytes": None}, "sentinel"),
    "a petabyte on a node": ({"memory_used_bytes": 10**15}, {"memory_used_bytes": None}, "sentinel"),
    "a code for energy": ({"energy_joules": 2.0**64}, {"energy_joules": None}, "sentinel"),
    "a code for I/O": ({"read_bytes": 2**63 - 1}, {"read_bytes": None}, "sentinel"),
    "both threads of each core": ({"cpu_seconds": 15.0 * HOUR}, {"cpu_seconds": 8 * HOUR}, "cpu_time"),
    "closed after two years": (
        {"end_time": START + timedelta(days=500), "run_seconds": 500 * DAY},
        {"end_time": START + timedelta(days=1), "run_seconds": DAY},
        "runaway",
    ),
    "closed after two months": (lasting(61), lasting(1), "runaway"),
    "closed after ten days": (lasting(10), lasting(1), "runaway"),
    "two months in SWF": (lasting(61) | {"scheduler": "swf"}, lasting(1), "runaway"),
    "two years without a limit": (lasting(500) | {"limit_seconds": None}, {"end_time": None} | UNKNOWN_RUN, "runaway"),
    "seen running for a week": (
        {"state": "running", "end_time": None, "last_seen": START + timedelta(days=7)} | UNKNOWN_RUN,
        {"run_seconds": DAY},
        "runaway",
    ),
    "elapsed until next month": (
        YESTERDAY | {"end_time": from_now(30), "run_seconds": 31 * DAY, "limit_seconds": None},
        {"end_time": None} | UNKNOWN_RUN,
        "clock",
    ),
    "a run in next year": (
        YESTERDAY | {"start_time": from_now(400), "end_time": from_now(401)},
        {"start_time": None, "end_time": None},
        "clock",
    ),
    "only an end, in three years": (
        {"submit_time": None, "start_time": None, "end_time": from_now(1100)},
        {"end_time": None},
        "clock",
    ),
    "longer than from submit to end": ({"start_time": None, "run_seconds": 9 * HOUR}, UNKNOWN_RUN, "run_time"),
    "an end just before the start": ({"end_time": START - timedelta(minutes=1)}, UNKNOWN_RUN, "run_time"),
    "a fifth over": ({"cpu_seconds": 9.6 * HOUR}, {"cpu_seconds": 8 * HOUR}, "cpu_time"),
    "several at once": (
        {"cpu_seconds": 1e9, "start_time": RESET, "gpus": 2**32 - 1},
        {"cpu_seconds": None, "start_time": START, "gpus": None},
        "cpu_time,clock,sentinel",
    ),
}


@pytest.mark.parametrize(("logged", "mended", "kinds"), MENDED.values(), ids=MENDED)
def test_only_the_impossible_figure_changes(logged, mended, kinds):
    expected = table({}, logged | mended | {"implausible": kinds})
    assert plausible(table({}, logged)).to_dicts() == expected.to_dicts()


CLOCKS_GO_BACK = datetime(2025, 10, 26, 1, 30, 7, tzinfo=UTC)
MIDNIGHT = datetime(2025, 6, 2, tzinfo=UTC)
FROM_ZERO = {"submit_time": RESET, "start_time": RESET, "end_time": RESET + timedelta(hours=2)}
HONEST = {
    "a tenth over": {"cpu_seconds": 8.8 * HOUR},
    "a very short job": {"end_time": START, "run_seconds": 0, "cpu_seconds": 3.0},
    "resized": {"resized": True, "cpu_seconds": 1e7},
    "suspended": {"end_time": END + timedelta(days=9)},
    "rounded stamps": {"run_seconds": 2 * HOUR + 59},
    "a repeated hour": {"start_time": CLOCKS_GO_BACK, "end_time": CLOCKS_GO_BACK + timedelta(hours=1)},
    "dates without times": {"submit_time": MIDNIGHT, "start_time": MIDNIGHT, "end_time": MIDNIGHT},
    "held for a year": {"scheduler": "htcondor", "end_time": END + timedelta(days=400)},
    "SWF from 0": FROM_ZERO | {"scheduler": "swf"},
    "a table from 0": FROM_ZERO | {"scheduler": None},
    "past its request": lasting(4) | {"limit_seconds": 600},
    "far past its request in SWF": lasting(14) | {"limit_seconds": 600, "scheduler": "swf"},
    "at work far past its limit": lasting(14) | {"cpu_seconds": 50.0 * DAY},
    "held until a far date": {"eligible_time": from_now(1500)},
    "read on a slow clock": {"submit_time": from_now(90), "start_time": from_now(90), "end_time": from_now(91)},
    "running over its limit": {"state": "running", "end_time": None, "run_seconds": DAY + HOUR},
    "powers of two": {"memory_bytes": 2**42, "memory_used_bytes": 2**42, "read_bytes": 2**32},
}


@pytest.mark.parametrize("logged", HONEST.values(), ids=HONEST)
def test_an_odd_but_honest_job_is_left_alone(logged):
    assert plausible(table(logged)).equals(table(logged))


@pytest.mark.parametrize(
    "bad",
    [
        "2025-06-02T08:00:00|1970-01-01T00:00:00|2025-06-02T10:00:00|20241-10:00:00",
        "2025-06-02T08:00:00|2025-06-02T09:00:00|2106-02-07T06:28:14|29468-21:28:14",
        "1970-01-01T00:00:00|1970-01-01T01:00:00|2106-02-07T06:28:14|49710-05:28:14",
    ],
)
def test_a_wrong_clock_enters_no_total_and_no_period(bad, write):
    sound = "2025-06-02T08:00:00|2025-06-02T09:00:00|2025-06-02T10:00:00|01:00:00"
    log = write(f"JobID|State|NCPUS|Submit|Start|End|Elapsed\n1|COMPLETED|4|{sound}\n2|COMPLETED|4|{bad}\n")
    assert picked(run_json("usage", log), "month", "core_hours", "mean_wait_seconds") == [("2025-06", 4, HOUR)]
    assert "1 job (2) has a time stamp from a wrong clock" in run("usage", log).stderr


def test_a_tables_row_in_1970_is_wrong_only_among_real_dates(read):
    header = "job_id,submit_time,start_time,end_time,cpus\n"
    old, new = (f"{year}-01-01 00:00:00,{year}-01-01 01:00:00,{year}-01-01 02:00:00,4\n" for year in (1970, 2025))
    assert picked(read(f"{header}1,{old}2,{old}"), "implausible") == [(None,)] * 2
    jobs = read(f"{header}1,{old}2,{new}3,{new}")
    assert picked(jobs, "run_seconds", "implausible") == [(HOUR, "clock"), (HOUR, None), (HOUR, None)]
    assert jobs[0]["end_time"] is None


@pytest.mark.parametrize("code", [2**32 - 1, 2**63, 2**64 - 2])
def test_a_code_in_a_log_costs_no_job(code, read):
    (job,) = read(f"1 0 10 100 4 -1 {code} 4 {code} -1 1 1 1 1 1 1 -1 -1\n", strict=True)
    facts = ("run_seconds", "memory_used_bytes", "limit_seconds", "implausible")
    assert picked([job], *facts) == [(100, None, None, "sentinel")]


@pytest.mark.parametrize(
    ("titles", "cells", "expected"),
    [
        ("submit_time,end_time", "2025-06-02 08:00,2025-06-02 10:00", (None, None, "run_time")),
        ("start_time,end_time", "2025-06-02 10:00,2025-06-02 09:50", (None, None, "run_time")),
        (
            "submit_time,start_time,end_time",
            "2025-06-02 08:00,2025-06-02 09:00,2025-06-02 09:00",
            (0, HOUR, "run_time"),
        ),
        ("submit_time,start_time,end_time", "2025-06-01,2025-06-02,2025-06-02", (5 * HOUR, DAY, None)),
        ("submit_time,end_time", "2025-06-02 08:00,2025-06-02 14:00", (5 * HOUR, HOUR, None)),
    ],
)
def test_a_tables_run_is_held_against_the_stamps_that_it_has(titles, cells, expected, read):
    jobs = read(f"job_id,{titles},run_seconds\n1,{cells},{5 * HOUR}\n")
    assert picked(jobs, "run_seconds", "wait_seconds", "implausible") == [expected]


JOB = writers.Job(7, "user1", "run", 1_700_000_000, 60, 7200, 9000, 8, 7100, 1024, True)


@pytest.mark.parametrize("logged", [10_000, 2**32 - 1])
def test_an_impossible_run_time_makes_no_timeout(logged, read):
    pbs = changed(writers.pbs(JOB), ("used.walltime=02:00:00", f"used.walltime={logged}"))
    grid_engine = changed(writers.grid_engine(JOB), (":0:1:7200:", f":100:137:{logged}:"))
    plain = (
        f"job_id,state,start_time,end_time,run_seconds,limit_seconds\n7,killed,{JOB.start},{JOB.end},{logged},9000\n"
    )
    jobs = [*read(pbs), *read(grid_engine), *read(plain)]
    assert picked(jobs, "state", "run_seconds") == [("failed", 7200), ("cancelled", 7200), ("cancelled", 7200)]


WITH_SENTINELS = {
    "a PBS counter": changed(writers.pbs(JOB), ("1048576kb", "18446744073709551612kb")),
    "a negative walltime": changed(writers.pbs(JOB), ("used.walltime=02:00:00", "used.walltime=-01:00:05")),
    "a negative limit": changed(writers.pbs(JOB), ("List.walltime=02:30:00", "List.walltime=-00:00:01")),
    "Grid Engine": writers.grid_engine(JOB._replace(cpu_seconds=2**64 - 1)),
    "Grid Engine's JSON": writers.grid_engine_json(JOB._replace(cpu_seconds=2**64 - 1)),
    "LSF": writers.lsf(JOB._replace(cpu_seconds=2**31 - 1)),
    "HTCondor": writers.htcondor(JOB._replace(cpu_seconds=10**15)),
    "SWF": writers.swf(JOB._replace(limit=2**31 - 1)),
    "a table": "job_id,owner,run_seconds,limit\n7,u,7200,2982616-04:14:00\n",
    "a table in seconds": f"job_id,owner,run_seconds,limit_seconds\n7,u,7200,{(2**32 - 2) * 60}\n",
}


@pytest.mark.parametrize("log", WITH_SENTINELS.values(), ids=WITH_SENTINELS)
def test_every_reader_keeps_and_names_a_job_with_a_sentinel(log, read):
    assert picked(read(log, strict=True), "run_seconds", "implausible") == [(7200, "sentinel")]


def test_slurms_code_for_no_limit_costs_no_job(read):
    for delimiter in ("|", ","):
        log = "JobID|JobName|Timelimit|State\n1|a|2982616-04:14:00|FAILED\n".replace("|", delimiter)
        assert picked(read(log, strict=True), "limit_seconds") == [(None,)]
    ragged = "JobID|JobName|Timelimit|State\n1|a|b|2982616-04:14:00|FAILED\n"
    assert picked(read(ragged, strict=True), "name", "limit_seconds") == [("a|b", None)]


@pytest.mark.parametrize("header", ["JobID|State|Start|End|Elapsed", "job_id,state,start_time,end_time,run_seconds"])
@pytest.mark.parametrize(
    ("end", "kinds"),
    [("9999-12-31T23:59:59", "clock"), ("9999-12-31", "clock"), ("0000-00-00 00:00:00", None), ("0000-00-00", None)],
)
def test_a_databases_stamp_for_never_costs_no_job(header, end, kinds, read):
    row = ("|" if "|" in header else ",").join(("1", "COMPLETED", "2025-06-02T09:00:07", end, "02:00:00"))
    (job,) = read(f"{header}\n{row}\n", strict=True)
    assert (job["run_seconds"], job["implausible"]) == (2 * HOUR, kinds)
    assert job["end_time"] in (END, None)


def test_a_running_job_without_a_run_time_can_be_a_runaway(read):
    rows = "1|RUNNING|2025-03-01T09:00:00|1-00:00:00\n2|RUNNING|2025-06-02T09:00:00|1-00:00:00\n"
    jobs = read(f"JobID|State|Start|Timelimit\n{rows}")
    assert picked(jobs, "run_seconds", "implausible") == [(DAY, "runaway"), (None, None)]


def test_the_public_logs_have_only_their_excess_cpu_time_mended(public_data):
    found = {}
    for name in ("swf/KTH-SP2-1996-2.swf.gz", "swf/polaris-2023.swf.gz", "gridengine/wynton.accounting", "pbs", "lsf"):
        found[name] = queuewise.load_jobs(queuewise.Source(public_data / name))["implausible"].drop_nulls().to_list()
    assert {name: kinds for name, kinds in found.items() if kinds} == {
        "gridengine/wynton.accounting": ["cpu_time"] * 14,
        "lsf": ["cpu_time"],
    }


STAMPS = st.none() | st.sampled_from([SUBMIT, START, END, RESET, OVERFLOW, YEAR_2000, YEAR_2038])
STAMPS |= st.integers(-800, 800).map(lambda days: START + timedelta(days=days))
AMOUNTS = st.none() | st.sampled_from([0, 1, HOUR, 400 * DAY, 2**32 - 1, 2**42, 2**63 - 1]) | st.integers(0, 10**10)
ANY_JOB = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(("submit_time", "eligible_time", "start_time", "end_time"), STAMPS),
        **dict.fromkeys(("run_seconds", "limit_seconds", "cpus", "nodes", "memory_used_bytes"), AMOUNTS),
        "cpu_seconds": st.none() | st.floats(0, 2.0**64),
        "state": st.sampled_from(["completed", "running", "pending", "unknown"]),
        "scheduler": st.sampled_from(["slurm", "swf", "htcondor", None]),
    },
)


@given(st.lists(ANY_JOB, min_size=1, max_size=30))
def test_the_check_keeps_every_job_names_every_change_and_is_done_in_one_go(changes):
    logged = table(*(change | {"job_id": str(number)} for number, change in enumerate(changes)))
    mended = plausible(logged)
    assert mended["job_id"].equals(logged["job_id"])
    assert plausible(mended).equals(mended)
    for before, after in zip(logged.to_dicts(), mended.to_dicts(), strict=True):
        kinds = after["implausible"]
        assert after == before if kinds is None else kinds.split(",") == [kind for kind in KINDS if kind in kinds]


@st.composite
def sound_jobs(draw):
    submit = datetime.fromtimestamp(draw(st.integers(7 * 10**8, 17 * 10**8)), UTC)
    wait, run_seconds, suspended = (draw(st.integers(0, 60 * DAY)) for _ in range(3))
    cpus, start = draw(st.integers(1, 10**5)), submit + timedelta(seconds=wait)
    return {
        **{"submit_time": submit, "start_time": start, "end_time": start + timedelta(seconds=run_seconds + suspended)},
        **{
            "run_seconds": run_seconds,
            "limit_seconds": draw(st.integers(60 + run_seconds // 2, 60 * DAY)),
            "cpus": cpus,
        },
        "cpu_seconds": cpus * run_seconds * draw(st.floats(0, 1.05)),
        "memory_used_bytes": draw(st.integers(1, 2**19)) * 2**22,
    }


@given(st.lists(sound_jobs(), min_size=1, max_size=30))
def test_sound_jobs_are_left_alone(jobs):
    assert plausible(table(*jobs)).equals(table(*jobs))
