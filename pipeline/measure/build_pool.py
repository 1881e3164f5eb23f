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


class BuildPool:
    """A pool of child processes that compile kernels. `factory` names the class that each one hosts."""

    def __init__(self, factory: str, settings: RunnerSettings) -> None:
        self._settings = settings
        self.children = [Child(factory) for _ in range(min(settings.builders, usable_cores()))]

    def build(
        self, op: Operator, target: Target, schedules: Sequence[Steps]
    ) -> Iterator["Built | Measurement"]:
        """Yield each schedule's kernel, or a failed `Measurement` if the schedule does not compile.

        Schedules are built in batches. Nothing is yielded during a batch, so no build can disturb a timing.
        """
        width = len(self.children)
        for start in range(0, len(schedules), width):
            batch = list(zip(self.children, schedules[start : start + width], strict=False))
            for builder, _ in batch:
                builder.send("ready")
            for builder, _ in batch:
                try:
                    builder.receive(START_TIMEOUT)
                except ChildError as error:
                    raise RunnerError(f"The worker did not start: {error}") from None
            for builder, steps in batch:
                builder.send("build", op, target, steps)
            yield from [self._collect(builder) for builder, _ in batch]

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
