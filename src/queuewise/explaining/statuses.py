"""Exit statuses and signals in words. The signals' numbers are those of Linux, whatever machine this runs on."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.jobs.schema import OUT_OF_MEMORY_SIGNAL


class Meaning(NamedTuple):
    words: str
    advice: str = ""


_SIGNALS = {
    1: Meaning("SIGHUP, a hangup", "A terminal or a connection that the program depended on was probably closed."),
    2: Meaning("SIGINT, an interrupt as from Ctrl-C"),
    3: Meaning("SIGQUIT, a request to quit"),
    4: Meaning(
        "SIGILL, an illegal instruction",
        "The program was probably built for another kind of CPU. Build it on the kind of node that runs it.",
    ),
    5: Meaning("SIGTRAP, a breakpoint"),
    6: Meaning("SIGABRT, an abort", "A program aborts when one of its own checks fails, and usually prints why."),
    7: Meaning(
        "SIGBUS, a bus error",
        "Common causes are a full /dev/shm, and a program or mapped file that was replaced while it was in use.",
    ),
    8: Meaning("SIGFPE, an arithmetic error", "A common cause is a division by zero."),
    9: Meaning("SIGKILL, a forced stop", "A common cause is that the job or its node ran out of memory."),
    10: Meaning("SIGUSR1", "A job that asks for this signal as a warning must catch it, or it ends."),
    11: Meaning(
        "SIGSEGV, a segmentation fault",
        "The program used memory that was not its own. A debugger, or a build with -fsanitize=address, shows where.",
    ),
    12: Meaning("SIGUSR2", "A job that is sent this signal as a warning must catch it, or it ends."),
    13: Meaning("SIGPIPE, a broken pipe", "The program wrote to a pipe or a connection whose reader had gone."),
    14: Meaning("SIGALRM, an expired timer"),
    15: Meaning("SIGTERM, a request to stop"),
    24: Meaning("SIGXCPU, a limit on CPU time"),
    25: Meaning("SIGXFSZ, a limit on the size of a file"),
    31: Meaning("SIGSYS, a forbidden system call"),
}
_STATUSES = {
    1: Meaning("a general error"),
    2: Meaning("which often means a wrong option, a missing file or a syntax error"),
    124: Meaning("which the timeout command gives when its time is up"),
    126: Meaning(
        'which means "cannot execute"',
        "A command was found but could not be run. Check its permissions, and that it was built for this machine.",
    ),
    127: Meaning(
        'which means "command not found"',
        "Check the command's spelling and the PATH, and that the job loads the modules and libraries that it needs.",
    ),
    255: Meaning("which many programs give for any error"),
}
# sacct takes 128 off a status of 128 or more. Programs seldom choose these numbers themselves.
_LIKELY_SIGNALS = (6, 9, 11, 15)
_POSSIBLE_SIGNALS = (4, 7, 8)
# Both readings of these are common.
_OTHER_READINGS = {2: f"130 ({_SIGNALS[2].words})", 127: "255"}
# What is left of Slurm's error number 4021, "Slurmd could not connect IO", in the seven bits of a signal.
NO_OUTPUT_SIGNAL = 53
_LAST_ORDINARY_SIGNAL = 31
# JOB_EXEC_FAIL1, JOB_EXEC_FAIL2 and JOB_EXEC_RETRY. PBS and Torque disagree about many of the other negative statuses.
_PBS_NOT_STARTED = (-1, -2, -3)


def meaning_of(code: int | None, signal: int | None, scheduler: str | None, is_exact: bool = False) -> Meaning | None:
    """Say how a job or a step ended, in words that follow its name. Return None if the two numbers tell nothing.

    A status of Slurm's `is_exact` if it comes from the controller, and not from sacct.
    """
    if scheduler in ("pbs", "torque") and code:
        if code < 0:
            what = "could not be started" if code in _PBS_NOT_STARTED else "was ended by the batch system"
            return Meaning(f"{what} (status {code})", "That status is the batch system's own. Ask the cluster's staff.")
        if code > 256:
            return _of_signal(code - 256, scheduler)
    if signal:
        return _of_signal(signal, scheduler)
    if not code:
        return None
    return _of_sacct_status(code) if scheduler == "slurm" and 0 < code < 128 and not is_exact else _of_status(code)


def _of_signal(signal: int, scheduler: str | None) -> Meaning:
    if scheduler == "slurm" and signal == OUT_OF_MEMORY_SIGNAL:
        return Meaning("ran out of memory", "Ask for more memory, or have the program use less.")
    if scheduler == "slurm" and signal == NO_OUTPUT_SIGNAL:
        return Meaning(
            "could not start, most likely because Slurm could not open its output file",
            "Check that the file's folder exists on the node, may be written to, and is not over its quota.",
        )
    if scheduler == "slurm" and signal > _LAST_ORDINARY_SIGNAL:
        return Meaning(f"ended with the code 0:{signal}, which may be an error of Slurm's own and not a signal")
    if known := _SIGNALS.get(signal):
        return Meaning(f"was killed by signal {signal} ({known.words})", known.advice)
    return Meaning(f"was killed by signal {signal}")


def _of_status(code: int) -> Meaning:
    ended = f"ended with exit status {code}"
    if known := _SIGNALS.get(code - 128):
        return Meaning(f"{ended}, which stands for signal {code - 128} ({known.words})", known.advice)
    if known := _STATUSES.get(code):
        return Meaning(f"{ended}, {known.words}", known.advice)
    return Meaning(ended, "The program's output or manual should tell what that status means.")


def _of_sacct_status(code: int) -> Meaning:
    if code in (*_LIKELY_SIGNALS, *_POSSIBLE_SIGNALS):
        known, verb = _SIGNALS[code], "probably stands" if code in _LIKELY_SIGNALS else "may stand"
        why = f"A shell reports that signal as status {code + 128}, which sacct shows as {code}."
        words = f"ended with exit status {code}, which {verb} for signal {code} ({known.words})"
        return Meaning(words, f"{why} {known.advice}".strip())
    words, advice = _of_status(code)
    if other := _OTHER_READINGS.get(code):
        return Meaning(f"{words}, or with {other}", f"sacct shows both as {code}. {advice}".strip())
    return Meaning(words, f"{advice} The status may also have been {code + 128}, which sacct shows as {code}.".strip())
