"""GPU passes that remove or hoist the bounds guards of partial tiles, to keep inner loops branch-free."""

from dataclasses import replace
from functools import partial

from pipeline.base.affine import Ranges
from pipeline.base.expr import Expr, Load, conjunction, conjuncts, loads, variables
from pipeline.language.bounds import can_fail
from pipeline.lowering.gpu.kernel import Kernel
from pipeline.lowering.ir import Block, For, If, Stmt, Store
from pipeline.lowering.ir.simplify import inside
from pipeline.lowering.ir.traversal import as_indices, branch, guarded, map_blocks, ranges_inside


def relax_guards(kernel: Kernel) -> Block:
    """Remove partial tiles' bounds guards from accumulator updates whose loads are in bounds anyway.

    The extra points beyond the tensor's edge are computed but never stored.
    """

    def exists(load: Load, ranges: Ranges) -> bool:
        return not inside(as_indices(load.indices), kernel.buffers[load.tensor].extents, ranges)

    def is_spatial(guard: Expr, reducing: set[str]) -> bool:
        """Return whether a guard concerns only the spatial loops.

        A guard on sizes alone may belong to a reduction whose extent is 0 or 1.
        """
        return not variables(guard) & reducing and not variables(guard) <= kernel.size_ranges.keys()

    def harmless(store: Store, ranges: Ranges) -> bool:
        if kernel.buffers[store.buffer].scope != "register" or can_fail(store.value):
            return False
        return bool(store.combiner or store.initial) and all(exists(x, ranges) for x in loads(store.value))

    def visit(block: Block, ranges: Ranges, reducing: set[str]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case If(condition, (Store() as store,), (), True) if harmless(store, ranges):
                    result += guarded(
                        [guard for guard in conjuncts(condition) if not is_spatial(guard, reducing)], store
                    )
                case _:
                    inner = reducing | {stmt.var} if isinstance(stmt, For) and stmt.reduces else reducing
                    known = ranges_inside(ranges, stmt)
                    result.append(map_blocks(stmt, partial(visit, ranges=known, reducing=inner)))
        return tuple(result)

    return visit(kernel.body, kernel.size_ranges, set())


def hoist_guards(block: Block) -> Block:
    """Hoist loop-invariant conditions: `for i: if a and b(i): ...` becomes `if a: for i: if b(i): ...`."""
    result: list[Stmt] = []
    for stmt in block:
        match stmt := map_blocks(stmt, hoist_guards):
            case If(outer, (If(inner, body, ()),), ()):
                result.append(If(conjunction(conjuncts(outer) + conjuncts(inner)), body))
            case For(body=(If(condition, body, ()),)):
                varying = [guard for guard in conjuncts(condition) if stmt.var in variables(guard)]
                invariant = [guard for guard in conjuncts(condition) if guard not in varying]
                result += branch(
                    conjunction(invariant), (replace(stmt, body=branch(conjunction(varying), body)),)
                )
            case _:
                result.append(stmt)
    return tuple(result)
