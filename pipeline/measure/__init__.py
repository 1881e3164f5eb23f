"""Builds, checks and times candidates in child processes, so that a bad kernel cannot end the run."""

from pipeline.base.errors import ConfigError, suggestion
from pipeline.measure.local import LocalRunner
from pipeline.measure.runner import Measurement, Runner, RunnerError, RunnerSettings, WorkloadError

__all__ = [
    "LocalRunner", "Measurement", "Runner", "RunnerError", "RunnerSettings", "WorkloadError", "open_runner",
]  # fmt: skip


def open_runner(settings: RunnerSettings, seed: int) -> Runner:
    """Create the runner that builds, checks and times schedules, locally or on a Dask cluster.

    The runner is a context manager. It starts its processes at once, so open it early.
    """
    if settings.name == "local":
        return LocalRunner(settings, seed)
    if settings.name != "dask":
        hint = suggestion(settings.name, ("local", "dask"))
        raise ConfigError(f"runner.name: unknown runner '{settings.name}'.{hint}")
    try:
        from pipeline.measure.cluster.runner import DaskRunner
    except ModuleNotFoundError as error:
        raise ConfigError(f"runner=dask needs {error.name}: pip install 'tilewright[dask]'.") from None
    return DaskRunner(settings, seed)
