"""Each finding: when it is made, when it is not, and that its advice would have killed no job."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import picked, run, run_json

from queuewise.jobs.units import duration

HEADER = "JobID|User|JobName|State|Start|Elapsed|Timelimit|ReqCPUS|AllocTRES|NTasks|TotalCPU|TRESUsageInTot\n"
IDS = itertools.count(1)


def job(
    *,
    name="run",
    user="user1",
    state="COMPLETED",
    hours=2,
    limit=3,
    cpus=8,
    asked=None,
    busy=7.5,
    gib=8,
    used=6.0,
    gpus=0,
    gpu_use=None,
    tasks=1,
    nodes=1,
):
    """By default, a job that no finding objects to."""
    number, elapsed = next(IDS), duration(hours * 3600)
    cpu = "" if busy is None else duration(busy * hours * 3600)
    usage = [f"mem={used * 1024:.0f}M"] if used else []
    usage += [] if gpu_use is None else [f"gres/gpuutil={gpu_use * 100 * gpus:.0f}"]
    held = f"cpu={cpus},mem={gib}G,node={nodes},gres/gpu={gpus}"
    return (
        f"{number}|{user}|{name}|{state}|2025-01-01T10:00:00|{elapsed}|"
        f"{duration(limit * 3600)}|{asked or cpus}|{held}||{cpu}|\n"
        f"{number}.0||x|{state}||{elapsed}||||{tasks}|{cpu}|{','.join(usage)}\n"
    )


@pytest.fixture
def findings(write):
    return lambda *jobs: run_json("findings", write(HEADER + "".join(jobs)))


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([job(busy=1)], ("serial", 1, 14, "cpu", "--ntasks=1 --cpus-per-task=1 --mem=8G")),
        ([job(cpus=32, busy=3, used=2)], ("idle_cpu", 1, 58, "cpu", "--ntasks=1 --cpus-per-task=4 --mem=3G")),
        (
            [job(cpus=32, busy=3, used=2, tasks=32, nodes=2)],
            ("idle_cpu", 1, 58, "cpu", "--nodes=1 --ntasks=4 --cpus-per-task=1 --mem=3G"),
        ),
        ([job(gpus=4, gpu_use=0.05)], ("idle_gpu", 1, 7.6, "gpu", "--gres=gpu:1")),
        ([job(gpus=1, gpu_use=0)], ("idle_gpu", 1, 2, "gpu", "--gres=none")),
        ([job(gib=120, used=1), job(gib=120, used=10)], ("excess_memory", 2, 458, "memory", "--mem=12G")),
        ([job(limit=48), job(limit=48, hours=5)], ("excess_time", 2, 89, "time", "--time=06:00:00")),
        ([job(state="TIMEOUT", hours=3) for _ in "ab"], ("lost_work", 2, 48, "cpu", "--time=04:30:00")),
        ([job(state="OUT_OF_MEMORY") for _ in "ab"], ("lost_work", 2, 32, "cpu", "--mem=12G")),
        ([job(hours=0.01, cpus=1) for _ in range(1001)], ("short_jobs", 1001, 10.01, "cpu", "--time=00:40:00")),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_finding_has_its_numbers_and_a_line_to_paste(jobs, expected, findings):
    (found,) = findings(*jobs)
    kind, count, hours, resource, options = expected
    assert picked([found], "finding", "jobs", "resource", "username", "name") == [
        (kind, count, resource, "user1", "run")
    ]
    assert found["wasted_hours"] == pytest.approx(hours)
    assert found["advice"].endswith(f"#SBATCH {options}")


QUIET = {
    "a sound job": [job()],
    "under ten minutes": [job(hours=0.15, busy=1, gib=120, limit=48)],
    "unknown usage": [job(busy=None, used=None, gib=120, gpus=1)],
    "idle with unknown memory": [job(cpus=32, busy=3, used=None)],
    "still running": [job(state="RUNNING", busy=0.1, used=0.1, gib=120, limit=48)],
    "one CPU asked for and two threads given": [job(cpus=2, asked=1, busy=1)],
    "a task for each GPU": [job(busy=1, gpus=4, gpu_use=0.95, tasks=4)],
    "one core's work and two nodes' memory": [job(busy=1, nodes=2, gib=8, used=6)],
    "its first steps are not in the log": [job(busy=1, gib=120, used=1).replace(".0||x|", ".3||x|")],
    "cores held for their memory": [job(cpus=32, busy=3, used=7)],
    "cores that feed a GPU": [job(cpus=32, busy=3, used=2, gpus=1, gpu_use=0.9)],
    "one of the group needs the cores": [job(busy=1), job(busy=1), job(busy=7.9)],
    "a short run of the group needs the memory": [job(gib=120, used=1), job(gib=120, used=100, hours=0.1)],
    "one of the group ran out of memory": [job(gib=120, used=1), job(gib=120, used=1, state="OUT_OF_MEMORY")],
    "a failed run of the group needs the time": [job(limit=48), job(limit=48, hours=40, state="FAILED")],
    "little memory unused": [job(gib=8, used=0.1)],
    "a limit of an hour": [job(limit=1, hours=0.2)],
    "one timeout": [job(state="TIMEOUT", hours=3)],
    "a thousand short jobs": [job(hours=0.01, cpus=1) for _ in range(1000)],
}


@pytest.mark.parametrize("case", QUIET)
def test_no_finding(case, findings):
    assert findings(*QUIET[case]) == []


def test_groups_are_one_users_jobs_of_one_stem_and_request(findings):
    jobs = [job(busy=1, name=f"fit_{n}") for n in (1, 22)] + [
        job(busy=1, name="fit_3", cpus=4),
        job(busy=1, user="user2", hours=1),
    ]
    assert picked(findings(*jobs), "username", "name", "jobs") == [
        ("user1", "fit", 2),
        ("user2", "run", 1),
        ("user1", "fit_3", 1),
    ]


def test_fewer_cores_keep_the_time_and_the_nodes_that_the_job_needs(findings):
    assert findings(job(hours=9.5, limit=10, busy=1.15))[0]["directive"].endswith("--time=14:00:00")
    (found,) = findings(job(cpus=256, busy=2, nodes=4, gib=1024, used=480, tasks=256))
    assert found["directive"].startswith("#SBATCH --nodes=3 --ntasks=3 ")
    assert "Remove any --mem-per-cpu" in found["advice"]


@pytest.mark.parametrize("damage", ["|9x:00||||1||mem=90G", "|cut"])
def test_a_job_with_a_rejected_step_gets_no_advice(damage, findings):
    sound = job(gib=120, used=1)
    assert findings(sound + f"{sound.partition('|')[0]}.1||x|COMPLETED|{damage}\n") == []


def test_whole_nodes_get_advice_that_can_work(findings):
    assert "--exclusive" in findings(job(cpus=64, asked=1, busy=1))[0]["advice"]


def test_an_unused_time_limit_ranks_below_what_is_really_held(findings):
    jobs = [job(limit=2000, name="a"), job(busy=1, name="b"), job(gpus=1, gpu_use=0, name="c")]
    assert [found["finding"] for found in findings(*jobs)] == ["idle_gpu", "serial", "excess_time"]


def test_thresholds_are_settings(write):
    config = write("[findings]\nmin_run_seconds = 60\n", "site.toml")
    assert picked(
        run_json("findings", write(HEADER + job(hours=0.1, busy=1, limit=1)), "--config", config), "finding"
    ) == [("serial",)]


def test_a_log_without_usage_says_what_to_export(write):
    assert "TotalCPU" in run("findings", write("JobID|User|Elapsed\n1|user1|01:00:00\n")).stderr


@given(st.lists(st.tuples(st.floats(0.05, 12), st.floats(0.1, 6), st.floats(0.1, 31)), min_size=1, max_size=5))
def test_following_the_advice_would_have_killed_none(findings, uses):
    found = findings(
        job(cpus=32, gib=128, limit=50, busy=1, used=1),
        *(job(cpus=32, gib=128, limit=50, hours=h, busy=b, used=u) for h, b, u in uses),
    )
    lines = " ".join(finding["directive"] for finding in found)
    longest, busiest, fullest = map(max, zip(*uses, strict=True))
    hours, minutes = re.search(r"--time=(\d+):(\d+)", lines).groups()
    assert int(hours) + int(minutes) / 60 >= longest
    assert min(int(amount) for amount in re.findall(r"--mem=(\d+)G", lines)) >= fullest
    assert all(int(cores) * 1.2 >= busiest for cores in re.findall(r"--cpus-per-task=(\d+)", lines))
