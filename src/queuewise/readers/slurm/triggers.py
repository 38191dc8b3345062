"""Have the controller itself raise a job's time limit shortly before it ends the job.

Such a trigger waits while its job is pending. See https://slurm.schedmd.com/strigger.html.
"""

from __future__ import annotations

import re
import shlex
import shutil

from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.time_limits import ListedJob

# Slurm splits the program at blanks and knows no quotes, so the shell is made to join the words again.
_SHELL = '/bin/sh -c "$@" queuewise eval'


def our_triggers(slurm: Slurm) -> dict[int, int]:
    """Give the id of each trigger of ours that has yet to fire, with the raw id of its job."""
    text = slurm.answer(["strigger", "--get", "--noheader"])
    found = re.findall(rf"^ *(\d+) +job +(\d+) +time .* {re.escape(_SHELL)} ", text, re.MULTILINE)
    return {int(trigger): int(raw_id) for trigger, raw_id in found}


def set_trigger(slurm: Slurm, job: ListedJob, limit_seconds: int, before_seconds: int) -> None:
    """The job will get this limit, unless someone has changed its present one by then."""
    squeue, scontrol = (shlex.quote(shutil.which(name) or name) for name in ("squeue", "scontrol"))
    is_unchanged = f'test "$({squeue} --all -h -o %l -j {job.single_id})" = {shlex.quote(job.limit_text)}'
    # Slurm adds the job's raw id as a last word, and for an array's last task that would mean the whole array.
    program = f"{_SHELL} {is_unchanged} && {scontrol} update jobid={job.single_id} timelimit={limit_seconds // 60} #"
    when = ["--time", f"--offset=-{before_seconds}"]
    slurm.answer(["strigger", "--set", f"--jobid={job.raw_id}", *when, f"--program={program}"])


def clear_trigger(slurm: Slurm, trigger: int) -> None:
    slurm.answer(["strigger", "--clear", "--quiet", f"--id={trigger}"])
