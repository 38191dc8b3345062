"""`train`, `predict` and `evaluate`, as a user calls them."""

import json
import resource
import shutil
import subprocess
from unittest.mock import ANY

import polars as pl
import pytest
from steady import HEADER, steady_log
from support import COMMAND, picked, run, run_json

import queuewise

SCRIPT = "#!/bin/bash\n#SBATCH --job-name=relax_7\n#SBATCH --time=4:00:00 -n 8\nsrun relax\n"


def jobs_of_user1(log):
    return [int(line.partition("|")[0]) for line in log.splitlines() if "|user1|" in line]


@pytest.fixture
def model(trained_once, store):
    """The folder of the model in this test's own copy of a trained store."""
    shutil.copytree(trained_once, store)
    return store / "models/cluster=/000001"


def test_a_script_gets_an_answer_with_reasons_and_similar_jobs(model, write):
    script = write(SCRIPT)
    (found,) = run_json("predict", "--user", "user1", script)
    assert found["run_seconds_predicted"] == pytest.approx(1830, abs=40)
    assert 1859 <= found["limit_seconds_suggested"] <= 2400
    assert found["cpus_predicted"] == pytest.approx(2, abs=0.1)
    assert 2**30 <= found["memory_bytes_suggested"] <= 1.5 * 2**30
    assert found["failure_probability"] < 0.05
    assert (found["basis"], found["model_version"], found["queue"]) == ("model", 1, "batch")
    assert [int(job["job_id"]) for job in found["similar_jobs"]] == jobs_of_user1(steady_log(1200))[:-6:-1]
    text = run("predict", "--user", "user1", script).stdout
    assert "Run time: about 3" in text
    assert "Among your jobs of this name, size and limit, the last 12 ran" in text
    risky = queuewise.predict(queuewise.Source(user="user2"), [script])
    assert risky.figures["timeout_probability"] > 0.9
    assert risky.figures["limit_seconds_suggested"] == 14_400
    assert any("running out of time" in line for line in risky.lines)


def test_jobs_of_a_wrong_clock_do_not_push_the_real_ones_out_of_the_history(model, write):
    run("ingest", write(steady_log(1200).replace("2025-", "2125-").replace("\n", "\n9").removesuffix("9")))
    settings = write("prediction = {history_jobs = 1000, training_jobs = 1000}")
    (found,) = run_json("predict", "--user=user1", write(SCRIPT), "--config", settings)
    assert [int(job["job_id"]) for job in found["similar_jobs"]] == jobs_of_user1(steady_log(1200))[:-6:-1]


def test_a_script_may_be_piped(model):
    assert picked(run_json("predict", "-", stdin=SCRIPT), "limit_seconds", "cpus_requested") == [(14_400, 8)]


def test_a_flag_beats_the_environment_which_beats_the_script(model, write, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "60")
    monkeypatch.setenv("SBATCH_JOB_NAME", "other")
    found = run_json("predict", "-pbatch", "-J", "mine", write(SCRIPT), "--its-own", "-n", "99")
    assert picked(found, "name", "limit_seconds", "cpus_requested") == [("mine", 3600, 8)]


def test_a_new_user_gets_a_labelled_fallback_and_keeps_the_limit(model):
    assert picked(run_json("predict", "--user", "user9", "-t", "240"), "basis", "limit_seconds_suggested") == [
        ("new_user", 14_400)
    ]
    assert "Fallback: none of your jobs" in run("predict", "--user", "user9", "-t", "240").stdout


def test_a_job_unlike_the_users_others_keeps_its_request(model):
    (found,) = run_json("predict", "--user", "user1", "-J", "new", "-t", "2-0", "-n", "256")
    assert (found["limit_seconds_suggested"], found["memory_bytes_suggested"]) == (172_800, None)
    assert "No job here has had so much in CPUs" in run("predict", "-t", "5", "-n", "256").stderr


def test_a_limit_below_the_usual_run_is_doubted(model):
    short, usual = (run("predict", "--user=user1", "-Jrelax", "-n8", "-t", limit).stdout for limit in (10, 240))
    assert "may be too short. Your jobs of this name typically run for 3" in short and "keep it" not in short
    assert "too short" not in usual + run("predict", "--user=user2", "-Jrelax", "-n4", "-t240").stdout


def test_a_job_on_fewer_cores_does_the_same_work_in_the_same_memory(model, write):
    *_, last = (line for line in steady_log(1300).splitlines(keepends=True) if "|user1|" in line)
    run("ingest", write(HEADER + last.replace("relax", "other").replace("|04:00:00|8|", "|01:00:00|2|")))
    (found,) = run_json("predict", "--user=user1", "-Jrelax", "-n2", "-t240")
    assert found["cpus_predicted"] == pytest.approx(2, abs=0.1)
    assert 2**30 <= found["memory_bytes_suggested"] <= 1.5 * 2**30


def test_memory_is_not_cut_after_such_jobs_ran_out_of_it(model, write):
    later = steady_log(1210).splitlines(keepends=True)[-10:]
    run("ingest", write(HEADER + "".join(later).replace("COMPLETED", "OUT_OF_MEMORY")))
    assert "have lately run out of it" in run("predict", "--user", "user1", write(SCRIPT)).stdout


def test_little_history_gives_a_labelled_fallback(write):
    run("ingest", write(steady_log(30)))
    assert "There is no model yet" in run("predict", "-n", "8").stderr
    assert "A model takes 500" in run("train").stderr
    (found,) = run_json("predict", "--user", "user1", "-n", "8")
    assert picked([found], "basis", "run_seconds_predicted", "wait_seconds_predicted") == [
        ("little_history", 1828, 300)
    ]
    assert found["wait_seconds_upper"] == 300
    assert found["assumed"] == ["queue", "limit_seconds"]


@pytest.mark.parametrize(
    ("log", "words"),
    [(steady_log(5), "Too little history"), (steady_log(100, "UNLIMITED"), "no time limits")],
    ids=["few", "unlimited"],
)
def test_a_history_that_cannot_be_learned_from_says_why(log, words, write):
    run("ingest", path := write(log))
    assert words in run("train", status=1).stderr
    assert words in run("evaluate", path, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--time=soon"], "--time=soon is not a time limit"),
        (["--time=0"], "Give one with --time"),
        (["-n", "-3"], "--ntasks=-3 is not a count"),
        (["--mem=1.5G"], "--mem=1.5G is not a size"),
        (["--walltime=5"], "--walltime=5 is not one of sbatch's flags"),
        (["-t"], "-t needs a value"),
        (["missing.sh"], "cannot read the job script"),
        (["bad.sh"], "bad.sh:2: --ntasks=many is not a count"),
        (["quote.sh"], "quote.sh:2: No closing quotation"),
        ([], "Give a job script"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(arguments, words, model, write):
    write("#!/bin/sh\n#SBATCH -n many\n", "bad.sh")
    write('#!/bin/sh\n#SBATCH -J "a\n', "quote.sh")
    is_well_formed = "".join(arguments).endswith(".sh") or arguments == ["--time=0"]
    assert words in run("predict", *arguments, status=1 if is_well_formed else 2).stderr


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("run.txt", lambda text: text[:1000], "run.txt: it has changed"),
        ("manifest.json", lambda text: text[:50], "The model is damaged"),
        ("manifest.json", lambda text: json.dumps(json.loads(text) | {"version": 2}), "format version 2"),
    ],
)
def test_a_damaged_or_newer_model_is_refused_until_the_next_training(name, change, words, model):
    (model / name).write_text(change((model / name).read_text()))
    assert words in run("predict", "-t", "60", status=1).stderr
    assert run_json("train") == {"model_version": 2, "jobs": 1200}
    assert run_json("predict", "-t", "60")[0]["model_version"] == 2


def test_a_failed_training_leaves_the_last_model(model):
    before = run_json("predict", "--user", "user1", "-t", "240")
    done = subprocess.run(
        [*COMMAND, "train"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "cannot write to the store" in done.stderr) == (1, True)
    assert list(model.parent.iterdir()) == [model]
    assert run_json("predict", "--user", "user1", "-t", "240") == [before[0] | {"queue_age_seconds": ANY}]


def test_evaluate_writes_each_test_job_and_takes_the_limit_that_was_submitted(write):
    log = write(steady_log(100, limit="10:00:00", submit_line="sbatch --time=4:00:00 job.sh"))
    result = run("evaluate", log, "--predictions", "p.csv", "--user", "user1")
    tested = [number for number in jobs_of_user1(log.read_text()) if number > 80]
    assert f"{len(tested)} predictions are a fallback" in result.stderr
    rows = pl.read_csv("p.csv")
    assert rows["job_id"].to_list() == tested
    assert rows["limit_seconds_suggested"].unique().to_list() == [14_400]


def test_the_study_has_every_method_with_both_sets_of_features(write):
    scores = pl.DataFrame(run_json("evaluate", write(steady_log(200)), "--compare"), infer_schema_length=None)
    counts = scores.drop_nulls("features").group_by("target", "features").agg(pl.col("method").n_unique())
    assert sorted(counts["method"]) == [3, 3, 9, 9, 9, 9]
    tree = scores.filter(target="failure", method="CART", features="per job")
    assert dict(tree.select("metric", "value").rows()) == dict.fromkeys(
        ["accuracy", *(f"{name}_{of}" for name in ("precision", "recall", "f1") for of in ("completed", "failed"))], 1
    )
