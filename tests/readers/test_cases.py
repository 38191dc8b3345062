"""Each case of data/cases.toml is a small log with the jobs that it must give."""

import tomllib

import pytest
from support import ROOT

CASES = tomllib.loads((ROOT / "tests/data/cases.toml").read_text())["case"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, read):
    flags = case.get("options", [])
    options = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    jobs = read(case["log"], strict=True, **options)
    assert len(jobs) == len(case["jobs"])
    for job, expected in zip(jobs, case["jobs"], strict=True):
        assert {name: "null" if job[name] is None else job[name] for name in expected} == expected
