"""The runner for this machine. It compiles on several cores, then checks and times one kernel at a time."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pipeline.base.errors import OperatorError
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.language.typical import typical_iterations
from pipeline.lowering.clocks import Nest
from pipeline.measure.build_pool import BuildPool
from pipeline.measure.child import START_TIMEOUT, Child, ChildError
from pipeline.measure.runner import (
    CRASH,
    OK,
    SLOW_CALL_SECONDS,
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

# The time limit for each loop iteration while no best time is known. A naive kernel needs a twentieth of it.
_SECONDS_PER_ITERATION = 1e-7
_LEAST_ROUNDS = 3  # a re-timing runs this many rounds even if its time is up
_DROP_FACTOR = 1.5  # a finalist that is this many times slower than the fastest gets no more rounds


class LocalRunner(Runner):
    """Measures schedules on this machine, in child processes.

    The attributes `builder` and `executor` name the classes that those processes host.
    """

    builder = "pipeline.measure.builder:Builder"
    executor = "pipeline.measure.executor:Executor"

    def __init__(self, settings: RunnerSettings, seed: int = 0) -> None:
        self._settings, self.cache = settings, settings.cache
        self._pool = BuildPool(self.builder, settings)
        self._executor = Child(self.executor, settings, seed)
        self._executor.start()
        self._pool.children[0].start()

    @property
    def width(self) -> int:
        return len(self._pool.children)

    def detect(self, make_target: Callable[[], Target]) -> Target:
        return make_target()

    def prepare(self, op: Operator, target: Target) -> None:
        self._executor.post("prepare", op, target)

    def measure_many(
        self, op: Operator, target: Target, schedules: Sequence[Steps], best_seconds: float | None = None
    ) -> Iterator[tuple[int, Measurement]]:
        for index, built in enumerate(self._pool.build(op, target, schedules)):
            limit, waited = self._select(op, target, best_seconds)
            result = self._check(0, built, schedules[index], target, limit)
            if result.status == OK:
                result = self._time(result, limit, best_seconds)
            self._executor.close_if_grown(self._settings.max_growth_mb)
            yield index, replace(result, reference_seconds=waited)

    def compare(self, op: Operator, target: Target, schedules: Sequence[Steps]) -> list[Measurement]:
        builds = list(self._pool.build(op, target, schedules))
        results: dict[int, Measurement] = {}
        while len(results) < len(schedules):  # a failure ends the executor, so the others start over
            limit, _ = self._select(op, target, None)
            passed: dict[int, Measurement] = {}
            for slot in range(len(schedules)):
                if slot not in results:
                    result = self._check(slot, builds[slot], schedules[slot], target, limit)
                    (passed if result.status == OK else results)[slot] = result
                    if self._executor.pid is None:
                        break
            else:
                results |= self._retime(passed, limit, _reference_limit(op))
        return [results[slot] for slot in range(len(schedules))]

    def profile(self, op: Operator, target: Target, steps: Steps) -> list[tuple[Nest, float]]:
        if not target.cpu:
            return []
        try:
            builder, timeout = self._pool.children[0], self._settings.build_timeout
            nests, kernel = builder.call(timeout, "build_with_clocks", op, target, steps)
            if not kernel:
                return [(nest, 1.0) for nest in nests]
            limit, _ = self._select(op, target, None)
            with self.undisturbed():
                ticks = self._executor.call(limit, "nest_ticks", kernel, len(nests))
        except ChildError as error:  # the schedule itself has passed its check, so the run goes on
            warnings.warn(f"The stages of {op.name} could not be timed: {error}", stacklevel=2)
            return []
        return [(nest, own / sum(ticks)) for nest, own in zip(nests, ticks, strict=True) if own > 0]

    def close(self) -> None:
        for child in (*self._pool.children, self._executor):
            child.close()

    def _select(self, op: Operator, target: Target, best: float | None) -> tuple[float, float]:
        """Prepare the executor for a workload.

        Return the time limit for one check or timing, and the seconds that were spent waiting for the
        reference.
        """
        start = time.perf_counter()
        try:
            setup: float = self._executor.call(_reference_limit(op), "prepare", op, target)
        except ChildError as error:
            self._stop_if_unavailable(error)
            if error.by_user:
                raise OperatorError(str(error)) from None
            raise WorkloadError(f"The reference for {op.name} could not be computed: {error}") from None
        # A slow kernel is called only once or twice, so it needs a smaller multiple of the best time.
        allowance = min(200 * best, 5 + 5 * best) if best else _naive_seconds(op)
        return self._settings.run_timeout + 2 * setup + allowance, min(setup, time.perf_counter() - start)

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
        problem, notes = verdict
        result = replace(result, notes={**built.notes, **notes})
        return self._wrong(result, problem) if problem else result

    def _time(self, result: Measurement, limit: float, best: float | None) -> Measurement:
        result, timing = self._phase(result, "measure", limit, "time", 0, best)
        return replace(_timed(result, timing[0]), drift=timing[1]) if timing else result

    def _retime(
        self, finalists: dict[int, Measurement], limit: float, reference_limit: float
    ) -> dict[int, Measurement]:
        """Time the search's best kernels in interleaved rounds, and check the fastest one fully.

        `finalists` is keyed by the executor's slot, and the limits are timeouts in seconds. If a kernel
        fails, only its result is returned, and the caller starts again with the others.
        """
        if not finalists:
            return {}
        samples: dict[int, list[float]] = {slot: [] for slot in finalists}
        remaining, start = list(finalists), time.monotonic()
        for done in range(1, self._settings.retime_rounds + 1):
            remaining.reverse()  # so that no kernel always runs after the same one
            for slot in remaining:
                finalists[slot], seconds = self._phase(finalists[slot], "measure", limit, "sample", slot)
                if seconds is None:
                    return {slot: finalists[slot]}
                samples[slot].append(seconds)
            if done >= _LEAST_ROUNDS and time.monotonic() - start > self._settings.retime_seconds:
                break
            fastest = min(statistics.median(samples[slot]) for slot in remaining)
            if done >= _LEAST_ROUNDS or fastest > SLOW_CALL_SECONDS:
                remaining = [slot for slot in remaining if min(samples[slot]) <= _DROP_FACTOR * fastest]
        winner = min(samples, key=lambda slot: statistics.median(samples[slot]))
        result, problem = self._phase(
            finalists[winner], "check", limit + reference_limit, "check_fully", winner
        )
        if problem or result.failed:
            return {winner: self._wrong(result, problem) if problem else result}
        return {slot: _timed(result, samples[slot]) for slot, result in finalists.items()}

    def _wrong(self, result: Measurement, problem: str) -> Measurement:
        self._executor.close()  # a wrong kernel may have written anywhere
        return replace(result, status=WRONG, error=problem)

    def _phase(self, result: Measurement, phase: str, limit: float, *call: Any) -> tuple[Measurement, Any]:
        """Call a method of the executor as one phase of a measurement.

        Return `result`, updated with the phase's duration and any failure, and the method's return value.
        """
        start, answer = time.perf_counter(), None
        try:
            with self.undisturbed():
                answer = self._executor.call(limit, *call)
        except ChildError as error:
            self._stop_if_unavailable(error)
            self._executor.close()  # a GPU's context is unusable after a failed kernel
            status, hint = (TIMEOUT, " (runner.run_timeout)") if error.timed_out else (CRASH, "")
            result = replace(result, status=status, error=f"{phase}: {error}{hint}")
        spent = result.durations.get(phase, 0) + time.perf_counter() - start
        return replace(result, durations={**result.durations, phase: spent}), answer

    def _stop_if_unavailable(self, error: ChildError) -> None:
        """End the run if the device is busy or missing, so that the candidate is not recorded as failed."""
        if error.device_unavailable:
            self._executor.close()
            raise RunnerError(
                f"The GPU cannot be used: {str(error).rstrip('.')}. No schedule was marked as failed. "
                "Run again when the device is available."
            ) from None


def _naive_seconds(op: Operator) -> float:
    return _SECONDS_PER_ITERATION * typical_iterations(op)


def _reference_limit(op: Operator) -> float:
    return START_TIMEOUT + 10 * _naive_seconds(op)


def _timed(result: Measurement, samples: Sequence[float]) -> Measurement:
    return replace(result, seconds=statistics.median(samples), run_secs=tuple(samples))
