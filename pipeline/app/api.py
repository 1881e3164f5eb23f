"""The Python API. Each function takes the command's overrides, one `"key=value"` per argument.

`config_dir` is the command's `--config-dir`.
"""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.app import suites
from pipeline.app.config.compose import Request
from pipeline.app.config.requests import make_requests
from pipeline.app.job import Job
from pipeline.app.network.loaded import LoadedNetwork
from pipeline.app.schedules import choose, warn_if_untuned
from pipeline.app.terminal.console import LibraryConsole
from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.compiler import Choice
from pipeline.database import Workload
from pipeline.database.version import COMPILER_VERSION
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

if TYPE_CHECKING:
    from pipeline.app.network.tune import NetworkResult
    from pipeline.app.tuning.single import TuneResult
    from pipeline.app.tuning.suite import SuiteResult

_Folder = str | os.PathLike[str] | None

_logger = logging.getLogger("pipeline")


class OverrideTypeError(ConfigError, TypeError):
    """Raised when an argument of the Python API is not a `"key=value"` string."""


def tune(*overrides: str, config_dir: _Folder = None) -> "TuneResult | SuiteResult | NetworkResult":
    """Tune the operator, suite or network that the overrides name, and return the result.

    On Ctrl-C, the best schedule so far is written and the interrupt is raised again.
    """
    from pipeline.app.modes import tune

    with _job(overrides, config_dir) as job:
        if job.config.mode != "tune":
            raise ConfigError(f"pipeline.tune cannot run mode={job.config.mode}. Leave that override out.")
        return tune.run(job)


def build(*overrides: str, config_dir: _Folder = None) -> Module:
    """Build the kernel of the schedule that `schedule=` names, or the whole network that `network=` names.

    This never searches and never runs the kernel. It reports each kernel that has not been checked. An
    experiment that is a sweep gives one module with the kernels of all its jobs.
    """
    modules: list[Module] = []
    for request in _requests(overrides, config_dir):
        with Job(request, LibraryConsole()) as job:
            modules += suites.named_for_sweep(job, _build(job)) if request.varied else _build(job)
    return suites.join(modules)


def _build(job: Job) -> list[Module]:
    if job.config.network:
        network = LoadedNetwork(job)
        built = network.build()
        network.warn_if_untuned(built.compiled)
        return [built.module]
    operators = [entry.op for entry in suites.read(job).entries] if job.config.many else [job.operator]
    choices = [choose(job, op) for op in operators]
    warn_if_untuned(job, choices)
    for choice in choices:
        _log_if_unchecked(job, choice)
    return [job.compiler.build(choice) for choice in choices]


def lower(*overrides: str, config_dir: _Folder = None) -> PrimFunc:
    """Return the loop nest of the schedule that `schedule=` names; `str()` prints it."""
    with _job(overrides, config_dir) as job:
        return choose(job).func


def workload(*overrides: str, config_dir: _Folder = None) -> Workload:
    """Return the workload (an operator with its shapes) that the overrides name, for database queries."""
    with _job(overrides, config_dir) as job:
        return job.workload


def target(*overrides: str, config_dir: _Folder = None) -> Target:
    """Return the target (the chip to compile for) that the overrides name, for database queries."""
    with _job(overrides, config_dir) as job:
        return job.target


def _log_if_unchecked(job: Job, choice: Choice) -> None:
    """Log a message if the kernel has never been checked.

    This is not a warning, because the caller asked for this schedule and may have turned warnings into
    errors.
    """
    if choice.untuned or choice.checked_by == COMPILER_VERSION or job.compiler.is_checked(choice):
        return
    subject = f"The kernel of {choice.operator.name} ({choice.origin})"
    advice = "mode=replay with the same overrides checks it."
    if choice.checked_by:
        _logger.info("%s was checked under compiler %s, not this one. %s", subject, choice.checked_by, advice)
    else:
        _logger.warning("%s has not been checked against the reference. %s", subject, advice)


def _job(overrides: tuple[str, ...], config_dir: _Folder) -> Job:
    first, *others = _requests(overrides, config_dir)
    if others:
        raise ConfigError(
            f"This is a sweep of {len(others) + 1} jobs, and the function takes one. Choose it by "
            f"overrides, as in {' '.join(first.varied_texts)}, or run the sweep with the command."
        )
    return Job(first, LibraryConsole())


def _requests(overrides: tuple[str, ...], config_dir: _Folder) -> list[Request]:
    for override in overrides:
        if not isinstance(override, str):
            raise OverrideTypeError(
                f"An override is a string such as 'op=gemm', not {override!r:.60}. Unpack a list with *."
            )
    return make_requests(overrides, Path(config_dir).expanduser() if config_dir else None)
