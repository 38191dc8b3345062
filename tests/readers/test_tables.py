"""Plain tables: CSV, TSV, xlsx and Parquet."""

import io
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import xlsxwriter
from support import CASES, counts, picked, run, run_json

CLEAN = """job_id,user,submit_time,wait_time,run_time,cpus,state,cpu_seconds
1,user1,2025-03-14 09:05:00,30,3600,1024,COMPLETED,1234.5
2,user2,2025-03-04 21:00:00,0,90,2,FAILED,0.25
"""
CELLS = [
    ["Job ID", "User", "Submit time", "Wait time", "Run time", "CPUs", "State", "CPU seconds"],
    [1, "user1", datetime(2025, 3, 14, 9, 5), 30, timedelta(hours=1), 1024, "COMPLETED", 1234.5],
    [2, "user2", datetime(2025, 3, 4, 21), 0, timedelta(seconds=90), 2, "FAILED", 0.25],
]


def workbook():
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        book.add_worksheet("Notes").write(0, 0, "From the helpdesk")
        sheet = book.add_worksheet("Jobs")
        sheet.write(0, 0, "Jobs of March")
        for number, row in zip((2, 3, 5), CELLS, strict=True):
            sheet.write_row(number, 1, row)
            sheet.write(number, 5, row[4], book.add_format({"num_format": "[h]:mm:ss"}))
    return content.getvalue()


def parquet():
    pl.DataFrame(CELLS[1:], schema=CELLS[0], orient="row").write_parquet(content := io.BytesIO())
    return content.getvalue()


FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";")
    .replace("1234.5", "1.234,5")
    .replace("0.25", "0,25")
    .replace("1024", "1.024"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1024", '"1,024"'),
    "title and empty rows": "Jobs of March,,,,,,,\n,,,,,,,\n" + CLEAN.replace("\n", "\n,,,,,,,\n\n"),
    "upper case": CLEAN.upper().replace("USER1", "user1").replace("USER2", "user2"),
    "repeated header": CLEAN + CLEAN.partition("\n")[0] + "\n",
    "day first": CLEAN.replace("2025-03-14 09:05:00", "14/03/2025 09:05").replace(
        "2025-03-04 21:00:00", "04/03/2025 21:00"
    ),
    "milliseconds": CLEAN.replace("2025-03-14 09:05:00", "1741943100000").replace(
        "2025-03-04 21:00:00", "1741122000000.0"
    ),
    "clock times": CLEAN.replace(",3600,", ",0 days 01:00:00,").replace(",90,", ",00:01:30,"),
    "a unit in the title": CLEAN.replace("run_time", "Run time (min)")
    .replace(",3600,", ",60,")
    .replace(",90,", ",1.5,"),
    "repeated header in capitals": CLEAN + CLEAN.partition("\n")[0].upper() + "\n",
    "compact dates": CLEAN.replace("2025-03-14 09:05:00", "202503140905").replace(
        "2025-03-04 21:00:00", "202503042100"
    ),
    "as qstat writes dates": CLEAN.replace("2025-03-04 21:00:00", "Tue Mar  4 21:00:00 2025"),
    "xlsx": workbook(),
    "parquet": parquet(),
}


def test_the_clean_table(read):
    assert picked(read(CLEAN), "job_id", "state", "end_time", "cpus", "cpu_seconds") == [
        ("1", "completed", datetime(2025, 3, 14, 10, 5, 30, tzinfo=UTC), 1024, 1234.5),
        ("2", "failed", datetime(2025, 3, 4, 21, 1, 30, tzinfo=UTC), 2, 0.25),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_the_same_jobs(form, read):
    assert read(FORMS[form], strict=True) == read(CLEAN)


def test_without_a_header(read):
    header, _, rows = CLEAN.partition("\n")
    assert read(rows, columns=header, strict=True) == read(CLEAN)


def test_every_row_is_a_job_and_the_file_loads_once(write):
    log = write(CLEAN + CLEAN.splitlines()[1] + "\n")
    assert [run_json("ingest", log), run_json("ingest", log)] == [counts(added=3), counts(unchanged=3)]


def test_a_mapping_with_units(read):
    mapping = (
        "username=Nutzer,run_seconds=Dauer:h,cpus=Kerne,memory_bytes=Speicher:GB,submit_time=t:s,gpu_utilization=GPU:%"
    )
    jobs = read("Nutzer;Dauer;Kerne;Speicher;t;GPU\nuser1;1,5;4;0,5;60;80\n", map=mapping, strict=True)
    assert picked(jobs, "username", "run_seconds", "cpus", "memory_bytes", "gpu_utilization") == [
        ("user1", 5400, 4, 2**29, 0.8)
    ]
    assert jobs[0]["submit_time"].timestamp() == 60


def test_memory_without_a_unit_is_not_guessed(write, read):
    result = run(
        "sql",
        "SELECT memory_bytes FROM jobs",
        write("user,cpus,run_time,memory\nuser1,1,60,4000\n"),
        "--format",
        "json",
    )
    assert '"memory_bytes":null' in result.stdout
    assert "--map 'memory_bytes=memory:MB'" in result.stderr
    assert read("user,cpus,run_time,memory\nuser1,1,60,1.5 GiB\n")[0]["memory_bytes"] == 1.5 * 2**30


def test_wall_time_is_the_limit_only_beside_a_run_time(read):
    assert picked(read("user,cpus,wall_time\nuser1,1,60\n"), "run_seconds", "limit_seconds") == [(60, None)]
    assert picked(read("user,run_time,wall_time\nuser1,5,60\n"), "run_seconds", "limit_seconds") == [(5, 60)]


def test_a_table_that_shares_names_with_sacct_keeps_its_other_columns(read):
    assert picked(read("JobID,User,Cores,Runtime\n1,user1,4,60\n"), "cpus", "run_seconds") == [(4, 60)]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("user,cpus,start\nuser1,1,02/03/2025\n", [], "--date-order"),
        ("user;cpus;run_time\nuser1;1;1,234\n", [], "--decimal-mark"),
        ("user,cpus,submit\nuser1,1,0\nuser1,1,50\n", [], "--map 'submit_time=submit:s'"),
        ("user,cpus,duration\nuser1,1,1:30\n", [], "hours or minutes"),
        ("user,cpus,duration\nuser1,1,5\nuser,duration,cpus\nuser1,5,1\n", [], ":3: a second header"),
        (CLEAN, ["--map", "name=Title"], "names the column 'Title'"),
        (CLEAN, ["--map", "colour=user"], "queuewise columns"),
        (CLEAN, ["--map", "run_seconds=run_time:years"], "unknown unit"),
        (parquet()[:-30], [], "cut short or damaged"),
        (workbook()[:-30], [], "cut short or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_told_names_the_option(content, flags, message, write):
    assert (
        message
        in run(
            "efficiency", write(content), *flags, status=2 if message in ("queuewise columns", "unknown unit") else 1
        ).stderr
    )


def test_a_table_with_saccts_names_and_other_values_is_a_table(read):
    jobs = read("JobID,User,NCPUS,Timelimit,State\n1,u,1,120,Done\n1,u,2,120,Done\n2.1,u,3,120,Pass\n", strict=True)
    assert sorted(picked(jobs, "cpus", "state")) == [(cpus, "completed") for cpus in (1, 2, 3)]


def test_a_table_of_numbers_is_not_swf(read):
    text = "\t".join(["job", "owner", "runtime", "cores", *"abcdefghijklmn"]) + "\n1\t1001\t3600\t4" + "\t1" * 14 + "\n"
    assert picked(read(text), "run_seconds", "cpus") == [(3600, 4)]


def test_totals_and_steps_are_no_jobs(rejected):
    assert [line for line, _ in rejected("job,user,runtime,cores\n1,u,5,1\n1.batch,,5,1\nTotal,,5,1\n")] == [3, 4]


def test_a_row_of_units_and_a_total_with_a_summed_label_are_no_jobs(rejected):
    text = "job,user,runtime,cores,queue\n-,-,-,-,-\n1,mean,5,1,40\nTotal,,5,1,40\n"
    assert [line for line, _ in rejected(text)] == [2, 4]


def test_hours_and_minutes_and_a_wall_time_that_is_the_limit(read):
    assert read("user,cpus,d\nu,1,1:30\n", map="run_seconds=d:h")[0]["run_seconds"] == 5400
    jobs = read("user,started,finished,walltime\nu,2025-01-01 10:00,2025-01-01 11:30,24:00:00\n")
    assert picked(jobs, "run_seconds", "limit_seconds") == [(5400, 86400)]


def test_bad_rows_are_reported_and_a_stray_quote_swallows_nothing(read, rejected):
    text = 'user,name,cpus,run_time\nu,"two\nlines",1,5\nu,"stray,1,5\nu,a,2,5\nu,b,many,5\nu,c,3\nu,"d",4,5\n'
    assert sorted(picked(read(text), "cpus", "name")) == [(1, "two\nlines"), (2, "a"), (4, "d")]
    assert rejected(text) == [
        (4, "2 cells, but the header has 4"),
        (6, "cpus 'many' is not a number"),
        (7, "3 cells, but the header has 4"),
    ]


def test_miras_outcomes_are_in_new_status(public_data):
    rows = run_json(
        "sql", "SELECT count(*) AS n FROM jobs WHERE state = 'completed'", public_data / "tables/mira-2018.csv"
    )
    assert rows == [{"n": (pl.read_csv(public_data / "tables/mira-2018.csv")["new_status"] == "Pass").sum()}]


def case(name):
    return (CASES / name).read_text()


def test_a_queue_that_equals_the_wait_is_no_queue(read):
    assert picked(read(case("queue-is-a-wait.csv")), "queue", "wait_seconds") == [(None, 40), (None, 15)]
    assert read(case("duration-against-stamps.csv"))[0]["queue"] is None
    assert picked(read(case("queue-is-a-wait.csv").replace(",type,", ",partition,")), "queue") == [("Other",)] * 2
    assert picked(read(case("queue-is-a-wait.csv"), map="queue=queue"), "queue") == [("40",), ("15",)]


@pytest.mark.parametrize("waits", [(0, 1, 0), (0, 900, 40)])
def test_numbered_queues_stay(waits, read):
    rows = "".join(f"{job},2025-03-01 10:00,{wait},60,{job % 2}\n" for job, wait in enumerate(waits))
    assert [job["queue"] for job in read("job,submit,wait,run_time,queue\n" + rows)] == ["0", "1", "0"]


def test_limits_in_minutes(read):
    assert [job["limit_seconds"] for job in read(case("limit-in-minutes.csv"))] == [7200, 14400, 86400, 3600]
    assert read(case("limit-in-minutes.csv"), map="limit_seconds=Timelimit:s")[0]["limit_seconds"] == 120
    notices = run("usage", CASES / "limit-in-minutes.csv").stderr
    assert "Timelimit as minutes" in notices and "Timelimit as seconds" not in notices


def runs_and_limits(*pairs):
    return "job,user,run_time,limit,state\n" + "".join(
        f"{job},u,{seconds},{limit},cancelled\n" for job, (seconds, limit) in enumerate(pairs)
    )


@pytest.mark.parametrize(
    ("pairs", "limits"),
    [
        ([(7000, 2), (50000, 24)], [7200, 86400]),
        ([(7000, 120), (500, 60), (50, "01:00:00")], [7200, 3600, 3600]),
        ([(50, 60), (500, 600), (200000, 3600)], [60, 600, 3600]),
    ],
    ids=["hours", "minutes beside a clock time", "seconds, and one job far past its limit"],
)
def test_a_limits_unit_is_the_one_that_the_runs_fit(pairs, limits, read):
    jobs = read(runs_and_limits(*pairs))
    assert [job["limit_seconds"] for job in jobs] == limits
    assert picked(jobs[:2], "state") == [("cancelled",)] * 2


def test_a_limit_whose_unit_the_runs_do_not_show_is_refused(write):
    message = run("usage", write(runs_and_limits((900, 120), (800, 240))), status=1).stderr
    assert "--map 'limit_seconds=limit:min'" in message


@pytest.mark.parametrize("duration", ["5400", "90", "1.5"])
def test_a_runs_unit_is_the_one_that_the_stamps_fit(duration, read):
    assert read(f"user,start,end,duration\nu,2025-01-01 10:00,2025-01-01 11:30,{duration}\n")[0]["run_seconds"] == 5400


def test_a_count_is_never_rounded(read, rejected):
    assert read("user,cpus,run_time\nu,1.536,60\n")[0]["cpus"] == 1536
    text = "user;cpus;gpus;run_time\nu;1.536;0;60\nu;2.0;1.5;60\nu;2.0;0.5;60\n"
    assert rejected(text) == [(2, "cpus '1.536' is not a whole number"), (3, "gpus '1.5' is not a whole number")]
    assert picked(read(text), "cpus", "gpus", "gpu_shared") == [(2, None, True)]


@pytest.mark.parametrize(
    ("text", "cpus", "seconds"),
    [
        ("user,cores,submitted,CPUTimeRAW\nu,20,2026-03-02,72000\n", 20, 3600),
        ("owner;cores;submitted;CPUTimeRAW\nu;20;2026-03-02;72.000\n", 20, 3600),
        ("user,duration,submitted,core_hours\nu,3600,2026-03-02,20\n", 20, 3600),
        ("owner,start,finished,core_seconds\nu,2026-03-02 10:00,2026-03-02 11:00,72000\n", 20, 3600),
        ("owner,cpus_req,submitted,limit,CPUTimeRAW\nu,1,2026-03-02,02:00:00,72000\n", 10, 7200),
        ("user,cores,duration,core_hours\nu,4,60,20\n", 4, 60),
    ],
)
def test_allocated_cpu_time_gives_the_cpus_or_the_run(text, cpus, seconds, read):
    assert picked(read(text, strict=True), "cpus", "run_seconds", "cpu_seconds") == [(cpus, seconds, None)]


def test_gpus_from_lists_of_resources(read):
    lists = [
        ("", "cpu=4,gres/gpu=2", ""),
        ("", "cpu=4,gres/gpu=2", "cpu=4,gres/gpu=4,gres/gpu:a100=4"),
        ("", "cpu=4", ""),
        ("", "", ""),
        ("1", "gres/gpu:v100=2", ""),
        ("", "cpu=4,gres/shard=2", ""),
        ("", "1=4,2=8000,1001=2", ""),
    ]
    rows = "".join(f'{job},u,60,{gpus},"{asked}","{held}"\n' for job, (gpus, asked, held) in enumerate(lists))
    jobs = read("job,owner,duration,gpus,req_tres,alloc_tres\n" + rows, strict=True)
    assert picked(jobs[:5], "gpus", "gpu_model") == [(2, None), (4, "a100"), (0, None), (None, None), (1, "v100")]
    assert picked(jobs[4:], "gpus", "gpu_shared") == [(1, None), (None, True), (None, None)]


@pytest.mark.parametrize(("title", "is_peak"), [("gpu_util", False), ("Max GPU use", True)])
def test_gpu_use_is_a_mean_unless_its_title_says_otherwise(title, is_peak, read):
    jobs = read(f"job,cores,{title},interactive\n1,4,0.5,Y\n2,4,,N\n", map=f"gpu_utilization={title}", strict=True)
    assert picked(jobs, "gpu_utilization_is_peak", "interactive") == [(is_peak, True), (None, False)]


def test_a_flag_that_says_neither_yes_nor_no_is_unknown(read, rejected):
    text = "job,cores,duration,interactive\n1,4,60,jupyter\n2,4,60,no\n"
    assert picked(read(text, strict=True), "cpus", "interactive") == [(4, None), (4, False)]
    assert rejected(text, map="interactive=interactive") == [(2, "interactive 'jupyter' is not yes or no")]


def test_a_stamp_from_a_wrong_clock_stays_and_a_cut_one_does_not(read, rejected):
    text = "job,cores,run_time,start\n1,1,60,1772438400\n2,1,60,3600\n3,1,60,4294967295\n4,1,60,1772438400\n"
    assert picked(read(text, strict=True), "run_seconds") == [(60,)] * 4
    assert [line for line, _ in rejected(text[:-2])] == [5]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (case("queue-is-a-wait.csv"), "ab8b85eec11668e6e636-1"),
        (runs_and_limits((7000, 120), (500, 60)), "18adfe6ae31043ec2a68-1"),
        (
            'job,owner,cores,submitted,CPUTimeRAW,req_tres\n1,u,2,2026-03-02,600,"gres/gpu=2"\n',
            "694e4405aafadcd293b4-1",
        ),
    ],
    ids=["queue", "limit", "extras"],
)
def test_rows_keep_the_keys_that_release_1_0_0_stored(text, key, write):
    assert run_json("sql", "SELECT row_key FROM jobs ORDER BY job_id LIMIT 1", write(text), "--timezone", "UTC") == [
        {"row_key": key}
    ]


def test_a_federations_revoked_copy_is_no_job(read, rejected):
    text = "job_id,user,state,run_seconds,cpus\n1,ann,COMPLETED,60,1\n1,ann,Revoked,0,1\n"
    assert [job["state"] for job in read(text)] == ["completed"] and rejected(text) == []


def test_counts_with_three_decimals_are_no_thousands(read):
    jobs = read("job_id,owner,cpus,gpus,run_seconds\n1,u,2.000,0.500,60\n2,u,16.000,1.000,60\n")
    assert picked(jobs, "cpus", "gpus") == [(2, None), (16, 1)]
    assert picked(read("job_id;owner;cpus;run_seconds\n1;u;2.000;60\n2;u;16;60\n"), "cpus") == [(2000,), (16,)]


def test_one_start_in_1970_does_not_hide_the_unit_of_the_limits(read):
    starts = ("2025-03-04 09:00", "2025-03-04 09:30", "1970-01-01 00:05")
    rows = "".join(f"{number},{start},2025-03-04 11:00,120\n" for number, start in enumerate(starts))
    assert picked(read(f"job_id,start_time,end_time,limit\n{rows}"), "limit_seconds") == [(7200,)] * 3
