"""Helpers for building the loop nests of scatters and scans: their loops, accumulator types and guards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BITS, INDEX, is_float, is_signed
from pipeline.base.expr import Cast, Const, Expr, Index, Select, conjunction, conjuncts, loads, variables
from pipeline.base.target import Target
from pipeline.language.linear import Sweep
from pipeline.language.linear.forms import compare
from pipeline.language.operator import Axis, Stage
from pipeline.lowering.ir import PARALLEL, SERIAL, UNROLL, VECTORIZE, VTHREAD, Block, For, If, Store
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import branch, guarded, split_global_allocations
from pipeline.lowering.nest.accumulate import Destination
from pipeline.lowering.nest.domain import Domain, make_domain, whole
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.nest.subtotals import INNER_RUN, LONG_SUM
from pipeline.schedule.state import Plans, StagePlan, naive_plan

_SIDE = "overlap'side"  # No step can give a loop this name.


@dataclass(frozen=True)
class SweepContext:
    """The state from which the loop nest of a scatter or a scan is built.

    `destination` says how the element at a domain's axes is stored, through any fused epilogue.
    """

    plan: StagePlan
    plans: Plans
    target: Target
    sizes: Ranges
    destination: Callable[[Domain], Destination]

    def domain(self) -> Domain:
        """Return the sweep's iteration domain. On a GPU, vector loops become unrolled loops."""
        sweep = self.plan.stage
        assert isinstance(sweep, Sweep)
        domain = make_domain(replace(self.plan, stage=sweep.loops), whole(sweep.loops.shape), self.sizes)
        kinds = {VECTORIZE: UNROLL, VTHREAD: UNROLL} if self.target.gpu else {}
        levels = tuple(replace(loop, kind=kinds.get(loop.kind, loop.kind)) for loop in domain.levels)
        return replace(domain, levels=levels)

    def box(self, axes: Sequence[Axis], outer: Domain, vectorize: bool) -> Domain:
        """Return a domain of plain loops over `axes`, such as a table's, to be nested in `outer`.

        With `vectorize`, the last loop is a vector loop on a CPU.
        """
        stage = Stage(self.plan.stage.name, tuple(axes), Const(0, INDEX), INDEX)
        box = make_domain(naive_plan(stage), whole(stage.shape), outer.ranges)
        last = replace(box.levels[-1], kind=VECTORIZE if vectorize and self.target.cpu else SERIAL)
        return replace(box, levels=(*box.levels[:-1], last), axes={**outer.axes, **box.axes})

    def value(self, expr: Expr, domain: Domain) -> Expr:
        """Return the expression in normal form, with the inlined stages expanded."""
        return expand(
            self.plans, Stage(self.plan.stage.name, (), expr, expr.dtype), domain.axes, domain.ranges
        )

    def index(self, expr: Expr, domain: Domain) -> Index:
        return Simplifier({}, domain.ranges).index(self.value(expr, domain))

    def store_result(self, total: Expr, domain: Domain) -> Store:
        """Return the store of a finished `total` to its output element, through any fused epilogue."""
        destination, value = self.destination(domain), converted(total, self.plan.stage.body.dtype)
        slot = destination.running
        return destination.finish(value) if destination.finish else Store(slot.buffer, slot.indices, value)


def converted(value: Expr, dtype: str) -> Expr:
    if isinstance(value, Const) and value.value in (0, 1):
        return Const(value.value, dtype)
    return value if value.dtype == dtype else Cast(value, dtype)


def accumulator_type(plan: StagePlan, compact: bool = False) -> str:
    """Return the type in which a scatter or a scan accumulates.

    With `compact`, counts and narrow integers are accumulated in 32 bits where that suffices. A long
    `float32` sum is accumulated in `float64`, because blocked summation would need a whole table for each
    subtotal.
    """
    sweep, unsplit = plan.stage, plan.unsplit or plan.stage
    assert isinstance(sweep, Sweep) and isinstance(unsplit, Sweep)
    dtype = sweep.body.dtype
    if is_float(dtype):
        is_long = sweep.combiner == "sum" and unsplit.entries > LONG_SUM and sweep.entries > INNER_RUN
        return "float64" if is_long else dtype
    if compact and BITS[dtype] < 32:
        return "int32" if is_signed(dtype) else "uint32"
    counts = sweep.combiner == "sum" and sweep.term == Const(1, INDEX) and unsplit.entries < 1 << 31
    return "int32" if compact and counts else dtype


def first_reduction(domain: Domain) -> int:
    """Return the number of loops outside the outermost reduction loop."""
    return next(depth for depth, loop in enumerate(domain.levels) if loop.reduces)


def for_each(loops: Sequence[NestLoop], guards: list[Expr], *body: Store) -> Block:
    return nest(loops, guarded(guards, *body))


def where(conditions: Sequence[Expr], body: Block, orelse: Block = ()) -> Block:
    return branch(conjunction([part for each in conditions for part in conjuncts(each)]), body, orelse)


def nest_guarded(domain: Domain, depth: int, condition: Expr, body: Block) -> Block:
    """Wrap `body` in the domain's loops from `depth` inward, hoisting each conjunct of `condition`.

    The parts keep their order, after the domain's guards, because each may guard the next one's loads.
    """
    edges, tests = domain.spatial_guards + domain.reduce_guards, conjuncts(condition)
    for level in range(len(domain.levels), depth, -1):
        loop = domain.levels[level - 1]
        outer = level > depth + 1 and loop.kind in (SERIAL, UNROLL, VECTORIZE)
        first = next((at for at, test in enumerate(tests) if loop.var in variables(test)), len(tests))
        if not outer or not any(map(loads, tests[:first])):
            first = 0
        here = edges if level == len(domain.levels) or tests[first:] else []
        for test in reversed(tests[first:]):  # One conjunction would be evaluated whole, under masks.
            body = branch(test, body)
        body = nest([loop], guarded(here, *body))
        tests, edges = tests[:first], [edge for edge in edges if loop.var not in variables(edge)]
    return body


def side_by_side(first: Block, second: Block) -> Block:
    """Return a parallel loop whose two iterations run the two blocks. Their global buffers stay outside."""
    (first_buffers, first), (second_buffers, second) = map(split_global_allocations, (first, second))
    is_first = compare("lt", affine.variable(_SIDE), affine.constant(1))
    return *first_buffers, *second_buffers, For(_SIDE, 2, PARALLEL, (If(is_first, first, second),))


def chosen(conditions: list[Expr], value: Expr, otherwise: Expr) -> Expr:
    return Select(conjunction(conditions), value, otherwise, value.dtype) if conditions else value
