import pytest
from io_samples import LIMITS
from support import run_json


@pytest.fixture
def assess(write):
    """With 10 and 100 as every limit."""
    return lambda *arguments: run_json("io", "assess", *arguments, "--limits", write(LIMITS))


@pytest.fixture
def values(write):
    """Each segment's value that is above 0."""

    def listed(
        *arguments, metrics=("write_bytes", "read_bytes", "write_calls", "read_calls", "md_read", "md_file_create")
    ):
        limits = write("metric,high,critical\n" + "".join(f"{metric},0,0\n" for metric in metrics))
        rows = run_json("io", "assess", *arguments, "--by=metric", "--limits", limits)
        return [(row["job_id"], row["node"], row["filesystem"], row["metric"], row["value"]) for row in rows]

    return listed
