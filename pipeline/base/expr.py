"""The expression nodes that operators and loop nests share.

    Expr = Const | Var | Load | Binary | Unary | Cast | Select | Checked    written by the front end
         | Index | Constraint                                              normal forms, made by lowering

Every conversion is an explicit `Cast`, so the operands of a `Binary` have one type, and so do the arms of a
`Select`. No arithmetic is done in a half-precision type or in `bool`. Indices are `int64`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pipeline.base.dtypes import BOOL, INDEX

COMPARISONS = ("lt", "le", "eq", "ne")


@dataclass(frozen=True, slots=True)
class Const:
    value: int | float
    dtype: str

    def __eq__(self, other: object) -> bool:
        """Compare two constants. Unlike in Python, 0.0 and -0.0 differ, as one cannot replace the other."""
        return (
            isinstance(other, Const)
            and self.value == other.value
            and self.dtype == other.dtype
            and (self.value != 0 or math.copysign(1, self.value) == math.copysign(1, other.value))
        )


@dataclass(frozen=True, slots=True)
class Var:
    name: str
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Load:
    tensor: str
    indices: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True, slots=True)
class Binary:
    """An operation on two values of one type.

    `op` is one of `add sub mul div floordiv mod min max`, one of the `COMPARISONS`, `and`, `or`, or a key of
    `functions.BUILTINS`. `div` takes floats. `floordiv` and `mod` round towards minus infinity. `min` and
    `max` propagate NaN. `and` and `or` short-circuit, so `a` guards the loads and divisions in `b`.
    """

    op: str
    a: Expr
    b: Expr
    dtype: str


@dataclass(frozen=True, slots=True)
class Unary:
    """An operation on one value. `op` is `neg`, `abs`, `not`, or a key of `functions.BUILTINS`.

    A CUDA kernel may also have `exp2`, which is the hardware's power of two.
    """

    op: str
    a: Expr
    dtype: str


@dataclass(frozen=True, slots=True)
class Cast:
    """The conversion of `a` to the type `dtype`. It rounds at most once.

    An integer wraps to a narrower integer type. A float truncates and saturates to an integer type, and NaN
    gives 0. A conversion to `bool` compares with 0.
    """

    a: Expr
    dtype: str


@dataclass(frozen=True, slots=True)
class Select:
    """The conditional `a if condition else b`. Only the selected arm's loads and divisions take effect."""

    condition: Expr
    a: Expr
    b: Expr
    dtype: str


@dataclass(frozen=True, slots=True)
class Checked:
    """The data-dependent index `a`, with a run-time bounds check: an error unless `0 <= a < extent`."""

    a: Expr
    extent: int
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Atom:
    """An opaque, non-affine term of an affine `Index`, such as `i // 3` or `i % 3`."""

    key: str
    expr: Expr = field(compare=False)
    variables: frozenset[str] = field(compare=False)
    reads_data: bool = field(compare=False)

    def __str__(self) -> str:
        return self.key


@dataclass(frozen=True, slots=True)
class Index:
    """The affine form `sum(term * coefficient) + offset`. Terms are sorted, and no coefficient is 0."""

    terms: tuple[tuple[str | Atom, int], ...]
    offset: int
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Constraint:
    """The affine condition `index >= 0`, or `index == 0` if `equality` is set. The index contains no load."""

    index: Index
    equality: bool = False
    dtype: str = BOOL


Expr = Const | Var | Load | Binary | Unary | Cast | Select | Checked | Index | Constraint

TRUE = Const(1, BOOL)
FALSE = Const(0, BOOL)


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Index():
            return tuple(term.expr for term, _ in expr.terms if not isinstance(term, str))
        case Load():
            return expr.indices
        case Binary():
            return expr.a, expr.b
        case Unary() | Cast() | Checked():
            return (expr.a,)
        case Select():
            return expr.condition, expr.a, expr.b
        case Constraint():
            return (expr.index,)
    return ()


def map_operands(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Return a copy of the node with `change` applied to each direct operand.

    The affine nodes `Index` and `Constraint` are returned unchanged.
    """
    match expr:
        case Load():
            return Load(expr.tensor, tuple(map(change, expr.indices)), expr.dtype)
        case Binary():
            return Binary(expr.op, change(expr.a), change(expr.b), expr.dtype)
        case Unary():
            return Unary(expr.op, change(expr.a), expr.dtype)
        case Cast():
            return Cast(change(expr.a), expr.dtype)
        case Checked():
            return Checked(change(expr.a), expr.extent)
        case Select():
            return Select(change(expr.condition), change(expr.a), change(expr.b), expr.dtype)
    return expr


def walk(expr: Expr) -> Iterator[Expr]:
    """Yield every node of the tree, parents first and from left to right."""
    stack = [expr]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(operands(node)[::-1])


def height(expr: Expr) -> int:
    return 1 + max(map(height, operands(expr)), default=0)


def loads(expr: Expr) -> list[Load]:
    return [node for node in walk(expr) if isinstance(node, Load)]


def variables(expr: Expr) -> set[str]:
    if isinstance(expr, Var):
        return {expr.name}
    found: set[str] = set()
    if isinstance(expr, Index):
        for term, _ in expr.terms:
            found.update((term,) if isinstance(term, str) else term.variables)
    else:
        for operand in operands(expr):
            found |= variables(operand)
    return found


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Binary) and condition.op == "and":
        return conjuncts(condition.a) + conjuncts(condition.b)
    return [] if condition == TRUE else [condition]


def conjunction(conditions: list[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = condition if result is TRUE else Binary("and", result, condition, BOOL)
    return result
