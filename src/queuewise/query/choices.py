"""What flags such as --by take, on the command line, in a URL and in Python."""

from typing import Literal, get_args

from queuewise.errors import UsageError

EfficiencyBy = Literal["user", "account", "queue", "array", "job", "gpu_model"]
UsageBy = Literal["month", "account", "user", "queue", "gpu_model"]
IoBy = Literal["job", "user", "segment", "node", "metric"]
IoRank = Literal["intensity", "problem_score"]


def check_choice(flag: str, given: str, choices: object) -> None:
    if given not in get_args(choices):
        raise UsageError(f"{flag} takes {', '.join(get_args(choices))}, and not {given!r}.")


QueueBy = Literal["job", "cause"]
