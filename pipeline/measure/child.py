"""An object that lives in a child process, where a crash or an endless loop costs only the child.

The child is a fresh interpreter that runs this module, so the parent needs no `__main__` guard.
"""

import gc
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from pipeline.base.errors import UserError

# Idle BLAS and OpenMP threads must sleep at once: by default they spin, and take a core from the kernel.
_QUIET_THREADS = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}
_LONGEST_WAIT = 1e6  # seconds; poll() overflows on more
_LAST_WORDS = 600  # bytes


class ChildError(Exception):
    """The method raised, the child died, or with `timed_out` it was killed for taking too long."""

    def __init__(self, message: str, timed_out: bool = False, by_user: bool = False) -> None:
        super().__init__(message)
        self.timed_out, self.by_user = timed_out, by_user


class Child:
    """`factory` is "module:name". The process starts on demand, and again after it has ended.

    Its environment is by default this process's, with the libraries' idle threads told to sleep.
    """

    def __init__(self, factory: str, *arguments: Any, environment: dict[str, str] | None = None) -> None:
        self._greeting = (factory, arguments)
        self._environment = environment or {**os.environ, **_QUIET_THREADS}
        self._process: subprocess.Popen[bytes] | None = None
        self._awaiting = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        """Make sure of a live child that owes no answer. This does not wait for its imports."""
        if self._process and not self._awaiting and self._process.poll() is None:
            return
        self.close()
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()",
                 str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output,
                pass_fds=[theirs.fileno()],
                env={**self._environment, "PYTHONPATH": os.pathsep.join(_import_path())},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )  # fmt: skip
        self._connection = Connection(ours.detach())
        self._end = weakref.finalize(self, _end, self._process, self._connection, self._output, os.getpid())
        self._write(self._greeting)

    def post(self, method: str, *arguments: Any) -> None:
        """Call the method, and ignore what comes of it."""
        self.start()
        self._write((method, arguments, False))

    def send(self, method: str, *arguments: Any) -> None:
        """Call the method. `receive` has the answer."""
        self.start()
        self._awaiting, self._sent = True, time.monotonic()
        self._write((method, arguments, True))

    def receive(self, timeout: float) -> Any:
        """The timeout counts from `send`."""
        try:
            if not self._connection.poll(min(max(self._sent + timeout - time.monotonic(), 0), _LONGEST_WAIT)):
                self.close()
                raise ChildError(f"no end within {timeout:.3g} s", timed_out=True)
            error, by_user, result = self._connection.recv()
        except (EOFError, OSError):
            raise ChildError(self._cause_of_death()) from None
        self._awaiting = False
        if error is not None:
            raise ChildError(error, by_user=by_user)
        return result

    def call(self, timeout: float, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive(timeout)

    def close(self) -> None:
        if self._process:
            self._end()
        self._process, self._awaiting = None, False

    def _write(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` will find out why
            self._connection.send(message)

    def _cause_of_death(self) -> str:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        size = os.fstat(self._output.fileno()).st_size
        words = os.pread(self._output.fileno(), _LAST_WORDS, max(size - _LAST_WORDS, 0))
        self.close()
        how = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit status {code}"
        return f"the worker died: {how}. {words.decode(errors='replace')}".strip()


def _import_path() -> list[str]:
    """The parent's, without the working folder, whose files must not stand in for a library."""
    here = str(Path(__file__).absolute().parents[2])
    path = [entry for entry in sys.path if entry and entry != os.getcwd()]
    return path if here in path else [here, *path]


def _end(process: subprocess.Popen[bytes], connection: Connection, output: IO[bytes], owner: int) -> None:
    if os.getpid() == owner and process.returncode is None:  # a fork of the owner leaves the child alone
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # with any assembler or linker that it started
        process.wait()
    connection.close()
    output.close()


def serve() -> None:
    """The child's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with, args=(int(sys.argv[2]),), daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        factory, arguments = connection.recv()
        served = pkgutil.resolve_name(factory)(*arguments)
        gc.freeze()
        while True:
            method, arguments, wanted = connection.recv()
            answer = _answer(getattr(served, method), arguments)
            if wanted:
                connection.send(answer)
    os.killpg(0, signal.SIGKILL)


def _answer(method: Any, arguments: tuple[Any, ...]) -> tuple[str | None, bool, Any]:
    try:
        return None, False, method(*arguments)
    except UserError as error:
        return str(error), True, None
    except Exception as error:
        return f"{type(error).__name__}: {error}", False, None


def _die_with(parent: int) -> None:
    """Kernels and LLVM release the GIL, so this runs even while one of them never returns."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.killpg(0, signal.SIGKILL)
