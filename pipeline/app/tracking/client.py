"""Starts and talks to the sidecar, the child process that does all the logging to MLflow."""

import fcntl
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline.app.config.schema import MlflowSettings
from pipeline.app.tracking.watchdog import LOADING, NEXT, WORKING

_BATCH_TIMEOUT = 120  # seconds. A server that does not answer fails sooner, after tracking.timeout.
_PAUSE_TIMEOUT = 10  # seconds. An import that takes longer hangs, and the search no longer waits for it.
_EXIT_TIMEOUT = 2  # seconds that a terminated sidecar gets to mark its open runs as killed

Answer = tuple[dict[int, str], str | None]  # the ids of the runs, and the first failure


class SidecarLost(Exception):
    """Raised when the process that logs to MLflow (the sidecar) has died or does not answer."""


def mlflow_environment(**defaults: str) -> dict[str, str]:
    """Return the environment for a process that imports MLflow. Telemetry is off unless the user set it."""
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_DISABLE_AGENT_HINT": "1",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    return quiet | defaults | dict(os.environ)


class SidecarClient:
    """Starts the process that logs to MLflow (the sidecar), and exchanges messages with it.

    A thread does the reading and writing, so that neither Ctrl-C nor a timeout cuts a message in two.
    """

    def __init__(
        self, settings: MlflowSettings, folder: Path, ids: dict[int, str], cache: Path | None
    ) -> None:
        self._locks = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = _start_sidecar(settings, self._locks.fileno())
        self._hangs = False
        self._io_thread = ThreadPoolExecutor(1)
        self._answers: deque[Future[Answer]] = deque()
        store = settings.uri, settings.experiment, str(folder.absolute()), ids, cache and cache.absolute()
        self._unsent = [store]  # Until it gets this message, the sidecar only loads MLflow.

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the sidecar from loading MLflow inside the `with` block (see `watchdog.py`)."""
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, NEXT)
            deadline = time.monotonic() + _PAUSE_TIMEOUT
            while not (self._hangs or self._try_lock(WORKING)):
                time.sleep(0.001)
                self._hangs = time.monotonic() > deadline
            yield
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN)

    def is_loading(self) -> bool:
        try:
            return not self._try_lock(LOADING)
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, LOADING)

    def _try_lock(self, byte: int) -> bool:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            return True
        return False

    @property
    def owes_answer(self) -> bool:
        return bool(self._answers)

    def send(self, calls: list[tuple[Any, ...]], final_statuses: dict[int, str] | None = None) -> None:
        if self._unsent:
            self._io_thread.submit(self._write, self._unsent.pop())
        self._answers.append(self._io_thread.submit(self._exchange, (calls, final_statuses)))

    def receive(self) -> Answer:
        """Wait for the MLflow process's answer to the oldest unanswered batch of calls, and return it."""
        try:
            answer = self._answers[0].result(_BATCH_TIMEOUT)
        except TimeoutError:
            raise SidecarLost("it gave no answer") from None
        except (OSError, EOFError, pickle.UnpicklingError):
            raise SidecarLost("its process ended") from None
        self._answers.popleft()
        return answer

    def close(self) -> None:
        self._io_thread.shutdown(wait=False, cancel_futures=True)
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT)
        finally:
            self._process.kill()
            self._locks.close()
            self._io_thread.shutdown()
            with suppress(BrokenPipeError), self._process:  # closes the pipes, and reaps the process
                pass

    def _write(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def _exchange(self, message: object) -> Answer:
        assert self._process.stdout
        self._write(message)
        answer: Answer = pickle.load(self._process.stdout)
        return answer


def _start_sidecar(settings: MlflowSettings, locks: int) -> subprocess.Popen[bytes]:
    here = Path(__file__).parent
    return subprocess.Popen(
        [sys.executable, "-P", here / "watchdog.py", here / "sidecar.py", str(locks)],
        pass_fds=[locks],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=mlflow_environment(
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="3",
            MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR="1",
            MLFLOW_HTTP_REQUEST_TIMEOUT=str(settings.timeout),
            OPENBLAS_NUM_THREADS="1",
        ),
        start_new_session=True,  # Ctrl-C must reach only the tuner, which then logs the end of the run
    )
