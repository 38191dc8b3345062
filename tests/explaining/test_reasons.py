import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from queuewise.errors import SchedulerError
from queuewise.explaining.caps import Caps
from queuewise.explaining.limits import limit_named
from queuewise.explaining.reasons import Standing, meaning_of
from queuewise.explaining.words import Clock
from queuewise.jobs.live_queue import QUEUE, LiveQueue
from queuewise.readers.slurm.accounting import read_accounting, relevant_part
from queuewise.readers.slurm.queue import read_squeue
from queuewise.readers.slurm.running_steps import read_sstat

# The codes of Slurm's manual and of its releases 22.05 to 25.05.
CODES = (ROOT / "tests/data/slurm-reasons.txt").read_text().split()
ACCOUNTING = (
    "ClusterName=c Account=lab UserName= Partition= ParentAccount=root(1) GrpTRES=cpu=N(9),mem=2048(1024) "
    "GrpTRESMins=cpu=N(5),gres/gpu=600(590)\n"
    "ClusterName=c Account=lab UserName=ada(7) Partition= ParentAccount= MaxJobs=3(3)\n"
    "QOS=normal(1) GrpJobs=N(2) MaxTRESPJ=gres/gpu:a100=1 MinTRESPJ=gres/gpu=4 Account Limits= lab={MaxJobsPA=N(1)} "
    "User Limits= bo(8)={MaxTRESPU=cpu=64(2)} ada(7)={MaxTRESPU=cpu=N(8),gres/gpu=8(7) MaxTRESRunMinsPU=cpu=100(0)}\n"
    "QOS=wide(2) GrpTRES=node=10(10) Account Limits= User Limits="
)


def test_every_code_is_put_into_words_and_an_unknown_one_is_shown_as_it_is():
    assert len(CODES) > 200
    assert [code for code in CODES if "Slurm gives this reason" in meaning_of(code).words] == []
    assert all(meaning_of(code).words.endswith(f" ({code})") for code in CODES)
    assert meaning_of("SiteRule: ask us").words.endswith("Slurm gives this reason: SiteRule: ask us")


@pytest.mark.parametrize(
    ("code", "key", "standing"),
    [
        ("QOSMaxGRESPerUser", "MaxTRESPU", Standing.CAPPED),
        ("AssocGrpCPURunMinutesLimit", "GrpTRESRunMins", Standing.CAPPED),
        ("AssocGrpBillingMinutes", "GrpTRESMins", Standing.STUCK),
        ("AssocMaxJobsLimit", "MaxJobs", Standing.CAPPED),
        ("MaxJobsPerAccount", "MaxJobsPA", Standing.CAPPED),
        ("QOSMaxSubmitJobPerUserLimit", "MaxSubmitJobsPU", Standing.CAPPED),
        ("QOSMaxMemoryMinutesPerJob", "MaxTRESMinsPJ", Standing.STUCK),
        ("AssocMaxCpuPerNode", "MaxTRESPN", Standing.STUCK),
        ("QOSMinCpuNotSatisfied", "MinTRESPJ", Standing.STUCK),
        ("QOSGrpWallLimit", "GrpWall", Standing.STUCK),
    ],
)
def test_a_code_names_the_controllers_limit(code, key, standing):
    assert (limit_named(code).key, meaning_of(code).standing) == (key, standing)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("QOSMaxGRESPerUser", r"GPUs that each user's running jobs hold to 8 .* now 7, and this job would add 2\."),
        ("AssocGrpMemLimit", r"account lab limits the memory .* to 2 GiB .* now 1 GiB, and this job would add 1.5 GiB"),
        ("AssocGrpGRESMinutes", r"GPU minutes that its jobs may use up to 600 .* now 590, and this job would add 120"),
        ("AssocMaxJobsLimit", r"For ada, the account lab limits the number of running jobs to 3 "),
        ("QOSMaxGRESPerJob", r"the a100 GPUs of each job to 1 .* asks for 2\."),
        ("QOSMinGRES", r"a minimum of 4 for the GPUs of each job .* asks for 2\."),
        ("QOSGrpNodeLimit", r"The QOS wide of the partition big limits the nodes"),
        ("MaxCpuRunMinsPerUser", r"would add 240\. The job alone is over the limit"),
        ("QOSGrpJobsLimit", r"does not show us the value of that limit \(GrpJobs\)"),
    ],
)
def test_a_limit_is_given_with_its_owner_its_value_and_its_use(code, expected):
    accounting = read_accounting(relevant_part(ACCOUNTING, {"ada"}))
    jobs = QUEUE.to_frame().with_columns(end_time_predicted="end_time")
    queue = LiveQueue("c", 0, jobs, accounting=accounting, partitions={"big": {"qos": "wide"}})
    job = {"reason": code, "username": "ada", "uid": 7, "account": "lab", "qos": "normal", "queue": "big"}
    job |= {"resources": "cpu=4,mem=1.50G,node=1,gres/gpu=2,gres/gpu:a100=2", "limit_seconds": 3600}
    assert re.search(expected, " ".join(Caps(queue, Clock(0, "UTC")).facts(job).sentences))


def squeue_line(job_id, name, state="PENDING", status="0"):
    cells = [job_id, "9", "7", "ada", "lab", "big", "normal", name, state, "Priority", "(null)", "100", "100", "N/A"]
    cells += ["N/A", "0:00", "1-00:00:00", "cpu=2,mem=1G,node=1", "5", "", *["(null)"] * 3, "OK", "", status]
    return "".join(f"{cell}|secret" for cell in cells) + ".\n"


# The two separators become question marks, and Polars drops a carriage return at a name's end.
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1e\x1f"), min_size=1), min_size=1))
def test_any_name_comes_back_as_it_is(names):
    text = "CLUSTER: c\n" + "".join(squeue_line("9_[1,3-9:2%2]", name) for name in names)
    jobs = read_squeue(text.encode(), "|secret")
    assert jobs.select("name", "waiting_tasks", "limit_seconds").rows() == [(name, 5, 86_400) for name in names]


@pytest.mark.parametrize(("status", "expected"), [("33280", (130, 0)), ("139", (0, 11)), ("130:0", (130, 0))])
def test_the_exit_status_is_read_as_old_and_new_releases_write_it(status, expected):
    jobs = read_squeue(squeue_line("1", "ended", "FAILED", status).encode(), "|secret")
    assert jobs.select("exit_code", "exit_signal").row(0) == expected


@pytest.mark.parametrize("text", ["JOBID PARTITION\n", squeue_line("1", "cut")[:-30], "1|secret.\n"])
def test_half_an_answer_of_squeue_is_refused(text):
    with pytest.raises(SchedulerError, match="cannot be understood"):
        read_squeue(text.encode(), "|secret")


def test_the_running_steps_add_up_and_one_without_a_figure_makes_the_sum_unknown():
    found = read_sstat(
        "5.extern|1|0|cpu=213503982334-14:25:51,mem=0\n5.batch|1|900|cpu=00:00:02,mem=100\n"
        "5.0|4|300|cpu=1-00:00:00,mem=1000\n6.batch|1|5|cpu=00:00:09,mem=5\n6.0|||\n"
    )
    expected = pl.DataFrame({"raw_id": [5, 6], "cpu_seconds": [86_402.0, None], "memory_used_bytes": [1100, 5]})
    assert found.sort("raw_id").select(expected.columns).equals(expected)
