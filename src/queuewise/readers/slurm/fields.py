"""sacct's fields, in lower case, and what each one looks like."""

from __future__ import annotations

from queuewise.readers.values import DURATION

STATES = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "LAUNCH_FAILED": "failed",
    "SPECIAL_EXIT": "requeued",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "CANCELLED": "cancelled",
    "REVOKED": "cancelled",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "PREEMPTED": "preempted",
    "REQUEUED": "requeued",
    "REQUEUE_HOLD": "requeued",
    "REQUEUE_FED": "requeued",
    "RUNNING": "running",
    "SUSPENDED": "running",
    "COMPLETING": "running",
    "CONFIGURING": "running",
    "PENDING": "pending",
    "RESIZING": "unknown",
}
STATE_CODES = {
    "CD": "COMPLETED",
    "F": "FAILED",
    "TO": "TIMEOUT",
    "DL": "DEADLINE",
    "OOM": "OUT_OF_MEMORY",
    "CA": "CANCELLED",
    "RV": "REVOKED",
    "NF": "NODE_FAIL",
    "BF": "BOOT_FAIL",
    "PR": "PREEMPTED",
    "RQ": "REQUEUED",
    "R": "RUNNING",
    "S": "SUSPENDED",
    "PD": "PENDING",
    "RS": "RESIZING",
}
NO_VALUES = ("unlimited", "partition_limit", "invalid", "none", "unknown", "none assigned", "n/a", "(null)", "null")

STAMPS = ("submit", "eligible", "start", "end")
DURATIONS = ("elapsed", "suspended", "timelimit", "totalcpu", "usercpu", "systemcpu", "cputime")
COUNTS = (
    "alloccpus",
    "ncpus",
    "reqcpus",
    "allocnodes",
    "nnodes",
    "reqnodes",
    "ntasks",
    "elapsedraw",
    "timelimitraw",
    "cputimeraw",
    "priority",
)
SIZES = ("maxrss", "avediskread", "avediskwrite", "consumedenergy", "consumedenergyraw")
TRES_LISTS = ("alloctres", "reqtres", "tresusageintot", "tresusageouttot")
NAMES = ("user", "group", "account", "partition", "qos", "cluster", "reservation", "nodelist", "allocgres")
# Slurm escapes nothing, so delimiters and line breaks occur in these.
FREE_TEXT = (
    "jobname",
    "constraints",
    "comment",
    "admincomment",
    "systemcomment",
    "workdir",
    "submitline",
    "extra",
    "stdin",
    "stdout",
    "stderr",
    "container",
    "wckey",
)
USED = frozenset(
    {"jobid", "jobidraw", "state", "exitcode", "reqmem", "jobname", "constraints", "admincomment", "workdir"}
    | {"submitline", *STAMPS, *DURATIONS, *COUNTS, *SIZES, *TRES_LISTS, *NAMES}
)
# Each of these only repeats, or stands in for, another field, and is not read beside it.
STAND_INS = {
    "ncpus": "alloccpus",
    "cputime": "alloctres",
    "cputimeraw": "alloctres",
    "systemcpu": "totalcpu",
    "avediskread": "tresusageintot",
    "avediskwrite": "tresusageouttot",
    "consumedenergy": "consumedenergyraw",
}
_UNUSED = """
    associd avecpu avecpufreq avepages averss avevmsize blockid dbindex derivedexitcode failednode flags gid layout
    licenses maxdiskread maxdiskreadnode maxdiskreadtask maxdiskwrite maxdiskwritenode maxdiskwritetask maxpages
    maxpagesnode maxpagestask maxrssnode maxrsstask maxvmsize maxvmsizenode maxvmsizetask mcslabel mincpu mincpunode
    mincputask planned plannedcpu plannedcpuraw qosraw qosreq reason reqcpufreq reqcpufreqgov reqcpufreqmax
    reqcpufreqmin reqgres reqreservation reservationid reserved restarts resvcpu resvcpuraw segmentsize sluid uid
    tresusageinave tresusageinmax tresusageinmaxnode tresusageinmaxtask tresusageinmin tresusageinminnode
    tresusageinmintask tresusageoutave tresusageoutmax tresusageoutmaxnode tresusageoutmaxtask tresusageoutmin
    tresusageoutminnode tresusageoutmintask wckeyid
"""
KNOWN = USED | frozenset(FREE_TEXT) | frozenset(_UNUSED.split())

JOB_ID = r"[0-9]+(?:_[0-9]+|_\[[0-9,:%-]+\]|\+[0-9]+)?(?:\.[A-Za-z0-9_+]+)?"
_NO_VALUE = "|".join(word.replace("(", r"\(").replace(")", r"\)") for word in NO_VALUES)
_STATE = "|".join([*STATES, *STATE_CODES])
_NUMBER = r"[0-9][0-9.]*[KMGTP]?"

# What a field must look like when a row with too many delimiters is matched to its header. Any may be empty but the id.
SHAPES = {
    **dict.fromkeys(("jobid", "jobidraw"), JOB_ID),
    "state": rf"(?i:(?:{_STATE})\+?(?: by -?[0-9]+)?)?",
    **dict.fromkeys(("exitcode", "derivedexitcode"), r"(?:-?[0-9]+:[0-9]+)?"),
    "reqmem": rf"(?:{_NUMBER}[nc?]?)?",
    **dict.fromkeys(STAMPS, rf"(?:[0-9][0-9T:./ +Z-]{{7,}}|(?i:{_NO_VALUE}))?"),
    **dict.fromkeys(DURATIONS, rf"(?:{DURATION}|(?i:{_NO_VALUE}))?"),
    **dict.fromkeys((*COUNTS, *SIZES, "uid", "gid"), rf"(?:{_NUMBER}|(?i:{_NO_VALUE}))?"),
}

XDMOD_LAYOUT = """
    jobid jobidraw cluster partition qos account group gid user uid submit eligible start end elapsed exitcode state
    nnodes ncpus reqcpus reqmem reqtres alloctres timelimit nodelist jobname
"""
