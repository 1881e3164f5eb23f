"""Keep the tests for a remainder out of a thread's innermost loops."""

from dataclasses import replace

from pipeline.base.affine import Ranges
from pipeline.base.expr import Load, conjunction, conjuncts, loads, variables
from pipeline.lowering.gpu.kernel import Kernel
from pipeline.lowering.ir import Block, For, If, Stmt, Store
from pipeline.lowering.ir.simplify import within
from pipeline.lowering.ir.traversal import as_indices, branch, can_fault, enter, guarded, map_blocks


def relax_guards(kernel: Kernel) -> Block:
    """Accumulate the points past the end of a tile too, where that is safe. They are never stored."""

    def inside(load: Load, ranges: Ranges) -> bool:
        dims = zip(as_indices(load.indices), kernel.buffers[load.tensor].shape, strict=True)
        return not any(within(index, extent, ranges) for index, extent in dims)

    def harmless(store: Store, ranges: Ranges) -> bool:
        if kernel.buffers[store.buffer].scope != "register" or can_fault(store.value):
            return False
        return bool(store.combiner or store.initial) and all(inside(x, ranges) for x in loads(store.value))

    def visit(block: Block, ranges: Ranges, reducing: set[str]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case For():
                    inner = reducing | {stmt.var} if stmt.reduces else reducing
                    result.append(replace(stmt, body=visit(stmt.body, enter(ranges, stmt), inner)))
                case If(condition, (Store() as store,), (), True) if harmless(store, ranges):
                    result += guarded(
                        [test for test in conjuncts(condition) if variables(test) & reducing], store
                    )
                case _:
                    result.append(stmt)
        return tuple(result)

    return visit(kernel.body, {}, set())


def hoist_guards(block: Block) -> Block:
    """`for i: if a and b(i): ...` becomes `if a: for i: if b(i): ...`."""
    result: list[Stmt] = []
    for stmt in block:
        match stmt := map_blocks(stmt, hoist_guards):
            case If(outer, (If(inner, body, ()),), ()):
                result.append(If(conjunction(conjuncts(outer) + conjuncts(inner)), body))
            case For(body=(If(condition, body, ()),)):
                moving = [test for test in conjuncts(condition) if stmt.var in variables(test)]
                fixed = [test for test in conjuncts(condition) if test not in moving]
                result += branch(conjunction(fixed), (replace(stmt, body=branch(conjunction(moving), body)),))
            case _:
                result.append(stmt)
    return tuple(result)
