"""Helpers that build and take apart an operator's expression trees, for recognising scatters and scans."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import Binary, Cast, Const, Expr, Select, Unary, Var, conjunction, variables
from pipeline.language.operator import Axis, identity


def filtered(conditions: Iterable[Expr], term: Expr, combiner: str | None) -> Select:
    return Select(conjunction(list(conditions)), term, identity(combiner or "", term.dtype), term.dtype)


def number(value: int) -> Const:
    return Const(value, INDEX)


def compare(op: str, a: Expr, b: Expr) -> Expr:
    return Binary(op, a, b, BOOL)


def integer(op: str, a: Expr, b: Expr) -> Expr:
    return Binary(op, a, b, INDEX)


def plus(index: Expr, offset: int) -> Expr:
    return integer("add", index, number(offset)) if offset else index


def selected(index: Expr, values: Sequence[Expr]) -> Expr:
    """Return `values[index]`, as a chain of conditionals."""
    result = values[-1]
    for place in reversed(range(len(values) - 1)):
        result = Select(compare("le", index, number(place)), values[place], result, result.dtype)
    return result


def position(outer: Expr, stride: int, inner: Expr) -> Expr:
    """Return `outer * stride + inner`, the index of element `inner` in block number `outer`."""
    return integer("add", integer("mul", outer, number(stride)), inner)


def as_index(expr: Expr) -> Expr:
    return expr if expr.dtype == INDEX else Cast(expr, INDEX)


def names(axes: Iterable[Axis]) -> set[str]:
    return {axis.name for axis in axes}


def mentioned(expressions: Iterable[Expr]) -> set[str]:
    return set().union(*map(variables, expressions))


def fresh(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True)
class Linear:
    """An `int64` expression as a linear combination, `sum(part * weight) + offset`, modulo 2**64."""

    weights: dict[Expr, int]
    offset: int = 0

    @staticmethod
    def of(expr: Expr, minus: Expr | None = None) -> "Linear":
        weights: Counter[Expr] = Counter()
        pending, offset = [(expr, 1), (minus or number(0), -1)], 0
        while pending:
            part, weight = pending.pop()
            match part:
                case Const(value):
                    offset += int(value) * weight
                case Binary("add" | "sub" as op, a, b):
                    pending += (a, weight), (b, weight if op == "add" else -weight)
                case Binary("mul", Const(factor), a) | Binary("mul", a, Const(factor)):
                    pending.append((a, weight * int(factor)))
                case Unary("neg", a):
                    pending.append((a, -weight))
                case _:
                    weights[part] += weight
        return Linear({part: weight for part, weight in weights.items() if weight}, offset)

    def weight(self, name: str) -> int:
        """Return the coefficient of the variable `name`, or 0 if it also occurs in a non-linear part."""
        others = (part for part in self.weights if part != Var(name))
        return 0 if name in mentioned(others) else self.weights.get(Var(name), 0)

    def without(self, *removed: str) -> "Linear":
        gone = set(map(Var, removed))
        return Linear({part: x for part, x in self.weights.items() if part not in gone}, self.offset)

    def times(self, factor: int) -> "Linear":
        return Linear({part: x * factor for part, x in self.weights.items()}, self.offset * factor)

    @property
    def expr(self) -> Expr:
        total: Expr | None = None
        for part, weight in self.weights.items():
            scaled = part if weight == 1 else integer("mul", part, number(weight))
            total = integer("add", total, scaled) if total else scaled
        return plus(total, self.offset) if total else number(self.offset)
