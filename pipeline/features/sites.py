"""What both families start from: each store with the loops round it, its accesses and its arithmetic."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base import affine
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
from pipeline.lowering.ir import Allocate, Block, Buffer, For, If, PrimFunc, Store, blocks

_KINDS = {
    **dict.fromkeys(("add", "sub", "neg", "sum"), "addsub"),
    **dict.fromkeys(("mul", "prod"), "mul"),
    **dict.fromkeys(("div", "floordiv", "mod"), "divmod"),
    **dict.fromkeys(("min", "max", *COMPARISONS), "cmp"),
}


@dataclass(frozen=True, slots=True)
class Access:
    """`strides` has the loops that the indices mention, each with its stride in the flattened index."""

    buffer: Buffer
    indices: tuple[Index, ...]
    strides: dict[str, int]


@dataclass(frozen=True, slots=True)
class Site:
    """`loops` go inward. The store is the first access, and the loads follow from left to right."""

    store: Store
    loops: tuple[For, ...]
    accesses: tuple[Access, ...]
    operations: Counter[str]  # of one execution, by the per-store features' names
    iterations: int
    allocations: int  # how often the written buffer is allocated

    @property
    def work(self) -> int:
        return self.iterations * (self.operations.total() + len(self.accesses))


def find_sites(func: PrimFunc) -> list[Site]:
    """The stores of the function's body, in program order. Tests for a remainder are looked through."""
    if not isinstance(func, PrimFunc):
        raise TypeError(f"Expected a PrimFunc, as pipeline.lower(...) gives, not {func!r:.60}.")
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
            operations["int_addsub"] += max(0, len(node.terms) + bool(node.offset) - 1)
            operations["int_mul"] += sum(abs(coefficient) != 1 for _, coefficient in node.terms)
        elif isinstance(node, Load):
            accesses.append(_access(buffers[node.tensor], node.indices))  # type: ignore[arg-type]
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
    steps: dict[str, int] = {}
    weight = 1
    for index, extent in zip(indices[::-1], buffer.shape[::-1], strict=True):
        _add_steps(steps, index, weight)
        weight *= extent
    return Access(buffer, indices, {name: abs(step) or 1 for name, step in steps.items()})


def _add_steps(steps: dict[str, int], index: Index, weight: int) -> None:
    """The usual step of each variable: `x % c` moves as `x` does, `x // c` seldom, and a gather by one."""
    for term, coefficient in index.terms:
        if isinstance(term, str):
            steps[term] = steps.get(term, 0) + coefficient * weight
            continue
        inner = dict.fromkeys(term.variables, 1)
        if parts := affine.division(term):
            op, dividend, divisor = parts
            inner = {}
            _add_steps(inner, dividend, 1)
            inner = {
                name: int(math.fmod(step, divisor)) if op == "mod" else int(step / divisor)
                for name, step in inner.items()
            }
        for name, step in inner.items():
            steps[name] = steps.get(name, 0) + step * coefficient * weight
