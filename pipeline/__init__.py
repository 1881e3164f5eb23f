"""Tilewright: a declarative autotuner for tensor kernels.

The public names are imported on first use, so that `pipeline.runtime` loads without the compiler.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.base.errors import (
    ConfigError,
    DeviceError,
    KernelError,
    OperatorError,
    ScheduleError,
    TilewrightError,
    UserError,
)

if TYPE_CHECKING:
    from pipeline import database, features, runtime, testing
    from pipeline.app.api import build, lower, target, tune, workload

__all__ = [
    "ConfigError", "DeviceError", "KernelError", "OperatorError", "ScheduleError", "TilewrightError",
    "UserError", "build", "database", "features", "lower", "runtime", "target", "testing", "tune", "workload",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("database", "features", "runtime", "testing"):
        return import_module(f"pipeline.{name}")
    if name in __all__:
        return getattr(import_module("pipeline.app.api"), name)
    raise AttributeError(f"module 'pipeline' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
