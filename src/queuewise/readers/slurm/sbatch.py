"""A request, from sbatch's flags and a script's #SBATCH lines. See https://slurm.schedmd.com/sbatch.html."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from queuewise.errors import PredictionError
from queuewise.readers.parsing.values import per_distinct

Options = dict[str, str]

# Each of these takes a value, which may be the next word.
_WITH_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment constraint container
    container-id core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency
    distribution error exclude export export-file extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node
    gpus-per-socket gpus-per-task gres gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user
    mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition power prefer priority profile qos
    reservation segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core time time-min tmp
    tres-bind tres-per-task uid wait-all-nodes wckey wrap
""".split()  # noqa: SIM905
_WITHOUT_VALUE = """
    consolidate-segments contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue oom-kill-step
    overcommit oversubscribe parsable predict-time propagate quiet reboot requeue resv-ports spread-job spread-segments
    stepmgr test-only use-min-nodes verbose wait
""".split()  # noqa: SIM905
OPTION_NAMES = frozenset((*_WITH_VALUE, *_WITHOUT_VALUE))
_SHORT = dict(
    pair.split(":")
    for pair in """
    A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error F:nodefile
    G:gpus H:hold i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes n:ntasks O:overcommit
    o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time v:verbose W:wait w:nodelist x:exclude
    """.split()  # noqa: SIM905
)
_ENVIRONMENT = {
    **{"SBATCH_ACCOUNT": "account", "SBATCH_PARTITION": "partition", "SBATCH_TIMELIMIT": "time"},
    **{"SBATCH_JOB_NAME": "job-name", "SBATCH_GPUS": "gpus", "SBATCH_GRES": "gres"},
    **{"SBATCH_MEM_PER_NODE": "mem", "SBATCH_MEM_PER_CPU": "mem-per-cpu"},
    **{"SBATCH_QOS": "qos", "SBATCH_RESERVATION": "reservation"},
}
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_MOST = 10**8


class Request(NamedTuple):
    """In the job table's terms. None is left to the cluster's defaults."""

    name: str | None
    account: str | None
    queue: str | None
    limit_seconds: int | None
    cpus_requested: int
    gpus: int
    memory_bytes: int | None
    """0 asks for all that the nodes have."""
    nodes: int | None = None
    exclusive: bool = False
    least_seconds: int | None = None
    deferred: bool = False
    qos: str | None = None
    reservation: str | None = None


def split_flags(words: Sequence[str], unknown: list[str]) -> tuple[Options, list[str]]:
    """The options by their long names, and the script with its arguments. `unknown` gets any other flags."""
    options, rest = Options(), list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        if (word := rest.pop(0)) == "--":
            break
        if word.startswith("--"):
            given, has_value, value = word[2:].partition("=")
            # Any clear beginning of a name will do.
            names = [name for name in OPTION_NAMES if name.startswith(given)]
            name = given if given in names else names[0] if len(names) == 1 else None
        else:
            name, has_value, value = _SHORT.get(word[1]), word[2:], word[2:]
            if name in _WITHOUT_VALUE and value:
                rest.insert(0, f"-{value}")
        if name is None:
            unknown.append(word)
        elif name in _WITH_VALUE:
            if not has_value and not rest:
                raise PredictionError(f"{word} needs a value.")
            options = merged(options, {name: value if has_value else rest.pop(0)})
        elif name in ("exclusive", "overcommit"):
            options[name] = value if word.startswith("--") else ""
    return options, rest


def merged(*layers: Options) -> Options:
    """A later one wins, also with another way to ask for memory."""
    options = Options()
    for layer in layers:
        outdated = MEMORY_OPTIONS if layer.keys() & set(MEMORY_OPTIONS) else ()
        options = {name: value for name, value in options.items() if name not in outdated} | layer
    return options


def in_script(lines: Iterable[str], origin: str, unknown: list[str]) -> Options:
    """As in sbatch, the first command ends the options."""
    options = Options()
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            try:
                found, rest = split_flags(shlex.split(line[len("#SBATCH") :], comments=True), unknown)
                if rest and rest[0] in ("hetjob", "packjob"):
                    raise PredictionError("Heterogeneous jobs cannot be predicted. Ask for each part.")
                if rest:
                    raise PredictionError(f"{rest[0]!r} is not an option.")
                as_request(found)
            except (ValueError, PredictionError) as error:
                raise PredictionError(f"{origin}:{number}: {str(error).removesuffix('.')}.") from error
            options = merged(options, found)
    return options


def in_environment(environment: Mapping[str, str]) -> Options:
    return {name: environment[variable] for variable, name in _ENVIRONMENT.items() if environment.get(variable)}


def as_request(options: Options) -> Request:
    def count(name: str, pattern: str = r"(\d{1,9})") -> int | None:
        if name not in options:
            return None
        if not (found := re.fullmatch(pattern, options[name], re.ASCII)) or not 1 <= int(found[1]) <= _MOST:
            raise PredictionError(f"--{name}={options[name][:60]} is not a count from 1 to {_MOST:,}.")
        return int(found[1])

    def gpus_in(name: str) -> int:
        """Such as 2, a100:2 or a100:2,v100:1."""
        if name in options and not re.fullmatch(r"(?:(?:[\w.-]+:)?\d{1,6}(?:,|$))+", options[name], re.ASCII):
            raise PredictionError(f"--{name}={options[name][:60]} is not a count, or a type and a count.")
        return sum(int(part.rpartition(":")[2] or 0) for part in options.get(name, "").split(","))

    def among_resources(name: str, kind: str) -> int:
        """Such as gpu, gpu:a100:2 or gres/gpu=2, in a list."""
        pattern = rf"(?:^|,)(?:gres[:/])?{kind}(?::[A-Za-z\d][\w.-]*?)??(?:[:=](\d{{1,6}}))?(?=,|$)"
        return sum(int(number or 1) for number in re.findall(pattern, options.get(name, ""), re.ASCII))

    nodes, each = count("nodes", r"(\d{1,9})(?:-\d+)?"), count("ntasks-per-node") or count("tasks-per-node")
    stated_tasks = count("ntasks")
    is_range = "-" in options.get("nodes", "")
    stated_nodes = nodes or (stated_tasks and each)
    nodes = nodes or (math.ceil(stated_tasks / each) if stated_tasks and each else 1)
    per_socket = gpus_in("gpus-per-socket") * (count("sockets-per-node", r"(\d{1,9})(?:-\d+)?") or 1)
    gpus = gpus_in("gpus") or nodes * (gpus_in("gpus-per-node") or among_resources("gres", "gpu") or per_socket)
    tasks = stated_tasks or (count("ntasks-per-gpu") or 0) * gpus or nodes * (each or 1)
    gpus = gpus or tasks * (gpus_in("gpus-per-task") or among_resources("tres-per-task", "gpu"))
    per_task = count("cpus-per-task") or among_resources("tres-per-task", "cpu") or 1
    # With --overcommit, the tasks of a node share their CPUs.
    sharers = nodes if "overcommit" in options else tasks
    cpus = max((count("cpus-per-gpu") or 0) * gpus or sharers * per_task, nodes * (count("mincpus") or 0))
    # Slurm spreads the GPUs of --gpus over as many nodes as it takes, with a task on each.
    is_one_task = tasks == 1 and (stated_tasks or "gpus" not in options)
    if cpus > _MOST:
        raise PredictionError(f"That is {cpus:,} CPUs, and at most {_MOST:,} can be predicted for.")
    memory = sum(
        _size(name, options[name]) * n
        for name, n in zip(MEMORY_OPTIONS, (nodes, cpus, gpus), strict=True)
        if name in options
    )
    return Request(
        name=options.get("job-name"),
        account=options.get("account"),
        queue=options.get("partition"),
        limit_seconds=limit_seconds(options["time"]) if "time" in options else None,
        cpus_requested=cpus,
        gpus=min(gpus, _MOST),
        memory_bytes=min(memory, 2**62) if options.keys() & set(MEMORY_OPTIONS) else None,
        nodes=nodes if (stated_nodes or is_one_task) and not is_range else None,
        # With =user or =mcs, it still shares its nodes with some jobs.
        exclusive=options.get("exclusive") in ("", "exclusive"),
        least_seconds=limit_seconds(options["time-min"], "time-min") if "time-min" in options else None,
        deferred=bool(options.keys() & {"begin", "dependency"}),
        qos=options.get("qos"),
        reservation=options.get("reservation"),
    )


def limit_seconds(text: str, option: str = "time") -> int:
    """Rounded up to minutes, as Slurm does. 0 is no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return 0
    if not (found := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,7}(?::\d{1,7}){0,2})", text, re.ASCII)):
        raise PredictionError(
            f"--{option}={text[:60]} is not a time limit. Write minutes, HH:MM:SS, or days-hours such as 2-00."
        )
    parts = list(map(int, found[2].split(":")))
    weights = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86_400 + sum(part * weight for part, weight in zip(parts, weights, strict=False))
    return math.ceil(seconds / 60) * 60


def _size(name: str, text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,12})(?:([KMGT])B?)?", text.upper(), re.ASCII)):
        raise PredictionError(
            f"--{name}={text[:60]} is not a size. Write a whole number with K, M, G or T, such as 16G."
        )
    return int(int(found[1]) * 1024 ** " KMGT".index(found[2] or "M"))


def submitted_limits(submit_lines: pl.Series) -> pl.Series:
    """The limit that each line asks for, if any. sacct shows the limit as it was last edited."""

    def limit_in(line: str) -> int | None:
        # The line has lost its quotes, so the flags of a wrapped command look like sbatch's.
        command, *words = re.split(r"\s--wrap\b", line.strip())[0].split()
        with suppress(PredictionError):
            options, _ = split_flags(words, [])
            if "time" in options and command.rpartition("/")[2] in ("sbatch", "srun", "salloc"):
                return limit_seconds(options["time"]) or None
        return None

    timed = pl.select(pl.when(submit_lines.str.contains(r"\S\s+(?:-t|--time\b)")).then(submit_lines)).to_series()
    return per_distinct(timed, lambda lines: pl.Series(list(map(limit_in, lines)), dtype=pl.Int64))
