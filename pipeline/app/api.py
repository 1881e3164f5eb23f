"""The Python API. Each function takes the command's overrides, one `"key=value"` per argument."""

import logging
from typing import TYPE_CHECKING

from pipeline.app import suites
from pipeline.app.config.compose import compose
from pipeline.app.config.overrides import expand
from pipeline.app.job import Job
from pipeline.app.schedules import choose, warn_if_untuned
from pipeline.app.terminal.console import LibraryConsole
from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.compiler import Choice
from pipeline.database import Workload
from pipeline.database.version import COMPILER_VERSION
from pipeline.frontends.cached import optimized_graph
from pipeline.graph.plan import build_network
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

if TYPE_CHECKING:
    from pipeline.app.tuning.single import TuneResult
    from pipeline.app.tuning.suite import SuiteResult

_logger = logging.getLogger("pipeline")


class OverrideTypeError(ConfigError, TypeError):
    """An override is not a string."""


def tune(*overrides: str) -> "TuneResult | SuiteResult":
    """Search for the fastest schedule. On Ctrl-C, write the best so far and re-raise the interrupt."""
    from pipeline.app.modes import tune

    with _job(overrides) as job:
        if job.config.mode != "tune":
            raise ConfigError(f"pipeline.tune cannot run mode={job.config.mode}. Leave that override out.")
        return tune.run(job)


def build(*overrides: str) -> Module:
    """Build the kernel of the schedule that `schedule=` names, or the whole network that `network=` names.

    This never searches and never runs the kernel. It reports each kernel that has not been checked.
    """
    with _job(overrides) as job:
        if job.config.network:
            graph = optimized_graph(job.config.network, job.config.onnx.dims, job.target, job.cache)
            return build_network(graph, job.compiler, job.cache)
        operators = [entry.op for entry in suites.read(job).entries] if job.config.many else [job.operator]
        choices = [choose(job, op) for op in operators]
        warn_if_untuned(job, choices)
        for choice in choices:
            _log_if_unchecked(job, choice)
        return suites.join([job.compiler.build(choice) for choice in choices])


def lower(*overrides: str) -> PrimFunc:
    """Return the loop nest of the schedule that `schedule=` names; `str()` prints it."""
    with _job(overrides) as job:
        return choose(job).func


def workload(*overrides: str) -> Workload:
    """Return the workload, which is the first key of a database query."""
    with _job(overrides) as job:
        return job.workload


def target(*overrides: str) -> Target:
    """Return the target, which is the second key of a database query."""
    with _job(overrides) as job:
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


def _job(overrides: tuple[str, ...]) -> Job:
    for override in overrides:
        if not isinstance(override, str):
            raise OverrideTypeError(
                f"An override is a string such as 'op=gemm', not {override!r:.60}. Unpack a list with *."
            )
    [parsed] = expand(overrides, sweep=False)
    return Job(compose(parsed), LibraryConsole())
