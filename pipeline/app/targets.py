"""From a file of `conf/target/`, or a schedule file's record of one, to a `Target`."""

from dataclasses import dataclass, replace
from typing import Literal

from pipeline.base.errors import ConfigError
from pipeline.base.target import Cpu, Target
from pipeline.codegen.host import host_target
from pipeline.database.targets import target_from_data, target_to_data

MAX_THREADS = 1024


@dataclass(frozen=True)
class CpuSettings:
    """This machine, unless `chip` and `cpu` describe another."""

    kind: Literal["cpu"]
    threads: int | None
    chip: str | None
    cpu: Cpu | None

    def __post_init__(self) -> None:
        if self.threads is not None and not 0 < self.threads <= MAX_THREADS:
            raise ConfigError(f"target.threads must be from 1 to {MAX_THREADS}, not {self.threads}.")
        if (self.chip is None) != (self.cpu is None):
            raise ConfigError(
                "target.chip and target.cpu go together. Start from a named one: target=haswell."
            )


TargetSettings = CpuSettings


def make_target(settings: TargetSettings) -> Target:
    host = host_target(settings.threads)
    if not settings.chip:
        return host
    named = replace(host, chip=settings.chip, cpu=settings.cpu)
    return target_from_data(target_to_data(named), "target")  # checked as a schedule file's would be


def adopt_target(target: Target, settings: TargetSettings) -> Target:
    """A schedule file's target as this machine finds it, with the threads that the settings ask for."""
    return replace(target, threads=settings.threads or target.threads)
