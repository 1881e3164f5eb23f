"""The Python API. Each function takes the command's overrides, one `"key=value"` an argument."""

from typing import TYPE_CHECKING

from pipeline import codegen, lowering
from pipeline.app import suites
from pipeline.app.config.compose import compose
from pipeline.app.config.overrides import expand
from pipeline.app.job import Job
from pipeline.app.terminal.console import LibraryConsole
from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.database import Workload
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

if TYPE_CHECKING:
    from pipeline.app.tuning.single import TuneResult
    from pipeline.app.tuning.suite import SuiteResult


class OverrideTypeError(ConfigError, TypeError):
    """An override is no string."""


def tune(*overrides: str) -> "TuneResult | SuiteResult":
    """Search for the fastest schedule. On Ctrl-C the best so far is written, and the interrupt goes on."""
    from pipeline.app.modes import tune

    with _job(overrides) as job:
        if job.config.mode != "tune":
            raise ConfigError(f"pipeline.tune cannot run mode={job.config.mode}. Leave that override out.")
        return tune.run(job)


def build(*overrides: str) -> Module:
    """The kernel of the schedule that `schedule=` names. It never searches, and warns if it is untuned."""
    with _job(overrides) as job:
        if job.config.many:
            return suites.build(job, suites.read(job))
        return codegen.build(job.func, job.target)


def lower(*overrides: str) -> PrimFunc:
    """The loop nest of the schedule that `schedule=` names; `str()` prints it."""
    with _job(overrides) as job:
        return lowering.lower(job.operator, job.choice.steps, job.target)


def workload(*overrides: str) -> Workload:
    """The first of the two keys that a database is asked with."""
    with _job(overrides) as job:
        return job.workload


def target(*overrides: str) -> Target:
    """The second of the two keys that a database is asked with."""
    with _job(overrides) as job:
        return job.target


def _job(overrides: tuple[str, ...]) -> Job:
    for override in overrides:
        if not isinstance(override, str):
            raise OverrideTypeError(
                f"An override is a string such as 'op=gemm', not {override!r:.60}. Spread a list with *."
            )
    [parsed] = expand(overrides, sweep=False)
    return Job(compose(parsed), LibraryConsole())
