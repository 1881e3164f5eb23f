"""Fits a schedule that was tuned on one target to a similar target that has none of its own."""

from contextlib import suppress

from pipeline.base.errors import ScheduleError
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.lowering import lower
from pipeline.schedule import apply_steps
from pipeline.schedule.steps import Parallel, Steps
from pipeline.schedule.variants import split_variants
from pipeline.search.cost.analytic import estimate


def is_compatible(tuned: Target, target: Target) -> bool:
    """Return whether a schedule that was tuned for the target `tuned` can be reused on `target`.

    CPUs must have the same architecture and vector registers, and CUDA GPUs the same architecture. A schedule
    tuned with fast math is not reused under strict math.
    """
    if tuned.kind != target.kind or (tuned.math, target.math) == ("fast", "strict"):
        return False
    if tuned.cpu and target.cpu:
        first, second = (
            (cpu.triple.split("-")[0], cpu.vector_bytes, cpu.registers) for cpu in (tuned.cpu, target.cpu)
        )
        return first == second
    return bool(tuned.kind == "cuda" and tuned.gpu and target.gpu and tuned.gpu.arch == target.gpu.arch)


def estimated_seconds(op: Operator, steps: Steps, target: Target) -> float:
    return estimate(lower(op, steps, target), target).seconds


def with_parallel_loops(op: Operator, steps: Steps, target: Target) -> Steps:
    """Add parallel loops to a one-thread schedule, wherever the analytic model expects a gain."""
    main, _ = split_variants(steps)
    variants, seconds = steps[len(main) :], estimated_seconds(op, steps, target)
    best = steps
    for name, plan in apply_steps(op, steps).plans.items():
        base = best[: len(best) - len(variants)]
        for loop in plan.loops[:3] if plan.placement is None else ():
            with suppress(ScheduleError):
                candidate = (*base, Parallel(name, loop.name), *variants)
                if (expected := estimated_seconds(op, candidate, target)) < seconds:
                    best, seconds = candidate, expected
    return best
