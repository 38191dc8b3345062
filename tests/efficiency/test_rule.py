"""The site's rule, its stored ratings, and `reprocess`."""

import subprocess

import polars as pl
import pytest
from support import ROOT, picked, run, run_json

import queuewise
from queuewise.efficiency.mysql import translate
from queuewise.efficiency.rule import Rule
from queuewise.jobs.sql import run_query

LOG = """JobID|Partition|State|End|Elapsed|AllocTRES|TotalCPU|UserCPU|TRESUsageInTot
1|cpu|COMPLETED|2025-01-10T00:00:00|01:00:00|cpu=10,mem=10G|00:30:00|00:30:00|
1.0||COMPLETED||01:00:00||00:30:00|00:30:00|mem=1G
2|cpu|COMPLETED|2025-01-10T00:00:00|01:00:00|cpu=10,mem=10G|00:30:00|00:30:00|
2.0||COMPLETED||01:00:00||00:30:00|00:30:00|mem=5G
3|cpu|COMPLETED|2025-02-10T00:00:00|01:00:00|cpu=10,mem=10G|00:30:00|00:30:00|
4|GPU-a|COMPLETED|2025-02-10T00:00:00|01:00:00|cpu=10,mem=10G,gres/gpu=1|09:00:00|09:00:00|
4.0||COMPLETED||01:00:00||09:00:00|09:00:00|mem=1G,gres/gpuutil=2
5|cpu|COMPLETED|2025-02-10T00:00:00|01:00:00|cpu=10,mem=10G|||
6|cpu|COMPLETED|2025-02-10T00:00:00|01:00:00|cpu=10,mem=10G|09:00:00|00:30:00|
6.0||COMPLETED||01:00:00||09:00:00|00:30:00|mem=1G
"""
THRESHOLD = ROOT / "docs/rules/cpu-threshold.sql"


def categories(*options):
    return [row["category"] for row in run_json("sql", "SELECT category FROM jobs ORDER BY job_id", *options)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(None, [2, 1, 1, 1, -1, 2]), ("cpu-threshold", [2, 2, 2, 1, -1, 2]), ("gpu-queues", [2, 1, 1, 2, -1, 2])],
)
def test_the_default_and_the_documented_rules(rule, expected, write):
    assert categories(write(LOG), *(["--rule", ROOT / f"docs/rules/{rule}.sql"] if rule else [])) == expected


def test_the_default_rules_file_and_its_fast_form_agree(demo_log, write):
    jobs = queuewise.load_jobs(queuewise.Source([demo_log, write(LOG)]))
    assert set(jobs["category"]) == {-1, 1, 2}
    assert Rule(Rule.default().text, "as a site's file").rate(jobs).equals(jobs)


def test_a_rule_sees_xdmods_names(write):
    rule = """-- every name at once
    IF(jf.cores = 10 AND Wall_Time = 3600 AND cpu_time = 36000 AND gpu_time = 3600 AND queue_id = 'gpu-A'
       AND ABS(cpu_user - 0.9) < 1e-9 AND cpu_system = 0 AND max_memory = 0.1 AND gpu0_nv_utilization = 0.02
       AND end_time_ts = 1739145600 AND `state` = "completed" AND requested_wall_time IS NULL, 2, - 1);"""
    assert categories(write(LOG), "--rule", write(rule.encode("utf-16"))) == [-1, -1, -1, 2, -1, -1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("", "this file has none"),
        ("CASE WHEN cores >", "not valid SQL"),
        ("IF(cpu_usr < 0.1, 2, 1)", "unknown column, cpu_usr. Did you mean cpu_user?"),
        ("IF(other.cores < 1, 2, 1)", "unknown column"),
        ("IF(cores > 9999, 3, 1)", "can give 3"),
        ("IF(cores > 1, 'bad', 1)", "can give 'bad'"),
        ("cores", "gives 10 for job"),
        ("CASE WHEN cpu_user < 0.1 THEN 2 END", "gives NULL for job"),
        ("(SELECT 1)", "subquery"),
        ("1; DROP TABLE jobs", "one SQL expression"),
        ("IF(RAND() < 0.5, 1, 2)", "RAND is not supported"),
        ("IF(cores > AVG(cores), 1, 2)", "AVG is not supported"),
        ("IF(LOAD_FILE('x') = 'y', 1, 2)", "LOAD_FILE is not supported"),
        ("IF(queue_id = 'gpu ', 1, 2)", "trailing spaces"),
        ("IF(queue_id > cores, 1, 2)", "cannot be run"),
        ("(" * 3000 + "1" + ")" * 3000, "recursion depth"),
        ("1" + " " * 70_000, "at most 65,536 bytes"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_rule_is_refused_by_name_and_makes_no_store(rule, message, write, store):
    error = run("ingest", write(LOG), "--rule", write(rule, "site.sql"), status=1).stderr
    assert "site.sql: " in error
    assert message in error
    assert not store.exists()


def test_a_rule_that_favours_idle_jobs_is_run_with_a_warning(write):
    rule = write("IF(queue_id LIKE 'gpu%', IF(gpu_usage < 0.1, 1, 2), -1)")
    assert "swapped" in run("efficiency", write(LOG), "--rule", rule).stderr
    assert categories(write(LOG), "--rule", rule)[3] == 1
    assert "swapped" not in run("efficiency", write(LOG), "--rule", ROOT / "docs/rules/gpu-queues.sql").stderr


def test_stored_ratings_stand_until_reprocess(write, store):
    run("ingest", log := write(LOG))
    (store / "queuewise.toml").write_text(f'rule = "{THRESHOLD}"')
    run("ingest", log)
    for command in (["efficiency"], ["sql", "FROM jobs"]):
        assert "6 of these jobs were rated by another rule" in run(*command).stderr
    assert run_json("reprocess", "--dry-run") == {"jobs": 6, "changed": 2}
    assert "2 from efficient to inefficient" in run("reprocess", "--dry-run").stdout
    assert categories() == [2, 1, 1, 1, -1, 2]
    assert run_json("reprocess", "--since", "2025-02-01") == {"jobs": 4, "changed": 1}
    assert categories() == [2, 1, 2, 1, -1, 2]
    run("reprocess")
    assert categories() == [2, 2, 2, 1, -1, 2]
    assert "another rule" not in run("efficiency").stderr


def test_a_rule_on_the_command_line_is_only_a_preview(write):
    run("ingest", write(LOG))
    assert picked(run_json("efficiency", "--rule", THRESHOLD), "inefficient_jobs") == [(4,)]
    assert picked(run_json("efficiency"), "inefficient_jobs") == [(2,)]


def test_comments_and_layout_do_not_make_another_rule():
    assert (
        Rule("IF(a,1,2)").fingerprint
        == Rule("-- why\nIF( a, 1,\n 2 ) # so").fingerprint
        != Rule("IF(a,2,1)").fingerprint
    )


VALUES = pl.DataFrame(
    {"n": [0, 7, -7, 3_000_000_000, None], "x": [0.5, 2.5, -1.5, 0.0, None], "t": ["GPU_a", "gpuXa", "é", "a,b", None]}
).with_columns(d=pl.datetime(2025, 3, pl.int_range(1, 6), 13, time_zone="UTC"))
EXPRESSIONS = [
    *(
        "n / 0",
        "n / 2",
        "n DIV 0",
        "n DIV 2",
        "x DIV 0.4",
        "n % 0",
        "n % 4",
        "MOD(x, 2)",
        "-n",
        "n * n",
        "100000 * 100000",
    ),
    *(
        "(n > 1) + (x > 1)",
        "(t LIKE 'g%') * 2",
        "(t IS NULL) + 1",
        "n > 1 XOR x > 1",
        "n || x",
        "n && x",
        "NOT x",
        "!n",
    ),
    *("ABS(n) ^ 2", "ABS(n) & 5", "ABS(n) | 2", "n <=> NULL", "n BETWEEN 0 AND 7", "n NOT IN (7, NULL)", "x IS TRUE"),
    *("LEAST(n, 1)", "GREATEST(n, x)", "IFNULL(n, 4)", "NULLIF(n, 7)", "IF(x, 1, 2)", "ISNULL(n)", "COALESCE(x, n, 1)"),
    *("CASE t WHEN 'gpu_A' THEN 1 ELSE 2 END", "SQRT(x)", "SQRT(x) > 0.5", "LOG(x)", "LN(n)", "LOG10(x)", "LOG2(n)"),
    *(
        "LOG(3, x)",
        "POW(x, 2)",
        "EXP(x)",
        "ROUND(x)",
        "ROUND(n / 2)",
        "ROUND(x / 2, 1)",
        "FLOOR(x)",
        "CEIL(x)",
        "SIGN(x)",
    ),
    *(
        "t = 'gpu_a'",
        "t = 'E'",
        "t IN ('GPUXA', 'e')",
        "t < 'H'",
        "t LIKE 'gpu%'",
        r"t LIKE 'gpu\_a'",
        "t LIKE 'gpu_a'",
    ),
    *(
        "t NOT LIKE 'G%'",
        "t LIKE 'e'",
        "t LIKE 'gpu!_a' ESCAPE '!'",
        "t REGEXP '^gpu'",
        "t NOT REGEXP 'A$'",
        "LENGTH(t)",
    ),
    *("CHAR_LENGTH(t)", "CONCAT(t, 'x') = 'gpu_ax'", "LEFT(t, 3) = 'gpu'", "RIGHT(t, 1) = 'A'", "UPPER(t) = LOWER(t)"),
    *("TRIM(t) = t", "FIND_IN_SET(t, 'x,gpu_a,e')", "UNIX_TIMESTAMP(d)", "WEEKDAY(d)", "HOUR(d)", "DAY(d)", "MONTH(d)"),
    *("YEAR(d)", "d >= '2025-03-03'"),
]


@pytest.fixture(scope="module")
def server_answers(sandbox):
    rows = ", ".join(
        "({})".format(
            ", ".join("NULL" if value is None else f"'{value}'" for value in (index, *row[:3], f"{row[3]:%F %T}"))
        )
        for index, row in enumerate(VALUES.rows())
    )
    script = f"""SET time_zone = '+00:00'; CREATE DATABASE rules; USE rules;
        CREATE TABLE jobs (i INT, n BIGINT, x DOUBLE, t VARCHAR(9) COLLATE utf8mb4_unicode_ci, d DATETIME);
        INSERT INTO jobs VALUES {rows}; SELECT {", ".join(EXPRESSIONS)} FROM jobs ORDER BY i"""
    client = [
        "mariadb",
        "--no-defaults",
        "--default-character-set=utf8mb4",
        f"--socket={sandbox}/run/mariadb.sock",
        "-N",
    ]
    lines = subprocess.run(client, input=script, text=True, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    table = [[None if cell == "NULL" else float(cell) for cell in line.split("\t")] for line in lines]
    return dict(zip(EXPRESSIONS, map(list, zip(*table, strict=True)), strict=True))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_gives_what_a_real_server_gives(expression, server_answers):
    sql = translate(expression, VALUES.schema).sql
    ours = run_query(f"SELECT CAST(({sql}) AS DOUBLE) FROM jobs", {"jobs": VALUES}, like_mysql=True).to_series()
    assert ours.to_list() == [answer and pytest.approx(answer, rel=1e-12) for answer in server_answers[expression]]
