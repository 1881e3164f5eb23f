"""Helpers that run the command as a user would type it."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Finished:
    status: int
    out: str
    err: str


def command(*arguments):
    """Run the command in this process, which saves the time of the imports."""
    from pipeline.app.cli import run_command

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run_command([str(argument) for argument in arguments])
    return Finished(status, out.getvalue(), err.getvalue())


def start(*arguments, **options):
    """Start the command as a shell starts a foreground job: in its own process group, and open to Ctrl-C.

    A shell makes its background jobs ignore SIGINT, and a child of such a test run would inherit that.
    """
    return subprocess.Popen(
        [sys.executable, "-m", "pipeline", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
