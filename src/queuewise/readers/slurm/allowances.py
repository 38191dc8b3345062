"""What the local Slurm allows: who may raise a time limit, how long a job may run, and what would be in its way.

An operator's change of a job is exempt from these limits, so we have to check them in Slurm's place.
See https://slurm.schedmd.com/resource_limits.html.
"""

from __future__ import annotations

import math
import os
import pwd
import re
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from queuewise.errors import SchedulerError
from queuewise.jobs.live_queue import amounts_held
from queuewise.jobs.nodes import nodes_in
from queuewise.readers.slurm.accounting import amounts_in
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.time_limits import Place, seconds_in

_Entry = dict[str, str]
_T = TypeVar("_T")

_RAISERS = ("Operator", "Administrator")
_DAY = 86_400
_REPEATS = {"HOURLY": 3600, "DAILY": _DAY, "WEEKDAY": _DAY, "WEEKEND": _DAY, "WEEKLY": 7 * _DAY}
_QUOTA = re.compile(r"GrpWall|\w*TRES\w*Mins\w*")
# A quota that is not set reads N(0.00) or cpu=N(0), with what is used in the brackets.
_IS_SET = re.compile(r"(?:^|=)\d")


class Allowances:
    """Slurm is asked each question once, so make a new one for each decision."""

    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self._show, self._qos_flags, self._nodes = _once(self._entries), _once(self._flags_of), cache(_nodes_of)

    def may_raise_limits(self) -> bool:
        """Whoever may do so also sees all jobs, whatever PrivateData says."""
        if self.is_slurms_own_user():
            return True
        users = self._show("assoc_mgr", "flags=users", f"users={login()}")
        return any(_name(user, "UserName") == login() and user.get("AdminLevel") in _RAISERS for user in users)

    def may_set_triggers(self) -> bool:
        parameters = self._slurm.setting("SlurmctldParameters").lower()
        is_open = "allow_user_triggers" in parameters and self._slurm.setting("SlurmUser").endswith("(0)")
        return "disable_triggers" not in parameters and (is_open or self.is_slurms_own_user())

    def longest_limits(self, place: Place) -> Iterator[tuple[str, int]]:
        """Give each bound on a job's time limit, with whose it is, even one that another overrides."""
        for name in place.partitions:
            if (seconds := seconds_in(self._partition(name).get("MaxTime", ""))) is not None:
                yield f"the partition {name}", seconds
        for owner, entry in self._own_entries(place):
            if (seconds := _max_wall(entry)) is not None:
                yield owner, seconds

    def allowed_seconds(self, place: Place, wanted: int) -> int:
        """Return as much of this limit as Slurm would let a job have there, heeding which bound overrides which."""
        if all(wanted <= seconds for _, seconds in self.longest_limits(place)):
            return wanted
        is_enforced = "limits" in self._slurm.setting("AccountingStorageEnforce")
        bounds: list[int | None] = [wanted]
        for name in place.partitions:
            partition = self._partition(name)
            for qos in place.qos or ("",):
                flags = self._qos_flags(qos)
                if "PartitionTimeLimit" not in flags:
                    bounds.append(seconds_in(partition.get("MaxTime", "")))
                order = (qos, partition.get("QoS", "")) if "OverPartQOS" in flags else (partition.get("QoS", ""), qos)
                walls = map(_max_wall, [*map(self._qos, order), self._association(place, name)])
                if is_enforced:
                    bounds.append(next((wall for wall in walls if wall is not None), None))
        return min(bound for bound in bounds if bound is not None)

    def quota(self, place: Place) -> str | None:
        """Name a quota against which Slurm counts a job's time limit, if one applies."""
        for owner, entry in (*self._own_entries(place), *self._accounts_above(place)):
            for key, value in entry.items():
                if _QUOTA.fullmatch(key) and _IS_SET.search(value):
                    return f"{key.replace('PJ', 'PerJob')} of {owner}"
        return None

    def seconds_within_quotas(self, place: Place, resources: str) -> float:
        """Return the longest limit, in whole minutes, that the quotas there have room for on these resources."""
        held, minutes = amounts_held(resources), [math.inf]
        for _, entry in (*self._own_entries(place), *self._accounts_above(place)):
            for key in filter(_QUOTA.fullmatch, entry):
                for name, most, used in amounts_in(entry[key]):
                    # What running jobs hold of a quota comes free again, so a job could have waited for it.
                    left = most - (0 if "Run" in key else used or 0)
                    # GrpWall names no resource, and counts the time alone.
                    if amount := held.get(name) if name else 1:
                        minutes.append(left // amount)
        return 60 * min(minutes)

    def reservation_within(self, place: Place, seconds: int) -> str | None:
        """Speak of a reservation on the partitions' nodes that a job which runs for so long from now could meet."""
        now = time.time()
        for reservation in self._show("reservations"):
            if "ReservationName" in reservation and _next_start(reservation, now) <= now + seconds:
                nodes = self._nodes(reservation.get("Nodes", ""))
                if any(nodes & self._nodes(self._partition(name).get("Nodes", "")) for name in place.partitions):
                    is_private = "reservations" in self._slurm.setting("PrivateData")
                    return "a reservation" if is_private else f"the reservation {reservation['ReservationName']}"
        return None

    def is_slurms_own_user(self) -> bool:
        return os.geteuid() == 0 or self._slurm.setting("SlurmUser").endswith(f"({os.geteuid()})")

    def _partition(self, name: str) -> _Entry:
        for partition in self._show("partitions"):
            if partition.get("PartitionName") == name:
                return partition
        raise SchedulerError(f"Slurm does not show the partition {name}.")

    def _qos(self, name: str) -> _Entry:
        found = self._show("assoc_mgr", "flags=qos", f"qos={name}") if name not in ("", "N/A") else []
        return next((entry for entry in found if _name(entry, "QOS") == name), {})

    def _flags_of(self, qos: str) -> str:
        """The controller does not show these."""
        return self._slurm.answer(["sacctmgr", "-n", "-P", "show", "qos", f"name={qos}", "format=Flags"]) if qos else ""

    def _associations(self, place: Place, account: str) -> list[_Entry]:
        """Give the account's own association, and those of the user in it."""
        found = self._show("assoc_mgr", "flags=assoc", f"users={place.username}", f"accounts={account}")
        return [entry for entry in found if entry.get("Account", "").lower() == account.lower()]

    def _association(self, place: Place, partition: str) -> _Entry:
        found = self._associations(place, place.account) if place.account else []
        own = {entry.get("Partition"): entry for entry in found if _name(entry, "UserName")}
        return own.get(partition) or own.get("", {})

    def _own_entries(self, place: Place) -> Iterator[tuple[str, _Entry]]:
        for name in (*place.qos, *(self._partition(name).get("QoS", "") for name in place.partitions)):
            yield f"the QOS {name}", self._qos(name)
        for name in place.partitions:
            yield f"the account {place.account}", self._association(place, name)

    def _accounts_above(self, place: Place) -> Iterator[tuple[str, _Entry]]:
        account, seen = place.account, set()
        while account and account not in seen:
            seen.add(account)
            entry = next((one for one in self._associations(place, account) if not _name(one, "UserName")), {})
            yield f"the account {account}", entry
            account = _name(entry, "ParentAccount")

    def _entries(self, what: str, *filters: str) -> list[_Entry]:
        lines = self._slurm.show(what, *filters).splitlines()
        # A QOS goes on to list its users' usage, some of it under the same keys, so the first of each counts.
        return [dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line))) for line in lines]


def login() -> str:
    """Name the user that this process runs as."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _once(ask: Callable[..., _T]) -> Callable[..., _T]:
    """Remember failures too, or a Slurm that hangs would be waited for once for each job."""

    @cache
    def outcome(*question: str) -> _T | SchedulerError:
        try:
            return ask(*question)
        except SchedulerError as error:
            return error

    def answer(*question: str) -> _T:
        if isinstance(found := outcome(*question), SchedulerError):
            raise SchedulerError(str(found))
        return found

    return answer


def _nodes_of(text: str) -> frozenset[str]:
    return frozenset(nodes_in(text)) - {"", "(null)"}


def _name(entry: _Entry, key: str) -> str:
    """Slurm writes a name with its id, as in normal(1)."""
    return entry.get(key, "").partition("(")[0]


def _max_wall(entry: _Entry) -> int | None:
    return int(minutes) * 60 if (minutes := entry.get("MaxWallPJ", "")).isdecimal() else None


def _next_start(reservation: _Entry, now: float) -> float:
    if not reservation.get("StartTime", "").isdecimal():
        return now
    start, flags = int(reservation["StartTime"]), reservation.get("Flags", "").split(",")
    # A magnetic one draws in the jobs whose limit fits, and ends them when it ends.
    if start > now or "MAGNETIC" in flags:
        return start
    # One that has begun keeps a job off its nodes whatever the limit, until it comes round again.
    return min((start + _REPEATS[flag] for flag in flags if flag in _REPEATS), default=float("inf"))
