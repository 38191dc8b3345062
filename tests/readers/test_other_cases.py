"""Why a job of PBS, LSF, Grid Engine or HTCondor ended, which memory it is judged by, and what marks a session."""

import json

import polars as pl
import pytest
import writers
from support import CASES, picked, run
from writers import changed

from queuewise.readers.logs import read_logs
from queuewise.readers.parsing.reading import ReadOptions

GIB = 2**30
JOB = writers.Job(7, "user1", "run", 1_700_000_000, 60, 7200, 9000, 8, 7100, 1024, False)
MEMORY = ("memory_resource", "memory_bytes", "memory_used_bytes")
GPUS = ("gpus", "gpu_shared", "gpu_model")


@pytest.fixture
def case(read):
    return lambda name: read((CASES / name).read_text(), strict=True)


def pbs(status=0, asked="mem=64gb", used="", torque=False):
    record = changed(
        writers.pbs(JOB),
        ("Exit_status=0", f"Exit_status={status}" + "".join(f" resources_used.{one}" for one in used.split())),
        ("Resource_List.mem=64gb", " ".join(f"Resource_List.{one}" for one in asked.split())),
    )
    return changed(record, (" run_count=1", ""), ("select=1:ncpus", "nodes=1:ppn")) if torque else record


def grid_engine(asked, failed=0, status=0, maxvmem=4 * GIB, maxrss=None):
    """The job has 8 slots, and its largest process took 1 GiB."""
    return changed(
        writers.grid_engine(JOB, more=f":0:0:NONE:NONE:{maxrss}" if maxrss else ":0:0"),
        ("h_rt=9000", asked),
        (f"{JOB.end}:0:0", f"{JOB.end}:{failed}:{status}"),
        (":0:NONE:0:0:0", f":0:NONE:{maxvmem}:0:0"),
    )


def htcondor(**attributes):
    return json.dumps([writers.ad(JOB) | attributes])


def test_lsf_endings(case):
    jobs = case("lsf-endings.acct")
    assert picked(jobs, "state", "hit_cpu_limit") == [
        *[("out_of_memory", None)] * 2,
        *[("completed", None), ("requeued", None), ("preempted", None), ("cancelled", None)],
        *[("timeout", True)] * 2,
    ]
    assert picked(jobs[2:4], "memory_resource", "memory_bytes") == [("mem", 256_000 * 2**20), (None, None)]


@pytest.mark.parametrize(
    ("code", "state", "hit_cpu_limit"),
    [(5, "timeout", False), (20, "out_of_memory", None), (26, "node_failure", None), (17, "failed", None)],
)
def test_other_lsf_endings(code, state, hit_cpu_limit, read):
    record = changed(writers.lsf(JOB._replace(failed=True)), ('0 "" 0 "" -1', f'0 "" {code} "" -1'))
    assert picked(read(record), "state", "hit_cpu_limit") == [(state, hit_cpu_limit)]


def test_lsf_memory_can_count_for_the_whole_job(read, write):
    jobs = read((CASES / "lsf-endings.acct").read_text(), config=write("lsf_memory_per = 'job'"))
    assert jobs[2]["memory_bytes"] == 64_000 * 2**20


def test_grid_engine_memory_kills(case):
    assert picked(case("gridengine-memory-kills.accounting"), "state", *MEMORY) == [
        *[("out_of_memory", "m_mem_free", 8 * GIB, 8 * GIB)] * 2,
        *[("out_of_memory", "h_vmem", 8 * GIB, 8 * GIB + 4096)] * 2,
    ]


@pytest.mark.parametrize(
    ("asked", "failed", "status", "state", "hit_cpu_limit"),
    [
        ("h_rt=9000", 44, 137, "timeout", False),
        ("h_rt=9000,s_rt=7200", 100, 138, "timeout", False),
        ("h_cpu=880", 37, 137, "timeout", True),
        ("s_cpu=0:14:40", 0, 152, "timeout", True),
        ("h_cpu=7000", 100, 137, "cancelled", None),
        ("h_vmem=2G", 46, 137, "out_of_memory", None),
        ("h_rss=2G", 47, 137, "out_of_memory", None),
        ("h_vmem=2G,s_vmem=512M", 0, 152, "out_of_memory", None),
        ("m_mem_free=128M", 0, 137, "out_of_memory", None),
        ("h_vmem=2G", 100, 137, "cancelled", None),
        ("mem_free=1M", 100, 137, "cancelled", None),
        ("mem_free=1M", 37, 137, "timeout", False),
        ("h_vmem=512M", 0, 0, "completed", None),
    ],
)
def test_grid_engine_endings(asked, failed, status, state, hit_cpu_limit, read):
    assert picked(read(grid_engine(asked, failed, status)), "state", "hit_cpu_limit") == [(state, hit_cpu_limit)]


@pytest.mark.parametrize(
    ("record", "memory", "is_lower_bound"),
    [
        (grid_engine("h_vmem=2G"), ("h_vmem", 16 * GIB, 4 * GIB), None),
        (grid_engine("h_vmem=2G", maxvmem=0), ("h_vmem", 16 * GIB, None), None),
        (grid_engine("h_vmem=2G,s_vmem=2G"), ("h_vmem", 16 * GIB, 4 * GIB), None),
        (grid_engine("h_vmem=2G,s_vmem=1G"), ("s_vmem", 8 * GIB, 4 * GIB), None),
        (grid_engine("h_vmem=INFINITY,mem_free=1G"), ("mem_free", 8 * GIB, GIB), True),
        (grid_engine("h_vmem=2G,mem_free=1G"), ("h_vmem", 16 * GIB, 4 * GIB), None),
        (grid_engine("h_rss=1G,h_vmem=2G", maxrss=3 * GIB), ("h_rss", 8 * GIB, 3 * GIB), None),
        (grid_engine("h_rss=1G,h_vmem=2G", 46, 137, maxrss=3 * GIB), ("h_vmem", 16 * GIB, 4 * GIB), None),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_grid_engine_limit_goes_with_its_own_kind_of_use(record, memory, is_lower_bound, read):
    assert picked(read(record, strict=True), *MEMORY, "memory_is_lower_bound") == [(*memory, is_lower_bound)]


@pytest.mark.parametrize(
    ("attributes", "state"),
    [
        ({"HoldReasonCode": 34}, "out_of_memory"),
        ({"LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102, "LastJobStatus": 5}, "out_of_memory"),
        ({"HoldReasonCode": 21, "HoldReasonSubCode": 102}, "out_of_memory"),
        ({"HoldReasonCode": 34, "HoldReasonSubCode": 104}, "failed"),
        ({"HoldReasonCode": 46}, "timeout"),
        ({"LastHoldReasonCode": 47}, "timeout"),
        ({"HoldReasonCode": 1, "LastHoldReasonCode": 34, "LastJobStatus": 5}, "cancelled"),
        ({"LastHoldReasonCode": 34, "LastJobStatus": 2}, "cancelled"),
        ({"LastHoldReasonCode": 34, "ReleaseReason": "via condor_release"}, "cancelled"),
        ({"LastHoldReasonCode": 34, "JobStatus": 4}, "completed"),
        ({"HoldReasonCode": 34, "JobStatus": 5}, "pending"),
    ],
)
def test_an_htcondor_job_that_was_held_and_then_removed(attributes, state, read):
    facts = writers.ad(JOB) | {"JobStatus": 3} | attributes
    long = "".join(f"{name} = {json.dumps(value)}\n" for name, value in facts.items())
    assert [read(text, strict=True)[0]["state"] for text in (json.dumps([facts]), long)] == [state, state]


def test_the_shorter_of_htcondors_durations_is_the_limit(read):
    assert read(htcondor(AllowedJobDuration=8000))[0]["limit_seconds"] == 8000


@pytest.mark.parametrize(
    ("record", "state", "hit_cpu_limit"),
    [
        (pbs(-28), "timeout", True),
        (pbs(-29), "timeout", False),
        (pbs(-26), "out_of_memory", None),
        (pbs(-10, torque=True), "out_of_memory", None),
        (pbs(-11, torque=True), "timeout", False),
        (pbs(-12, torque=True), "timeout", True),
        *((pbs(status), "failed", None) for status in (-10, -11, -12, 137)),
        (pbs(271, "cput=01:56:00"), "timeout", True),
        (pbs(271, "mem=1000mb"), "out_of_memory", None),
        (pbs(265, "vmem=4gb", "vmem=5gb"), "out_of_memory", None),
        (pbs(137, "mem=1gb"), "out_of_memory", None),
        (pbs(271, "mem=1gb"), "cancelled", None),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_pbs_endings(record, state, hit_cpu_limit, read):
    assert picked(read(record), "state", "hit_cpu_limit") == [(state, hit_cpu_limit)]


def test_torques_virtual_limit_goes_with_virtual_use(case):
    assert picked(case("torque-vmem.log"), *MEMORY) == [("vmem", 200 * GIB, 12 * GIB)]


@pytest.mark.parametrize(
    ("record", "memory"),
    [
        (pbs(0, "pmem=2gb", "vmem=4gb"), ("pmem", 16 * GIB, GIB)),
        (pbs(0, "pvmem=2gb", "vmem=4gb"), ("pvmem", 16 * GIB, 4 * GIB)),
        (pbs(0, "vmem=8gb"), ("vmem", 8 * GIB, None)),
        (pbs(0, "place=free", "vmem=4gb"), (None, None, GIB)),
        (pbs(0, "mem=2gb vmem=8gb", "vmem=4gb"), ("mem", 2 * GIB, GIB)),
        (pbs(-26, "mem=2gb vmem=4gb", "vmem=4gb"), ("vmem", 4 * GIB, 4 * GIB)),
        (pbs(-10, "mem=2gb vmem=3gb", "vmem=4gb", torque=True), ("vmem", 3 * GIB, 4 * GIB)),
        (pbs(-10, "mem=1gb vmem=8gb", "vmem=4gb", torque=True), ("mem", GIB, GIB)),
    ],
    ids=lambda value: str(value[0]) if isinstance(value, tuple) else "",
)
def test_a_pbs_limit_goes_with_its_own_kind_of_use(record, memory, read):
    assert picked(read(record, strict=True), *MEMORY) == [memory]


def test_a_pbs_job_that_was_resumed_has_not_ended(write):
    jobs, rejected = rows_as_read(CASES / "pbs-resume-still-running.log")
    assert (jobs.height, rejected.height) == (0, 0)
    end = (CASES / "pbs-released-nodes.log").read_text().splitlines(keepends=True)[-1].replace(";8.srv;", ";7.srv;")
    jobs, _ = rows_as_read(write((CASES / "pbs-resume-still-running.log").read_text() + end))
    assert jobs.select("job_id", "state").rows() == [("7", "completed")]


def test_a_pbs_log_in_which_no_job_ends_can_be_ingested():
    log = CASES / "pbs-resume-still-running.log"
    for result in (run("ingest", log), run("usage", log, status=1)):
        assert "no job ends in this log" in result.stderr
        assert "sacct" not in result.stderr


def test_the_end_of_a_pbs_phase_is_no_job(case):
    assert picked(case("pbs-released-nodes.log"), "job_id", "state", "run_seconds") == [("8", "completed", 7200)]


def test_the_figures_of_a_pbs_job_that_was_seen_on_one_node(case):
    assert picked(case("pbs-one-node-seen.log"), "nodes", "cpus", "cpu_seconds", *MEMORY) == [
        (12, 576, 474 * 3600, "mem", 1200 * GIB, 40 * GIB)
    ]


@pytest.mark.parametrize(
    ("record", "interactive"),
    [
        (writers.pbs(JOB), None),
        (changed(writers.pbs(JOB), ("queue=work", "queue=interactive")), True),
        (writers.lsf(JOB), False),
        (changed(writers.lsf(JOB), (" 1001 2 ", f" 1001 {0x4000002} ")), True),
        (grid_engine("h_rt=9000"), False),
        (grid_engine("h_rt=9000 -I y"), True),
        (writers.grid_engine(JOB._replace(name="QLOGIN")), True),
        (htcondor(), False),
        (htcondor(InteractiveJob=True), True),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_sessions(record, interactive, read):
    assert read(record, strict=True)[0]["interactive"] is interactive


def test_each_swf_header_says_which_of_its_queues_are_interactive(read):
    def file(header, first):
        fields = ((first, "0 1"), (first + 1, "1 2"))
        return header + "".join(f"{job} {job} 5 30 2 -1 -1 2 99 -1 1 1 1 -1 {where} -1 -1\n" for job, where in fields)

    headers = [
        ";  Queue: 0 - Interactive jobs\n; Queue: 1 non-interactive\n",
        "; MaxProcs: 8\n; Queue: 0 batch\n",
        "; Partition: 2 interactive\n",
    ]
    jobs = read("".join(map(file, headers, (1, 3, 5))), strict=True)
    assert [job["interactive"] for job in jobs] == [True, False, None, None, False, True]


@pytest.mark.parametrize(
    ("record", "gpus"),
    [
        (pbs(0, "ngpus=2 gpu_type=a100"), (2, None, "a100")),
        (changed(pbs(0, "ngpus=1"), ("select=1:", "select=1:gpu_model=v100:")), (1, None, "v100")),
        (pbs(0, "gpu_type=a100"), (0, None, None)),
        (changed(writers.lsf(JOB), ("mem=65536", "ngpus_physical=2.00:gmodel=K80#12G")), (2, None, "K80")),
        (changed(writers.lsf(JOB), ("mem=65536", "ngpus_shared=0.5")), (None, True, None)),
        (grid_engine("gpu=2,gpu_type=A40"), (2, None, "A40")),
        (grid_engine("gpu=0.25"), (None, True, None)),
        (htcondor(RequestGpus=1, MachineAttrGPUs_DeviceName0="NVIDIA L40"), (1, None, "NVIDIA L40")),
    ],
    ids=lambda value: str(value[2]) if isinstance(value, tuple) else "",
)
def test_gpus_and_their_model(record, gpus, read):
    assert picked(read(record, strict=True), *GPUS) == [gpus]


@pytest.mark.parametrize(
    ("busy", "use"), [(1, (0.5, False)), (2.04, (1, False)), (4e9, (None, None)), (-1, (None, None))]
)
def test_htcondors_gpu_use_is_a_mean(busy, use, read):
    jobs = read(htcondor(RequestGpus=2, GPUsAverageUsage=busy, GPUsMemoryUsage=2048.0))
    assert picked(jobs, "gpu_utilization", "gpu_utilization_is_peak", "gpu_memory_used_bytes") == [(*use, 2 * GIB)]


@pytest.mark.parametrize(
    ("record", "unknown"),
    [
        (changed(writers.pbs(JOB), ("mem=1048576kb", f"mem={2**64 - 1}kb")), "memory_used_bytes"),
        (changed(writers.pbs(JOB), ("cput=01:58:20", f"cput={2**64 - 1}")), "cpu_seconds"),
        (writers.lsf(JOB._replace(limit=2**31 - 1)), "limit_seconds"),
        (changed(writers.lsf(JOB), (" 1048576 ", f" {2**31 - 1} ")), "memory_used_bytes"),
        (writers.lsf(JOB._replace(cpu_seconds=2**64)), "cpu_seconds"),
        (writers.swf(JOB._replace(limit=2**31 - 1)), "limit_seconds"),
        (grid_engine("h_vmem=2G", maxvmem=2**64), "memory_used_bytes"),
        (writers.grid_engine(JOB._replace(cpu_seconds=2**64)), "cpu_seconds"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_figure_that_stands_for_no_value_is_unknown_and_the_job_stays(record, unknown, read):
    assert picked(read(record, strict=True), "state", unknown) == [("completed", None)]


def test_swf_never_rounds_its_processors(rejected):
    rows = "1 0 5 30 2.0 -1 -1 2 99 -1 1 1 1 -1 1 1 -1 -1\n2 0 5 30 1.536 -1 -1 2 99 -1 1 1 1 -1 1 1 -1 -1\n"
    assert rejected(rows) == [(2, "'1.536' is not a whole number of processors")]


def rows_as_read(path):
    options = ReadOptions(lambda _: "UTC")
    return pl.concat(read_logs([(None, str(path))], options)), options.rejects.kept


@pytest.mark.parametrize("wrong", [3600, 2**32 - 1], ids=["1970", "2106"])
@pytest.mark.parametrize("stamp", ["submit", "start", "end"])
@pytest.mark.parametrize("writer", [writers.pbs, writers.lsf, writers.grid_engine, writers.htcondor])
def test_a_stamp_from_a_wrong_clock_loses_neither_the_job_nor_its_run(writer, stamp, wrong, write):
    jobs, rejected = rows_as_read(write(changed(writer(JOB), (str(getattr(JOB, stamp)), str(wrong)))))
    assert (jobs["run_seconds"].to_list(), rejected.height) == ([7200], 0)
    assert jobs[f"{stamp}_time"].dt.epoch("s").item() == wrong


@pytest.mark.parametrize(("count", "state"), [(999, "failed"), (1000, "unknown")])
def test_a_status_of_0_on_every_job_of_a_long_swf_log_is_a_placeholder(read, count, state):
    rows = (f"{number} {number} 0 60 1 -1 -1 1 60 -1 0 1 1 1 1 1 -1 -1\n" for number in range(1, count + 1))
    assert {job["state"] for job in read("".join(rows))} == {state}
