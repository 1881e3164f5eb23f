"""Compiles candidate schedules in several child processes at once."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pipeline.base.target import Target
from pipeline.codegen.hardware.host import usable_cores
from pipeline.language.operator import Operator
from pipeline.measure.child import START_TIMEOUT, Child, ChildError
from pipeline.measure.runner import BUILD_ERROR, TIMEOUT, Measurement, RunnerError, RunnerSettings
from pipeline.schedule.steps import Steps

if TYPE_CHECKING:
    from pipeline.measure.builder import Built

_KEPT_BYTES = 64 << 20  # of compiled kernels, so that the final re-timing need not compile them again


class BuildPool:
    """A pool of child processes that compile kernels. `factory` names the class that each one hosts."""

    def __init__(self, factory: str, settings: RunnerSettings) -> None:
        self._settings = settings
        self.children = [Child(factory) for _ in range(min(settings.builders, usable_cores()))]
        self._kept: dict[tuple[Operator, Target, Steps], Built] = {}  # the oldest comes first
        self._kept_bytes = 0

    def build(
        self, op: Operator, target: Target, schedules: Sequence[Steps]
    ) -> Iterator["Built | Measurement"]:
        """Yield each schedule's kernel, or a failed `Measurement` if the schedule does not compile.

        Schedules are built in batches. Nothing is yielded during a batch, so no build can disturb a timing.
        """
        width = len(self.children)
        for start in range(0, len(schedules), width):
            keys = [(op, target, tuple(steps)) for steps in schedules[start : start + width]]
            results: list[Built | Measurement | None] = [self._kept.get(key) for key in keys]
            missing = [position for position, result in enumerate(results) if result is None]
            builders = self._ready(len(missing))
            for builder, position in zip(builders, missing, strict=True):
                builder.send("build", *keys[position])
            for builder, position in zip(builders, missing, strict=True):
                results[position] = result = self._collect(builder)
                if not isinstance(result, Measurement):
                    self._keep(keys[position], result)
            yield from filter(None, results)

    def _ready(self, count: int) -> list[Child]:
        """Return `count` builders once they have started, so that no build's time limit includes that."""
        builders = self.children[:count]
        for builder in builders:
            builder.send("ready")
        for builder in builders:
            try:
                builder.receive(START_TIMEOUT)
            except ChildError as error:
                raise RunnerError(f"The worker did not start: {error}") from None
        return builders

    def _keep(self, key: tuple[Operator, Target, Steps], built: "Built") -> None:
        if self._kept.setdefault(key, built) is built:
            self._kept_bytes += len(built.module)
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= len(self._kept.pop(next(iter(self._kept))).module)

    def _collect(self, builder: Child) -> "Built | Measurement":
        start = time.perf_counter()
        try:
            built: Built = builder.receive(self._settings.build_timeout)
        except ChildError as error:
            status, hint = (TIMEOUT, " (runner.build_timeout)") if error.timed_out else (BUILD_ERROR, "")
            durations = {"build": time.perf_counter() - start}
            return Measurement(status, error=f"build: {error}{hint}", durations=durations)
        builder.close_if_grown(self._settings.max_growth_mb)
        return built
