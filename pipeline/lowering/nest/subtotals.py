"""Blocked summation: keep long floating-point sums accurate under every schedule.

The rounding error of a sum grows with the number of terms that are added, one after another, into one
accumulator. A million `float32` terms lose two digits of seven. So a long sum adds a short run of terms into
a subtotal, a short run of those into the next subtotal, and so on:

    for k in range(4096):               for k.block in range(32):
        acc += X[k]              ->         subtotal = 0
                                            for k in range(128): subtotal += X[k.block * 128 + k]
                                            acc += subtotal

This module splits the loops and says where the subtotals start. `accumulate` builds their statements.
"""

import math
from dataclasses import replace

from pipeline.base.dtypes import is_float
from pipeline.base.expr import loads, variables
from pipeline.base.integers import ceil_div
from pipeline.language.operator import Stage
from pipeline.lowering.nest.domain import Domain
from pipeline.schedule import loops
from pipeline.schedule.state import SERIAL, UNROLL, StagePlan
from pipeline.schedule.steps import Split

# A sum is long if it has more terms than this. A matrix product gets the higher limit, because its inner loop
# is bound by arithmetic and has no registers to spare.
LONG_SUM, _LONG_PRODUCT = 1024, 16384
# The most additions in a row into the innermost accumulator, and into each of the others. With these, 100
# million equal `float32` terms add up to within 1e-5.
INNER_RUN, _OUTER_RUN = 128, 32


def place_subtotals(plan: StagePlan, domain: Domain) -> tuple[StagePlan, list[str]]:
    """Split the loops of a long floating-point sum into blocks, each with its own subtotal, for accuracy.

    Return the new plan, and the names of the loops whose iterations each start a subtotal.
    """
    if not _is_long(plan.unsplit or plan.stage):
        return plan, []
    cache = plan.write_cache
    starts: list[str] = []
    run, limit = 1, INNER_RUN  # the additions into the current accumulator, and how many it may take
    for loop in reversed(domain.levels):
        if cache and loop.name == cache.at and run > 1:
            run, limit = 1, _OUTER_RUN
        # Vector lanes, threads and the iterations of a `partial` loop have an accumulator each.
        if not loop.reduces or loop.kind not in (SERIAL, UNROLL) or (cache and loop.name in cache.partial):
            continue
        name, extent = loop.name, loop.extent
        while extent > 1 and run * extent > limit:
            if loop.kind == SERIAL and limit // run > 1:
                factor = _block_size(extent, limit // run)
                plan, name = _split(plan, name, factor)
                extent = ceil_div(extent, factor)
            elif run == 1:
                break  # An unrolled loop cannot be split, and is never very long.
            starts.append(name)
            run, limit = 1, _OUTER_RUN
        run *= extent
    return plan, starts


def _is_long(stage: Stage) -> bool:
    terms = math.prod(axis.extent for axis in stage.reduce_axes)
    if stage.combiner != "sum" or not is_float(stage.body.dtype) or terms <= LONG_SUM:
        return False
    spatial = {axis.name for axis in stage.axes if axis.extent > 1}
    reused = [bool(spatial - variables(load)) for load in loads(stage.body)]
    return terms > _LONG_PRODUCT or len(reused) < 2 or not all(reused)


def _block_size(extent: int, most: int) -> int:
    """Choose how many terms, up to `most`, go into one subtotal.

    A divisor of the extent is preferred, because it needs no guard. Otherwise the blocks are nearly equal.
    """
    divisors = (size for size in range(most, most // 2, -1) if extent % size == 0)
    return next(divisors, ceil_div(extent, ceil_div(extent, most)))


def _split(plan: StagePlan, name: str, factor: int) -> tuple[StagePlan, str]:
    """Split the loop `name` by `factor`, and return the new plan and the outer loop's name.

    The inner loop keeps `name`, which other steps refer to.
    """
    outer = f"{name}.block"
    while outer in plan.names:
        outer += "_"
    plan = loops.split(plan, Split(plan.stage.name, name, (factor,), (outer, name)))

    def both(layout: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(part for loop in layout for part in ((outer, name) if loop == name else (loop,)))

    caches = tuple(replace(cache, layout=both(cache.layout)) for cache in plan.read_caches)
    return replace(plan, read_caches=caches), outer
