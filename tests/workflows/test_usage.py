"""Hours, split at the edges of periods."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import picked, run, run_json

LOG = """\
JobID|User|Account|State|Submit|Start|End|Elapsed|AllocTRES|ConsumedEnergyRaw
1|a|x|COMPLETED|2025-01-31T18:00:00|2025-01-31T20:00:00|2025-02-01T06:00:00|10:00:00|cpu=4,gres/gpu=1,billing=20|36000000
2|b|y|COMPLETED|2025-02-10T00:00:00|2025-02-10T00:10:00|2025-02-10T04:10:00|02:00:00|cpu=1,billing=1|
3|b|y|CANCELLED|2025-02-11T00:00:00|None|2025-02-11T01:00:00|00:00:00||
4|a|x|RUNNING|2025-02-28T23:00:00|2025-02-28T23:00:00|Unknown|03:00:00|cpu=2,billing=2|
"""
FIGURES = ("jobs", "core_hours", "gpu_hours", "billing_hours", "energy_kwh")


def test_months_split_hours_and_count_a_job_once(write):
    rows = run_json("usage", write(LOG), "--config", write("cpus = 10\ngpus = 2", "s.toml"))
    expected = [("2025-01", 0, 16, 4, 80, 4), ("2025-02", 3, 28, 6, 124, 6), ("2025-03", 1, 4, 0, 4, None)]
    assert picked(rows, "month", *FIGURES) == list(map(pytest.approx, expected))
    assert picked(rows, "mean_wait_seconds") == [(7200,), (300,), (None,)]
    assert picked(rows[:2], "utilization", "utilization_of_gpus") == [(0.4, 0.5), pytest.approx((28 / 6720, 6 / 1344))]


def test_a_month_is_the_clusters(write):
    log = write(LOG.replace("2025-01-31T20:00:00|2025-02-01T06:00:00", "1738353600|1738389600"))
    assert run_json("usage", log, "--timezone=Europe/Oslo")[0]["core_hours"] == pytest.approx(12)


def test_a_suspended_jobs_run_is_spread_over_its_time(write):
    done = run("usage", write(LOG), "--by=user", "--since=2025-02-10T02:10", "--until=2025-02-11", "--format=csv")
    assert done.stdout.splitlines()[1].startswith("b,1,1.0,")
    assert "set cpus and gpus in the settings" in done.stderr


@given(st.datetimes().map(lambda time: f"2025-{1 + time.month % 3:02}-{min(time.day, 28):02}T{time:%H:%M}"))
def test_two_periods_add_up_to_the_whole(write, edge):
    log = write(LOG)
    parts = [row for flag in ("--since", "--until") for row in run_json("usage", log, "--by=account", flag, edge)]
    assert [sum(row[name] or 0 for row in parts) for name in FIGURES] == pytest.approx([4, 48, 10, 208, 10])


def test_no_filter_changes_the_hours_on_offer(write):
    options = write(LOG), "--by=user", "--config", write("cpus = 10", "s.toml")
    assert run_json("usage", *options, "--user=b") == [
        row for row in run_json("usage", *options) if row["username"] == "b"
    ]


def test_a_period_is_in_the_zone_that_the_log_states_and_an_idle_month_shows(write):
    rows = (
        f"{number} {submit} 0 7200 1 -1 -1 1 9000 -1 1 1 1 1 1 1 -1 -1\n"
        for number, submit in ((1, 0), (2, 70 * 86_400))
    )
    log = write("; UnixStartTime: 1738360800\n; TimeZoneString: Europe/Oslo\n; MaxProcs: 4\n" + "".join(rows))
    assert picked(run_json("usage", log, "--until=2025-02-01"), "month", "core_hours") == [("2025-01", 1)]
    assert picked(run_json("usage", log), "core_hours") == [(1,), (1,), (0,), (2,)]
    # The first job ends at midnight in UTC, an hour into Oslo's February.
    run("ingest", f"north={log}")
    for where in ([log], [], ["--cluster=north"]):
        assert picked(run_json("efficiency", *where, "--since=2025-02-01T00:30"), "jobs") == [(2,)]
        run("report", *where, "-o", "report.html")
        assert "Month (Europe/Oslo)" in (log.parent / "report.html").read_text().replace("\\u002f", "/")


MODELS = {
    "gres/gpu=2,gres/gpu:a100=2": ("a100", 14),
    "gres/gpu=1,gres/gpu:nvidia_h100_3g.40gb=1": ("h100", 3),
    "gres/gpu=2,gres/gpu:a30_1g.6gb=2": ("a30", 3.5),
    "gres/gpu=1,gres/gpu:2g.20gb=1": ("MIG slices", 2),
    "gres/gpu=1": ("unknown model", 7),
    "gres/gpu=1,gres/gpu:h200_mig=1": ("h200 (size unknown)", None),
    "gres/shard=3": ("shared GPUs (size unknown)", None),
}


@pytest.mark.parametrize("command", ["usage", "efficiency"])
def test_hours_come_by_gpu_model_with_a_slice_as_its_share_of_the_card(command, write):
    times = "2025-01-01T00:00:00|2025-01-01T00:00:00|2025-01-01T07:00:00"
    rows = (f"{number}|a|COMPLETED|{times}|cpu=1,{gpus}\n" for number, gpus in enumerate([*MODELS, "mem=1G"], 1))
    log = write("JobID|User|State|Submit|Start|End|AllocTRES\n" + "".join(rows))
    by_model = dict(picked(run_json(command, log, "--by=gpu_model"), "gpu_model", "gpu_hours"))
    assert by_model == pytest.approx(dict(MODELS.values()))
    assert picked(run_json(command, log, "--by=user"), "gpu_hours") == [(pytest.approx(29.5),)]
    done = run(command, log, "--by=gpu_model")
    assert "GPU-hours leave out 2 jobs" in done.stderr and "MIG slices" in done.stdout


DOWNTIME = """\
nodes.a = { count = 5, cpus = 2 }
downtime.all = { start = 2025-01-31T22:00:00, end = 2025-02-01T08:00:00 }
downtime.within = { start = 2025-02-01T01:00:00, end = 2025-02-01T03:00:00, nodes = { a = 2 } }
reservations.repair = { start = 2025-02-20T00:00:00, end = 2025-02-21T00:00:00, nodes = { a = 1 } }
reservations.course = { start = 2025-02-22T00:00:00, end = 2025-02-23T00:00:00, users = ["a"] }
"""


def test_downtime_costs_the_hours_that_no_job_used_and_counts_once(write):
    write(DOWNTIME, "machine.toml")
    arguments = "usage", write(LOG), "--config", write('machine = "machine.toml"', "s.toml")
    rows = run_json(*arguments, "--downtime")
    february = 6 * 6 + 2 * 10 + 24 * 2
    assert picked(rows, "lost_core_hours") == [(2 * 6,), (february,), (0,)]
    assert rows[1]["utilization_in_service"] == pytest.approx(28 / (6720 - february))
    assert "lost_core_hours" not in run_json(*arguments)[0]


def test_downtime_that_cannot_be_inferred_is_unknown(write):
    done = run("usage", write(LOG), "--downtime", "--format=csv")
    assert "cannot be inferred" in done.stderr
    assert done.stdout.splitlines()[1].endswith(",,")


def test_several_keys_add_up_to_each_alone_and_come_in_order(write):
    log = write(LOG)
    rows = run_json("usage", log, "--by", "User, month")
    expected = [("a", "2025-01", 16), ("a", "2025-02", 26), ("a", "2025-03", 4), ("b", "2025-02", 2)]
    assert picked(rows, "username", "month", "core_hours") == list(map(pytest.approx, expected))
    assert picked(run_json("usage", log, "--by=quarter,year"), "quarter", "year", "jobs") == [("2025-Q1", "2025", 4)]
    days = picked(run_json("usage", log, "--by=day,user"), "day", "username", "core_hours")
    assert days[:2] == [("2025-01-31", "a", 16), ("2025-02-01", "a", 24)]
    assert len(run_json("usage", log, "--by=day")) == 30
    assert picked(run_json("usage", log, "--by=job"), "job_id", "core_hours")[:2] == [("1", 40), ("4", 6)]
    assert "'weak' is not one of" in run("usage", log, "--by=user,weak", status=2).stderr


def test_a_day_on_which_the_clocks_change_has_its_own_length(write):
    log = write("JobID|State|Start|End|AllocCPUS\n1|COMPLETED|2025-03-29T00:00:00|2025-04-01T00:00:00|2\n")
    rows = run_json("usage", log, "--by=day", "--timezone=Europe/Oslo", "--config", write("cpus = 4", "s.toml"))
    assert picked(rows, "core_hours", "utilization")[:3] == [(48, 0.5), (46, 0.5), (48, 0.5)]


def full_days(*days, cpus=5):
    rows = (f"{day[5:].replace('-', '')}|COMPLETED|{day}T00:00:00|1-00:00:00|{cpus}\n" for day in days)
    return "JobID|State|Start|Elapsed|AllocCPUS\n" + "".join(rows)


@pytest.mark.parametrize("is_stored", [False, True])
def test_utilization_counts_only_the_time_that_the_log_covers(write, is_stored):
    log = write(full_days("2025-02-01", "2025-02-04", "2025-09-01"))
    where = [run("ingest", log) and "--quiet"] if is_stored else [log]
    options = *where, "--config", write("cpus = 10", "s.toml"), "--since=2025-01", "--until=2026-01"
    assert picked(run_json("usage", *options, "--by=year"), "utilization") == [(pytest.approx(3 * 5 / (5 * 10)),)]
    assert picked(run_json("usage", *options, "--by=quarter"), "utilization") == [(0.25,), (None,), (0.5,)]


def test_the_capacity_changes_on_its_dates_and_each_cluster_has_its_own(write):
    north, south = write(full_days("2025-02-01", "2025-02-02")), write(full_days("2025-02-02", cpus=1))
    settings = "clusters.north = { cpus = 5, capacity.2025-02-02.cpus = 20 }\nclusters.south.cpus = 2"
    options = f"north={north}", f"south={south}", "--config", write(settings, "s.toml")
    assert picked(run_json("usage", *options, "--by=day"), "utilization")[:2] == [(1,), (pytest.approx(6 / 22),)]
    assert picked(run_json("usage", *options, "--by=cluster"), "cluster", "utilization") == [
        ("north", 0.4),
        ("south", 0.5),
    ]
    unknown_before = write("capacity.2025-02-02.cpus = 20", "s.toml")
    assert picked(run_json("usage", north, "--config", unknown_before, "--by=day"), "utilization")[:2] == [
        (None,),
        (0.25,),
    ]


def test_accounts_roll_up_along_their_parents(write):
    write('accounts = { x.parent = "science", y.parent = "x", science.parent = "all" }', "machine.toml")
    options = write(LOG), "--by=account", "--tree", "--config", write('machine = "machine.toml"', "s.toml")
    assert picked(run_json("usage", *options), "account", "parent", "depth", "core_hours") == [
        *(("all", None, 0, 48), ("science", "all", 1, 48), ("x", "science", 2, 48), ("y", "x", 3, 2))
    ]
    assert picked(run_json("usage", *options, "--account=x"), "account", "core_hours") == [("x", 48), ("y", 2)]
    assert "No account is known to have a parent" in run("usage", *options[:3]).stderr


def test_a_cluster_with_its_own_size_ignores_the_sites_growth_and_one_without_gpus_offers_none(write):
    north = write(full_days("2025-02-02"))
    south = write("JobID|State|Start|Elapsed|AllocTRES\n1|COMPLETED|2025-02-02T00:00:00|1-00:00:00|cpu=2,gres/gpu=1\n")
    settings = "cpus = 5\ncapacity.2025-02-01.cpus = 10\nclusters.south = { cpus = 2, gpus = 4 }"
    (row,) = run_json("usage", f"north={north}", f"south={south}", "--config", write(settings, "s.toml"))
    assert (row["utilization"], row["utilization_of_gpus"]) == pytest.approx((7 / 12, 0.25))
    (row,) = run_json("usage", f"west={south}", f"south={south}", "--config", "s.toml")
    assert row["utilization_of_gpus"] is None
