"""Lower the `prefetch` steps of a stage to hints on its store.

A network's weights come from main memory. The first register tile that reads a strip of them would wait for
it, and the tiles after it would leave the memory idle. With `at`, all tiles of one strip share the work of
fetching the next, a few bytes in each of their iterations:

    for j0:                                     # `at`; each iteration reads 64 * 16 elements of B.packed
        for i0 in range(8), k in range(64):
            prefetch B.packed + 1024 * (j0 + 1) + 2 * (64 * i0 + k)
            ... B.packed[j0, k, j2] ...
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.dtypes import INDEX, is_float, itemsize
from pipeline.base.expr import Binary, Const, Index, Load, loads, variables
from pipeline.base.integers import ceil_div
from pipeline.language.bounds import can_fail
from pipeline.language.linear.forms import as_index, integer, plus
from pipeline.language.operator import Input, dimensions
from pipeline.lowering.ir import SERIAL, VECTORIZE, Store
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.nest.domain import Domain
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import Prefetch

_CACHE_LINE = 64  # bytes
# A loop whose length varies at run time does all its prefetching in this many iterations.
_FEW_ITERATIONS = 3

Copies = Mapping[str, tuple[str, tuple[int, ...]]]  # the name and the shape of each tensor's packed copy


def with_prefetches(
    store: Store, plan: StagePlan, domain: Domain, copies: Copies, inputs: Mapping[str, Input]
) -> Store:
    plain = tuple((step.tensor, step.distance) for step in plan.prefetches if step.at is None)
    store = replace(store, prefetch=plain)
    for step in plan.prefetches:
        if step.at is not None and step.tensor in copies:
            name, shape = copies[step.tensor]
            for load in (load for load in loads(store.value) if load.tensor == name):
                store = replace(store, stream=name, stream_offset=_offset(step, load, shape, domain))
        elif step.at is None and (offset := _later_row(step, store, domain, inputs)):
            store = replace(store, stream=step.tensor, stream_offset=offset)
    return store


def _later_row(step: Prefetch, store: Store, domain: Domain, inputs: Mapping[str, Input]) -> Index | None:
    """For `Table[Ids[p], d]`, return the offset of `Table[Ids[p + distance], d]`, staying inside `Ids`.

    That row's number needs no check, because a prefetch of any address is safe.
    """
    load = next((x for x in loads(store.value) if x.tensor == step.tensor and x.tensor in inputs), None)
    if not load or not load.indices or len(found := set(loads(load.indices[0]))) != 1:
        return None
    (number,), (_, *others) = found, as_indices(load.indices)
    lanes = {loop.var for loop in domain.levels if loop.kind == VECTORIZE}
    is_plain = number.tensor in inputs and len(number.indices) == 1 and not is_float(number.dtype)
    if not is_plain or variables(number) & lanes or can_fail(number) or any(map(can_fail, others)):
        return None
    last = plus(dimensions(inputs[number.tensor])[0], -1)
    ahead = integer("max", integer("min", plus(number.indices[0], step.distance), last), Const(0, INDEX))
    row = Simplifier({}, domain.ranges).index(as_index(replace(number, indices=(ahead,))))
    if others:  # The vectors of one cache line name one address, which is then prefetched once.
        line = _CACHE_LINE // itemsize(load.dtype)
        others[-1] = affine.scale(affine.divide(others[-1], line, domain.ranges)[0], line)
    return affine.flatten([row, *others], affine.dense_strides(inputs[step.tensor].shape))


def _offset(step: Prefetch, load: Load, shape: tuple[int, ...], domain: Domain) -> Index:
    inside = domain.levels[domain.depth(step.at) :]
    element = affine.flatten(as_indices(load.indices), affine.dense_strides(shape))
    moving, start = affine.partition(element, {loop.var for loop in inside})
    strip = affine.bounds(moving, domain.ranges)[1] + 1
    counters, extents = [], []
    for loop in (loop for loop in inside if loop.kind == SERIAL):
        varies = loop.limits and loop.var not in variables(load)
        extent = min(loop.extent, _FEW_ITERATIONS) if varies else loop.extent
        last = Const(extent - 1, INDEX)
        counters.append(Simplifier({}, domain.ranges).index(Binary("min", loop.index, last, INDEX)))
        extents.append(extent)
    iteration = affine.flatten(counters, affine.dense_strides(extents))
    rate = ceil_div(strip, math.prod(extents))
    return affine.add(affine.shift(start, step.distance * strip), iteration, rate)
