"""What is particular to PBS, LSF, Grid Engine, HTCondor and SWF, beyond the cases of data/cases.toml."""

import json

import pytest
import writers
from support import picked, run, run_json
from writers import changed

from queuewise.readers.parsing.lines import CUT_OFF

JOB = writers.Job(7, "user1", "run", 1_700_000_000, 60, 7200, 9000, 8, 7100, 900, False)


@pytest.mark.parametrize(
    ("status", "state"), [("-29", "timeout"), ("-27", "out_of_memory"), ("271", "cancelled"), ("-1", "failed")]
)
def test_pbs_exit_statuses(status, state, read):
    assert picked(
        read(changed(writers.pbs(JOB), ("Exit_status=0", f"Exit_status={status}"))), "state", "exit_code"
    ) == [(state, int(status))]


def test_pbs_repeats_licences_and_an_empty_rerun(read):
    first = "11/14/2023 22:00:00;S;7.head;user=user1 ctime=1700000000 start=1700000010 exec_host=n1/0*8\n"
    others = "11/14/2023 22:00:30;R;7.head;\n11/14/2023 22:01:00;L;license;floating license hour:0\n"
    jobs = read(first + others + writers.pbs(JOB) + changed(writers.pbs(JOB), ("7.head", "7")), strict=True)
    assert picked(jobs, "job_id", "attempt", "state", "run_seconds") == [
        ("7", 1, "requeued", 30),
        ("7", 2, "completed", 7200),
    ]


def test_a_record_cut_in_its_last_value_replaces_no_whole_one(write, rejected):
    whole = changed(writers.pbs(JOB), (" run_count=1", ""))
    run("ingest", write(whole))
    assert "no line ending" in run("ingest", write(whole[:-4])).stderr
    assert run_json("sql", "SELECT run_seconds FROM jobs") == [{"run_seconds": 7200}]
    assert rejected(whole + whole[: whole.index(" end=") + 10]) == [(2, CUT_OFF)]


def test_concatenated_files(read):
    first, second = writers.FORMATS["SWF"].text([JOB]), writers.FORMATS["SWF"].text([JOB._replace(number=8)])
    jobs = read(first + changed(second, (": 1000000000", ": 1000000500")), strict=True)
    assert [job["submit_time"].timestamp() - JOB.submit for job in jobs] == [0, 500]
    ads = [
        writers.htcondor(JOB._replace(number=n), ending) for n, ending in enumerate(["*** x\n", "\n", "\n", "*** x\n"])
    ]
    assert len(read("".join(ads), strict=True)) == 4


def test_an_lsf_request_may_say_what_it_counts_for(read):
    record = changed(writers.lsf(JOB), ("mem=65536", "mem=2GB/task:ngpus_physical=1/task"))
    assert picked(read(record), "memory_bytes", "gpus") == [(16 * 2**30, 8)]


def test_time_held_after_an_eviction_is_no_run_time(read):
    facts = writers.ad(JOB) | {
        "JobStatus": 3,
        "NumJobStarts": 2,
        "CompletionDate": 0,
        "EnteredCurrentStatus": JOB.end + 10**6,
    }
    assert read(json.dumps([facts]))[0]["run_seconds"] == 7200


def test_a_pbs_key_inside_quotes_is_no_key(read):
    jobs = read(changed(writers.pbs(JOB), ("group=lab", 'Resource_List.note="a start=5 b" group=lab')))
    assert jobs[0]["wait_seconds"] == 60


def test_an_lsf_job_that_never_started_and_other_events(read):
    record = changed(
        writers.lsf(JOB._replace(failed=True)),
        (f" {JOB.start} ", " 0 "),
        ('1 "8*n7" ', "0 "),
        ("7100.0 0.0", "-1.0 -1.0"),
    )
    jobs = read('"EVENT_ADRSV_FINISH" "10.1" 1700000000 1 2\n' + record, strict=True)
    assert picked(jobs, "state", "start_time", "run_seconds", "cpu_seconds", "cpus") == [
        ("cancelled", None, None, None, 8)
    ]


def test_an_lsf_array_task_killed_at_its_limit(read):
    record = changed(
        writers.lsf(JOB._replace(failed=True)), ('"" "" 0 921600', '"" "" 4 921600'), ('0 "" 0 "" -1', '0 "" 5 "" -1')
    )
    assert picked(read(record), "job_id", "array_id", "state") == [("7[4]", "7", "timeout")]


@pytest.mark.parametrize(
    ("settings", "gib"), [("", 64), ("lsf_memory_per = 'slot'", 512), ("[clusters.a]\nlsf_memory_unit = 'KB'", 1 / 16)]
)
def test_lsf_memory_follows_the_sites_settings(settings, gib, read, write):
    assert read(writers.lsf(JOB), config=write(settings), cluster="a")[0]["memory_bytes"] == gib * 2**30


def test_lsf_hosts_listed_once_for_each_slot(read):
    record = changed(writers.lsf(JOB._replace(cpus=3)), ('1 "3*n7"', '3 "n1" "n1" "n2"'))
    assert picked(read(record), "cpus", "nodes", "node_list") == [(3, 2, "n1,n2")]


@pytest.mark.parametrize(("asked", "each"), [("h_vmem=2g", 2 * 10**9), ("h_vmem=2G", 2**31)])
def test_grid_engine_requests(asked, each, read):
    record = changed(writers.grid_engine(JOB, more=""), ("h_rt=9000", f"gpu=2,h_rt=2:30:,{asked}"))
    assert picked(read(record, strict=True), "memory_bytes", "gpus", "limit_seconds") == [(8 * each, 2, 9000)]


def test_a_grid_engine_parallel_task_adds_to_its_job_and_a_job_may_fail_to_start(read, rejected):
    def task(job):
        return changed(
            writers.grid_engine(job._replace(cpu_seconds=50)),
            (":NONE:0:0:0", ":1.n2:0:0:0"),
            (f":{job.submit}:", ":0:"),
        )

    failed = changed(writers.grid_engine(JOB._replace(number=8)), (f"{JOB.submit}:{JOB.start}:{JOB.end}:0", "0:0:0:26"))
    log = task(JOB) * 2 + task(JOB._replace(run=1)) + writers.grid_engine(JOB) + failed + task(JOB._replace(number=9))
    assert picked(read(log), "job_id", "state", "started", "cpu_seconds") == [
        ("7", "completed", True, 7200),
        ("8", "failed", False, None),
    ]
    assert rejected(log) == [(6, "a parallel task without its job's row")]


def test_a_grid_engine_mpi_job_without_rows_for_its_tasks_may_have_had_other_hosts(read):
    job = changed(writers.grid_engine(JOB._replace(cpus=64, cpu_seconds=16 * 7200)), ("-pe smp", "-pe openmpi"))
    task = changed(writers.grid_engine(JOB), (":NONE:0:0:0", ":1.n2:0:0:0"), (f":{JOB.submit}:", ":0:"))
    logs = (job, task + job, writers.grid_engine(JOB))
    assert [read(log)[0]["steps_missing"] for log in logs] == [True, False, None]


def test_a_removed_htcondor_job_ended_when_it_entered_that_status(read):
    facts = writers.ad(JOB) | {"JobStatus": 3, "EnteredCurrentStatus": JOB.start + 50, "RequestMemory": "/Expr(a * 2)/"}
    del facts["CompletionDate"], facts["RemoteWallClockTime"]
    assert picked(read(json.dumps([facts]), strict=True), "state", "run_seconds", "memory_bytes") == [
        ("cancelled", 50, None)
    ]


def test_a_folder_of_htcondor_history_files_and_a_task_of_them(write, tmp_path):
    for task in range(2):
        write(changed(writers.htcondor(JOB, ""), ("ProcId = 0", f"ProcId = {task}")), f"spool/history.7.{task}")
    assert [row["job_id"] for row in run_json("job", "7", tmp_path / "spool")] == ["7.0", "7.1"]
    assert [row["job_id"] for row in run_json("job", "7.1", tmp_path / "spool")] == ["7.1"]
    assert "no task 7.2" in run("job", "7.2", tmp_path / "spool", status=1).stderr


def test_swf_parts_unknown_waits_and_jobs_that_never_ran(read):
    rows = ["1 0 5 30 2 -1 -1 2 99 -1 1", "1 0 5 10 2 -1 -1 2 99 -1 2", "1 0 9 20 2 -1 -1 2 99 -1 3"]
    rows += [
        "2 3 5 10 2 -1 -1 2 99 -1 2",
        "2 3 9 20 2 -1 -1 2 99 -1 4",
        "3 4 -1 7.6 2 3.5 10 -1 -1 -1 -1",
        "4 5 40 -1 -1 -1 -1 8 99 -1 5",
    ]
    jobs = read("".join(f"{row} 1 1 -1 1 -1 -1 -1 extra\n" for row in reversed(rows)), strict=True)
    assert picked(jobs, "state", "wait_seconds", "run_seconds", "cpus", "started") == [
        ("completed", 5, 30, 2, True),
        ("failed", 5, 30, 2, True),
        ("unknown", None, 8, 2, True),
        ("cancelled", None, None, 8, False),
    ]
    assert picked(jobs[2:3], "cpu_seconds", "memory_used_bytes") == [(7, 20480)]
