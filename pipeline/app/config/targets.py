"""Makes a `Target` from a file of `conf/target/`, or from the target stored in a schedule file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from pipeline.base.errors import ConfigError
from pipeline.base.target import Cpu, Math, Target
from pipeline.codegen.hardware.gpu import GpuSettings, gpu_target, locate
from pipeline.codegen.hardware.host import host_target, why_not_runnable
from pipeline.database.targets import check_target

MAX_THREADS = 1024


@dataclass(frozen=True)
class CpuSettings:
    """The config of a CPU target. It is this machine's CPU, unless `chip` and `cpu` describe another."""

    kind: Literal["cpu"]  # The back end: `cpu`, `cuda` or `opencl`.
    threads: int | None  # A CPU kernel's threads. `null` means the cores that this process may use.
    chip: str | None  # LLVM's name for a CPU, or the product's name for a GPU.
    cpu: Cpu | None  # The description of a named CPU.

    def __post_init__(self) -> None:
        if self.threads is not None and not 0 < self.threads <= MAX_THREADS:
            raise ConfigError(f"target.threads must be from 1 to {MAX_THREADS}, not {self.threads}.")
        if (self.chip is None) != (self.cpu is None):
            raise ConfigError(
                "target.chip and target.cpu go together. Start from a named one: target=haswell."
            )
        if self.cpu and (self.cpu.vector_bytes not in (16, 32, 64) or self.cpu.registers < 8):
            raise ConfigError("target.cpu: vector_bytes must be 16, 32 or 64, and registers 8 or more.")


TargetSettings = CpuSettings | GpuSettings


def make_target(settings: TargetSettings) -> Target:
    if isinstance(settings, GpuSettings):
        if settings.chip:
            check_target(Target(settings.kind, settings.chip, gpu=settings.gpu), "target")
        return gpu_target(settings)
    host = host_target(settings.threads)
    if not settings.chip:
        return host
    named = replace(host, chip=settings.chip, cpu=settings.cpu)
    check_target(named, "target")
    return named


def adopt_target(target: Target, settings: TargetSettings) -> Target:
    """Adapt the target stored in a schedule file to this run.

    A GPU target is bound to this machine's device. A CPU target takes the thread count in `settings`, if any.
    """
    if isinstance(settings, GpuSettings):
        return locate(target, settings.device, settings.require_device) if target.gpu else target
    return locate(target) if target.gpu else replace(target, threads=settings.threads or target.threads)


def with_math(make: Callable[[], Target], math: Math) -> Target:
    return replace(make(), math=math)


def runnable_target(make: Callable[[], Target]) -> Target:
    """Return the target that `make` creates. Raise ConfigError if this machine cannot run its CPU code."""
    target = make()
    if target.cpu and (reason := why_not_runnable(target.cpu.triple, target.cpu.features)):
        raise ConfigError(
            f"target: a kernel for {target.chip} cannot be timed here: {reason}. "
            "Use target=cpu for this machine, or mode=show or mode=export for that one."
        )
    return target
