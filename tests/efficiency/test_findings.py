"""Each finding: when it is made, when it is not, and what it costs."""

import pytest
from sacct_rows import id_of, job, runs
from support import CASES, picked, run, run_json

BUSY_GPU = job(user="other", gpus=1, gpu_use=0.9)


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([job(busy=1)], ("serial", 1, 14, "cpu", 14)),
        ([job(cpus=32, busy=3, used=2)], ("idle_cpu", 1, 58, "cpu", 58)),
        ([job(gpus=4, gpu_use=0.05)], ("idle_gpu", 1, 7.6, "gpu", 7.6 * 16)),
        ([job(gpus=1, gpu_use=0), BUSY_GPU], ("idle_gpu", 1, 2, "gpu", 32)),
        ([job(gib=120, used=1), job(gib=120, used=10)], ("excess_memory", 2, 458, "memory", 458 / 4)),
        ([job(limit=48), job(limit=48, hours=5)], ("excess_time", 2, 89, "time", 0)),
        ([job(state="TIMEOUT", hours=3, busy=0.01)], ("hung", 1, 24, "cpu", 24)),
        ([job(hours=0.01, limit=1, cpus=1, busy=1) for _ in range(1001)], ("short_jobs", 1001, 10.01, "cpu", 0)),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_finding_may_rest_on_one_job_and_then_has_no_line(jobs, expected, findings):
    (found,) = findings(*jobs)
    kind, count, hours, resource, cost = expected
    assert picked([found], "finding", "jobs", "resource", "username", "name", "directive") == [
        (kind, count, resource, "user1", "run", None)
    ]
    assert (found["wasted_hours"], found["cost_core_hours"]) == pytest.approx((hours, cost))


QUIET = {
    "a sound job": [job()],
    "under ten minutes": [job(hours=0.15, busy=1, gib=120, limit=48)],
    "unknown usage": [job(busy=None, used=None, gib=120, gpus=1)],
    "idle with unknown memory": [job(cpus=32, busy=3, used=None)],
    "still running": [job(state="RUNNING", busy=0.1, used=0.1, gib=120, limit=48)],
    "one CPU asked for and two threads given": [job(cpus=2, asked=1, busy=1)],
    "a task for each GPU": [job(busy=1, gpus=4, gpu_use=0.95, tasks=4)],
    "one core's work and two nodes' memory": [job(busy=1, nodes=2, tasks=2, gib=8, used=6)],
    "its first steps are not in the log": [job(busy=1, gib=120, used=1).replace(".0||", ".3||")],
    "its other nodes were not seen": runs(cpus=32, nodes=4, busy=1, gib=120, used=1),
    "no CPU time at all": runs(busy=0, gib=120, used=1),
    "half of the group lacks its CPU time": [job(busy=1), job(busy=None)],
    "cores held for their memory": [job(cpus=32, busy=3, used=7)],
    "one core that keeps a GPU busy": [job(cpus=32, busy=1, used=2, gpus=1, gpu_use=0.9)],
    "one core beside a GPU of unknown use": [job(cpus=32, busy=1, used=2, gpus=1)],
    "a model of GPU that always shows 0%": [*runs(gpus=1, model="mi100", gpu_use=0, gpu_gib=0), BUSY_GPU],
    "one of the group needs the cores": [job(busy=1), job(busy=1), job(busy=7.9)],
    "a short run of the group needs the memory": [job(gib=120, used=1), job(gib=120, used=100, hours=0.1)],
    "a failed run of the group needs the time": [job(limit=48), job(limit=48, hours=40, state="FAILED")],
    "a crash": [job(state="FAILED", hours=0.25, busy=1, gib=120, used=1)],
    "little memory unused": [job(gib=8, used=0.1)],
    "a limit of an hour": [job(limit=1, hours=0.2)],
    "a session that was left open": [job(name="sys/dashboard/jupyter", state="TIMEOUT", hours=3)],
    "a timeout whose owner has asked for more since": [job(state="TIMEOUT", hours=3), job(day=1, hours=4, limit=6)],
    "a thousand short jobs": [job(hours=0.01, limit=1, cpus=1, busy=1) for _ in range(1000)],
}


@pytest.mark.parametrize("case", QUIET)
def test_no_finding_and_no_mail(case, log, write):
    path = log(*QUIET[case])
    assert run_json("findings", path) == []
    assert run_json("digest", path, "--since=2024-01", "--config", write("digest.min_core_hours = 0", "all.toml")) == []


@pytest.mark.parametrize("case", ["its other nodes were not seen", "no CPU time at all"])
def test_doubtful_usage_is_unknown_in_every_ranking(case, log):
    (user,) = run_json("efficiency", path := log(*QUIET[case]))
    assert (user["cpu_efficiency"], user["cost_core_hours"], user["unrated_jobs"]) == (None, 0, 12)
    assert user["unknown_core_hours"] == user["core_hours"]
    assert "We cannot tell what it used" in run("job", id_of(QUIET[case][0]), path).stdout


def test_a_model_of_gpu_counts_as_measured_once_any_stored_job_shows_use(log):
    idle = job(gpus=1, model="a100", gpu_use=0)
    run("ingest", log(idle))
    assert picked(run_json("job", id_of(idle)), "gpu_utilization") == [(None,)]
    assert picked(run_json("sql", "FROM jobs"), "gpu_utilization") == [(None,)]
    run("ingest", log(job(user="other", gpus=1, model="a100", gpu_use=0.8, day=40)))
    assert picked(run_json("efficiency", "--user=user1", "--until=2025-02"), "gpu_utilization") == [(0,)]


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


@pytest.mark.parametrize("damage", ["||||9x:00||||1||mem=90G|", "|cut"])
def test_a_job_with_a_rejected_step_gets_no_advice(damage, findings):
    sound = job(gib=120, used=1)
    assert findings(sound + f"{id_of(sound)}.1||||x|COMPLETED{damage}\n") == []


def test_whole_nodes_get_advice_that_can_work(findings):
    (found,) = findings(*runs(cpus=64, asked=1, busy=1))
    assert "--exclusive" in found["advice"] and found["directive"] is None


def test_a_user_who_asked_for_all_the_cores_is_not_told_of_whole_nodes(findings):
    (found,) = findings(*runs(30, cpus=32, busy=3, used=2), job(cpus=32, busy=31, used=2))
    assert "exclusive" not in found["advice"] and found["advice"].startswith("Some of these jobs need the cores")


def test_an_unused_time_limit_ranks_below_what_is_really_held(findings):
    jobs = [job(limit=2000, name="a"), job(busy=1, name="b"), job(gpus=1, gpu_use=0, name="c"), BUSY_GPU]
    assert [found["finding"] for found in findings(*jobs)] == ["idle_gpu", "serial", "excess_time"]


def test_findings_and_efficiency_have_one_cost_and_count_each_hour_once(log):
    path = log(
        *runs(user="all", cpus=16, busy=1, gib=120, used=1),
        *runs(2, 20, user="all", cpus=16, busy=1, gib=120, used=1, state="TIMEOUT", hours=3),
        *runs(user="gpu", gpus=4, gpu_use=0.05),
        *runs(user="large", cpus=4096, busy=3700, tasks=4096),
    )
    found, costs = run_json("findings", path), dict(picked(run_json("efficiency", path), "username", "cost_core_hours"))
    assert list(costs) == ["gpu", "all", "large"] and found[0]["username"] == "gpu" and costs["large"] == 0
    assert sorted(row["finding"] for row in found if row["username"] == "all") == [
        "excess_memory",
        "lost_work",
        "serial",
    ]
    # Of the good runs, the unused memory outweighs the idle cores. The timeouts count whole.
    assert costs["all"] == pytest.approx(12 * 2 * 119 / 4 + 2 * 3 * 16)
    for user, cost in costs.items():
        assert sum(row["cost_core_hours"] for row in found if row["username"] == user) == pytest.approx(cost)


@pytest.mark.parametrize("by", ["user", "job"])
def test_the_parts_of_the_hours_add_up(by, demo_log):
    rows = run_json("efficiency", demo_log, "--by", by)
    for unit in ("core_hours", "gpu_hours"):
        parts = [f"{part}_{unit}" for part in ("used", "unused", "failed", "unknown")]
        assert all(sum(row[part] or 0 for row in rows) > 0 for part in parts[:3])
        assert [sum(row[part] or 0 for part in parts) for row in rows] == pytest.approx(
            [row[unit] or 0 for row in rows]
        )


def test_timeouts_that_look_deliberate_are_listed_and_not_mailed(log):
    path = log(*runs(25, state="TIMEOUT", hours=3))
    assert picked(run_json("findings", path), "finding", "certain") == [("lost_work", False)]
    assert run_json("digest", path, "--since=2024-01") == []


def test_hanging_is_judged_against_the_cores_and_the_runs_that_completed(findings):
    killed = {"state": "TIMEOUT", "hours": 3, "cpus": 64}
    assert [row["finding"] for row in findings(job(busy=0.06, **killed))] == ["hung"]
    assert "hung" not in {row["finding"] for row in findings(job(busy=0.48, **killed), job(busy=0.55, cpus=64))}
    steering = findings(job(busy=0.01, **killed), job(busy=0.01, cpus=64, limit=4))
    assert "hung" not in {row["finding"] for row in steering} and not any(row["directive"] for row in steering)


def test_a_serial_job_that_really_ran_far_past_its_limit_keeps_its_hours(findings):
    (found,) = findings(job(hours=240, limit=24, busy=1))
    assert (found["finding"], found["wasted_hours"]) == ("serial", 7 * 240)


def test_idle_gpus_of_a_log_without_cores(write):
    table = "job_id,user,state,run_seconds,gpus,gpu_utilization\n1,a,completed,7200,1,0.02\n2,b,completed,7200,1,0.9\n"
    assert [row["finding"] for row in run_json("findings", write(table))] == ["idle_gpu"]


def test_findings_from_several_clusters_name_theirs(log):
    for cluster in ("east", "west"):
        run("ingest", log(*runs(busy=1)), "--cluster", cluster, "--keep-both")
    for command in ("findings", "digest"):
        assert "run on east" in (shown := run(command).stdout) and "run on west" in shown


def test_thresholds_are_settings(write, findings):
    config = write("[findings]\nmin_run_seconds = 60\n", "site.toml")
    assert picked(findings(job(hours=0.1, busy=1, limit=1), flags=("--config", config)), "finding") == [("serial",)]


def test_a_log_without_usage_says_what_to_export(write):
    assert "TotalCPU" in run("findings", write("JobID|User|Elapsed\n1|user1|01:00:00\n")).stderr


def test_a_dismissed_finding_is_gone_everywhere_until_it_is_restored(log):
    jobs = runs(cpus=16, busy=1, gib=120, used=1)
    run("ingest", log(*jobs))
    ids = dict(picked(run_json("findings"), "finding", "finding_id"))
    assert "Say why with --reason" in run("dismiss", ids["excess_memory"], status=2).stderr
    assert "There is no finding ../x" in run("dismiss", "../x", "--reason=no", status=1).stderr
    run("dismiss", ids["excess_memory"], "--reason", "The next data set is larger")
    line = "#SBATCH --ntasks=1 --cpus-per-task=1 --mem=120G"
    assert picked(run_json("findings", "--since=2025-01-05"), "finding", "directive") == [("serial", line)]
    shown = run("digest").stdout + run("job", id_of(jobs[0])).stdout
    assert shown.count(line) == 2 and "Unused memory" not in shown
    assert picked(run_json("dismiss"), "finding", "username", "reason") == [
        ("excess_memory", "user1", "The next data set is larger")
    ]
    run("dismiss", ids["excess_memory"], "--undo")
    assert len(run_json("findings")) == 2 and run_json("dismiss") == []


def case(command, *arguments):
    *before, name = arguments
    return run_json(command, *before, CASES / name)


@pytest.mark.parametrize(
    "name", ["steps-side-by-side.psv", "mpirun-two-nodes.psv", "gpu-mig.psv", "gpu-shards.psv", "pbs-one-node-seen.log"]
)
def test_cases_without_a_finding(name):
    assert case("findings", name) == []


def test_case_of_one_node_seen():
    assert picked(case("efficiency", "pbs-one-node-seen.log"), "cpu_efficiency", "cost_core_hours") == [(None, 0)]


def test_case_of_hung_jobs():
    assert picked(case("findings", "hung.psv"), "finding", "jobs", "directive") == [("hung", 2, None)]


def test_case_of_lost_cpu_time():
    assert picked(case("findings", "timeout-lost-cpu-time.psv"), "finding", "directive") == [
        ("lost_work", "#SBATCH --time=20:00:00")
    ]


def test_case_of_bad_endings():
    crashed, larger, short = (case("job", number, "bad-endings.psv")[0]["advice"] for number in range(400009, 400012))
    assert crashed is None
    assert larger.endswith("#SBATCH --mem=64G") and larger.count("#SBATCH") == 1
    assert short.endswith("#SBATCH --mem=32G")


def test_case_of_a_peak_outside_the_period():
    found = case("findings", "--since=2026-12", "peak-outside-period.psv")
    assert picked(found, "finding", "directive") == [("excess_time", None)]


def test_case_of_gpu_verdicts():
    jobs = case("efficiency", "--by=job", "gpu-verdicts.psv")
    assert picked(jobs, "job_id", "wasted_core_hours", "cost_core_hours")[-1] == ("4", 0, 0)
    found = {row["example_job_id"]: row for row in case("findings", "gpu-verdicts.psv")}
    assert picked(found.values(), "finding", "directive") == [("idle_gpu", None)] * 3
    assert "one GPU's worth" in found["1"]["evidence"]
    assert "starved of CPUs" in found["2"]["advice"] and "starved of CPUs" in found["3"]["advice"]


def test_case_of_slurms_gpu_figures():
    assert "at most 100%" in run("job", 201, CASES / "gpu-slurm-figures.psv").stdout
    assert case("job", 201, "gpu-slurm-figures.psv")[0]["idle_gpu_hours"] is None
    found = [row for row in case("findings", "gpu-slurm-figures.psv") if row["finding"] == "idle_gpu"]
    assert picked(found, "example_job_id", "certain", "directive") == [("202", False, None), ("204", True, None)]


def test_cases_of_kills_in_other_schedulers():
    lsf = {row["username"]: row for row in case("findings", "lsf-endings.acct")}
    assert lsf["oom"]["directive"] == '#BSUB -R "rusage[mem=16GB/job]" -M 16GB'
    assert lsf["cpu"]["directive"] is None and "(-c)" in lsf["cpu"]["advice"]
    assert sorted(row["directive"] for row in case("findings", "gridengine-memory-kills.accounting")) == [
        "#$ -l h_vmem=17G",
        "#$ -l m_mem_free=16G",
    ]
