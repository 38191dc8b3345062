"""Find out where Slurm jobs wrote their output, without a look at the files."""

from __future__ import annotations

import re
import shlex
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl
from polars import col

from queuewise.errors import PredictionError, SchedulerError
from queuewise.explaining.output_names import DEFAULT_PATTERN, UNCERTAIN_SYMBOL, expanded, output_in_words

_TIMEOUT_SECONDS = 2
# The controller forgets a job after MinJobAge, which is five minutes by default.
_LONGEST_REMEMBERED = timedelta(hours=1)
_SUBMISSION = ("stdout_path", "stderr_path", "submit_line", "interactive")


class _Patterns(NamedTuple):
    output: str | None = None
    error: str | None = None
    is_complete: bool = False
    """Slurm has nothing to add."""
    wrote_to_terminal: bool = False
    is_batch: bool = True


_PATTERNS = pl.Schema(zip(_Patterns._fields, (pl.String, pl.String, pl.Boolean, pl.Boolean, pl.Boolean), strict=True))


def output_files(jobs: pl.DataFrame, may_ask_slurm: bool) -> pl.DataFrame:
    """Return each job's `output_file`, its `error_file` if that is another, `output_is_guess` and `output_line`."""
    has_run = (col("scheduler") == "slurm") & col("started").fill_null(True)
    # A fixed-width log cuts a long text at a "+".
    jobs = jobs.with_columns(pl.when(~col(name).str.ends_with("+")).then(name) for name in _SUBMISSION[:3])
    ran = jobs.filter(has_run)
    may_ask_slurm &= ran.select("cluster", "job_number").n_unique() == 1
    submissions = ran.select(_SUBMISSION).unique()
    patterns = [_as_recorded(*row) for row in submissions.iter_rows()]
    if may_ask_slurm and not all(found.is_complete for found in patterns) and shutil.which("sacct"):
        patterns = _completed_by_slurm(patterns, ran.row(-1, named=True), is_alone=ran["job_id"].n_unique() == 1)
    submissions = submissions.hstack(pl.DataFrame(patterns, schema=_PATTERNS, orient="row"))
    jobs = jobs.join(submissions, on=_SUBMISSION, how="left", nulls_equal=True, maintain_order="left")
    has_file = has_run & col("is_batch")
    asked = jobs.select(
        output=pl.when(has_file).then(pl.coalesce("output", DEFAULT_PATTERN)), error=pl.when(has_file).then("error")
    )
    files = jobs.with_columns(output_file=expanded(jobs, asked["output"]), error_file=expanded(jobs, asked["error"]))
    return files.with_columns(
        error_file=pl.when(col("error_file").ne_missing(col("output_file"))).then("error_file"),
        output_is_guess=pl.when(col("output_file").is_not_null()).then(
            col("output").str.contains(UNCERTAIN_SYMBOL).fill_null(True)
        ),
        wrote_to_terminal=has_run & col("wrote_to_terminal"),
    ).select("output_file", "error_file", "output_is_guess", output_line=output_in_words())


def _as_recorded(stdout: str | None, stderr: str | None, submit_line: str | None, is_session: bool | None) -> _Patterns:
    if stdout:
        return _Patterns(stdout, stderr, is_complete=True)
    # The line has lost its quotes, so the flags of a wrapped command look like sbatch's.
    command, *words = re.split(r"\s--wrap\b", submit_line or "")[0].split() or [""]
    if is_session or command.rpartition("/")[2] in ("srun", "salloc"):
        # With --output, srun may write a file for each task, which is left unsaid.
        is_redirected = any(word.startswith(("-o", "--output")) for word in words) and not is_session
        return _Patterns(is_complete=True, wrote_to_terminal=not is_redirected, is_batch=False)
    options = _options_in(words)
    output, error = options.get("output"), stderr or options.get("error")
    return _Patterns(output, error, is_complete=bool(output and error))


def _options_in(words: list[str]) -> dict[str, str]:
    """Read sbatch's flags. The readers are slow to import, so that is done only if a flag may name a file."""
    if not any(re.match(r"--?[oe]|-[A-Za-z]+[oe]", word) for word in words):
        return {}
    from queuewise.readers.slurm.sbatch import split_flags

    try:
        return split_flags(words, [])[0]
    except PredictionError:
        return {}


def _completed_by_slurm(patterns: list[_Patterns], job: dict[str, Any], is_alone: bool) -> list[_Patterns]:
    """Ask the controller while it knows the job, and else for its stored script. A failure leaves the patterns be."""
    from queuewise.readers.slurm.commands import Slurm

    if job["submit_time"] is None or not re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", job["job_id"] or ""):
        return patterns
    slurm, submitted = Slurm(timeout_seconds=_TIMEOUT_SECONDS), int(job["submit_time"].timestamp())
    # A log from elsewhere may have the id of one of this Slurm's jobs, so the owner and the submit time must agree.
    if is_alone and job["end_time"] and datetime.now(UTC) - job["end_time"] < _LONGEST_REMEMBERED:
        with suppress(SchedulerError):
            shown = slurm.answer(["scontrol", "--local", "show", "job", job["job_id"]])
            files = dict(re.findall(r"^ +Std(Out|Err)=(.+)$", shown, re.MULTILINE))
            if f" SubmitTime={submitted} " in shown and f" UserId={job['username']}(" in shown and "Out" in files:
                return [_Patterns(files["Out"], files.get("Err"), is_complete=True)] * len(patterns)
    with suppress(SchedulerError):
        sacct = ["sacct", "--local", f"--jobs={job['job_id']}"]
        listed = slurm.answer([*sacct, "--duplicates", "-X", "-n", "-P", "--format=User,Submit"]).splitlines()
        if f"{job['username']}|{submitted}" in listed:
            # Without --duplicates, sacct gives the script of the latest job with this id, under two lines of heading.
            script = slurm.answer([*sacct, "--batch-script"]).splitlines()[2:]
            if script and script[0].startswith("#!") and (len(listed) == 1 or job["attempt"] > 1 or not is_alone):
                options = _directives(script)
                return [
                    _Patterns(found.output or options.get("output"), found.error or options.get("error"))
                    for found in patterns
                ]
    return patterns


def _directives(script: list[str]) -> dict[str, str]:
    """Read a script's #SBATCH lines. Unlike `sbatch.in_script`, this passes over what cannot be predicted from."""
    options: dict[str, str] = {}
    for line in script:
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            with suppress(ValueError):
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
                if words[:1] in (["hetjob"], ["packjob"]):
                    break
                options |= _options_in(words)
    return options
