"""Store only the elements of an in-place output that change, and keep reads of its input safe.

    Out[t] = Cache[t] + X[t] if t < 4 else Cache[t]    ->    if t < 4: Out[t] = Out[t] + X[t]

Every other read of the input must come before the output's first store. Where a schedule does not allow that,
the runtime gives the kernel a snapshot of the input, so the result is right but the call is slower.
"""

from dataclasses import replace

from pipeline.base.dtypes import HALVES
from pipeline.base.expr import FALSE, TRUE, Cast, Expr, Load, Select
from pipeline.lowering.ir import Block, For, PrimFunc, Stmt, Store, Update, statements, writes
from pipeline.lowering.ir.simplify import logical, negate
from pipeline.lowering.ir.traversal import (
    branch,
    buffers_read,
    buffers_written,
    map_blocks,
    map_expressions,
    substitute,
)


def update_in_place(func: PrimFunc, pairs: tuple[tuple[str, str], ...]) -> PrimFunc:
    """Rewrite the function so that each in-place output stores only the elements that change.

    `pairs` holds the name of each in-place output with the name of its input.
    """
    body = func.body
    for output, source in pairs:
        if _is_stored_once(body, output):
            body = _skip_unchanged(body, output, source)
            body = map_expressions(
                body, func.ranges, lambda expr, _: expr
            )  # This drops loops that became empty.
            body = _after_readers(body, output, source)
    updates = (
        Update(output, source, snapshot=source in buffers_read(body[_first_writer(body, output) :]))
        for output, source in pairs
    )
    return replace(func, body=body, updates=tuple(updates))


def split_change(value: Expr, old: Load) -> tuple[Expr, Expr]:
    """Return the condition under which `value` may differ from the load `old`, and the value in that case.

    `X[t] if t < 4 else Old[t]` gives `t < 4` and `X[t]`.
    """
    match value:
        case Load() if value == old:
            return FALSE, value
        case Cast(a, dtype) if old.dtype in HALVES and {a.dtype, dtype} == {old.dtype, "float32"}:
            changes, new = split_change(a, old)
            return changes, Cast(new, dtype)
        case Select(condition, a, b):
            (a_changes, new_a), (b_changes, new_b) = split_change(a, old), split_change(b, old)
            if a_changes != TRUE or b_changes != TRUE:
                either = logical("and", condition, a_changes), logical("and", negate(condition), b_changes)
                if FALSE in (a_changes, b_changes):
                    return logical("or", *either), new_b if a_changes == FALSE else new_a
                return logical("or", *either), Select(condition, new_a, new_b, value.dtype)
    return TRUE, value


def _first_writer(body: Block, output: str) -> int:
    return next((place for place, stmt in enumerate(body) if output in buffers_written((stmt,))), len(body))


def _is_stored_once(body: Block, output: str) -> bool:
    """Return whether `body` stores each element of `output` at most once, and never a partial result."""
    writers = [stmt for stmt in statements(body) if any(each.buffer == output for each in writes(stmt))]
    nest = body[_first_writer(body, output) :][:1]
    reductions = tuple(stmt for stmt in statements(nest) if isinstance(stmt, For) and stmt.reduces)
    is_plain = len(writers) == 1 and isinstance(writers[0], Store) and not writers[0].combiner
    return is_plain and output not in buffers_read(nest) | buffers_written(reductions)


def _skip_unchanged(block: Block, output: str, source: str) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Store) and stmt.buffer == output:
            result += _store_if_changed(stmt, source)
        else:
            result.append(map_blocks(stmt, lambda inner: _skip_unchanged(inner, output, source)))
    return tuple(result)


def _store_if_changed(store: Store, source: str) -> Block:
    """Guard a store so that it is skipped where it would write the element's old value.

    The element's old value is read through the output, because GPU kernels assume distinct buffers.
    """
    old = Load(source, store.indices, store.value.dtype)
    changes, value = split_change(store.value, old)
    guarded = branch(changes, (replace(store, value=value),))
    return substitute(guarded, {}, {}, lambda x: replace(x, tensor=store.buffer) if x == old else x)


def _after_readers(body: Block, output: str, source: str) -> Block:
    """Move the loops that write the in-place `output` after all other readers of the input `source`.

    Nothing moves if the statements in between need the result of those loops.
    """
    writer = _first_writer(body, output)
    end = max((place + 1 for place, stmt in enumerate(body) if source in buffers_read((stmt,))), default=0)
    nest, passed = body[writer : writer + 1], body[writer + 1 : end]
    if not passed or buffers_written(nest) & buffers_read(passed):
        return body
    return body[:writer] + passed + nest + body[end:]
