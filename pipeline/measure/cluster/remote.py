"""The code that runs on a Dask worker."""

import hashlib
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline.base.target import Target
from pipeline.database.record import COMPILER_VERSION
from pipeline.language.operator import Operator
from pipeline.measure.local import LocalRunner
from pipeline.measure.runner import RunnerSettings, is_untimed

_runners: dict[tuple[RunnerSettings, int], LocalRunner] = {}  # at most one, kept warm between calls
_busy = threading.Lock()


@dataclass(frozen=True)
class Identity:
    name: str
    version: str
    target: Target
    processor: str  # names a machine's CPU or one GPU; workers that share it disturb each other's timings

    @property
    def machine(self) -> tuple[str, bool]:
        return self.target.key, is_untimed(self.target)

    def describe(self, other: "Identity") -> str:
        """Describe this worker's target in enough detail to tell it from the other worker's."""
        if is_untimed(self.target):
            return "no device"
        return self.target.key if str(self.target) == str(other.target) else str(self.target)


@dataclass(frozen=True)
class RunnerCall:
    """A call to a method of the worker's `LocalRunner`."""

    settings: RunnerSettings
    seed: int
    processor: str
    method: str
    op: Operator
    target: Target
    arguments: tuple[Any, ...]

    def run(self) -> Any:
        name = f"tilewright-{os.getuid()}-{hashlib.sha256(self.processor.encode()).hexdigest()[:16]}.lock"
        with _busy, FileLock(Path(tempfile.gettempdir()) / name):
            key = (self.settings, self.seed)
            if key not in _runners:
                _close_runners()
                _runners[key] = LocalRunner(replace(self.settings, builders=1), self.seed)
            return getattr(_runners[key], self.method)(self.op, self.target, *self.arguments)


@cache
def version() -> str:
    """Return the versions of everything that affects the generated code."""
    return f"Tilewright {COMPILER_VERSION} with llvmlite {metadata.version('llvmlite')}"


def identify(make_target: Callable[[], Target], dask_worker: Any) -> Identity:
    target = make_target()
    # Workers on one machine each get a GPU through this variable, and each sees its GPU as device 0.
    device = f"{target.gpu.device}/{os.environ.get('CUDA_VISIBLE_DEVICES', '')}" if target.gpu else "cpu"
    return Identity(str(dask_worker.name), version(), target, f"{socket.gethostname()}/{device}")


def release() -> None:
    """End this worker's child processes."""
    with _busy:
        _close_runners()


def _close_runners() -> None:
    while _runners:
        _runners.popitem()[1].close()
