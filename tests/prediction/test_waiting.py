"""The expected starts and ends of the jobs in a queue."""

import shutil
from datetime import UTC, datetime

import lightgbm
import numpy as np
import plain_scheduler
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from past_queues import as_live, seconds_ahead
from polars import col

import queuewise
from queuewise.jobs.hardware import Closure, Hardware, Partition
from queuewise.jobs.schema import conform
from queuewise.prediction.evaluation import last_fifth
from queuewise.prediction.waiting.learning import flattened
from queuewise.prediction.waiting.plan import easy_plan
from queuewise.prediction.waiting.pools import pools_of_history
from queuewise.prediction.waiting.trial import expected_in, noon_queues
from queuewise.query.reader import Reader
from queuewise.synthetic import synthetic_log
from queuewise.workflows.prediction.expecting import with_expected_times
from queuewise.workflows.prediction.training import learn_queue, load_for_prediction

NOW, HOUR = 1_750_000_000, 3600
# Two nodes of 8 CPUs. The second has two GPUs.
MACHINE = Hardware(
    np.array([[8, 0, 2**36], [8, 2, 2**36]], float),
    np.ones(2, bool),
    {"a": Partition(np.array([0])), "also_a": Partition(np.array([0])), "b": Partition(np.array([1]))},
    [],
    {},
)


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC)


def waiting(**changes):
    usual = {"state": "pending", "username": "user1", "queue": "a", "cpus": 8, "limit_seconds": HOUR}
    return usual | {"submit_time": ago(60), "eligible_time": ago(60), "waiting_tasks": 1, "is_capped": False} | changes


def running(**changes):
    return waiting(**{"state": "running", "start_time": ago(60), "limit_seconds": 10 * HOUR, **changes})


def live(*jobs):
    rows = pl.DataFrame(jobs, infer_schema_length=None)
    return conform(rows).hstack(rows.select("waiting_tasks", "is_capped"))


def ahead(*jobs, hardware=MACHINE):
    return seconds_ahead(with_expected_times(live(*jobs), None, hardware, NOW), NOW)["ours"].to_list()


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(1, 8)), min_size=1, max_size=12))
def test_the_plan_is_that_of_an_easy_scheduler(asked):
    # No two jobs end together, since the oracle would take their ends one at a time.
    asked = [(seconds * 2**12 + 2**number, size) for number, (seconds, size) in enumerate(asked)]
    jobs = [plain_scheduler.Job(number, 0, seconds, seconds, size) for number, (seconds, size) in enumerate(asked)]
    waits = plain_scheduler.waits(jobs, 8, "easy")
    assert easy_plan(8, [], asked) == [waits[number] for number in range(len(asked))]


def test_a_job_waits_only_for_those_that_share_its_nodes():
    _, same, shared, apart = ahead(running(), waiting(), waiting(queue="also_a"), waiting(queue="b,a"))
    assert apart < 600 and HOUR < same < shared


def test_a_job_waits_for_gpus_while_cpus_are_free():
    asks = waiting(queue="b", cpus=1, gpus=1)
    assert ahead(running(queue="b", cpus=1, gpus=1), asks)[1] < 600
    assert ahead(running(queue="b", cpus=1, gpus=2), asks)[1] > HOUR


def test_priority_and_arrays_decide_who_is_ahead_and_a_capped_job_is_not():
    def behind(**other):
        return ahead(waiting(username="user2", **other), waiting(priority=5))[1]

    assert behind(priority=1) == behind(priority=9, is_capped=True) < behind(priority=9)
    assert behind(priority=9) < behind(priority=9, waiting_tasks=10) < behind(priority=9, waiting_tasks=10**6)


def test_no_start_reaches_into_maintenance_or_lies_in_a_partition_that_is_down():
    closed = MACHINE._replace(closures=[Closure("repair", NOW + HOUR, NOW + 50 * HOUR, np.array([0]))])
    jobs = waiting(cpus=1, limit_seconds=2 * HOUR), waiting(cpus=1, limit_seconds=60), waiting(queue="b")
    long, short, elsewhere = ahead(*jobs, hardware=closed)
    assert long == 50 * HOUR and max(short, elsewhere) < 600
    down = MACHINE._replace(is_up=np.array([False, True]))
    assert [one is None for one in ahead(waiting(), waiting(queue="a,b"), hardware=down)] == [True, False]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A reader of a store with a model, its history, and the longest queue at a noon of its last fifth."""
    store = tmp_path_factory.mktemp("waiting") / "store"
    (log := store.with_name("log")).write_text("".join(synthetic_log(days=25)))
    queuewise.ingest(queuewise.Source(log, store=store, timezone="UTC"))
    queuewise.train(queuewise.Source(store=store))
    history = load_for_prediction(reader := Reader.of(queuewise.Source(store=store)))
    queues = noon_queues(history, history["submitted"][int(last_fifth(history)[0])], "UTC")
    return reader, history, max(queues, key=lambda queue: queue["started"].null_count())


@pytest.mark.parametrize("hardware", [MACHINE, None])
@pytest.mark.parametrize("has_store", [True, False])
def test_odd_queues_get_sound_answers(hardware, has_store, trained):
    jobs = live(
        waiting(eligible_time=None),
        waiting(eligible_time=ago(-HOUR)),
        running(limit_seconds=None),
        running(start_time=ago(11 * HOUR)),
        running(start_time=ago(-5), eligible_time=None),
        waiting(queue=None, username=None, cpus=None, limit_seconds=None),
        waiting(queue="unheard of", cpus=10**6, limit_seconds=0),
    )
    reader = trained[0] if has_store else None
    found = with_expected_times(jobs, reader, hardware, NOW)
    held, deferred, endless, over, fresh, *others = seconds_ahead(found, NOW)["ours"]
    assert found.select(jobs.columns).equals(jobs)
    assert (held, deferred, endless, over) == (None, None, None, 0)
    assert 0 < fresh <= 10 * HOUR and min(others) >= 0
    for some in (jobs.clear(), jobs[:1], jobs[3:5], jobs[5:]):
        assert with_expected_times(some, reader, hardware, NOW).schema == found.schema


def test_every_job_of_a_long_queue_gets_a_start_and_the_later_ones_a_later_one():
    jobs = live(running(), waiting(), waiting(username="user2"))[[0] + [1, 2] * 2000]
    starts = seconds_ahead(with_expected_times(jobs, None, MACHINE, NOW), NOW)["ours"][1::2]
    assert not starts.has_nulls() and starts[::100].is_sorted() and starts[-1] > 10 * starts[0]


def test_the_model_beats_the_history_which_stands_in_when_it_is_damaged(trained, tmp_path, caplog):
    reader, history, queue = trained
    now, jobs = queue[0, "moment"], as_live(queue, history[0, "cluster"])
    store = shutil.copytree(reader.site.store.path, tmp_path / "copy")
    next(store.glob("models/*/*/queue.txt")).write_text("{")
    errors = {}
    for some in (reader, Reader.of(queuewise.Source(store=store)), None):
        found = with_expected_times(jobs, some, None, now)
        miss = seconds_ahead(found, now)["ours"].log1p() - queue["seconds"].log1p()
        errors[found["prediction_basis"].drop_nulls().unique().item()] = miss.abs().mean()
    assert list(errors) == ["model", "history", "limits"] and errors["model"] < errors["history"]
    assert caplog.text.count("The model is damaged") == 1


def test_a_model_without_trees_for_the_queue_falls_back_in_silence(trained, tmp_path, caplog):
    reader, history, queue = trained
    store = shutil.copytree(reader.site.store.path, tmp_path / "copy")
    copy = Reader.of(queuewise.Source(store=store))
    models = copy.site.store.models(history[0, "cluster"])
    models.save((saved := models.newest()).manifest, saved.texts, kept=1)
    found = with_expected_times(as_live(queue, history[0, "cluster"]), copy, None, queue[0, "moment"])
    assert set(found["prediction_basis"].drop_nulls()) == {"history"} and not caplog.text


def test_rewriting_the_future_changes_no_expected_time(trained):
    reader, history, queue = trained
    now = queue[0, "moment"]
    later = (
        pl.when(col(name) > now).then(col(name) + 900).otherwise(name) for name in ("eligible", "started", "ended")
    )
    future = history.with_columns(
        *later,
        size=pl.when(col("submitted") > now).then(7).otherwise("size"),
        run_seconds=pl.when(col("ended") <= now).then("run_seconds").otherwise(1),
    )
    before, after = (
        expected_in(noon_queues(some, now, "UTC")[0], some, [], learn_queue(reader, some, now), "UTC")
        for some in (history, future)
    )
    assert before.equals(after) and set(before["basis"]) == {"model"}


def test_evaluate_scores_what_the_live_queue_is_told(trained):
    _, history, queue = trained
    now = queue[0, "moment"]
    told = seconds_ahead(with_expected_times(as_live(queue), None, None, now), now)["ours"]
    assert told.to_list() == expected_in(queue, history.clear(), [], None, "UTC")["ours"].round().to_list()


def test_a_history_in_which_no_job_stays_in_the_queue_teaches_nothing(trained):
    history = trained[1].with_columns(eligible="submitted", started="submitted", ended="submitted")
    model = learn_queue(trained[0], history, history["submitted"][-1] + 1)
    assert (model.start, model.end) == (None, None)


def test_a_history_tells_which_partitions_share_nodes(trained):
    placed = pl.DataFrame({"queue": ["a", "b", "c"], "node_list": ["n[01-04,09],m1", "n01", "g[1-2]"]})
    assert [pool.queues for pool in pools_of_history(trained[1], placed)] == [["a", "b"], ["c"]]


def test_the_forest_gives_what_lightgbm_gives():
    values = (draw := np.random.default_rng(0)).normal(size=(2000, 3)).astype(np.float32)
    values[:500, 0] = np.nan
    outcome = np.nan_to_num(values, nan=2).sum(axis=1)
    booster = lightgbm.train({"max_depth": 8, "verbose": -1, "num_threads": 1}, lightgbm.Dataset(values, outcome), 20)
    values[draw.random(values.shape) < 0.1] = np.nan
    clues = pl.DataFrame(values, ["a", "b", "c"], orient="row")
    assert flattened(booster.dump_model(), clues.columns).sums(clues) == pytest.approx(booster.predict(values))
