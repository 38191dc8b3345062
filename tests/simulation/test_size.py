"""A machine's size from its log."""

import numpy as np
import polars as pl
import pytest

from queuewise.simulation.studies.size import size_from_use

HOUR = 3600


def size_of(*parts):
    jobs = pl.DataFrame([one for part in parts for one in part], ["start", "run_seconds", "cpus"], orient="row")
    return size_from_use(jobs.with_columns(start_time=pl.from_epoch("start")))[0]


def full(size, hours, cpus=10):
    return [(hour * HOUR, HOUR, cpus) for hour in hours for _ in range(size // cpus)]


def test_a_few_wrong_start_times_do_not_inflate_it():
    assert size_of(full(100, range(1000)), full(300, [500])) == 100


def test_many_wrong_start_times_do_not_inflate_a_machine_for_jobs_of_its_whole_size():
    chance = np.random.default_rng(1)
    moved = [(hour * HOUR + int(chance.integers(20 * HOUR)), HOUR, 100) for hour in range(1500)]
    assert size_of(moved, full(400, range(700, 705), cpus=100)) == 100


def test_one_wrong_start_time_does_not_inflate_a_log_that_is_long_enough_to_calibrate():
    assert size_of(full(100, range(300), cpus=100), full(50, [7], cpus=50)) == 100


def test_in_a_small_log_it_is_the_peak():
    assert size_of([(0, 1000 * HOUR, 1)], full(40, [5])) == 41


@pytest.mark.parametrize("hours_since", [30, 100, 500])
def test_a_machine_that_grew_has_its_new_size(hours_since):
    assert size_of(full(100, range(1000)), full(100, range(1000 - hours_since, 1000))) == 200


def test_a_gap_in_the_log_does_not_shrink_it():
    assert size_of(full(100, range(200)), full(100, [100_000])) == 100
