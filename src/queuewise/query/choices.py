"""What flags such as --by take, on the command line, in a URL and in Python."""

from typing import Literal, get_args

from queuewise.errors import UsageError

EfficiencyBy = Literal["user", "account", "queue", "array", "job", "gpu_model"]
UsageBy = Literal[
    "month", "day", "quarter", "year", "cluster", "account", "user", "group", "queue", "qos", "gpu_model", "job"
]
IoBy = Literal["job", "user", "segment", "node", "metric"]
IoRank = Literal["intensity", "problem_score"]
QueueBy = Literal["job", "cause"]

_USAGE_COLUMNS = {"user": ("username",), "group": ("group_name",), "job": ("cluster", "job_id")}


def check_choice(flag: str, given: str, choices: object) -> None:
    if given not in get_args(choices):
        raise UsageError(f"{flag} takes {', '.join(get_args(choices))}, and not {given!r}.")


def usage_columns_for(by: str) -> tuple[str, ...]:
    """Return the columns that keys such as user,month stand for."""
    keys = [key.strip().lower() for key in by.split(",")]
    for key in keys:
        check_choice("--by", key, UsageBy)
    return tuple(dict.fromkeys(column for key in keys for column in _USAGE_COLUMNS.get(key, (key,))))
