import pytest
from sacct_rows import HEADER
from support import run_json


@pytest.fixture
def log(write):
    return lambda *jobs: write(HEADER + "".join(jobs))


@pytest.fixture
def findings(log):
    return lambda *jobs, flags=(): run_json("findings", log(*jobs), *flags)
