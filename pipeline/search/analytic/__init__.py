"""Cost models that need no measurement: only the loop nest and the target's data."""

from pipeline.base.target import Target
from pipeline.lowering import PrimFunc
from pipeline.search.analytic.estimate import Estimate

__all__ = ["Estimate", "estimate"]


def estimate(func: PrimFunc, target: Target) -> Estimate:
    if target.cpu:
        from pipeline.search.analytic import cpu

        return cpu.estimate(func, target)
    from pipeline.search.analytic import gpu

    return gpu.estimate(func, target)
