"""sacct's fields, in lower case, and what each one looks like."""

from __future__ import annotations

from queuewise.readers.parsing.values import DURATION

STATES = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "LAUNCH_FAILED": "failed",
    "SPECIAL_EXIT": "requeued",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "CANCELLED": "cancelled",
    # A federation's spare copy of a job that another cluster ran. Its row is dropped.
    "REVOKED": "unknown",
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
    "POWER_UP_NODE": "running",
    "SIGNALING": "running",
    "STAGE_OUT": "running",
    "STOPPED": "running",
    "PENDING": "pending",
    "RESIZING": "unknown",
    "RESV_DEL_HOLD": "pending",
    "EXPEDITING": "pending",
    "RECONFIG_FAIL": "node_failure",
    "UPDATE_DB": "unknown",
}
# In a log these words end an attempt, or a part of one. squeue shows them beside the job that goes on.
SQUEUE_WORDS = {
    **dict.fromkeys(("REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), "PENDING"),
    "RESIZING": "RUNNING",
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
    "CF": "CONFIGURING",
    "CG": "COMPLETING",
    "RD": "RESV_DEL_HOLD",
    "RF": "REQUEUE_FED",
    "RH": "REQUEUE_HOLD",
    "SE": "SPECIAL_EXIT",
    "SI": "SIGNALING",
    "SO": "STAGE_OUT",
    "ST": "STOPPED",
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
TRES_LISTS = ("alloctres", "reqtres", "tresusageintot", "tresusageinave", "tresusageinmax", "tresusageouttot")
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
    | {"submitline", "avecpu", *STAMPS, *DURATIONS, *COUNTS, *SIZES, *TRES_LISTS, *NAMES}
    | {"uid", "derivedexitcode", "failednode", "stdout", "stderr", "sluid"}
)
# Each of these only repeats, or stands in for, another field, and is not read beside it.
STAND_INS = {
    "ncpus": "alloccpus",
    "cputime": "alloctres",
    "cputimeraw": "alloctres",
    "systemcpu": "totalcpu",
    "avecpu": "tresusageintot",
    "tresusageinave": "tresusageintot",
    "tresusageinmax": "tresusageintot",
    "avediskread": "tresusageintot",
    "avediskwrite": "tresusageouttot",
    "consumedenergy": "consumedenergyraw",
}
_UNUSED = """
    associd avecpufreq avepages averss avevmsize blockid dbindex flags gid layout
    licenses maxdiskread maxdiskreadnode maxdiskreadtask maxdiskwrite maxdiskwritenode maxdiskwritetask maxpages
    maxpagesnode maxpagestask maxrssnode maxrsstask maxvmsize maxvmsizenode maxvmsizetask mcslabel mincpu mincpunode
    mincputask planned plannedcpu plannedcpuraw qosraw qosreq reason reqcpufreq reqcpufreqgov reqcpufreqmax
    reqcpufreqmin reqgres reqreservation reservationid reserved restarts resvcpu resvcpuraw segmentsize
    tresusageinmaxnode tresusageinmaxtask tresusageinmin tresusageinminnode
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
    **dict.fromkeys(STAMPS, rf"(?:[0-9][0-9T:./ +Z-]{{7,}}(?:[A-Z]{{3,5}})?|(?i:{_NO_VALUE}))?"),
    **dict.fromkeys(DURATIONS, rf"(?:{DURATION}|[0-9]{{6,15}}-[0-9:]{{8}}|(?i:{_NO_VALUE}))?"),
    **dict.fromkeys((*COUNTS, *SIZES, "uid", "gid"), rf"(?:{_NUMBER}|(?i:{_NO_VALUE}))?"),
}

XDMOD_LAYOUT = """
    jobid jobidraw cluster partition qos account group gid user uid submit eligible start end elapsed exitcode state
    nnodes ncpus reqcpus reqmem reqtres alloctres timelimit nodelist jobname
"""
