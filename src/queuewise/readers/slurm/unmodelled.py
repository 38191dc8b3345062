"""What in a site's configuration can change who starts when, and is not in a replay."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from queuewise.readers.slurm.configuration import Configuration, Record
from queuewise.readers.slurm.machine import enforces_limits, scheduler_parameters

_UNSET = re.compile(r"|0|no|n/a|off|none|infinite|unlimited|\(null\)|-1|\w+/(none|default|flat)", re.IGNORECASE)
_MODELLED_PARAMETERS = {"bf_interval", "bf_max_job_test", "bf_window", "bf_resolution", "bf_continue"}
_SETTINGS = (
    *("PreemptType", "PreemptMode", "PriorityWeightAssoc", "PriorityWeightTRES", "PriorityUsageResetPeriod"),
    *("PrioritySiteFactorPlugin", "TopologyPlugin", "Licenses", "SuspendTime", "DownNodes", "JobSubmitPlugins"),
)
# By kind of record, the keys and a pattern of the values that matter.
_IN_RECORDS: Mapping[str, Mapping[str, str]] = {
    "node": {
        "State": "DOWN|DRAIN|FAIL|CLOUD",
        "CpuSpecList": r"\d",
        "Gres": r"(?:^|,)(?!gpu\b)\w+:|gpu:.*,gpu:",
    },
    "partition": {
        "OverSubscribe": "YES|FORCE",
        "Shared": "YES|FORCE",
        "ExclusiveUser": "YES",
        "LLN": "YES",
        "MaxCPUsPerNode": r"\d",
        "TRESBillingWeights": r"(?:^|,)(?!(?:cpu|mem|node|gres/gpu(?::[^=]+)?)=)[^,=]+=",
        "State": "DOWN|DRAIN|INACTIVE",
    },
    "reservation": {"Flags": "HOURLY|DAILY|WEEK|FLEX|TIME_FLOAT", "CoreIDs": r"\d"},
    **dict.fromkeys(
        ("association", "qos"),
        dict.fromkeys(("GrpTRES", "MaxTRESPU", "MaxTRESPA"), r"(?:^|,)(?!(?:cpu|gres/gpu)=[1-9])[^,=]+=\d")
        | dict.fromkeys(("GrpTRESMins", "GrpTRESRunMins"), r"=\d")
        | dict.fromkeys(("GrpWall", "GrpSubmitJobs", "MaxSubmitJobs", "MaxJobsAccrue", "MaxSubmitJobsPU"), r"^\d")
        | dict.fromkeys(("GrpJobs", "MaxJobs"), r"^0\b"),
    ),
}


def unmodelled(given: Configuration) -> Iterator[str]:
    settings = given.settings
    for name in _SETTINGS:
        if not _UNSET.fullmatch(value := settings.get(name.lower(), "")):
            yield f"{name}={value[:60]}"
    if flags := set(settings.get("priorityflags", "").upper().split(",")) - {
        "",
        "SMALL_RELATIVE_TO_TIME",
        "FAIR_TREE",
        "MAX_TRES",
    }:
        yield f"PriorityFlags={','.join(sorted(flags))}"
    if "LLN" in settings.get("selecttypeparameters", "").upper():
        yield "SelectTypeParameters=CR_LLN"
    if others := sorted(scheduler_parameters(settings).keys() - _MODELLED_PARAMETERS):
        yield f"SchedulerParameters={','.join(others)}"
    for kind, patterns in _IN_RECORDS.items():
        for key, pattern in patterns.items():
            if found := [
                one for one in given.records[kind] if re.search(pattern, one.get(key.lower(), ""), re.IGNORECASE)
            ]:
                yield f"{key} of the {kind} {_name(found[0])}" + (f" and {len(found) - 1:,} more" * (len(found) > 1))
    if not settings:
        yield "the scheduler's weights, which `scontrol show config` has"
    if not given.records["association"]:
        yield "shares, QOS priorities and limits, which `scontrol show assoc_mgr` has"
    elif enforces_limits(given):
        yield "the limits for each user or account of a QOS that nobody was using, which Slurm does not show"


def _name(record: Record) -> str:
    return record.get("username") or record.get("account") or record["name"]
