"""Refuses the settings under `hydra` that would have no effect, because Hydra does not launch the jobs."""

from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pipeline.base.errors import ConfigError

# The settings that are honoured, and the values that Hydra fills in by itself.
_ACCEPTED = {
    *("mode", "run", "sweep", "sweeper.params", "output_subdir", "searchpath", "overrides", "runtime"),
    *("job.name", "job.id", "job.num", "job.config_name", "job.override_dirname"),
}
_CLUSTER = "A sweep runs one job at a time. To use a cluster, set runner=dask."
_NO_LOGS = "Results go to stdout, and warnings to stderr."
_ADVICE = {
    "launcher": _CLUSTER,
    "sweeper": _CLUSTER,
    "job.chdir": "Relative paths always start at the working directory.",
    "job.env_set": "Set the variables in the shell.",
    "job_logging": _NO_LOGS,
    "hydra_logging": _NO_LOGS,
    "verbose": _NO_LOGS,
}


def refuse_unhonoured(hydra: DictConfig, shipped: DictConfig) -> None:
    """Raise ConfigError if the user changed a `hydra.*` setting that Tilewright does not support.

    `shipped` is the `hydra` section with its default values.
    """
    accepted = set(_ACCEPTED)
    if hydra.job.chdir is False:  # these ask for what happens anyway
        accepted.add("job.chdir")
    for group in ("job_logging", "hydra_logging"):
        if hydra.runtime.choices.get(f"hydra/{group}") in ("none", "disabled"):
            accepted.add(group)
    for key in _changes(OmegaConf.to_container(hydra), OmegaConf.to_container(shipped), "", accepted):
        advice = next((f" {text}" for name, text in _ADVICE.items() if key.startswith(name)), "")
        raise ConfigError(f"hydra.{key} is not supported: remove it.{advice}")


def _changes(given: Any, shipped: Any, key: str, accepted: set[str]) -> Iterator[str]:
    if key in accepted or given == shipped:
        return
    if isinstance(given, dict) and isinstance(shipped, dict):
        for name in given | shipped:
            yield from _changes(given.get(name), shipped.get(name), f"{key}.{name}".lstrip("."), accepted)
    else:
        yield key
