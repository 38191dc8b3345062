"""Which jobs count as idle, from a real Prometheus and over the default three hours."""

from datetime import UTC, datetime

import polars as pl
import pytest
from monitoring import Gpu, Use, ceems, dcgm, gpu_exporter, prometheus

from queuewise import Source
from queuewise.errors import MonitoringError
from queuewise.query.site import Site
from queuewise.readers.slurm.queue import as_queue
from queuewise.series.idleness import IDLE_SECONDS
from queuewise.workflows.monitoring.fetching import Monitor
from queuewise.workflows.watch.evidence import Evidence

HOUR, NOW = 3600, 1_750_000_020
RUN = 6 * HOUR


def during(since, until, inside, outside):
    """An amount that is `inside` from so many hours ago until so many."""
    return lambda seconds: inside if until <= (RUN - seconds) / HOUR <= since else outside


def working(index=9, busy=1, **more):
    return Gpu(index, busy, watts=lambda seconds: 250 + seconds % 7, **more)


def case(*gpus, beside=None, use=None, **job):
    """A job on a node of its own, with the GPU of another job `beside` it."""
    return {"gpus": gpus or [Gpu(0, 0)], "beside": beside or working(), "use": use or {}, "job": job}


CASES = {
    "never used": case(),
    "stopped": case(Gpu(0, during(6, 4, 0.9, 0))),
    "slice": case(Gpu(0, 0.001, instance=1), beside=working(0, instance=2)),
    "noisy slice": case(Gpu(0, during(6, 5, 0.9, 0.001), instance=1), beside=working(0, instance=2)),
    "high power": case(Gpu(0, 0, watts=390)),
    "suspended long ago": case(run_seconds=5 * HOUR),
    "one sample of work": case(Gpu(0, during(2, 2, 0.01, 0))),
    "young": case(start=NOW - 2 * HOUR, run_seconds=2 * HOUR),
    "suspended": case(slurm_state="SUSPENDED"),
    "was suspended": case(Gpu(0, during(6, 4, 0.9, 0)), run_seconds=4 * HOUR),
    "one of two": case(Gpu(0, 0), working(1)),
    "no samples": case(Gpu(0, None)),
    "a GPU is missing": case(gpus=2),
    "stale": case(Gpu(0, during(0.5, 0, None, 0))),
    "just stopped": case(Gpu(0, during(0.055, 0, None, 0))),
    "gap": case(use={"gaps": [(4 * HOUR, 4.25 * HOUR)]}),
    "no number": case(Gpu(0, float("nan"))),
    "shared": case(beside=Gpu(0, 0)),
    "shard": case(gpu_shared=True, gpus=None),
    "whole node": case(Gpu(0, 0), Gpu(1, 0), beside=Gpu(9, None)),
    "node at zero": case(beside=working(busy=0)),
    "node at zero lately": case(beside=working(busy=during(0.25, 0, 0, 1))),
    "node at zero earlier": case(beside=working(busy=during(2.5, 1.4, 0, 1))),
    "slices at zero": case(Gpu(0, 0, instance=1)),
    "frozen": case(beside=Gpu(9, 0.97)),
}
IDS = {name: 100 + place for place, name in enumerate(CASES)}


def row(raw_id, node, start=NOW - RUN, **changes):
    known = {"job_id": str(raw_id), "raw_id": raw_id, "node_list": node, "nodes": 1, "gpus": 1, "gpu_shared": False}
    known |= {"state": "running", "slurm_state": "RUNNING", "start_time": datetime.fromtimestamp(start, UTC)}
    return known | {"run_seconds": RUN} | changes


def site_with(names, exporter):
    rows, series = [], []
    for name in names:
        raw_id, one = IDS[name], CASES[name]
        node = f"n{raw_id}"
        rows += [row(raw_id, node, **{"gpus": len(one["gpus"])} | one["job"]), row(raw_id + 100, node)]
        series += exporter(Use(str(raw_id), node, NOW - RUN, NOW, gpus=one["gpus"], step_seconds=60, **one["use"]))
        series += exporter(Use(str(raw_id + 100), node, NOW - RUN, NOW, gpus=[one["beside"]], step_seconds=60))
    jobs = pl.DataFrame(rows)
    return as_queue(jobs).with_columns(jobs["gpu_shared"]), [one for one in series if "memory" not in one.name.lower()]


def judged(url, jobs, folder, warned_at=None, now=NOW):
    (folder / "settings.toml").write_text(f'monitoring.prometheus_url = "{url}"')
    monitor = Monitor(Site(Source(store=folder / "store", config=folder / "settings.toml")), "c")
    found = Evidence(monitor, jobs, now, IDLE_SECONDS).of(pl.lit(True), warned_at or {})
    by_id = {one["raw_id"]: one for one in found.to_dicts()}
    return {name: by_id[raw_id] for name, raw_id in IDS.items() if raw_id in by_id}


@pytest.fixture(scope="module")
def site():
    jobs, series = site_with(CASES, gpu_exporter)
    with prometheus(series) as url:
        yield url, jobs


@pytest.fixture(scope="module")
def seen(site, tmp_path_factory):
    warned_at = {IDS["never used"]: NOW - 5 * HOUR, IDS["stopped"]: NOW - 5 * HOUR}
    return judged(*site, tmp_path_factory.mktemp("site"), warned_at)


def test_these_alone_are_idle_and_for_so_long(seen):
    idle = {name: one["idle_seconds"] for name, one in seen.items() if one["verdict"] == "idle"}
    truth = {"never used": 6, "stopped": 4, "slice": 6, "noisy slice": 5, "suspended long ago": 5}
    assert idle.keys() == truth.keys()
    assert [name for name, hours in truth.items() if not 0 <= hours * HOUR - idle[name] <= 300] == []


def test_jobs_that_work_are_young_or_were_suspended_are_not_listed(seen):
    assert CASES.keys() - seen.keys() == {"one sample of work", "young", "suspended", "was suspended"}
    assert (seen["one of two"]["verdict"], seen["one of two"]["idle_gpus"]) == ("partly_idle", 1)


def test_work_after_a_warning_is_seen_however_long_ago(seen):
    assert [seen[name]["is_idle_since_warned"] for name in ("never used", "stopped")] == [True, False]


@pytest.mark.parametrize(
    ("name", "doubt"),
    [
        ("no samples", "no samples"),
        ("no number", "no samples"),
        ("a GPU is missing", "is 2, but there are samples of 1"),
        ("stale", "have stopped"),
        ("just stopped", "latest samples"),
        ("gap", "have gaps"),
        ("shared", "another job on its GPUs"),
        ("shard", "a share of a GPU"),
        *((name, "read zero at once") for name in CASES if "at zero" in name or name == "whole node"),
        ("frozen", "frozen exporter"),
        ("high power", "draws 390 W"),
    ],
)
def test_we_cannot_tell(seen, name, doubt):
    assert (seen[name]["verdict"], seen[name]["idle_seconds"]) == ("unknown", None)
    assert doubt in seen[name]["doubt"]


@pytest.mark.parametrize("exporter", [dcgm, ceems])
def test_the_other_exporters_give_the_same(exporter, tmp_path):
    jobs, series = site_with(["never used", "one sample of work", "node at zero", "frozen"], exporter)
    with prometheus(series) as url:
        verdicts = {name: one["verdict"] for name, one in judged(url, jobs, tmp_path).items()}
    assert verdicts == {"never used": "idle", "node at zero": "unknown", "frozen": "unknown"}


def test_a_cluster_at_zero_is_named(tmp_path):
    jobs, series = site_with(["node at zero", "whole node"], gpu_exporter)
    with prometheus(series) as url:
        doubts = [one["doubt"] for one in judged(url, jobs, tmp_path).values()]
    assert doubts == ["All GPUs of the cluster read zero at once, as with a broken exporter."] * 2


def test_a_prometheus_without_recent_series_is_an_error(site, tmp_path):
    url, jobs = site
    with pytest.raises(MonitoringError, match="no recent series"):
        judged(url, jobs.with_columns(pl.col("run_seconds") + 24 * HOUR), tmp_path, now=NOW + 24 * HOUR)
