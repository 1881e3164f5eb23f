"""Collects a function's *sites*, from which features are computed: each store with its loops and accesses."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base.dtypes import is_float
from pipeline.base.expr import (
    COMPARISONS,
    Binary,
    Constraint,
    Expr,
    Index,
    Load,
    Select,
    Unary,
    loads,
    operands,
)
from pipeline.base.strides import find_strides
from pipeline.lowering.ir import Allocate, Block, Buffer, For, If, PrimFunc, Store, blocks
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.passes.typical import at_typical_bounds

_KINDS = {
    **dict.fromkeys(("add", "sub", "neg", "sum"), "addsub"),
    **dict.fromkeys(("mul", "prod"), "mul"),
    **dict.fromkeys(("div", "floordiv", "mod"), "divmod"),
    **dict.fromkeys(("min", "max", *COMPARISONS), "cmp"),
}


@dataclass(frozen=True, slots=True)
class Access:
    """One load from or store to a buffer.

    `strides` maps each loop in the indices to its stride in elements.
    """

    buffer: Buffer
    indices: tuple[Index, ...]
    strides: dict[str, int]


@dataclass(frozen=True, slots=True)
class Site:
    """One store statement, with its enclosing loops, its memory accesses and its operation counts.

    `loops` has the outermost first. `accesses` has the store, and then the loads from left to right.
    """

    store: Store
    loops: tuple[For, ...]
    accesses: tuple[Access, ...]
    operations: Counter[str]  # the counts for one execution, keyed by the per-store features' names
    iterations: int
    allocations: int  # how often the written buffer is allocated

    @property
    def work(self) -> int:
        return self.iterations * (self.operations.total() + len(self.accesses))


def find_sites(func: PrimFunc) -> list[Site]:
    """Return a `Site` for each store statement, in program order, skipping the code for partial tiles."""
    if not isinstance(func, PrimFunc):
        raise TypeError(f"Expected a PrimFunc, as pipeline.lower(...) gives, not {func!r:.60}.")
    func = at_typical_bounds(func)
    sites: list[Site] = []
    allocations: dict[str, int] = {}

    def visit(block: Block, loops: tuple[For, ...], iterations: int) -> None:
        for stmt in block:
            if isinstance(stmt, For):
                visit(stmt.body, (*loops, stmt), iterations * stmt.extent)
            elif isinstance(stmt, If):
                # The second arm of a branch on data is a rare slow path, such as recomputing a NaN.
                first_only = stmt.remainder or bool(loads(stmt.condition))
                visit(stmt.body if first_only else stmt.body + stmt.orelse, loops, iterations)
            elif isinstance(stmt, Allocate):
                allocations[stmt.buffer.name] = iterations
            elif isinstance(stmt, Store):
                accesses, operations = _examine(stmt, func.buffers)
                allocated = allocations.get(stmt.buffer, 1)
                sites.append(Site(stmt, loops, accesses, operations, iterations, allocated))
            else:
                for inner in blocks(stmt):
                    visit(inner, loops, iterations)

    visit(func.body, (), 1)
    return sites


def signed_log(value: float) -> float:
    return math.copysign(math.log2(abs(value) + 1), value)


def signed_logs(values: Any) -> NDArray[np.float64]:
    array = np.asarray(values, np.float64)
    return np.asarray(np.copysign(np.log2(np.abs(array) + 1), array))


def _examine(store: Store, buffers: dict[str, Buffer]) -> tuple[tuple[Access, ...], Counter[str]]:
    written = _access(buffers[store.buffer], store.indices)
    accesses = [written]
    operations: Counter[str] = Counter()
    pending: list[Expr] = [store.value]
    if store.combiner:
        accesses.append(written)
        operations[_operation(store.combiner, store.value.dtype)] += 1
        pending += store.indices
    while pending:
        node = pending.pop()
        if isinstance(node, Index):
            summands = len(node.terms) + (1 if node.offset else 0)
            operations["int_addsub"] += max(0, summands - 1)
            operations["int_mul"] += sum(1 for _, coefficient in node.terms if abs(coefficient) != 1)
        elif isinstance(node, Load):
            accesses.append(_access(buffers[node.tensor], as_indices(node.indices)))
        elif isinstance(node, Binary | Unary):
            operations[_operation(node.op, node.a.dtype)] += 1
        elif isinstance(node, Select):
            operations["select_op"] += 1
        elif isinstance(node, Constraint):
            operations["int_cmp"] += 1
            node = Constraint(Index(node.index.terms, 0))  # the offset is the comparison's other side
        pending += operands(node)[::-1]
    return tuple(accesses), operations


def _operation(op: str, dtype: str) -> str:
    if op in ("and", "or", "not"):
        return "bool_op"
    return f"{'float' if is_float(dtype) else 'int'}_{_KINDS.get(op, 'mathfunc')}"


def _access(buffer: Buffer, indices: tuple[Index, ...]) -> Access:
    """Return the `Access` record of `buffer[indices]`, with its stride along each loop.

    A loop that moves the access only now and then, as through `x // c`, is given the stride 1.
    """
    strides = find_strides(indices, buffer.shape)
    return Access(buffer, indices, {name: abs(stride.usual) or 1 for name, stride in strides.items()})
