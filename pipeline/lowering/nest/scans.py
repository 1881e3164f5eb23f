"""Build the loop nest of a running reduction.

    total = 0
    for i: total += X[i]; Y[i] = total

Each iteration of the spatial loops inside the first reduction loop has its own total. A vectorised
reduction loop is scanned within the vector, in log2(lanes) rounds (Sklansky's network), so that only one
addition for each vector waits for the vector before it:

    for i0:
        lanes[i1] = X[8 * i0 + i1]
        for s in 1, 2, 4: lanes[i1] += lanes[i1 // s * s - 1] if i1 // s is odd
        Y[8 * i0 + i1] = total + lanes[i1]; total += lanes[7]

A keyed scan has a table of totals in place of each total.
"""

from dataclasses import replace

from pipeline.base import affine
from pipeline.base.dtypes import is_float
from pipeline.base.expr import Binary, Checked, Expr, Load, conjuncts
from pipeline.language.linear import KeyedScan, Scan
from pipeline.language.linear.scatters import in_range
from pipeline.language.operator import identity
from pipeline.lowering.ir import (
    BLOCK_AXES,
    SERIAL,
    THREAD_AXES,
    VECTORIZE,
    Allocate,
    Block,
    Buffer,
    DeviceKernel,
    Store,
)
from pipeline.lowering.ir.simplify import constraint
from pipeline.lowering.ir.traversal import as_indices, guarded
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.nest.sweeps import (
    SweepContext,
    accumulator_type,
    chosen,
    converted,
    first_reduction,
    for_each,
    where,
)
from pipeline.schedule.reduction import OPERATIONS


def scan_nest(context: SweepContext, scan: Scan) -> Block:
    nests = _ScanNest(context, scan)
    allocation, body = nests.keyed(scan) if isinstance(scan, KeyedScan) else ((), nests.plain())
    return (*allocation, DeviceKernel(scan.name, body)) if context.target.gpu else (*allocation, *body)


class _ScanNest:
    def __init__(self, context: SweepContext, scan: Scan) -> None:
        self.context, self.scan, self.combiner = context, scan, scan.combiner or ""
        self.domain = domain = context.domain()
        depth = first_reduction(domain)
        self.outer, self.inner = domain.levels[:depth], domain.levels[depth:]
        self.spatial = [loop for loop in self.inner if not loop.reduces]
        exists = conjuncts(context.value(scan.exists, domain))
        self.guards = [*domain.spatial_guards, *domain.reduce_guards, *exists]
        point = zip(scan.axes, scan.indices, strict=True)
        # The same loops, with the stage's own axes at the element that is stored.
        self.element = replace(domain, axes={axis.name: context.index(at, domain) for axis, at in point})

    def _declare(self, suffix: str, loops: list[NestLoop], dtype: str, scope: str) -> tuple[Allocate, Load]:
        buffer = Buffer(f"{self.scan.name}.{suffix}", tuple(loop.extent for loop in loops), dtype, scope)
        return Allocate(buffer), Load(buffer.name, tuple(loop.index for loop in loops), dtype)

    def _initial(self, total: Load, domain: Domain) -> Store:
        return replace(_store(total, self.context.value(self.scan.initial, domain)), initial=True)

    def plain(self) -> Block:
        context, scan, domain = self.context, self.scan, self.domain
        own = [loop for loop in self.spatial if loop.kind not in BLOCK_AXES + THREAD_AXES]
        allocation, total = self._declare("total", own, accumulator_type(context.plan), "register")
        start = for_each(self.spatial, domain.spatial_guards, self._initial(total, domain))
        term = context.value(scan.body, domain)
        *around, last = self.inner
        if last.reduces and last.kind == VECTORIZE and last.extent > 1:
            body = nest(around, self._across_lanes(replace(last, reduces=False), total, term))
        else:
            update, store = _store(total, term, self.combiner), context.store_result(total, self.element)
            body = for_each(self.inner, self.guards, update, store)
        return nest(self.outer, (allocation, *start, *body))

    def _across_lanes(self, lanes: NestLoop, total: Load, term: Expr) -> Block:
        dtype, ranges, nothing = term.dtype, self.domain.ranges, identity(self.combiner, term.dtype)
        rounds = (lanes.extent - 1).bit_length()

        def join(a: Expr, b: Expr) -> Expr:
            return Binary(OPERATIONS[self.combiner], a, b, dtype)

        block: Block = ()
        value = chosen(self.guards, term, nothing)
        for number in range(rounds):
            padded = replace(lanes, extent=1 << rounds)
            allocation, partial = self._declare(f"lanes{number}", [padded], dtype, "register")
            block += (allocation, *nest([lanes], (_store(partial, value),)))
            pair = affine.divide(lanes.index, 2 << number, ranges)[0]
            odd = affine.divide(affine.divide(lanes.index, 1 << number, ranges)[0], 2, ranges)[1]
            is_second = constraint(affine.shift(odd, -1), ranges)
            source = affine.shift(affine.scale(pair, 2 << number), (1 << number) - 1)
            first_total = replace(partial, indices=(source,))
            value = join(partial, chosen([is_second], first_total, nothing))
        # The last round has one pair, so it adds scalars, and does so together with the total.
        allocation, before = self._declare("before", [], dtype, "register")
        carried = chosen([is_second], join(before, first_total), before)
        result = self.context.store_result(join(partial, carried), self.element)
        second_total = replace(partial, indices=(affine.constant(lanes.extent - 1),))
        block += (allocation, _store(before, total), *for_each([lanes], self.guards, result))
        return (*block, _store(total, join(first_total, second_total), self.combiner))

    def keyed(self, scan: KeyedScan) -> tuple[Block, Block]:
        """Build a scan that keeps a table with one running total for each key.

        Return the table's allocation if it is global (else an empty block), and the loop nest.
        """
        context, domain = self.context, self.domain
        # A table is too large for a GPU thread's private memory.
        is_global = bool(context.target.gpu) or not self.outer
        spatial = [replace(loop, kind=SERIAL) if loop.kind == VECTORIZE else loop for loop in self.spatial]
        inner = [replace(loop, kind=SERIAL) if loop.kind == VECTORIZE else loop for loop in self.inner]
        slots = context.box([scan.slots], domain, vectorize=True)
        dims = [*(self.outer if is_global else ()), *spatial, *slots.levels]
        dtype = accumulator_type(context.plan, compact=scan.body.dtype == "int64")
        allocation, table = self._declare("table", dims, dtype, "global" if is_global else "local")

        def total(key: Expr) -> tuple[Load, list[Expr]]:
            tests = [context.value(test, domain) for test in in_range(key, scan.slots)]
            return replace(table, indices=(*table.indices[:-1], context.index(key, domain))), tests

        (updated, has_slot), (found, is_found) = total(scan.key), total(scan.lookup)
        initial, result = self._initial(table, slots), context.store_result(found, self.element)
        if not context.sizes and (offsets := _bucket_offsets(scan, result.value, found)):
            offset = Load(offsets, table.indices[-1:], dtype)
            initial = replace(initial, value=Binary("add", initial.value, offset, dtype))
            result = replace(result, value=found)
        start = for_each([*spatial, *slots.levels], domain.spatial_guards, initial)
        update = where(has_slot, (_store(updated, context.value(scan.term, domain), self.combiner),))
        store = where(is_found, (result,), self._literal(scan))
        update = where([context.value(scan.guard, domain)], update)
        step = guarded(self.guards, *(store + update if scan.exclusive else update + store))
        body = (*start, *nest(inner, step))
        return (
            ((allocation,), nest(self.outer, body))
            if is_global
            else ((), nest(self.outer, (allocation, *body)))
        )

    def _literal(self, scan: KeyedScan) -> Block:
        """Return the slow path for a key outside the scan's table: the reduction as it was written."""
        if not scan.literal:
            return ()
        terms = self.context.box(scan.literal.reduce_axes, self.element, vectorize=False)
        dtype = accumulator_type(self.context.plan)
        allocation, total = self._declare("exact", [], dtype, "register")
        start = replace(_store(total, identity(self.combiner, dtype)), initial=True)
        update = _store(total, self.context.value(scan.literal.body, terms), self.combiner)
        loops = [replace(loop, reduces=True) for loop in terms.levels]
        body = for_each(loops, terms.spatial_guards, update)
        auxiliary = Allocate(replace(allocation.buffer, auxiliary=True))
        return auxiliary, start, *body, self.context.store_result(total, self.element)


def _bucket_offsets(scan: KeyedScan, result: Expr, total: Load) -> str | None:
    """If a keyed scan's `result` is `Start[key] + total`, as in a counting sort, return the name `Start`.

    The totals can then begin at those offsets, which saves a gather for each term.
    """
    is_integer_sum = scan.combiner == "sum" and not is_float(total.dtype)
    if not is_integer_sum or not isinstance(scan.lookup, Checked) or not isinstance(result, Binary):
        return None
    others = [x for x in (result.a, result.b) if x != total]
    match result.op, others:
        case "add", [Load(name, indices, total.dtype)] if indices == total.indices[-1:]:
            return name
    return None


def _store(place: Load, value: Expr, combiner: str | None = None) -> Store:
    return Store(place.tensor, as_indices(place.indices), converted(value, place.dtype), combiner)
