"""Requests, as sbatch reads them."""

import contextlib

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from queuewise.errors import PredictionError
from queuewise.jobs import units
from queuewise.readers.slurm import sbatch

GIB = 2**30


def request(flags):
    return sbatch.as_request(sbatch.split_flags(flags.split(), [])[0])


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90", 90),
        ("90:01", 91),
        ("1:30:00", 90),
        ("2-3", 3060),
        ("2-3:04", 3064),
        ("2-3:04:05", 3065),
        ("UNLIMITED", 0),
    ],
)
def test_every_form_of_a_time_limit(text, minutes):
    assert request(f"-t {text}").limit_seconds == 60 * minutes


@given(st.integers(1, 10**6))
def test_a_suggested_limit_reads_back(minutes):
    assert sbatch.limit_seconds(units.duration(60 * minutes)) == 60 * minutes


@pytest.mark.parametrize(
    ("flags", "cpus", "gpus", "memory"),
    [
        ("-Hv", 1, 0, None),
        ("-n4 -c 2 --mem-per-cpu=1g", 8, 0, 8 * GIB),
        ("--nodes 2-4 --ntasks-per-no=16 --mem 1024", 32, 0, 2 * GIB),
        ("-n 64 --ntasks-per-node=32 --mem=4GB --gres=gpu:a100:2,lscratch:10", 64, 4, 8 * GIB),
        ("--gres=gpu --cpus-per-gpu=6 --mem=1G --mem-per-gpu=8G", 6, 1, 8 * GIB),
        ("-N2 --gres=gpu:3 --exclusive --mem=0", 2, 6, 0),
        ("--tres-per-task=cpu=8,gres/gpu=1 -n 2", 16, 2, None),
        ("--ntasks-per-gpu=4 --gpus=a100:2,v100:1", 12, 3, None),
        ("-N2 --mincpus=5", 10, 0, None),
        ("-G v100:4 job.sh -n 99", 1, 4, None),
    ],
)
def test_resources_are_for_the_whole_job(flags, cpus, gpus, memory):
    assert request(flags)[4:7] == (cpus, gpus, memory)


@pytest.mark.parametrize(
    ("flags", "nodes", "exclusive"),
    [
        ("-c 8", 1, False),
        ("-n 8 --exclusive", None, True),
        ("-N 3 --exclusive=user", 3, False),
        ("-N 2-4", None, False),
        ("-n 64 --ntasks-per-node=32", 2, False),
        ("--gpus=8", None, False),
    ],
)
def test_nodes_count_only_where_their_number_is_certain(flags, nodes, exclusive):
    assert (request(flags).nodes, request(flags).exclusive) == (nodes, exclusive)


def test_a_scripts_options_end_at_its_first_command():
    script = '#!/bin/sh\n\n#SBATCH -J "my job" # -n 5\n##SBATCH -n 2\n #SBATCH -n 3\n#SBATCH -t5\ndate\n#SBATCH -n 4'
    assert sbatch.in_script(script.splitlines(), "job.sh", []) == {"job-name": "my job", "time": "5"}


def test_the_limit_that_a_submit_line_asked_for():
    lines = [
        "sbatch -t 10 job.sh",
        "/usr/bin/srun -n 2 --time=1-0 a",
        "sbatch job.sh -t 10",
        "sbatch -t",
        None,
        "x -t 5",
    ]
    assert sbatch.submitted_limits(pl.Series(lines)).to_list() == [600, 86_400, None, None, None, None]
    assert sbatch.submitted_limits(pl.Series(["sbatch -t 60 --wrap=samtools -t 8"]))[0] == 3600


@given(
    st.lists(
        st.sampled_from(["-t", "-n", "-N", "--mem", "--gres", "-G", "--", "-"]) | st.text("-:019gG,u²", max_size=12)
    )
)
def test_any_words_give_a_request_or_a_message(words):
    with contextlib.suppress(PredictionError):
        assert sbatch.as_request(sbatch.split_flags(words, [])[0]).cpus_requested >= 1
