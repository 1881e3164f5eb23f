"""The runner for this machine: it compiles on several cores, then checks and times one kernel at a time."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pipeline.base.errors import OperatorError
from pipeline.base.target import Target
from pipeline.codegen.hardware.host import usable_cores
from pipeline.language.operator import Operator
from pipeline.measure.child import Child, ChildError
from pipeline.measure.runner import (
    BUILD_ERROR,
    CRASH,
    OK,
    TIMEOUT,
    UNTIMED,
    WRONG,
    Measurement,
    Runner,
    RunnerError,
    RunnerSettings,
    WorkloadError,
    is_untimed,
)
from pipeline.schedule.steps import Steps

if TYPE_CHECKING:
    from pipeline.measure.builder import Built

_START_TIMEOUT = 300.0
_SECONDS_AN_ITERATION = 1e-7  # allowed to a kernel while there is no best time; a naive one takes a twentieth
_TIMES_THE_BEST = 200  # allowed to the few calls of a check or a timing, once there is
_LEAST_TURNS = 3
_OUT_OF_THE_RACE = 1.5  # times the leader, after the least number of turns


class LocalRunner(Runner):
    """`builder` and `bench` name the classes that the child processes hold."""

    builder = "pipeline.measure.builder:Builder"
    bench = "pipeline.measure.executor:Executor"

    def __init__(self, settings: RunnerSettings, seed: int = 0) -> None:
        self._settings = settings
        self._builders = [Child(self.builder) for _ in range(min(settings.builders, usable_cores()))]
        self._bench = Child(self.bench, settings, seed)
        self._first_size: dict[Child, tuple[int | None, int]] = {}
        self._bench.start()
        self._builders[0].start()

    @property
    def width(self) -> int:
        return len(self._builders)

    def detect(self, make_target: Callable[[], Target]) -> Target:
        return make_target()

    def prepare(self, op: Operator, target: Target) -> None:
        self._bench.post("prepare", op, target)

    def measure_many(
        self, op: Operator, target: Target, schedules: Sequence[Steps], best_seconds: float | None = None
    ) -> Iterator[tuple[int, Measurement]]:
        for index, built in enumerate(self._build(op, target, schedules)):
            limit = self._select(op, target, best_seconds)
            result = self._check(0, built, schedules[index], target, limit)
            if result.status == OK:
                result = self._time(result, limit, best_seconds)
            self._replace_if_grown(self._bench)
            yield index, result

    def compare(self, op: Operator, target: Target, schedules: Sequence[Steps]) -> list[Measurement]:
        builds = list(self._build(op, target, schedules))
        results: dict[int, Measurement] = {}
        while len(results) < len(schedules):  # a failure ends the bench, so the others start over
            limit = self._select(op, target, None)
            passed: dict[int, Measurement] = {}
            for slot in range(len(schedules)):
                if slot not in results:
                    result = self._check(slot, builds[slot], schedules[slot], target, limit)
                    (passed if result.status == OK else results)[slot] = result
                    if self._bench.pid is None:
                        break
            else:
                results |= self._race(passed, limit)
        return [results[slot] for slot in range(len(schedules))]

    def close(self) -> None:
        for child in (*self._builders, self._bench):
            child.close()

    def _build(
        self, op: Operator, target: Target, schedules: Sequence[Steps]
    ) -> Iterator["Built | Measurement"]:
        """Nothing is yielded while a builder is at work."""
        for start in range(0, len(schedules), self.width):
            wave = list(zip(self._builders, schedules[start : start + self.width], strict=False))
            for builder, _ in wave:
                builder.send("ready")
            for builder, _ in wave:
                try:
                    builder.receive(_START_TIMEOUT)
                except ChildError as error:
                    raise RunnerError(f"The worker did not start: {error}") from None
            for builder, steps in wave:
                builder.send("build", op, target, steps)
            yield from [self._collect(builder) for builder, _ in wave]

    def _collect(self, builder: Child) -> "Built | Measurement":
        start = time.perf_counter()
        try:
            built: Built = builder.receive(self._settings.build_timeout)
        except ChildError as error:
            status, hint = (TIMEOUT, " (runner.build_timeout)") if error.timed_out else (BUILD_ERROR, "")
            durations = {"build": time.perf_counter() - start}
            return Measurement(status, error=f"build: {error}{hint}", durations=durations)
        self._replace_if_grown(builder)
        return built

    def _select(self, op: Operator, target: Target, best: float | None) -> float:
        """Have the bench ready for this workload, and return the time limit for a call into it."""
        work = _SECONDS_AN_ITERATION * sum(stage.iterations for stage in op.stages)
        try:
            setup: float = self._bench.call(_START_TIMEOUT + 10 * work, "prepare", op, target)
        except ChildError as error:
            if error.by_user:
                raise OperatorError(str(error)) from None
            raise WorkloadError(f"The reference for {op.name} could not be computed: {error}") from None
        return self._settings.run_timeout + 2 * setup + (_TIMES_THE_BEST * best if best else work)

    def _check(
        self, slot: int, built: "Built | Measurement", steps: Steps, target: Target, limit: float
    ) -> Measurement:
        if isinstance(built, Measurement):
            return built
        status = UNTIMED if is_untimed(target) else OK
        result = Measurement(status, durations={"build": built.seconds})
        result, verdict = self._phase(result, "check", limit, "check", slot, built.module, steps)
        if verdict is None:
            return result
        fault, notes = verdict
        result = replace(result, notes={**built.notes, **notes})
        if fault:
            self._bench.close()  # a kernel that is wrong may have written anywhere
            return replace(result, status=WRONG, error=fault)
        return result

    def _time(self, result: Measurement, limit: float, best: float | None) -> Measurement:
        result, timing = self._phase(result, "measure", limit, "time", 0, best)
        return replace(_timed(result, timing[0]), drift=timing[1]) if timing else result

    def _race(self, entrants: dict[int, Measurement], limit: float) -> dict[int, Measurement]:
        """Everyone's times, taken in turns; or only one's failure, and the race must be run again."""
        samples: dict[int, list[float]] = {slot: [] for slot in entrants}
        running, start = list(entrants), time.monotonic()
        for turn in range(self._settings.retime_rounds if entrants else 0):
            if turn >= _LEAST_TURNS:
                if time.monotonic() - start > self._settings.retime_seconds:
                    break
                lead = min(statistics.median(samples[slot]) for slot in running)
                running = [slot for slot in running if min(samples[slot]) <= _OUT_OF_THE_RACE * lead]
            running.reverse()  # nobody always follows the same kernel
            for slot in running:
                entrants[slot], seconds = self._phase(entrants[slot], "measure", limit, "sample", slot)
                if seconds is None:
                    return {slot: entrants[slot]}
                samples[slot].append(seconds)
        return {slot: _timed(result, samples[slot]) for slot, result in entrants.items()}

    def _phase(self, result: Measurement, phase: str, limit: float, *call: Any) -> tuple[Measurement, Any]:
        """Call the bench, and add the time that it took to the result, with the failure if there was one."""
        start, answer = time.perf_counter(), None
        try:
            answer = self._bench.call(limit, *call)
        except ChildError as error:
            self._bench.close()  # a GPU's context does not survive a fault
            status, hint = (TIMEOUT, " (runner.run_timeout)") if error.timed_out else (CRASH, "")
            result = replace(result, status=status, error=f"{phase}: {error}{hint}")
        spent = result.durations.get(phase, 0) + time.perf_counter() - start
        return replace(result, durations={**result.durations, phase: spent}), answer

    def _replace_if_grown(self, child: Child) -> None:
        if child.pid is None:
            return
        try:
            size: int = child.call(_START_TIMEOUT, "size")
        except ChildError:
            return
        pid, first = self._first_size.get(child, (None, 0))
        if pid != child.pid:
            self._first_size[child] = child.pid, size
        elif size - first > self._settings.max_growth_mb * 2**20:
            child.close()


def _timed(result: Measurement, samples: Sequence[float]) -> Measurement:
    return replace(result, seconds=statistics.median(samples), run_secs=tuple(samples))
