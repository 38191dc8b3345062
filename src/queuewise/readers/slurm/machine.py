"""Slurm's configuration in the terms of config.machine."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from queuewise.config.machine import MOST_NODES
from queuewise.errors import PredictionError, SettingsError
from queuewise.jobs.nodes import nodes_in
from queuewise.readers.slurm.configuration import Configuration, Record
from queuewise.readers.slurm.sbatch import limit_seconds

Table = dict[str, Any]

_WEIGHTS = {"age": "Age", "size": "JobSize", "queue": "Partition", "qos": "QOS", "fair_share": "Fairshare"}
_BILLED = {"cpu": "cpu", "gres/gpu": "gpu", "node": "node"}
_BILLING_WEIGHT = re.compile(
    r"(?P<name>[^=]+)=(?P<weight>-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)(?P<suffix>[kmgtp]?)b?", re.ASCII
)
_CAPPED = {"cpu": "cpus", "gres/gpu": "gpus"}
_AGELESS_HOURS = 10**6
_QOS_LIMITS = {
    "grpjobs": "all",
    "grptres": "all",
    "maxjobspu": "user",
    "maxtrespu": "user",
    "maxjobspa": "account",
    "maxtrespa": "account",
}
_PARENTS_SHARES = 2**31 - 1


class _Hardware(NamedTuple):
    weight: int
    cpus: int
    memory_gib: float | None
    gpus: int
    queues: tuple[str, ...]
    features: tuple[str, ...]
    gpu_models: tuple[str, ...]


def as_machine(given: Configuration) -> Table:
    nodes, group_of = _groups(given)
    partitions, associations = given.records["partition"], given.records["association"]
    table = {
        "nodes": nodes,
        "queues": {record["name"]: _queue(record, given.settings) for record in partitions},
        "qos": {
            _without_id(record["name"]): {"priority": _number(record, "priority", 0)} for record in given.records["qos"]
        },
        "accounts": _accounts(associations),
        "limits": dict(_limits(given)) if enforces_limits(given) else {},
        "reservations": dict(_reservations(given.records["reservation"], group_of)),
        "multifactor": _multifactor(given.settings, enforces_limits(given)) if given.settings else {},
    }
    return {key: value for key, value in table.items() if value}


def enforces_limits(given: Configuration) -> bool:
    """Without the settings, the limits that there are will be meant."""
    enforced = given.settings.get("accountingstorageenforce", "" if given.settings else "limits")
    return bool(re.search("limits|safe|all", enforced, re.IGNORECASE))


def _number(record: Record, key: str, default: int) -> int:
    if key not in record:
        return default
    if not re.fullmatch(r"-?\d{1,12}", record[key], re.ASCII):
        raise SettingsError(f"{record.place}: {key}={record[key][:60]} is not a whole number.")
    return int(record[key])


def _without_id(name: str) -> str:
    return re.sub(r"\(\d+\)$", "", name)


def _names(record: Record, key: str) -> list[str]:
    text = record.get(key, "")
    names = [] if text in ("", "(null)") else nodes_in(text)
    if any("[" in name for name in names):
        raise SettingsError(f"{record.place}: {text[:60]} is not a list of nodes such as c[01-16], or is too long.")
    return names


def _groups(given: Configuration) -> tuple[Table, dict[str, str]]:
    """In the order in which Slurm fills them; and each node's group."""
    records: dict[str, Record] = {}
    for record in given.records["node"]:
        if "FUTURE" not in record.get("state", "").upper():
            records |= dict.fromkeys(_names(record, "name"), record)
        if len(records) > MOST_NODES:
            raise SettingsError(f"{record.place}: a machine may have at most {MOST_NODES:,} nodes.")
    queues = _queues_of_nodes(given, records)
    members = defaultdict[_Hardware, list[str]](list)
    for name, record in records.items():
        if queues[name] or not given.records["partition"]:
            members[_hardware(record, counts_memory(given.settings), tuple(sorted(queues[name])))].append(name)
    stems = {hardware: names[0].rstrip("0123456789-_") or names[0] for hardware, names in members.items()}
    uses, groups, group_of = Counter(stems.values()), {}, dict[str, str]()
    for hardware in sorted(members, key=lambda hardware: hardware.weight):
        name = stems[hardware] if uses[stems[hardware]] == 1 else members[hardware][0]
        lists = {key: list(getattr(hardware, key)) for key in ("queues", "features", "gpu_models")}
        facts = hardware._asdict() | {"weight": None} | lists
        groups[name] = {"count": len(members[hardware])} | {key: value for key, value in facts.items() if value}
        group_of |= dict.fromkeys(members[hardware], name)
    return groups, group_of


def _queues_of_nodes(given: Configuration, nodes: Mapping[str, Record]) -> defaultdict[str, set[str]]:
    sets = {"ALL": list(nodes)}
    for record in given.records["nodeset"]:
        features = ((name, _features(node)) for name, node in nodes.items())
        sets[record["name"]] = _names(record, "nodes") + [
            name for name, own in features if record.get("feature") in own
        ]
    queues = defaultdict[str, set[str]](set)
    for name, node in nodes.items():
        queues[name].update(_names(node, "partitions"))
    for record in given.records["partition"]:
        for entry in _names(record, "nodes"):
            for name in sets.get("ALL" if entry.upper() == "ALL" else entry, [entry]):
                queues[name].add(record["name"])
    return queues


def _hardware(record: Record, has_memory: bool, queues: tuple[str, ...]) -> _Hardware:
    threads = _number(record, "threadspercore", 1)
    sockets = _number(record, "sockets", _number(record, "boards", 1) * _number(record, "socketsperboard", 1))
    cpus = sockets * _number(record, "corespersocket", 1) * threads
    for key in ("procs", "cpus", "cputot"):
        cpus = _number(record, key, cpus)
    cpus = _number(record, "cpuefctv", cpus - _number(record, "corespeccount", 0) * threads)
    if cpus < 1:
        raise SettingsError(f"{record.place}: {record['name'][:60]} has no CPUs for jobs.")
    mib = _number(record, "realmemory", 0) - _number(record, "memspeclimit", 0)
    gib = mib / 1024 if has_memory and mib > 1 else None
    gres = record.get("gres", "")
    return _Hardware(_number(record, "weight", 1), cpus, gib, gpus_in(gres), queues, _features(record), _models(gres))


def _features(node: Record) -> tuple[str, ...]:
    text = next((node[key] for key in ("availablefeatures", "features", "feature") if key in node), "")
    return tuple(sorted(set(text.split(",")) - {"", "(null)"}))


def _models(gres: str) -> tuple[str, ...]:
    entries = (entry.split(":") for entry in re.sub(r"\([^()]*\)", "", gres).lower().split(","))
    names = {parts[1] for parts in entries if parts[0] == "gpu" and len(parts) > 1 and not parts[1].isdecimal()}
    return tuple(sorted(names - {"", "no_consume"}))


def gpus_in(gres: str) -> int:
    """Of a node whose generic resources are such as gpu:a100:4(S:0-1),nvme:1."""
    entries = (entry.split(":") for entry in re.sub(r"\([^()]*\)", "", gres).lower().split(","))
    return sum(int(parts[-1][:9]) if parts[-1].isdecimal() else 1 for parts in entries if parts[0] == "gpu")


def counts_memory(settings: Record) -> bool:
    return "memory" in settings.get("selecttypeparameters", "" if _is_linear(settings) else "memory").lower()


def takes_whole_nodes(partition: Record, settings: Record) -> bool:
    sharing = partition.get("oversubscribe", partition.get("shared", "")).upper()
    return _is_linear(settings) or sharing == "EXCLUSIVE" or partition.get("exclusive", "").upper() == "NODE"


def _is_linear(settings: Record) -> bool:
    return "linear" in settings.get("selecttype", "").lower()


def _queue(record: Record, settings: Record) -> Table:
    both = _number(record, "priority", 1)
    rules: Table = {
        "whole_nodes": takes_whole_nodes(record, settings),
        "priority": _number(record, "priorityjobfactor", both),
        "tier": _number(record, "prioritytier", both),
    }
    if longest := _seconds(record, "maxtime", "0"):
        rules["max_time_hours"] = max(60, longest) / 3600
    if billing := _billing(record):
        rules["billing"] = billing
    return rules


def _billing(partition: Record) -> Table:
    """A suffix names the amount that a weight is for: mem=0.25G is 0.25 for a GiB, and mem=0.25 for a MiB."""
    weights: Table = {}
    for entry in partition.get("tresbillingweights", "").lower().split(","):
        if entry in ("", "(null)"):
            continue
        if not (found := _BILLING_WEIGHT.fullmatch(entry)):
            raise SettingsError(f"{partition.place}: {entry[:60]} is not a billing weight such as Mem=0.25G.")
        name, weight, steps = found["name"], float(found["weight"]), " kmgtp".index(found["suffix"] or " ")
        if name == "mem":
            weights["memory_gib"] = weight * 1024.0 ** (3 - (steps or 2))
        elif name in _BILLED:
            weights[_BILLED[name]] = weight / 1024**steps
        elif name.startswith("gres/gpu:"):
            weights.setdefault("gpu_models", {})[name.removeprefix("gres/gpu:")] = weight / 1024**steps
    return weights


def _seconds(record: Record, key: str, default: str) -> int:
    """UNLIMITED gives 0."""
    try:
        return limit_seconds(record.get(key, default))
    except PredictionError as error:
        raise SettingsError(f"{record.place}: {key}={record[key][:60]} is not a time such as 7-0.") from error


def _accounts(associations: list[Record]) -> Table:
    accounts = defaultdict[str, Table](dict)
    for record in associations:
        raw = record.get("sharesraw/norm/level/factor", "").partition("/")[0]
        shares: int | str = int(raw[:12]) if raw.isdecimal() else 1
        shares, account = "parent" if shares == _PARENTS_SHARES else shares, accounts[record["account"]]
        if user := _without_id(record.get("username", "")):
            account.setdefault("users", {})[user] = shares
        else:
            parent = _without_id(record.get("parentaccount", ""))
            account |= {"shares": shares} | ({"parent": parent} if parent else {})
    return dict(accounts)


def _limits(given: Configuration) -> Iterator[tuple[str, Table]]:
    def found(record: Record, key: str, name: str, **scope: str) -> Iterator[tuple[str, Table]]:
        """A value is N for none, or the limit with its use in brackets. One of TRES is a list of those."""
        if (jobs := _without_id(record.get(key, ""))).isdecimal() and int(jobs[:9]):
            yield f"{name} {key}", {"jobs": int(jobs[:9])} | scope
        amounts = re.findall(r"(?:^|,)(cpu|gres/gpu)=([1-9][0-9]{0,8})\b", record.get(key, ""))
        if amounts:
            yield f"{name} {key}", {_CAPPED[kind]: int(amount) for kind, amount in amounts} | scope

    for record in given.records["association"]:
        scope = {
            "account": record["account"],
            "user": _without_id(record.get("username", "")),
            "queue": record.get("partition", ""),
        }
        scope = {key: value for key, value in scope.items() if value}
        # An account's MaxJobs is only the default of its users, who each show it.
        for key in ("grpjobs", "grptres", "maxjobs") if "user" in scope else ("grpjobs", "grptres"):
            yield from found(record, key, " ".join(scope.values()), per="all", **scope)
    for record in given.records["qos"]:
        name = _without_id(record["name"])
        queues = [partition["name"] for partition in given.records["partition"] if partition.get("qos") == name]
        for kind, which in (("qos", name), *(("queue", queue) for queue in queues)):
            for key, per in _QOS_LIMITS.items():
                yield from found(record, key, f"{kind} {which}", per=per, **{kind: which})


def _reservations(records: list[Record], group_of: Mapping[str, str]) -> Iterator[tuple[str, Table]]:
    for record in records:
        if nodes := Counter(group_of[name] for name in _names(record, "nodes") if name in group_of):
            start, end = (record.get(key, "") for key in ("starttime", "endtime"))
            start, end = (
                str(datetime.fromtimestamp(int(time[:11]), UTC)) if time.isdecimal() else time for time in (start, end)
            )
            yield record["name"], {"start": start, "end": end, "nodes": dict(nodes)} | _attracted(record)


def _attracted(reservation: Record) -> Table:
    """Other reservations serve only the jobs that ask for them, which the log shows."""
    if "MAGNETIC" not in reservation.get("flags", "").upper().split(","):
        return {}
    return {
        key: [name for name in _names(reservation, key) if not name.startswith("-")] for key in ("users", "accounts")
    }


def _multifactor(settings: Record, enforces: bool) -> Table:
    seconds = partial(_seconds, settings)
    options = scheduler_parameters(settings)
    is_fifo = "basic" in settings.get("prioritytype", "").lower()
    interval = _number(options, "bf_interval", 30)
    weights = {
        key: 0 if is_fifo else _number(settings, f"priorityweight{name.lower()}", 0) for key, name in _WEIGHTS.items()
    }
    return weights | {
        "favor_small": settings.get("priorityfavorsmall", "").lower() in ("yes", "true", "1"),
        "size_relative_to_time": "SMALL_RELATIVE_TO_TIME" in settings.get("priorityflags", "").upper(),
        "max_age_hours": seconds("prioritymaxage", "7-0") / 3600
        or _AGELESS_HOURS * settings["prioritymaxage"].isalpha(),
        "half_life_hours": seconds("prioritydecayhalflife", "7-0") / 3600,
        "period_seconds": seconds("prioritycalcperiod", "5") or 60,
        # Slurm charges a job's end in the code for limits, and skips all of that where they are not enforced.
        "charge_last_period": enforces,
        "max_tres": "MAX_TRES" in settings.get("priorityflags", "").upper().split(","),
        "backfill": "builtin" not in settings.get("schedulertype", "").lower() and interval > 0,
        "backfill_interval_seconds": max(1, interval),
        "backfill_depth": _number(options, "bf_max_job_test", 500),
        "backfill_window_hours": _number(options, "bf_window", 1440) / 60,
        "backfill_resolution_seconds": _number(options, "bf_resolution", 60),
    }


def scheduler_parameters(settings: Record) -> Record:
    entries = (entry.partition("=") for entry in settings.get("schedulerparameters", "").lower().split(","))
    options = Record((name, value) for name, _, value in entries if name not in ("", "(null)"))
    options.place = settings.place
    return options
