"""Hosts an object in a child process, so that a crash or an endless loop ends only the child.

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

from pipeline.base.errors import DeviceUnavailableError, UserError

# Idle BLAS and OpenMP threads must sleep at once: by default they spin, and take a core from the kernel.
_QUIET_THREADS = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}
START_TIMEOUT = 300.0  # seconds that a child may take to start, on a very slow machine
_LONGEST_WAIT = 1e6  # seconds; poll() overflows on more
_OUTPUT_TAIL_BYTES = 600  # how much of a dead child's output is quoted


class ChildError(Exception):
    """A call to a child process failed: the method raised, the child died, or the call timed out.

    `by_user` is set if the method raised a UserError, and `device_unavailable` if it raised a
    DeviceUnavailableError.
    """

    def __init__(
        self, message: str, timed_out: bool = False, by_user: bool = False, device_unavailable: bool = False
    ) -> None:
        super().__init__(message)
        self.timed_out, self.by_user, self.device_unavailable = timed_out, by_user, device_unavailable


class Child:
    """A proxy for an object that lives in a child process.

    `factory`, written as "module:name", makes the object. The process starts on demand, and restarts after it
    has ended. By default it gets this process's environment, with BLAS and OpenMP told not to spin.
    """

    def __init__(self, factory: str, *arguments: Any, environment: dict[str, str] | None = None) -> None:
        self._factory_call = (factory, arguments)
        self._environment = environment or {**os.environ, **_QUIET_THREADS}
        self._process: subprocess.Popen[bytes] | None = None
        self._awaiting = False
        self._first_size: int | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        """Ensure that a child is running and has no unanswered call. Do not wait for its imports."""
        if self._process and not self._awaiting and self._process.poll() is None:
            return
        self.close()
        self._first_size = None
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
        self._write(self._factory_call)

    def close_if_grown(self, megabytes: float) -> None:
        """End the child if its memory has grown by `megabytes` since the first call of this method.

        The next call to the child starts a new one. The hosted object must have a method `size`, which
        returns its memory use in bytes.
        """
        if self.pid is None:
            return
        try:
            size: int = self.call(START_TIMEOUT, "size")
        except ChildError:  # the child has ended already
            return
        if self._first_size is None:
            self._first_size = size
        elif size - self._first_size > megabytes * 2**20:
            self.close()

    def post(self, method: str, *arguments: Any) -> None:
        """Call a method of the object in the child without waiting, and discard its result or exception."""
        self.start()
        self._write((method, arguments, False))

    def send(self, method: str, *arguments: Any) -> None:
        """Call a method of the object in the child without waiting. `receive` returns its result."""
        self.start()
        self._awaiting, self._sent = True, time.monotonic()
        self._write((method, arguments, True))

    def receive(self, timeout: float) -> Any:
        """Wait for the result of the last `send`. The timeout counts from that call."""
        try:
            if not self._connection.poll(min(max(self._sent + timeout - time.monotonic(), 0), _LONGEST_WAIT)):
                self.close()
                raise ChildError(f"did not finish within {timeout:.3g} s", timed_out=True)
            error, result = self._connection.recv()
        except (EOFError, OSError):
            raise ChildError(self._cause_of_death()) from None
        self._awaiting = False
        if error is not None:
            raise error
        return result

    def call(self, timeout: float, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive(timeout)

    def close(self) -> None:
        if self._process:
            self._end()
        self._process, self._awaiting = None, False

    def _write(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` will report how the child died
            self._connection.send(message)

    def _cause_of_death(self) -> str:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _OUTPUT_TAIL_BYTES, max(size - _OUTPUT_TAIL_BYTES, 0))
        self.close()
        how = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit status {code}"
        return f"the worker died: {how}. {tail.decode(errors='replace')}".strip()


def _import_path() -> list[str]:
    """Return the parent's import path without the working folder, whose files could shadow a library."""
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
    """Run in the child process: make the hosted object, then answer calls until the parent hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()  # collections during the imports would only cost time
    threading.Thread(target=_die_with, args=(int(sys.argv[2]),), daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    with suppress(EOFError, ConnectionError):
        factory, arguments = connection.recv()
        served = pkgutil.resolve_name(factory)(*arguments)
        gc.freeze()
        gc.enable()
        while True:
            method, arguments, wanted = connection.recv()
            answer = _answer(getattr(served, method), arguments)
            if wanted:
                connection.send(answer)
    os.killpg(0, signal.SIGKILL)


def _answer(method: Any, arguments: tuple[Any, ...]) -> tuple[ChildError | None, Any]:
    try:
        return None, method(*arguments)
    except UserError as error:
        return ChildError(str(error), by_user=True), None
    except DeviceUnavailableError as error:
        return ChildError(str(error), device_unavailable=True), None
    except Exception as error:  # any other failure is passed to the parent as text
        return ChildError(f"{type(error).__name__}: {error}"), None


def _die_with(parent: int) -> None:
    """Kill this process once its parent is gone.

    This runs in a thread. Kernels and LLVM release the GIL, so it works even while one of them hangs.
    """
    while os.getppid() == parent:
        time.sleep(0.25)
    os.killpg(0, signal.SIGKILL)
