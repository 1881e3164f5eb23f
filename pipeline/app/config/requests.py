"""Turns a command's arguments into its jobs: one, or one for each point of a sweep.

A sweep's values are listed on the command line, or under `hydra.sweeper.params` in a config file. As in
Hydra, the command line wins where both set a key.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra.types import RunMode
from omegaconf import OmegaConf

from pipeline.app.config.compose import Request, compose, read_hydra
from pipeline.app.config.overrides import Override, expand
from pipeline.base.errors import ConfigError


def make_requests(arguments: Sequence[str], config_dir: Path | None, multirun: bool = False) -> list[Request]:
    """Return the config of each job that the arguments ask for. `multirun`, the flag -m, makes a sweep."""
    if not (config_dir or any(argument.lstrip("+ ").startswith("hydra") for argument in arguments)):
        return _compose_all(expand(arguments, multirun), None, multirun)
    hydra = read_hydra(expand(arguments, sweep=True)[0], config_dir)
    if multirun and hydra.mode == RunMode.RUN:
        raise ConfigError("hydra.mode=RUN contradicts -m. Leave one of them out.")
    if not (multirun or hydra.mode == RunMode.MULTIRUN):
        if hydra.mode is None and hydra.sweeper.get("params"):
            raise ConfigError(
                "hydra.sweeper.params lists a sweep. Add -m or hydra.mode=MULTIRUN to run it, or "
                "hydra.mode=RUN to run one job without it."
            )
        return _compose_all(expand(arguments, sweep=False), config_dir, sweep=False)
    points = [
        (*listed, *given)
        for given in expand(arguments, sweep=True)
        for listed in _points_in_files(given, config_dir)
    ]
    return _compose_all(points, config_dir, sweep=True)


def _points_in_files(given: Sequence[Override], config_dir: Path | None) -> list[tuple[Override, ...]]:
    sweeper = cast(dict[str, Any], OmegaConf.to_container(read_hydra(given, config_dir).sweeper))
    params = sweeper.get("params") or {}
    try:
        points = expand([f"{key}={'null' if text is None else text}" for key, text in params.items()], True)
    except ConfigError as error:
        raise ConfigError(f"hydra.sweeper.params: {error}") from None
    if any(override.key == "bench.reference" for override in points[0]):
        raise ConfigError("hydra.sweeper.params: bench.reference runs code, so give it on the command line.")
    taken = {override.key for override in given}
    distinct = {}
    for point in points:
        kept = tuple(override for override in point if override.key not in taken)
        distinct[tuple(override.text for override in kept)] = kept
    return list(distinct.values())


def _compose_all(points: list[tuple[Override, ...]], config_dir: Path | None, sweep: bool) -> list[Request]:
    if not sweep:
        return [compose(points[0], config_dir)]
    common = set.intersection(*({override.text for override in point} for point in points))
    requests: list[Request] = []
    for number, point in enumerate(points):
        varied = tuple(override for override in point if override.text not in common)
        requests.append(compose(point, config_dir, number, varied, requests[0] if requests else None))
    return requests
