"""Write the program that slurmctld runs as its MailProg."""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from queuewise.errors import PluginError
from queuewise.plugin import SOURCES
from queuewise.query.site import settings_of, settings_path, store_path
from queuewise.query.source import Source
from queuewise.readers.slurm.commands import Slurm
from queuewise.workflows.digest.mailing import check_mail_settings

log = logging.getLogger(__name__)

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
# slurmctld passes on none of its environment.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH", "PYTHONPATH", "SSL_CERT_FILE")


def write_mail_prog(source: Source, target: Path, spool: Path, mail_program: str, password_file: str | None) -> str:
    """Write the program with this Python, store and Slurm fixed in it, and return its line for slurm.conf."""
    target, spool = (target / "queuewise-mail" if target.is_dir() else target).absolute(), spool.absolute()
    if re.search(r"[\s#=]", str(target)):
        raise PluginError(f"{target}: slurm.conf cannot name a path with a blank, a # or a =. Choose another.")
    settings = settings_of(source).digest
    check_mail_settings(settings, will_send=bool(settings.smtp_host and not settings.smtp_user))
    if settings.smtp_user and not password_file:
        raise PluginError(
            f"To log in as {settings.smtp_user}, give --password-file, which SlurmUser must be able to read."
        )
    if not (sacct := shutil.which("sacct")):
        raise PluginError("Slurm's sacct is not on the PATH. Run this on the controller's host.")
    if not (found := shutil.which(mail_program)):
        log.warning("There is no %s, so nothing can send the plain mail if queuewise fails. Install one.", mail_program)
    mail_program = str(Path(found or mail_program).absolute())
    variables = {
        "PATH": ":".join(dict.fromkeys([str(Path(sacct).absolute().parent), *_SYSTEM_PATH])),
        "LC_ALL": "C.UTF-8",
        **{name: os.environ[name] for name in (*_KEPT_VARIABLES, "QUEUEWISE_TIMEZONE") if name in os.environ},
    }
    worker = [sys.executable, "-m", "queuewise", "mail", "deliver", "--quiet", "--threads=1"]
    worker += [f"--mail-program={mail_program}", f"--store={store_path(source).absolute()}"]
    if source.config or os.environ.get("QUEUEWISE_CONFIG"):
        worker.append(f"--config={settings_path(source).absolute()}")
    words = {
        "SELF": [str(target)],
        "SPOOL": [str(spool)],
        "MAIL_PROGRAM": [mail_program],
        "PASSWORD_FILE": [str(Path(password_file).absolute()) if password_file else ""],
        "VARIABLES": [f"{name}={value}" for name, value in variables.items()],
        "WORKER": worker,
    }
    text = re.sub(r"@([A-Z_]+)@", lambda name: shlex.join(words[name[1]]), (SOURCES / "mail_prog.sh").read_text())
    _make_spool(spool)
    try:
        # It is renamed into place, since a shell that is running the old one still reads from it.
        (draft := target.with_name(f".{target.name}.new")).write_text(text)
        draft.chmod(0o755)
        draft.replace(target)
    except OSError as error:
        raise PluginError(f"{target}: cannot write the program: {error.strerror}. Choose another with -o.") from error
    return f"MailProg={target}"


def _make_spool(spool: Path) -> None:
    """Make the spool for SlurmUser. One that exists is left as it is."""
    owner = re.search(r"\((\d+)\)", Slurm(timeout_seconds=15).setting("SlurmUser"))
    try:
        if not spool.exists():
            spool.mkdir(0o700, parents=True)
            if owner and os.geteuid() == 0:
                os.chown(spool, int(owner[1]), -1)
    except OSError as error:
        raise PluginError(f"{spool}: cannot make the spool: {error.strerror}. Choose another with --spool.") from error
    if not owner or spool.stat().st_uid != int(owner[1]):
        log.warning("Make sure that SlurmUser owns %s. Otherwise all mail goes plain.", spool)
