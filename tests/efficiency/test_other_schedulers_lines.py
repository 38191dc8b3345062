"""Lines to paste for the schedulers other than Slurm."""

import pytest
import writers
from support import run_json
from writers import changed

SERIAL = writers.Job(7, "user1", "run", 1_700_000_000, 60, 7200, 9000, 8, 7100, 900, False)


def torque(job):
    return changed(writers.pbs(job), (" run_count=1", ""), ("select=1:ncpus", "nodes=1:ppn"))


def many(record):
    return "".join(record(SERIAL._replace(number=number)) for number in range(1, 21))


@pytest.mark.parametrize(
    ("record", "line", "second_limit"),
    [
        (writers.pbs, "#PBS -l select=1:ncpus=1:mem=16gb", "If you also set vmem, change it by the same factor."),
        (torque, "#PBS -l nodes=1:ppn=1,mem=16gb", "Remove any pmem, vmem or pvmem"),
        (writers.lsf, '#BSUB -n 1 -R "rusage[mem=16GB/job]"', "Keep the rest of your -R"),
        (writers.grid_engine, "#$ -pe smp 1 -l mem_free=2G", "If you also set h_vmem, s_vmem"),
        (writers.htcondor, "request_cpus = 1\nrequest_memory = 2GB", "replaces your request_cpus"),
    ],
)
def test_a_line_is_in_the_schedulers_own_words_and_names_the_other_limits(record, line, second_limit, write):
    (found,) = (row for row in run_json("findings", write(many(record))) if row["finding"] == "serial")
    assert found["directive"] == line and second_limit in found["advice"]


@pytest.mark.parametrize(("nodes", "other_hosts"), [(3, "a/0+b/0+"), (2, "a/0*2+")])
def test_a_select_of_unequal_chunks_is_not_flattened(nodes, other_hosts, write):
    spread = many(writers.pbs).replace("nodect=1", f"nodect={nodes}").replace("exec_host=", f"exec_host={other_hosts}")
    path = write(spread.replace("Exit_status=0", "Exit_status=-27"))
    assert [(row["finding"], row["directive"]) for row in run_json("findings", path)] == [("lost_work", None)]


def test_grid_engine_keeps_the_slots_by_which_a_second_limit_on_memory_counts(write):
    found = run_json("findings", write(many(writers.grid_engine).replace("-l h_rt", "-l m_mem_free=1G,h_vmem=2G,h_rt")))
    assert [(row["finding"], row["directive"]) for row in found] == [("serial", None)]
