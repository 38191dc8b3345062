"""What Slurm's fields mean, beyond the cases of data/cases.toml."""

import base64
import gzip
import json
from datetime import UTC, datetime

import pytest
from support import SANDBOX, picked, run


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("05:07", 307), ("05:07.250", 307.25), ("1:02:03", 3723), ("123:00:01", 442801), ("12-23:59:59", 1123199)],
)
def test_durations(text, seconds, read):
    assert read(f"JobID|TotalCPU\n1|{text}\n")[0]["cpu_seconds"] == seconds


@pytest.mark.parametrize(
    ("word", "state"),
    [
        *[("DEADLINE", "timeout"), ("BOOT_FAIL", "node_failure"), ("OOM", "out_of_memory")],
        *[
            ("OUT_OF_ME+", "out_of_memory"),
            ("CANCELLED+", "cancelled"),
            ("completed", "completed"),
            ("NOVEL", "unknown"),
        ],
    ],
)
def test_states(word, state, read):
    assert read(f"JobID|State\n1|{word}\n", strict=True)[0]["state"] == state


def test_counts_with_a_suffix_and_markers_for_no_value(read):
    jobs = read(
        "JobID|NCPUS|Timelimit|ConsumedEnergyRaw\n1|2K|INVALID|18446744073709551614\n2|1,024||70\n", strict=True
    )
    assert picked(jobs, "cpus", "limit_seconds", "energy_joules") == [(2048, None, None), (1024, None, 70)]


def test_the_stub_that_slurmdbd_keeps_until_a_tasks_start_is_recorded(read):
    log = "JobID|JobIDRaw|Submit|JobName|State|ReqMem\n11|11|1798190755|allocation|COMPLETED|18446744073709551616.00M\n"
    assert picked(read(log, strict=True), "job_id", "memory_bytes") == [("11", None)]
    assert picked(read(log + "10_0|11|1798190755|sweep|COMPLETED|1G\n"), "job_id", "name") == [("10_0", "sweep")]


def test_an_array_with_a_stride(read):
    assert [job["job_id"] for job in read("JobID|State\n116_[1-9:4]|PENDING\n")] == ["116_1", "116_5", "116_9"]


def test_gpu_memory_is_no_gpu_and_the_model_is_kept(read):
    jobs = read(
        "JobID|AllocTRES|AllocGRES\n1|cpu=1,gres/gpumem=8G|\n2|gres/gpu:t4=1,gres/gpu:a100=2|\n3|cpu=1|gpu:k80:2\n"
    )
    assert picked(jobs, "gpus", "gpu_model") == [(0, None), (3, "a100,t4"), (2, None)]


def test_vmem_is_not_mem(read):
    jobs = read("JobID|TRESUsageInTot\n1|\n1.0|vmem=9G,gres/gpumem=5G,mem=1G\n")
    assert jobs[0]["memory_used_bytes"] == 2**30


def test_memory_without_a_sum_is_the_peak_task_times_the_tasks(read):
    jobs = read("JobID|NNodes|NTasks|MaxRSS\n1|2||\n1.batch|1|1|3G\n1.0|2|4|1G\n")
    assert picked(jobs, "memory_used_bytes", "node_memory_used_bytes", "tasks") == [(4 * 2**30, 3 * 2**30, 4)]


def test_which_zeros_of_cpu_time_are_real(read):
    rows = [("COMPLETED", "1M"), ("RUNNING", ""), ("NODE_FAIL", ""), ("COMPLETED", "")]
    log = "".join(f"{n}|{state}|00:00:00|\n{n}.batch|{state}|00:00:00|{rss}\n" for n, (state, rss) in enumerate(rows))
    assert [job["cpu_seconds"] for job in read("JobID|State|TotalCPU|MaxRSS\n" + log)] == [0, None, None, None]


def test_cpu_time_lost_in_one_step_is_added_to_the_others(read):
    log = (
        "JobID|TotalCPU|UserCPU|TRESUsageInTot\n1|00:10|00:09|\n1.batch|00:10|00:09|cpu=00:00:10\n"
        "1.0|00:00:00|00:00:00|cpu=01:00:00\n"
    )
    assert picked(read(log), "cpu_seconds", "user_cpu_seconds") == [(3610, None)]


def test_jobstats_sums_nodes_and_averages_gpus(read):
    def node(seconds, memory, percent):
        return {
            "total_time": seconds,
            "used_memory": memory,
            "gpu_total_memory": {"0": 9},
            "gpu_utilization": {"0": percent},
        }

    record = json.dumps({"nodes": {"n1": node(100, 7, 80), "n2": node(50.5, 5, 20)}, "gpus": 2})
    comment = "JS1:" + base64.b64encode(gzip.compress(record.encode())).decode()
    jobs = read(f"JobID|AdminComment|TotalCPU\n1|{comment}|00:00:00\n")
    assert picked(jobs, "cpu_seconds", "memory_used_bytes", "node_memory_used_bytes", "gpu_utilization") == [
        (150.5, 12, 7, 0.5)
    ]


def test_a_resized_job_keeps_its_hours_and_is_one_attempt(read):
    jobs = read(
        "JobID|Submit|State|NCPUS|Elapsed|TotalCPU\n"
        "1|2025-01-01T00:00:00|RESIZING|8|01:00:00|10:00\n1|2025-01-01T01:00:00|COMPLETED|2|02:00:00|\n"
    )
    assert picked(jobs, "attempt", "resized", "cpus", "category") == [(1, True, 8, -1), (1, False, 2, -1)]


def test_the_completion_log_calls_a_requeued_attempt_pending(read):
    jobs = [job for job in read((SANDBOX / "jobcomp.txt").read_bytes()) if job["job_id"] == "44"]
    assert picked(jobs, "attempt", "state", "run_seconds") == [(1, "requeued", 6), (2, "completed", 4)]


def test_the_completion_log_keeps_odd_names_and_folders_whole(read):
    line = (SANDBOX / "jobcomp.txt").read_text().splitlines()[0]
    jobs = read(line.replace("Name=fail_127", "Name=a JobState=b").replace("/home/bob", "/dé jà") + "\n", strict=True)
    assert picked(jobs, "name", "state", "work_dir", "account") == [("a JobState=b", "failed", "/dé jà", "bio")]


def test_mail_at_the_end_is_read_from_the_submit_line(read):
    jobs = read("JobID|SubmitLine\n1|sbatch --mail-type=BEGIN,END a\n2|sbatch --mail-type FAIL a\n3|sbatch a\n")
    assert [job["notify"] for job in jobs] == [True, False, None]


def test_constraints_keep_their_bars_beside_an_empty_comment(read):
    jobs = read("JobID|Comment|Constraints|State\n1||[a|b]|FAILED\n2|x|y||FAILED\n", strict=True)
    assert [job["constraints"] for job in jobs] == ["[a|b]", None]


def test_constraints_keep_their_bars_beside_a_name(read):
    jobs = read("JobID|JobName|Constraints|State\n1|run|[a|b]|FAILED\n2|x|y||FAILED\n", strict=True)
    assert picked(jobs, "name", "constraints") == [("run", "[a|b]"), ("x|y", None)]


def test_a_line_break_in_the_last_field(read):
    jobs = read("JobID|State|JobName\n1|FAILED|mesh\nrefine\n2|FAILED|a|b\n", strict=True)
    assert [job["name"] for job in jobs] == ["mesh\nrefine", "a|b"]


def test_a_step_whose_id_was_cut_is_not_a_job(read, rejected):
    log = (
        "JobID           JobName     MaxRSS \n------------ ---------- ---------- \n"
        "12345678_100        run            \n12345678_10+      batch         2G \n"
        "12345678_10+        run            \n12345678_10+      batch         3G \n"
    )
    assert picked(read(log), "job_id", "memory_used_bytes") == [("12345678_100", 2 * 2**30)]
    ((line, cause),) = rejected(log)
    assert line == 5
    assert "cut short" in cause


def test_a_cut_resource_list_does_not_mean_no_gpus(read):
    log = "JobID   AllocTRES \n------ ---------- \n1      cpu=16,gr+ \n"
    assert picked(read(log), "cpus", "gpus") == [(16, None)]


@pytest.mark.parametrize(
    ("start", "end", "elapsed", "minutes"),
    [
        ("02:10", "02:40", "00:30:00", (10, 40)),
        ("01:50", "02:10", "01:20:00", (-10, 70)),
        ("02:10", "03:10", "01:00:00", (70, 130)),
    ],
)
def test_elapsed_time_settles_the_repeated_hour(start, end, elapsed, minutes, read):
    job = read(
        f"JobID|Start|End|Elapsed\n1|2025-10-26T{start}:00|2025-10-26T{end}:00|{elapsed}\n", timezone="Europe/Berlin"
    )[0]
    midnight = datetime(2025, 10, 26, tzinfo=UTC)
    assert tuple((job[name] - midnight).total_seconds() / 60 for name in ("start_time", "end_time")) == minutes


def test_an_hour_that_the_clocks_skipped_loses_no_job(read):
    assert read("JobID|Start\n1|2025-03-30T02:30:00\n", timezone="Europe/Berlin")[0]["start_time"].hour == 1


def test_each_cluster_has_its_own_zone_and_it_is_said(write):
    config = write('[clusters.east]\ntimezone = "Asia/Tokyo"\n', "site.toml")
    log = write("JobID|Cluster|Start\n1|east|2025-01-01T12:00:00\n2|west|2025-01-01T12:00:00\n")
    result = run("sql", "SELECT hour(start_time) AS h FROM jobs", log, "--config", config, "--format", "csv")
    assert result.stdout.split() == ["h", "3", "12"]
    assert "east as Asia/Tokyo (from the settings)" in result.stderr
    assert "west as UTC (this machine's zone)" in result.stderr.replace("Etc/", "")
