"""Hold a predicted start to the facts of the machine."""

from __future__ import annotations

import math
from dataclasses import replace

from queuewise.jobs.room import Need, Room
from queuewise.prediction.live import Predicted

_UNKNOWN = dict.fromkeys(("wait_seconds_predicted", "wait_seconds_upper", "wait_seconds_least"))


def with_start(answer: Predicted, room: Room | None, need: Need, now: int, is_live: bool) -> Predicted:
    """Add `wait_seconds_least`, the wait that running jobs and reservations impose, and raise the waits to it."""
    if room is None:
        # Without the machine, we cannot tell whether a request beyond all others can start at all.
        is_beyond = bool(answer.unprecedented)
        return replace(answer, figures=answer.figures | (_UNKNOWN if is_beyond else {"wait_seconds_least": None}))
    if never := room.never(need):
        return replace(answer, figures=answer.figures | _UNKNOWN, never=never)
    expected, latest = room.openings(need, now)
    if math.isinf(expected.seconds):
        return replace(answer, figures=answer.figures | _UNKNOWN, obstacle=expected.cause)
    least, predicted, upper = (
        math.ceil(expected.seconds),
        *(answer.figures[f"wait_seconds_{name}"] for name in ("predicted", "upper")),
    )
    if least:
        predicted = max(predicted or 0, least)
        # A model that has missed the running jobs knows no better of those that wait.
        is_refuted = upper is None or (upper < least and room.is_wanted(need))
        upper = None if is_refuted or math.isinf(latest.seconds) else max(upper, math.ceil(latest.seconds))
    elif is_live and not room.is_wanted(need) and answer.request["username"] not in room.users_at_work:
        # A user with running jobs could have used up a quota.
        predicted = 0
    waits = {"wait_seconds_predicted": predicted, "wait_seconds_upper": upper, "wait_seconds_least": least}
    return replace(answer, figures=answer.figures | waits, obstacle=expected.cause)
