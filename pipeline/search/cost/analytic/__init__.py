"""Cost models that need no measurements. They read only the loop nest and the target's data."""

from pipeline.base.target import Target
from pipeline.lowering import PrimFunc
from pipeline.lowering.passes.typical import at_typical_bounds
from pipeline.search.cost.analytic.estimate import Estimate

__all__ = ["Estimate", "estimate"]


def estimate(func: PrimFunc, target: Target) -> Estimate:
    func = at_typical_bounds(func)
    if target.cpu:
        from pipeline.search.cost.analytic import cpu

        return cpu.estimate(func, target)
    from pipeline.search.cost.analytic import gpu

    return gpu.estimate(func, target)
