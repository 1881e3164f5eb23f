"""Build the loop nest of a scatter: fill a table with the identity, add each term at its key, and store it.

    for v, d: table[v, d] = 0
    for e:
        if 0 <= Ids[e] < V:
            for d: table[Ids[e], d] += X[e, d]
    for v, d: Y[v, d] = table[v, d]

Where possible, the result itself serves as the table. On a CPU, each iteration of the spatial loops outside
the first reduction loop fills, updates and stores its own part of the result. On a GPU, these phases are
three kernels, and threads that share a reduction loop update the table atomically.
"""

import math
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    COMPARISONS,
    Binary,
    Const,
    Expr,
    Index,
    Load,
    conjunction,
    conjuncts,
    loads,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.language.linear import Scatter
from pipeline.language.linear.forms import filtered, mentioned, names
from pipeline.language.operator import Stage, identity
from pipeline.lowering.ir import (
    BLOCK_AXES,
    PARALLEL,
    THREAD_AXES,
    Allocate,
    Block,
    Buffer,
    DeviceKernel,
    If,
    Store,
)
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.nest.domain import Domain, make_domain, whole
from pipeline.lowering.nest.loops import nest
from pipeline.lowering.nest.subtotals import INNER_RUN, LONG_SUM
from pipeline.lowering.nest.sweeps import (
    SweepContext,
    accumulator_type,
    converted,
    first_reduction,
    for_each,
    nest_guarded,
)
from pipeline.schedule import loops
from pipeline.schedule.state import naive_plan
from pipeline.schedule.steps import Bind, Fuse, Split

# A thread keeps a table up to this size to itself, so that no two threads write to one cache line.
_PRIVATE_BYTES = 32 << 10
_LEAST_ROW = 8  # The keys are counted first only if at least this many terms share each key.
_BLOCK_THREADS = 128  # of the kernels that fill and store the table


def scatter_nest(context: SweepContext, scatter: Scatter) -> Block:
    return (_on_gpu if context.target.gpu else _on_cpu)(context, scatter, context.domain())


def _update(context: SweepContext, scatter: Scatter, domain: Domain, depth: int, store: Store) -> Block:
    """Build a scatter's main loops, from depth `depth` inward, which combine each term by `store`."""
    tests, term = conjuncts(scatter.guard), scatter.term
    has_rows = any(not loop.reduces for loop in domain.levels[depth:])
    if context.target.cpu and not has_rows and not can_fail(scatter.body):
        # A CPU would mispredict a filter such as `X[e] > 0`, so a term that fails it becomes the identity.
        filters = [test for test in tests if _filters_terms(test, scatter)]
        tests = [test for test in tests if test not in filters]
        term = filtered(filters, term, scatter.combiner) if filters else term
    store = replace(store, value=converted(context.value(term, domain), store.value.dtype))
    return nest_guarded(domain, depth, context.value(conjunction(tests), domain), (store,))


def _filters_terms(test: Expr, scatter: Scatter) -> bool:
    """Return whether a scatter's condition only tests a value, like `X[e] > 0`, and guards no access."""
    if not isinstance(test, Binary) or test.op not in COMPARISONS or {test.a, test.b} & {*scatter.indices}:
        return False
    finds_nan = test.a == test.b  # It is nearly always false.
    return any(variables(load) & names(scatter.reduce_axes) for load in loads(test)) and not finds_nan


def _start(scatter: Scatter, dtype: str) -> Expr:
    """Return the initial value of a scatter's accumulators: the reduction's identity, in `dtype`."""
    return Const(identity(scatter.combiner or "", scatter.body.dtype).value, dtype)


def _on_cpu(context: SweepContext, scatter: Scatter, domain: Domain) -> Block:
    depth, dtype = first_reduction(domain), accumulator_type(context.plan)
    body = _with_table(context, scatter, domain, dtype)
    if dtype != scatter.body.dtype and (counted := _count_terms(context, scatter, domain)):
        counting, all_short = counted
        body = (*counting, If(all_short, _with_table(context, scatter, domain, scatter.body.dtype), body))
    return nest(domain.levels[:depth], body)


def _with_table(context: SweepContext, scatter: Scatter, domain: Domain, dtype: str) -> Block:
    """Return the CPU code that initialises, updates and stores a scatter's table of `dtype` accumulators.

    The caller wraps it in the outer spatial loops.
    """
    depth = first_reduction(domain)
    outer, inner = domain.levels[:depth], [loop for loop in domain.levels[depth:] if not loop.reduces]
    elements = context.box(scatter.keyed_axes, domain, vectorize=not inner)
    each, guards = [*elements.levels, *inner], domain.spatial_guards + elements.spatial_guards
    suffix = "table" if dtype == scatter.body.dtype else "wide_table"
    shape = tuple(loop.extent for loop in each)
    table = Buffer(f"{scatter.name}.{suffix}", shape, dtype, "local" if outer else "global")
    keys = {axis: context.index(key, domain) for axis, key in zip(scatter.axes, scatter.indices, strict=True)}
    destination, start = context.destination(elements), _start(scatter, dtype)
    shared = any(loop.kind == PARALLEL for loop in outer) and table.nbytes <= _PRIVATE_BYTES
    allocation: Block = ()
    finish: Block = ()
    if destination.finish or dtype != scatter.body.dtype or shared:
        name, element = table.name, tuple(loop.index for loop in each)
        target = (*(keys[axis] for axis in scatter.keyed_axes), *(loop.index for loop in inner))
        allocation = (Allocate(table),)
        finish = for_each(each, guards, context.store_result(Load(name, element, dtype), elements))
    else:
        name, element, target = scatter.name, destination.running.indices, tuple(keys.values())
    fill = for_each(each, guards, Store(name, element, start, initial=True))
    update = _update(context, scatter, domain, depth, Store(name, target, start, scatter.combiner))
    return *allocation, *fill, *update, *finish


def _count_terms(context: SweepContext, scatter: Scatter, domain: Domain) -> tuple[Block, Expr] | None:
    """Return code that counts a scatter's terms per key, and a condition that no key needs `float64` totals.

    Return None unless counting pays off: one key must serve a whole row of terms, and evenly spread keys must
    each have few terms.
    """
    depth, most = first_reduction(domain), INNER_RUN if context.plan.unsplit else LONG_SUM
    row = {loop.var: loop.extent for loop in domain.levels[depth:] if not loop.reduces}
    pairs = zip(scatter.axes, scatter.indices, strict=True)
    keys = tuple(context.index(key, domain) for axis, key in pairs if axis in scatter.keyed_axes)
    guard, shape = context.value(scatter.guard, domain), tuple(axis.extent for axis in scatter.keyed_axes)
    per_row = not mentioned([guard, *keys]) & row.keys()
    if math.prod(row.values()) < _LEAST_ROW or not per_row or 2 * scatter.entries > most * math.prod(shape):
        return None
    # The part of a row's guard that an outer loop decides may be what keeps the keys' loads in bounds.
    first = Simplifier(dict.fromkeys(row, affine.ZERO), domain.ranges)
    terms = replace(
        domain,
        levels=tuple(loop for loop in domain.levels if loop.var not in row),
        spatial_guards=list(map(first, domain.spatial_guards)),
    )
    counts = Buffer(f"{scatter.name}.counts", shape, INDEX, "local" if depth else "global")
    longest = Buffer(f"{scatter.name}.longest", (), INDEX, "register")
    each = context.box(scatter.keyed_axes, domain, vectorize=False)
    element, zero = tuple(loop.index for loop in each.levels), Const(0, INDEX)
    count = Load(counts.name, element, INDEX)
    block = (
        Allocate(counts),
        *for_each(each.levels, each.spatial_guards, Store(counts.name, element, zero, initial=True)),
        *nest_guarded(terms, depth, guard, (Store(counts.name, keys, Const(1, INDEX), "sum"),)),
        Allocate(longest),
        Store(longest.name, (), zero, initial=True),
        *for_each(each.levels, each.spatial_guards, Store(longest.name, (), count, "max")),
    )
    return block, Binary("le", Load(longest.name, (), INDEX), Const(most, INDEX), BOOL)


def _on_gpu(context: SweepContext, scatter: Scatter, domain: Domain) -> Block:
    atomic = any(loop.reduces and loop.kind in BLOCK_AXES + THREAD_AXES for loop in domain.levels)
    dtype, elements = accumulator_type(context.plan, compact=atomic), _all_elements(context, scatter)
    element: tuple[Index, ...] = tuple(elements.axes[axis.name] for axis in scatter.axes)
    name, start = scatter.name, _start(scatter, dtype)
    allocation: Block = ()
    finish: Block = ()
    if context.destination(elements).finish or dtype != scatter.body.dtype:
        name = f"{scatter.name}.table"
        allocation = (Allocate(Buffer(name, scatter.shape, dtype, "global")),)
        store = context.store_result(Load(name, element, dtype), elements)
        finish = (DeviceKernel(store.buffer, for_each(elements.levels, elements.spatial_guards, store)),)
    fill = for_each(elements.levels, elements.spatial_guards, Store(name, element, start, initial=True))
    target = tuple(context.index(index, domain) for index in scatter.indices)
    update = _update(context, scatter, domain, 0, Store(name, target, start, scatter.combiner, atomic=atomic))
    return (*allocation, *(DeviceKernel(name, body) for body in (fill, update) if body), *finish)


def _all_elements(context: SweepContext, scatter: Scatter) -> Domain:
    """Return an iteration domain that assigns one GPU thread to each element of a scatter's result."""
    assert context.target.gpu
    name, threads = scatter.name, min(_BLOCK_THREADS, context.target.gpu.threads_per_block)
    plan = naive_plan(Stage(name, scatter.axes, _start(scatter, scatter.body.dtype), scatter.body.dtype))
    block, thread = "element.block", "element.thread"
    plan = loops.fuse(plan, Fuse(name, tuple(plan.names), "element.all"))
    plan = loops.split(plan, Split(name, "element.all", (threads,), (block, thread)))
    plan = loops.mark(loops.mark(plan, Bind(name, block, "blockIdx.x")), Bind(name, thread, "threadIdx.x"))
    return make_domain(plan, whole(scatter.shape), context.sizes)
