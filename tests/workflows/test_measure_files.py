"""`measure` with files, its I/O metrics, and its series in the store's upkeep."""

import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
from monitoring import Series, prometheus
from support import picked, run, run_json, unpack

import queuewise
from queuewise.query.site import Site
from queuewise.workflows.monitoring.stored import stored_use

START = 1_750_000_000
GIB = 2**30


def log(*jobs):
    """Each job is its id, user, node list and GPUs. All run for the same hour."""
    start, end = (f"{datetime.fromtimestamp(START + seconds, UTC):%FT%T}" for seconds in (0, 3600))
    rows = (
        f"{job}|c|{user}|COMPLETED|{start}|{start}|{end}|"
        f"cpu=4,mem=8G,node={nodes.count(',') + 1},gres/gpu={gpus}|{nodes}"
        for job, user, nodes, gpus in jobs
    )
    return "\n".join(["JobID|Cluster|User|State|Submit|Start|End|AllocTRES|NodeList", *rows, ""])


def table(*series, minutes=range(61)):
    """Each series is its job, node, GPU, metric, value and unit."""
    rows = (",".join(map(str, (START + 60 * minute, *one))) for minute in minutes for one in series)
    return "\n".join(["time,job_id,node,gpu,metric,value,unit", *rows, ""])


def two_gpus(job, node="n1"):
    return [
        (job, node, 0, "gpu_utilization", 80, "%"),
        (job, node, 1, "gpu_utilization", 0, "%"),
        (job, node, 0, "gpu_memory_used_bytes", 10, "GiB"),
        (job, node, 1, "gpu_memory_used_bytes", 400, "MiB"),
    ]


def jobs():
    return queuewise.load_jobs(queuewise.Source()).sort("job_id").to_dicts()


def curves(job):
    return stored_use(Site(queuewise.Source()), job)


@pytest.fixture
def measured(write):
    run("ingest", write(log((1, "user1", "n1", 2), (2, "user2", "n2", 2))))
    run("measure", write(table(*two_gpus(1), *two_gpus(2, "n2")), "use.csv"))


def test_the_job_from_julich_uses_one_gpu_of_four(public_data, store):
    path = public_data / "series/GPU_9482789_node.dat"
    rows = [line.split() for line in path.read_text().splitlines()[1:]]
    (job,) = run_json("measure", path)
    assert picked([job], "gpus", "gpus_in_use", "gpus_never_busy") == [(4, 1, 3)]
    assert job["gpu_utilization"] == pytest.approx(sum(float(row[3]) for row in rows) / len(rows) / 100)
    assert "used 1 of 4" in run("measure", path).stdout
    assert not store.exists()


def test_a_table_gives_a_stored_job_its_figures_and_curves(write):
    run("ingest", write(log((1, "user1", "n1,n2", 2))))
    nodes = [(1, node, "", "cpu_cores", busy, "") for node, busy in (("N1.example.org", 1.5), ("n2", 0.5))]
    nodes += [(1, node, "", "memory_used_bytes", 1, "GiB") for node in ("n1", "n2")]
    run("measure", write(table(*two_gpus(1), *nodes, (1, "n1", "", "write_bytes", 5, "MiB/s")), "use.csv"))
    (job,) = jobs()
    names = ("gpu_utilization", "gpus_in_use", "cpu_seconds", "memory_used_bytes", "series_source")
    assert picked([job], *names) == [(pytest.approx(0.4), 1, 7200, 2 * GIB, "file")]
    assert curves(job).filter(metric="gpu")["curve"].to_list() == [[0.8] * 120, [0] * 120]


def test_io_passes_over_the_rows_on_use(write):
    series = write(table(*two_gpus(1), (1, "n1", "", "write_bytes", 5, "MiB/s")), "both.csv")
    assert picked([run_json("io", "ingest", series)], "added", "unknown_metrics") == [(7, 0)]


def test_half_a_run_gives_a_curve_and_no_figure(write):
    run("ingest", write(log((1, "user1", "n1", 2))))
    run("measure", write(table(*two_gpus(1), minutes=range(30)), "use.csv"))
    (job,) = jobs()
    assert picked([job], "gpu_utilization", "gpus_never_busy") == [(None, None)]
    assert curves(job)["coverage"].unique().to_list() == [pytest.approx(0.5)]
    assert curves(job)["curve"][0][-1] is None


def test_fewer_samples_do_not_replace_the_stored_ones(measured, write):
    before = jobs()
    run("measure", write(table((1, "n1", 0, "gpu_utilization", 0, ""), minutes=range(10)), "less.csv"))
    assert jobs() == before
    assert curves(before[0]).filter(metric="gpu")["mean"].to_list() == pytest.approx([0.8, 0])


def test_samples_of_a_node_go_only_to_a_job_that_had_all_of_it(write):
    run("ingest", write(log((1, "u", "n1", 2), (2, "u", "n2", 1), (3, "u", "n3", 2), (4, "u", "n3", 0))))
    done = run("measure", write(table(*(one for node in ("n1", "n2", "n3") for one in two_gpus("", node))), "use.csv"))
    assert picked(jobs(), "gpu_utilization") == [(pytest.approx(0.4),), (None,), (None,), (None,)]
    assert "no job had their whole node" in done.stderr


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ([(1, "n1", 0, "gpu_utilization", 80, "")], "For percent, give the unit %"),
        ([(1, "n1", "", "gpu_utilization", share, "") for share in (0, 1)], "Tell them apart in a column gpu"),
        ([(1, "n1", "", "write_bytes", 5, "")], "no sample of any job's CPUs, memory or GPUs"),
        ([(1, "n1", 0, "gpu_power_watts", 5, "hp")], "unknown unit, left out: 61 (hp)"),
    ],
)
def test_a_table_that_cannot_be_understood_is_refused(write, series, message):
    run("ingest", write(log((1, "user1", "n1", 1))))
    assert message in run("measure", write(table(*series), "use.csv"), status=1).stderr
    assert picked(jobs(), "series_source") == [(None,)]


def test_without_files_or_a_server_it_says_what_to_give():
    assert "prometheus_url" in run("measure", status=2).stderr


def test_forgetting_a_user_removes_their_curves_from_the_disk(measured, store):
    assert run_json("forget", "--user=user1", "--yes")["use_rows"] == 4
    assert pl.read_parquet(list(store.glob("use/*=*/*.parquet")))["job_id"].to_list() == ["2"] * 4


def test_a_backup_has_the_curves_and_repair_rebuilds_their_table(measured, store, tmp_path):
    before = curves(jobs()[0])
    run("backup", "-o", "store.tar")
    shutil.rmtree(store)
    unpack(tmp_path / "store.tar", tmp_path)
    assert before.height == 4
    assert curves(jobs()[0]).equals(before)
    shutil.rmtree(store / "use/_delta_log")
    run("repair")
    assert curves(jobs()[0]).equals(before)


def test_io_metrics_in_prometheus_feed_io_as_a_file_would(write, store):
    run("ingest", write(log((1, "user1", "n1", 0), (2, "user2", "n2", 0))))
    labels = {"target": "scratch-OST0000", "component": "ost"}
    series = [
        Series(
            "lustre_job_write_bytes_total",
            labels | {"jobid": job},
            [(START + 60 * minute, 60 * minute * rate * 2**20) for minute in range(61)],
        )
        for job, rate in (("1", 500), ("2", 2))
    ]
    with prometheus(series) as url:
        (store / "queuewise.toml").write_text(f'[monitoring]\nprometheus_url = "{url}"\n')
        assert [run_json("measure")["io_segments"] for _ in range(2)] == [12, 0]
    segments = Site(queuewise.Source()).store.io.snapshot().scan().filter(content="segments").collect()
    assert set(segments.select("job_id", "filesystem", "value").rows()) == {("1", "scratch", 500), ("2", "scratch", 2)}
    assert picked(run_json("io", "assess"), "job_id", "username") == [("1", "user1"), ("2", "user2")]
