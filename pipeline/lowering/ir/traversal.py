"""Traversals of a loop nest that the passes share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Const,
    Constraint,
    Expr,
    Index,
    Load,
    conjunction,
    conjuncts,
    loads,
    operands,
    variables,
)
from pipeline.lowering.ir import (
    UNROLL,
    Allocate,
    Block,
    Buffer,
    Call,
    Element,
    For,
    If,
    Let,
    Stmt,
    Store,
    Transpose,
    blocks,
    expressions,
    statements,
    writes,
)
from pipeline.lowering.ir.fields import map_blocks as map_blocks
from pipeline.lowering.ir.fields import map_operands
from pipeline.lowering.ir.simplify import Simplifier, negate


def enter(ranges: Ranges, loop: For | Let) -> Ranges:
    """Return `ranges` extended by the interval of the variable that the loop or `Let` binds."""
    return {**ranges, loop.var: (0, loop.extent - 1)}


def ranges_inside(ranges: Ranges, stmt: Stmt) -> Ranges:
    """Return `ranges` extended by the intervals of the variables that `stmt` binds, if any."""
    if isinstance(stmt, Call | Transpose):
        return {**ranges, **{name: (0, extent - 1) for name, extent in stmt.axes}}
    return enter(ranges, stmt) if isinstance(stmt, For | Let) else ranges


def ranges_where(ranges: Ranges, condition: Expr) -> Ranges:
    """Narrow the variables' ranges by the parts of `condition` that bound one variable, like `M <= 4`."""
    narrowed = dict(ranges)
    for part in conjuncts(condition):
        match part:
            case Constraint(Index(((str(name), 1 | -1 as sign),), offset), False) if name in ranges:
                low, high = narrowed[name]
                narrowed[name] = (max(low, -offset), high) if sign > 0 else (low, min(high, offset))
    return narrowed if all(low <= high for low, high in narrowed.values()) else ranges


def map_expressions(block: Block, ranges: Ranges, change: Callable[[Expr, Ranges], Expr]) -> Block:
    """Apply `change` to every expression, and remove the branches and loops that become dead."""

    def index(expr: Index, known: Ranges = ranges) -> Index:
        return Simplifier({}, known).index(change(expr, known))

    def any_statement(stmt: Stmt, known: Ranges) -> Stmt:
        stmt = map_operands(stmt, lambda expr: change(expr, known), partial(index, known=known))
        return map_blocks(stmt, lambda inner: map_expressions(inner, known, change))

    result: list[Stmt] = []
    for stmt in block:
        match stmt:
            case Store(stream_offset=None):
                indices, value = tuple(map(index, stmt.indices)), change(stmt.value, ranges)
                flags = stmt.combiner, stmt.initial, stmt.prefetch
                result.append(Store(stmt.buffer, indices, value, *flags, atomic=stmt.atomic))
            case If():
                body, orelse = (map_expressions(arm, ranges, change) for arm in (stmt.body, stmt.orelse))
                result += branch(change(stmt.condition, ranges), body, orelse, stmt.remainder)
            case For():
                if body := map_expressions(stmt.body, enter(ranges, stmt), change):
                    result.append(replace(stmt, body=body, limits=tuple(map(index, stmt.limits))))
            case Let():
                value, start = change(stmt.value, ranges), stmt.start and change(stmt.start, ranges)
                if body := map_expressions(stmt.body, enter(ranges, stmt), change):
                    result.append(replace(stmt, value=value, start=start, body=body))
            case _:
                result.append(any_statement(stmt, ranges_inside(ranges, stmt)))
    return tuple(result)


def map_stores(block: Block, change: Callable[[Store], Store]) -> Block:
    """Apply `change` to every `Store`, at any depth."""
    return tuple(
        change(stmt) if isinstance(stmt, Store) else map_blocks(stmt, partial(map_stores, change=change))
        for stmt in block
    )


def substitute(
    block: Block, values: Mapping[str, Index], ranges: Ranges, on_load: Callable[[Load], Expr] | None = None
) -> Block:
    """Substitute `values` for variables throughout the block, and simplify it.

    If `on_load` is given, each load is replaced by what it returns for that load.
    """
    return map_expressions(block, ranges, lambda expr, known: Simplifier(values, known, on_load)(expr))


def branch(condition: Expr, body: Block, orelse: Block = (), remainder: bool = False) -> Block:
    """Build an `If`, folding away a constant condition or an empty first arm."""
    if isinstance(condition, Const):
        return body if condition.value else orelse
    if body:
        return (If(condition, body, orelse, remainder),)
    return (If(negate(condition), orelse),) if orelse else ()


def guarded(guards: list[Expr], *body: Stmt) -> Block:
    """Wrap `body` in an `If` on all the guards, marked as the bounds check of a partial tile."""
    return branch(conjunction(guards), body, remainder=True)


def split_global_allocations(block: Block) -> tuple[Block, Block]:
    """Return the block's own allocations of global buffers, and its other statements."""
    found = tuple(stmt for stmt in block if isinstance(stmt, Allocate) and stmt.buffer.scope == "global")
    return found, tuple(stmt for stmt in block if stmt not in found)


def bind(lets: Sequence[Let], block: Block) -> Block:
    """Wrap the block in the given `Let` bindings, each from the first statement that uses its variable.

    Allocations stay outside the bindings, where the passes that place buffers look for them.
    """
    for let in reversed(lets):
        uses = (
            any(let.var in variables(x) for y in statements((stmt,)) for x in expressions(y))
            for stmt in block
        )
        if (first := next((place for place, used in enumerate(uses) if used), None)) is not None:
            allocations = tuple(stmt for stmt in block[first:] if isinstance(stmt, Allocate))
            body = tuple(stmt for stmt in block[first:] if not isinstance(stmt, Allocate))
            block = (*block[:first], *allocations, replace(let, body=body))
    return block


def scoped(block: Block, ranges: Ranges) -> Iterator[tuple[Stmt, Ranges]]:
    """Yield every statement with the ranges of its enclosing loops."""
    for stmt in block:
        yield stmt, ranges
        for inner in blocks(stmt):
            yield from scoped(inner, ranges_inside(ranges, stmt))


def loads_in(stmt: Stmt) -> list[Load]:
    return [load for expr in expressions(stmt) for load in loads(expr)]


def buffers_read(block: Block) -> set[str]:
    return {load.tensor for stmt in statements(block) for load in loads_in(stmt)}


def buffers_written(block: Block) -> set[str]:
    return {element.buffer for stmt in statements(block) for element in writes(stmt)}


def does_nothing(block: Block) -> bool:
    return all(isinstance(stmt, Allocate) for stmt in block)


def unrolled_size(block: Block) -> int:
    """Return the code size of a block: its number of stores and other writes, after unrolling."""
    total = 0
    for stmt in block:
        if isinstance(stmt, Store) or writes(stmt):
            total += 1
        copies = stmt.extent if isinstance(stmt, For) and stmt.kind == UNROLL else 1
        total += copies * sum(map(unrolled_size, blocks(stmt)))
    return total


def may_guard_access(condition: Expr) -> bool:
    """Return whether the condition depends on indices, and so may be what keeps an access in bounds."""
    if isinstance(condition, Index) or (condition.dtype == BOOL and not loads(condition)):
        return True
    return not isinstance(condition, Load) and any(map(may_guard_access, operands(condition)))


def shifted(indices: tuple[Expr, ...], origin: tuple[Index, ...]) -> tuple[Index, ...]:
    """Convert a tensor's indices to those of a buffer that holds the region starting at `origin`."""
    pairs = zip(as_indices(indices), origin, strict=True)
    return tuple(affine.add(index, start, -1) for index, start in pairs)


def as_indices(indices: tuple[Expr, ...]) -> tuple[Index, ...]:
    """Assert that a load's indices are all affine, and return them with the static type `Index`."""
    narrowed = tuple(index for index in indices if isinstance(index, Index))
    assert len(narrowed) == len(indices)
    return narrowed


def flat_index(access: Load | Store | Element, buffer: Buffer) -> Index:
    """Return the offset of the access from the start of its buffer, in elements."""
    if not any(extent.terms for extent in buffer.dynamic_shape[1:]):
        return bound_index(access, buffer)
    # Each term gets its own product with a run-time stride, so that the product can leave the inner loops.
    parts: list[tuple[Index, int]] = []
    stride, factor = affine.constant(1), 1
    for index, extent in zip(as_indices(access.indices)[::-1], buffer.extents[::-1], strict=True):
        parts += [(_times(affine.variable(term), stride), weight * factor) for term, weight in index.terms]
        parts.append((stride, index.offset * factor))
        stride, factor = (
            (_times(extent, stride), factor) if extent.terms else (stride, factor * extent.offset)
        )
    return affine.combine(parts)


def _times(index: Index, stride: Index) -> Index:
    return affine.opaque(Binary("mul", index, stride, INDEX)) if stride.terms else index


def bound_index(access: Load | Store | Element, buffer: Buffer) -> Index:
    """Return an access's flat offset, with each run-time dimension of the buffer taken at its upper bound.

    Heuristics use it to find strides. `flat_index` gives the true offset.
    """
    return affine.flatten(as_indices(access.indices), buffer.strides)


def uses_sizes(block: Block, buffers: Mapping[str, Buffer], sizes: Ranges) -> bool:
    """Return whether what the block does depends on a run-time size."""
    if not sizes:
        return False
    named = (variables(expr) for stmt in statements(block) for expr in expressions(stmt))
    accessed = (buffers[name] for name in buffers_read(block) | buffers_written(block))
    return any(names & sizes.keys() for names in named) or any(each.dynamic_shape for each in accessed)
