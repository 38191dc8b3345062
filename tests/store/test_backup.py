"""A backup is a whole store as of one commit, whatever is written meanwhile."""

import json
import shutil
import stat

import pytest
from mishaps import fill, small_disk, start
from support import ROOT, counts, run, run_json, unpack

from queuewise.store import Store


def log(first):
    return "JobID|Submit|State\n" + "".join(f"{first + n}|2025-0{n + 1}-01T00:00:00|COMPLETED\n" for n in range(3))


def unpacked(archive, folder):
    unpack(archive, folder)
    return folder / "store"


def files(store):
    return {path.relative_to(store): path.read_bytes() for path in store.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["copy.tar", "copy.tar.gz"])
def test_an_old_store_is_copied_as_it_is_into_a_private_file(name, store, tmp_path):
    unpacked(ROOT / "tests/releases/1.0.0.tar.xz", tmp_path)
    before = files(store)
    for derived in ("summaries", "jobs.damaged-1", ".new-1"):
        shutil.copytree(store / "clusters", store / derived, dirs_exist_ok=True)
    (tmp_path / name).write_text("last night's")
    run("backup", "-o", name)
    assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
    assert files(unpacked(name, tmp_path / "restored")) == before
    assert json.loads((store / "format.json").read_text()) == {"version": 1}


def test_a_copy_taken_beside_a_writer_holds_whole_ingests_and_can_be_added_to(store, tmp_path, write):
    run("ingest", write(log(0)))
    # Its log then begins with a checkpoint.
    Store(store).jobs.log.checkpoint(Store(store).jobs.snapshot().delta)
    copier, stored = start("backup", "-o", "copy.tar"), 3
    while copier.poll() is None:
        stored += run_json("ingest", write(log(stored)))["added"]
    assert (copier.communicate()[1], copier.returncode) == ("", 0)
    restored = ["--store", unpacked("copy.tar", tmp_path / "restored")]
    assert run("repair", *restored).stdout == "The store is sound.\n"
    numbers = [row["job_number"] for row in run_json("sql", "FROM jobs ORDER BY job_number", *restored)]
    assert numbers == list(range(len(numbers))) and len(numbers) in range(3, stored + 1, 3)
    assert run_json("ingest", write(log(0)), write(log(stored)), *restored) == counts(added=3, unchanged=3)


def test_a_failure_leaves_the_last_backup(store, tmp_path, write):
    run("ingest", write(log(0)))
    with small_disk(tmp_path / "disk") as disk:
        (copy := disk / "copy.tar").write_text("last night's")
        fill(disk, 20_000)
        assert "No space left" in run("backup", "-o", copy, status=1).stderr
        (disk / "filler").unlink()
        next((store / "jobs").glob("*/*crc*")).write_text("cut")
        assert "queuewise repair" in run("backup", "-o", copy, status=1).stderr
        assert [(path.name, path.read_text()) for path in disk.iterdir()] == [("copy.tar", "last night's")]


@pytest.mark.parametrize("output", ["store/copy.tar", "-", ".", "copy.zip"])
def test_a_place_that_cannot_hold_a_backup_is_refused(output, write):
    run("ingest", write(log(0)))
    run("backup", "-o", output, status=2)
