"""Each format of series. The texts here are synthetic, in the layout of each tool's documentation."""

import gzip
import json
import subprocess
import tarfile
from contextlib import suppress
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from io_samples import T0, dump, job_log, matrix, random_samples, table, tacc
from support import CASES, COMMAND, ROOT, picked, run, run_json

import queuewise

MIB = 2**20
PROFILE = ROOT / "tests/data/io/influxdb-profile.txt"


@pytest.mark.parametrize("spelling", ["iso", "local", "milliseconds", "semicolons", "parquet", "parquet of text"])
def test_a_table_may_be_saved_in_many_ways(spelling, assess, write, tmp_path):
    clean = write(table(random_samples(1, jobs=3)))
    rows, time, path = pl.read_csv(clean), pl.from_epoch("time"), tmp_path / "saved"
    if spelling == "iso":
        rows.with_columns(time.dt.strftime("%Y-%m-%dT%H:%M:%S+00:00")).write_csv(path)
    elif spelling == "local":
        rows.with_columns(time.dt.offset_by("1h").dt.strftime("%d.%m.%Y %H:%M:%S")).write_csv(path)
    elif spelling == "milliseconds":
        rows.with_columns(pl.col("time") * 1000, pl.col("job_id") * 1.0).write_csv(path)
    elif spelling == "semicolons":
        upper = rows.with_columns(pl.col("metric").str.to_uppercase()).rename(str.upper)
        path.write_text("I/O of the week\n\n" + upper.write_csv(separator=";", decimal_comma=True), "utf-16")
    elif spelling == "parquet":
        rows.with_columns(time.dt.replace_time_zone("UTC"), pl.col("metric").str.to_uppercase()).write_parquet(path)
    else:
        rows.cast(pl.String).write_parquet(path)
    assert assess(path, "--timezone=Europe/Oslo") == assess(clean)


def test_slurms_profile_adds_up_a_nodes_tasks(values):
    """Job 3 has two tasks that write 50 MiB at a time, and job 5 one that writes 120."""
    lines = [line.split() for line in PROFILE.read_text().splitlines() if line.startswith("WriteMB,job=3,")]
    times, written = [int(time) for *_, time in lines], sum(float(value[6:]) for _, value, _ in lines)
    found = {job: value for job, _, _, metric, value in values(PROFILE) if metric == "write_bytes"}
    assert found == pytest.approx({"3": written / (max(times) - min(times)), "5": 360 / 20})


@pytest.mark.parametrize("amounts", [(0, 60, 120, 0), (0, 60, 180, 180)], ids=["increases", "totals"])
def test_slurms_lustre_figures_are_the_nodes_however_many_steps_report_them(amounts, values, write):
    lines = (
        f"WriteMB,host=a,job=7,step={step},task=Filesystem value={amount} {(T0 + 30 * place) * 10**9}\n"
        for step in (0, 1)
        for place, amount in enumerate(amounts)
    )
    assert values(write("# DML\n" + "".join(lines))) == [("7", "a", "lustre", "write_bytes", 2)]


def test_prometheus_counters_add_up_over_targets_and_across_a_reset(values, write):
    labels = {"__name__": "lustre_job_write_bytes_total", "jobid": "7", "job": "lustre", "instance": "oss1:9169"}
    series = write(
        matrix(
            (labels | {"target": "work-OST0000"}, [600 * MIB, 660 * MIB, 60 * MIB]),
            (labels | {"target": "work-OST0001"}, [0, "NaN", 240 * MIB]),
            (
                {"__name__": "lustre_job_stats_total", "jobid": "7", "operation": "open", "target": "work-MDT0000"},
                [0, 60, 120],
            ),
            ({"__name__": "node_load1", "instance": "a"}, [1]),
        )
    )
    assert values(series) == [("7", None, "work", "md_read", 1), ("7", None, "work", "write_bytes", 3)]
    counts = run_json("io", "ingest", series)
    assert picked([counts], "resets", "not_a_number", "unknown_metrics") == [(1, 1, 1)]


def test_a_servers_counter_for_a_job_begins_at_zero_and_is_watched_to_the_end(values, write):
    labels = {"__name__": "lustre_job_write_bytes_total", "jobid": "7", "target": "work-OST0000"}
    log = "--jobs", write(job_log((7, "ann", -120, 480, 2, "a,b")))
    burst = dump(0, "work-OST0000", 0) + 9 * dump(5, "work-OST0000", 960 * MIB)
    for text in (matrix((labels, [1200 * MIB] * 3)), burst):
        assert values(write(text), *log, metrics=["write_bytes"]) == [("7", None, "work", "write_bytes", 1)]
    assert run_json("io", "ingest", write(matrix((labels, [9, 9]))))["first_readings"] == 1


def test_servers_are_not_the_jobs_nodes(values, write):
    rates = [({"jobid": "7", "instance": f"oss{n}:9169", "target": f"work-OST000{n}"}, [MIB]) for n in (0, 1)]
    assert values(write(matrix(*rates), "write_bytes.json")) == [("7", None, "work", "write_bytes", 2)]


def test_entries_without_their_target_are_rejected_and_an_idle_server_is_no_error(write):
    whole = dump(0, "work-OST0000", 1)
    assert run_json("io", "ingest", write(whole[: whole.index("- job")]))["added"] == 0
    assert run_json("io", "ingest", write(whole[whole.index("- job") :] + whole))["rejected"] == 1


def test_a_rate_without_a_name_takes_the_files_and_its_job_from_the_node(values, write):
    series = write(matrix(({"instance": "c01:9100", "job": "node", "fs": "work"}, [MIB, 3 * MIB])), "read_bytes.json")
    log = write(job_log((7, "ann", 0, 600, 1, "c01")))
    assert values(series, "--jobs", log) == [("7", "c01", "work", "read_bytes", 2)]


def test_prometheus_own_error_is_passed_on(write):
    text = '{"status":"error","errorType":"bad_data","error":"exceeded maximum resolution"}'
    assert "exceeded maximum resolution" in run("io", "assess", write(text), status=1).stderr


def test_job_stats_are_differenced_within_and_between_files(values, write):
    dumps = [
        dump(60 * n, "work-OST0000", 60 * n * MIB)
        + dump(60 * n, "work-OST0001", 120 * n * MIB)
        + dump(60 * n, "work-MDT0000", 0, opened=300 * n)
        for n in (1, 2, 3)
    ]
    expected = [
        ("7", None, "work", metric, value)
        for metric, value in (("md_read", 5), ("write_bytes", 3), ("write_calls", 768))
    ]
    assert values(write("".join(dumps))) == values(*map(write, dumps[::-1])) == expected


def test_newer_job_stats_count_from_their_start_and_may_name_the_node(values, write):
    start = f"  start_time:      {T0}.000000001 secs.nsecs\n  elapsed_time:    60.5 secs.nsecs\n"
    text = dump(60, "work-OST0000", 120 * MIB, job='"7:1000:c01"', start=start)
    assert values(write(text), "--strict", metrics=["write_bytes"]) == [("7", "c01", "work", "write_bytes", 2)]


@pytest.mark.parametrize(
    ("flags", "before", "oddity", "rate"),
    [
        ("", 2**32 - 300 * MIB, "wraps", 1),
        (",W=30", 2**30 - 300 * MIB, "wraps", 1),
        ("", 2**31, "resets", 0.5),
        ("", 2**40, "resets", 0.5),
    ],
)
def test_a_counter_that_falls_has_wrapped_or_was_reset(flags, before, oddity, rate, values, write):
    series = write(tacc((0, 7, before), (600, 7, 300 * MIB), flags=flags))
    assert values(series) == [("7", "c1", "/work", "write_bytes", rate)]
    assert run_json("io", "ingest", series)[oddity] == 1


def test_a_counters_increase_is_spread_over_its_interval_and_stays_with_its_job(values, write):
    records = (
        (0, 7, 0),
        (300, 7, 0),
        (900, 7, 1200 * MIB),
        (1000, 0, 2000 * MIB),
        (1100, 8, 3000 * MIB),
        (9000, 8, 9000 * MIB),
    )
    series = write(tacc(*records))
    assert [(job, value) for job, *_, value in values(series)] == [("7", 1), ("7", 2)]
    assert run_json("io", "ingest", series)["long_intervals"] == 1


def test_llviews_absent_rows_are_zero_where_the_node_reported(values, write, tmp_path):
    header = "jobid ts nodeid MbwR MbrR ocR\n"
    (folder := tmp_path / "job").mkdir()
    for name in ("all", "scratch"):
        (folder / f"FSusage_7_{name}_node.dat").write_text(f"{header}7 {T0 + 60} a 6 0 3.0e+01\n")
    (folder / "LoadMem_7_node.dat").write_text(
        "jobid ts nodeid load\n" + "".join(f"7 {T0 + t} a 1\n" for t in (0, 60, 120))
    )
    assert values(folder) == [("7", "a", "scratch", "md_read", 10), ("7", "a", "scratch", "write_bytes", 2)]
    assert values(folder / "FSusage_7_all_node.dat")[1] == ("7", "a", "all", "write_bytes", 6)


def test_a_clustercockpit_job_from_its_folder_either_file_or_an_archive(values, assess, tmp_path):
    def scope(unit, step, data):
        return {"node": {"unit": unit, "timestep": step, "series": [{"hostname": "a", "data": data}]}}

    (folder := tmp_path / "7").mkdir()
    meta = {"jobId": 7, "startTime": T0, "duration": 1200, "resources": [{"hostname": "a"}, {"hostname": "b"}]}
    system = {
        "name": "work",
        "write_bw": scope({"base": "B/s", "prefix": "M"}, 60, [20.97152, None, 62.91456]),
        "open": scope({"base": "1/s"}, 300, [4]),
        "read_bw": scope({"base": "B"}, 60, [1]),
    }
    (folder / "meta.json").write_text(json.dumps(meta))
    (folder / "data.json.gz").write_bytes(gzip.compress(json.dumps({"filesystems": [system]}).encode()))
    with tarfile.open(archive := tmp_path / "jobs.tar", "w") as packed:
        packed.add(folder)
    for path in (folder, *folder.iterdir(), archive):
        assert values(path) == [("7", "a", "work", "md_read", 4), ("7", "a", "work", "write_bytes", 40)]
    assert picked(assess(folder), "nodes", "balance", "problem_time") == [(2, 0.5, 0.5)]
    assert run_json("io", "ingest", folder)["unknown_units"] == 1
    (folder / "meta.json").unlink()
    assert "needs both" in run("io", "assess", folder, status=1).stderr


def test_a_source_adds_no_zeros_for_what_it_does_not_measure(write):
    found = run_json(
        "io", "limits", write(tacc((0, 7, 0), (1800, 7, 9))), write(table([(0, 8, "a", "home", "md_read", 1)]))
    )
    assert picked(found, "metric", "segments") == [("write_bytes", 3), ("md_read", 1)]


def test_more_metrics_than_the_limit_are_refused():
    pl.DataFrame({"time": T0, "job_id": 1, "metric": range(70_000), "value": 1.0}).write_parquet("many.parquet")
    refused = subprocess.run([*COMMAND, "io", "assess", "many.parquet"], capture_output=True, text=True)
    assert (refused.returncode, "limit of 65,535 metrics" in refused.stderr) == (1, True)


def test_a_file_of_another_kind_is_named(write):
    assert "not a known format of I/O series" in run("io", "assess", write(job_log()), status=1).stderr
    assert "has no column metric" in run("io", "assess", write("time,job_id,value\n1,1,1\n"), status=1).stderr
    assert "needs a column job_id, or node" in run("io", "assess", write("time,metric,value\n1,a,1\n"), status=1).stderr


SOUND = [
    table(random_samples(2, jobs=1)[:9]),
    "".join(PROFILE.read_text().splitlines(keepends=True)[:26]),
    matrix(({"__name__": "lustre_job_read_bytes_total", "jobid": "7"}, [1, 2, 3])),
    dump(0, "work-OST0000", 1) + dump(60, "work-OST0000", 2),
    tacc((0, 7, 1), (600, 7, 2)),
    f"jobid ts nodeid MbwR MbrR ocR\n7 {T0} a 6 0 3\n7 {T0 + 60} a 6 0 3\n",
]


@given(st.sampled_from(SOUND), st.data(), st.sampled_from(["", "\n", " ", "-", '"', "9" * 25, "e999", "٣", ",", "\0"]))
def test_damage_gives_a_result_or_a_message(tmp_path_factory, text, data, insert):
    place, lost = data.draw(st.integers(0, len(text))), data.draw(st.sampled_from([0, 1, 7, len(text)]))
    (path := tmp_path_factory.mktemp("damaged") / "series").write_text(text[:place] + insert + text[place + lost :])
    with suppress(queuewise.QueuewiseError):
        rows = queuewise.assess_io(queuewise.Source(store=path.parent / "none", timezone="UTC"), path).rows
        assert rows["problem_time"].drop_nulls().is_between(0, 1).all()


def test_every_public_series_loads(public_data):
    def jobs(name):
        return {row["job_id"]: row for row in run_json("io", "assess", public_data / "io" / name, "--strict")}

    assert picked(jobs("llview").values(), "job_id", "nodes", "coverage") == [("9479418", 64, 1), ("8402497", 1, 1)]
    cockpit = jobs("clustercockpit")
    assert {job: row["problem_time"] for job, row in cockpit.items()} == {
        "20639587": 0,
        "1403244": None,
        "1404397": None,
    }
    stampede = jobs("tacc_stats")
    assert (stampede["1835740"]["nodes"], stampede["1830387"]["nodes"], "0" in stampede) == (13, 11, False)
    assert stampede["1830387"]["start_time"] == f"{datetime.fromtimestamp(1380603601, UTC):%Y-%m-%dT%H:%M:%SZ}"


@pytest.mark.parametrize(("name", "filesystem"), [("25.11", "lustre"), ("26.05", "lustre"), ("26.05-grouped", "all")])
def test_each_form_of_slurms_profile_gives_the_steady_rate(name, filesystem, values):
    assert {row[2:] for row in values(CASES / f"influx-{name}.txt", "--strict")} == {(filesystem, "write_bytes", 100)}


def test_a_grouped_line_gives_each_of_its_figures(values, write):
    lines = (
        f"filesystem,cluster=c,host=n1,job=7,step=batch Reads={60 * n}i,ReadMB={3e3 * n:.1e},Writes=0i,WriteMB=0 "
        f"{1790000000 + 30 * n}\nenergy,host=n1,job=7,step=batch Power=9i {1790000000 + 30 * n}\n"
        for n in range(9)
    )
    assert {row[2:] for row in values(write("".join(lines)), "--strict")} == {
        ("lustre", "read_calls", 2),
        ("lustre", "read_bytes", 100),
    }
