"""A damaged file of compiled code is compiled again, and a sound one is used."""

import fcntl
from concurrent.futures import ThreadPoolExecutor, wait

import numba
import pytest

from queuewise.compiling import EntryPoint


def twice(number):
    return 2 * number


twice.__module__ = "queuewise.simulation"
DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "holed": lambda content: content[:200] + b"\xff" * 40 + content[240:],
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
@pytest.mark.parametrize("ending", ["nbi", "nbc", "crc"])
def test_a_damaged_cache_file_is_replaced(ending, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert EntryPoint(twice)(4) == 8
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert EntryPoint(twice)(4) == 8
    assert file.read_bytes() != damaged
    written = {path: path.stat().st_mtime_ns for path in file.parent.iterdir()}
    assert EntryPoint(twice)(4) == 8
    assert {path: path.stat().st_mtime_ns for path in file.parent.iterdir()} == written


def test_one_process_waits_for_another_that_compiles(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    EntryPoint(twice)(4)
    with ThreadPoolExecutor() as threads:
        with next(tmp_path.rglob("*.crc")).open() as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            answer = threads.submit(EntryPoint(twice), 4)
            assert not wait([answer], 0.3).done
        assert answer.result() == 8
