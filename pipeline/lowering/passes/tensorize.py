"""Replace a short reduction loop by a call of a dot-product instruction.

    for r in unroll(4):
        for j in vectorize(16):
            acc[j] += int32(A[r]) * int32(B[j, r])

becomes

    for j in vectorize(16):
        acc[j] <- vpdpbusd(A[r], B[j, r] for r in range(4))

The loop over `r` is the *group loop*. A `tensorize` step marks it and names the instruction. An unmarked
unrolled loop also gets the target's best instruction, if it sums plain integer products and so has exactly
the same result; schedules stored without a `tensorize` step rely on that.

`check_tensorized` refuses a step that does not match as soon as the nest is built. The rewrite itself runs
after loop partitioning has removed the guards from full tiles. A group that an edge of the tensor cuts short
stays an ordinary unrolled loop (see `group_loops`).
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import is_float
from pipeline.base.errors import suggestion
from pipeline.base.expr import Load, conjuncts, variables
from pipeline.base.notation import format_expr
from pipeline.base.target import Cpu, Target
from pipeline.lowering.instructions.catalog import Instruction, shipped_instructions
from pipeline.lowering.instructions.products import Product, match_product
from pipeline.lowering.instructions.selection import Selection, fit, select
from pipeline.lowering.ir import (
    UNROLL,
    VECTORIZE,
    Block,
    Buffer,
    For,
    If,
    PrimFunc,
    Stmt,
    Store,
    statements,
)
from pipeline.lowering.ir.traversal import flat_index, map_blocks, ranges_inside, substitute
from pipeline.lowering.passes.dot_calls import DotProduct, build_calls
from pipeline.lowering.passes.dot_chains import build_chain
from pipeline.lowering.passes.group_loops import perfect_nest, separate_partial_groups, sink
from pipeline.lowering.passes.identities import skip_identities
from pipeline.lowering.passes.vectors import vector_width
from pipeline.schedule.data import illegal


class _Mismatch(Exception):
    """Raised, with the reason, when a loop does not match a dot-product instruction."""


def check_tensorized(func: PrimFunc, target: Target) -> None:
    """Raise a ScheduleError for a `tensorize` step whose loop does not match its instruction."""
    for loop in statements(func.body):
        if isinstance(loop, For) and loop.tensorize:
            assert target.cpu, "A GPU's tensorized loops are replaced while the nest is built."
            try:
                _match(perfect_nest(skip_identities((loop,))), func.buffers, target.cpu)
            except _Mismatch as reason:
                raise illegal(loop.tensorize, str(reason)) from None


def tensorize_loops(block: Block, buffers: Mapping[str, Buffer], cpu: Cpu) -> Block:
    numbers = itertools.count(1)
    return map_dot_products(block, buffers, cpu, lambda x: build_chain(x, numbers) or build_calls(x, numbers))


def map_dot_products(
    block: Block, buffers: Mapping[str, Buffer], cpu: Cpu, rewrite: Callable[[DotProduct], Block]
) -> Block:
    """Replace each perfect nest that matches an instruction by what `rewrite` makes of it."""
    if not any(isinstance(stmt, For) and _may_be_group(stmt) for stmt in statements(block)):
        return block
    return _Rewriter(buffers, cpu, rewrite).block(block, {})


@dataclass(frozen=True)
class _Rewriter:
    buffers: Mapping[str, Buffer]
    cpu: Cpu
    rewrite: Callable[[DotProduct], Block]

    def block(self, block: Block, ranges: Ranges) -> Block:
        return tuple(new for stmt in block for new in self._statement(stmt, ranges))

    def _statement(self, stmt: Stmt, ranges: Ranges) -> Block:
        if dot := self._find(stmt, ranges):
            return self.rewrite(dot)
        if isinstance(stmt, For) and stmt.tensorize:
            reshaped = sink(stmt) or separate_partial_groups(stmt, ranges)
            if reshaped:
                return self.block(reshaped, ranges)
        if isinstance(stmt, For) and _has_partial_group(stmt):
            copies = (
                substitute(stmt.body, {stmt.var: affine.constant(at)}, ranges) for at in range(stmt.extent)
            )
            return tuple(new for copy in copies for new in self.block(copy, ranges))
        return (map_blocks(stmt, lambda inner: self.block(inner, ranges_inside(ranges, stmt))),)

    def _find(self, stmt: Stmt, ranges: Ranges) -> DotProduct | None:
        nest = perfect_nest((stmt,))
        if not nest or not isinstance(store := nest[-1], Store):
            return None
        levels = [level for level in nest if isinstance(level, For | If)]
        guarded = {name for level in levels if isinstance(level, If) for name in variables(level.condition)}
        candidates = [level for level in levels if isinstance(level, For) and _may_be_group(level)]
        for loop in [loop for loop in candidates if loop.tensorize] or candidates:
            if loop.var in guarded:
                continue
            try:
                selection = _match(perfect_nest((loop,)), self.buffers, self.cpu)
            except _Mismatch:
                continue
            return DotProduct(
                tuple(level for level in levels if level is not loop), loop, store, selection, ranges
            )
        return None


def _may_be_group(loop: For) -> bool:
    """Return whether the loop may become a dot-product instruction.

    It must be marked by `tensorize`, or be a suitable unrolled sum of integer products without zero points.
    """
    if loop.tensorize or loop.kind != UNROLL or not loop.reduces:
        return bool(loop.tensorize)
    stores = (stmt for stmt in statements(loop.body) if isinstance(stmt, Store))
    for product in filter(None, (match_product(store.value, loop.var) for store in stores)):
        if not is_float(product.dtype) and not any(factor.has_zero_point for factor in product.factors):
            return any(instruction.group == loop.extent for instruction in shipped_instructions().values())
    return False


def _has_partial_group(loop: For) -> bool:
    """Return whether an unrolled reduction loop holds a dot-product loop that is sometimes cut short.

    Such a loop is unrolled at once, so that its complete iterations can use the instruction.
    """
    if loop.kind != UNROLL or not loop.reduces:
        return False
    inner = list(statements(loop.body))
    groups = {stmt.var for stmt in inner if isinstance(stmt, For) and _may_be_group(stmt)}
    guards = (guard for stmt in inner if isinstance(stmt, If) for guard in conjuncts(stmt.condition))
    return any(loop.var in names and names & groups for names in map(variables, guards))


def _match(nest: list[Stmt], buffers: Mapping[str, Buffer], cpu: Cpu) -> Selection:
    """Return the dot-product instruction that computes a perfect nest, or raise `_Mismatch`.

    The nest starts at the short reduction loop that the instruction would replace.
    """
    group, store = nest[0], nest[-1]
    assert isinstance(group, For)
    instruction = _named_instruction(group.tensorize.instruction) if group.tensorize else None
    if not isinstance(store, Store) or store.combiner != "sum":
        raise _Mismatch(
            "the loop must hold only the update of a sum, with no cache or other stage inside it."
        )
    vector = [level for level in nest if isinstance(level, For)][-1]
    accumulator = {name for index in store.indices for name in variables(index)}
    if vector.kind != VECTORIZE or vector.var not in accumulator:
        raise _Mismatch("the innermost loop must be vectorised, and have more than one iteration.")
    if instruction and group.extent != instruction.group:
        raise _Mismatch(f"the loop has {group.extent} iterations, and needs {instruction.group}.")
    if group.var in accumulator:
        raise _Mismatch("the loop's iterations must share one accumulator. Remove it from `partial`.")
    product = match_product(store.value, group.var)
    if product is None:
        raise _Mismatch(
            f"the term {format_expr(store.value)} is not a product of two widened loads that the loop "
            "indexes. A factor that is computed from other tensors needs a cache_read."
        )
    for factor in product.factors:
        _check_packed(factor.load, buffers[factor.load.tensor], group, vector)
        if vector.var in factor.shifted_by:
            raise _Mismatch(f"{format_expr(factor.narrow)} must take the same bits in all lanes.")

    def is_vector(load: Load) -> bool:
        return vector.var in variables(load)

    lanes = vector_width(vector.extent, product.dtype, cpu)
    if instruction is None:
        selection = select(product, cpu, lanes, is_vector, group.extent)
    else:
        _check_available(instruction, cpu, lanes)
        selection = fit(product, instruction, is_vector)
    if selection is None:
        raise _Mismatch(_describe_types(product, instruction))
    return selection


def _named_instruction(name: str) -> Instruction:
    known = shipped_instructions()
    if name not in known:
        raise _Mismatch(f"there is no instruction '{name}'.{suggestion(name, known)}")
    return known[name]


def _check_packed(load: Load, buffer: Buffer, group: For, vector: For) -> None:
    """Raise `_Mismatch` unless `load` has the memory layout that a dot-product instruction needs.

    It must be contiguous along the loop `group`. The lanes of `vector` must read the same or consecutive
    groups.
    """
    offset = flat_index(load, buffer)
    if affine.stride(offset, group.var) != 1 or affine.stride(offset, vector.var) not in (0, group.extent):
        raise _Mismatch(
            f"{format_expr(load)} must be contiguous along '{group.var}', and either the same in all lanes "
            f"or {group.extent} elements further on in each. Add a cache_read whose `layout` ends in that "
            "loop."
        )


def _check_available(instruction: Instruction, cpu: Cpu, lanes: int) -> None:
    if instruction.form(cpu, lanes):
        return
    needs = [" and ".join(form.features) for form in instruction.forms if form.lanes == lanes]
    if needs:
        raise _Mismatch(f"the instruction needs {', or '.join(needs)}, which the target lacks.")
    widths = " or ".join(map(str, sorted({form.lanes for form in instruction.forms})))
    raise _Mismatch(
        f"the instruction has {widths} lanes, and the loop's vectors have {lanes} on this target."
    )


def _describe_types(product: Product, instruction: Instruction | None) -> str:
    found = f"the stage sums {' * '.join(x.load.dtype for x in product.factors)} in {product.dtype}"
    if instruction is None:
        return f"{found}, and the target has no instruction for that."
    operands = " * ".join(instruction.operands.values())
    limits = "".join(
        f", with a bit field of at most {most} as a factor" for most in instruction.largest.values()
    )
    return f"{found}, but the instruction sums {operands} in {instruction.meaning.dtype}{limits}."
