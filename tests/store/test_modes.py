"""Everything in a store has the store's own mode, group and owner, whatever the umask."""

import os
import stat
import subprocess
from datetime import UTC, datetime

import pytest
from support import require, run

from queuewise.store import Store
from queuewise.store.actions import Action, Attempt
from queuewise.store.dismissals import Dismissal
from queuewise.store.lowered import Lowered
from queuewise.store.models import Manifest

NOBODY = 65534


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


@pytest.fixture
def write_every_part(store, write):
    def write_every_part():
        run("ingest", write("JobID|Submit|State\n2|2025-02-01T00:00:00|FAILED\n3|cut\n"))
        parts = Store(store)
        parts.jobs.log.checkpoint(parts.jobs.snapshot().delta)
        parts.lowered.add(record := Lowered("a", 1, 0, 0, "ada", (), (), None, 7200, 600))
        parts.lowered.close([record])
        parts.lowered.add(record)
        parts.dismissals.add(Dismissal("f", "idle_cpu", None, "ada", None, "fine", "root", datetime.now(UTC)))
        parts.actions.begin(Action(Attempt("a", 1, 0), 1, "warning", 0, "1", "ada", None, None, "x", 60, 60, 60))
        parts.what_ifs.write("more", b"{}")
        parts.models("a").save(Manifest(2, 0, 3, {}, {}), {"run": "tree"}, kept=2)
        with parts.sent_mail.recording():
            pass
        next(iter(parts.rejected.snapshot().files.values())).write_text("cut")
        parts.journal.log.file_of(0).write_text("torn")
        run("repair")

    return write_every_part


def access(store):
    found = (path.stat() for path in store.rglob("*"))
    return {(stat.filemode(one.st_mode), one.st_uid, one.st_gid) for one in found}


@pytest.mark.parametrize("made_before", [False, True], ids=["new folder", "plain mkdir"])
def test_a_new_store_is_private(made_before, store, umask, write_every_part):
    umask(0)
    if made_before:
        store.mkdir(0o755)
    write_every_part()
    assert {mode for mode, _, _ in access(store)} == {"drwx------", "-rw-------"}
    assert stat.S_IMODE(store.stat().st_mode) == (0o755 if made_before else 0o700)


def test_a_shared_store_stays_its_owners_and_its_groups_when_root_writes(store, umask, write, write_every_part):
    require(os.geteuid() == 0, "needs root, to give the store to another user")
    run("ingest", write("JobID|Submit|State\n1|2025-01-01T00:00:00|FAILED\n"))
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", store], check=True)
    subprocess.run(["chmod", "-R", "g+rX", store], check=True)
    umask(0o077)
    (store / "jobs/_delta_log/00000000000000000000.json").write_text("torn")
    run("repair")
    write_every_part()
    assert access(store) == {("drwxr-x---", NOBODY, NOBODY), ("-rw-r-----", NOBODY, NOBODY)}
