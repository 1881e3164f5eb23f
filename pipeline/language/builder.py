"""Builds an operator in Python, for definitions whose rank or structure depends on their arguments.

    builder = OperatorBuilder("gemm")
    a, b = builder.input("A", (64, 32)), builder.input("B", (32, 48))
    def dot(i, j):
        return reduce("sum", {"k": 32}, lambda k: a[i, k] * b[k, j])
    operator = builder.build(builder.stage("C", {"i": 64, "j": 48}, dot))

A `Term` holds a syntax tree of the operator language, and `build` hands the text to the parser. Types, bounds
proofs and error messages are therefore exactly those of an operator file.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.language.loader import parse_operator
from pipeline.language.operator import Operator


def _infix(op: ast.operator) -> tuple[Callable[[Term, Operand], Term], Callable[[Term, Operand], Term]]:
    """Return the two methods, such as `__add__` and `__radd__`, that overload an operator on terms."""
    return (
        lambda self, other: Term(ast.BinOp(self.node, op, _node(other))),
        lambda self, other: Term(ast.BinOp(_node(other), op, self.node)),
    )


def _comparison(op: ast.cmpop) -> Callable[[Term, Any], Any]:
    return lambda self, other: Term(ast.Compare(self.node, [op], [_node(other)]))


@dataclass(frozen=True, eq=False)
class Term:
    """A symbolic tensor, axis or expression for `OperatorBuilder`. `a[i, k] * 2` builds another term."""

    node: ast.expr

    __add__, __radd__ = _infix(ast.Add())
    __sub__, __rsub__ = _infix(ast.Sub())
    __mul__, __rmul__ = _infix(ast.Mult())
    __truediv__, __rtruediv__ = _infix(ast.Div())
    __floordiv__, __rfloordiv__ = _infix(ast.FloorDiv())
    __mod__, __rmod__ = _infix(ast.Mod())
    __pow__, __rpow__ = _infix(ast.Pow())
    __and__, __rand__ = _infix(ast.BitAnd())
    __or__, __ror__ = _infix(ast.BitOr())
    __xor__, __rxor__ = _infix(ast.BitXor())
    __lshift__, __rlshift__ = _infix(ast.LShift())
    __rshift__, __rrshift__ = _infix(ast.RShift())
    __lt__, __le__, __eq__ = _comparison(ast.Lt()), _comparison(ast.LtE()), _comparison(ast.Eq())
    __gt__, __ge__, __ne__ = _comparison(ast.Gt()), _comparison(ast.GtE()), _comparison(ast.NotEq())

    def __neg__(self) -> Term:
        return Term(ast.UnaryOp(ast.USub(), self.node))

    def __invert__(self) -> Term:
        return Term(ast.UnaryOp(ast.Invert(), self.node))

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> Term:
        index = ast.Tuple(list(map(_node, indices))) if isinstance(indices, tuple) else _node(indices)
        return Term(ast.Subscript(self.node, index))

    def __bool__(self) -> bool:
        raise TypeError(f"'{self}' has no value until the kernel runs. Use where() or all_of().")

    def __str__(self) -> str:
        return ast.unparse(self.node)


class Printed:
    """A marker base class for objects that can be operands of a `Term`, such as a graph's dimensions.

    The object's `str` must be an expression in the operator language.
    """


Operand = Term | Printed | int | float


def as_term(operand: Operand) -> Term:
    return Term(_node(operand))


def _node(operand: Operand) -> ast.expr:
    if isinstance(operand, Term):
        return operand.node
    if isinstance(operand, int) and operand >= 0:
        return ast.Constant(operand)
    return ast.parse(str(operand), mode="eval").body


def call(function: str, *arguments: Operand) -> Term:
    """Build a call of a built-in function, such as "exp" or "max", or a cast such as "int32"."""
    return Term(ast.Call(ast.Name(function), list(map(_node, arguments)), []))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Term:
    """Build `if_true if condition else if_false`. Only the selected arm's accesses need to be in bounds."""
    return Term(ast.IfExp(_node(condition), _node(if_true), _node(if_false)))


def all_of(*conditions: Operand) -> Term:
    """Join conditions with a short-circuit `and`, so that each one guards the accesses in the later ones."""
    return Term(ast.BoolOp(ast.And(), [_node(condition) for condition in conditions or (True,)]))


def reduce(
    combiner: str,
    axes: Mapping[str, Operand],
    term: Callable[..., Operand],
    condition: Callable[..., Operand] | None = None,
) -> Term:
    """Build a reduction of `term(*axes)`, where `combiner` is "sum", "prod", "max" or "min".

    `axes` maps each reduction axis to its extent. Only the points where `condition(*axes)` holds are
    included.
    """
    loops = [
        ast.comprehension(ast.Name(name), call("range", size).node, [], 0) for name, size in axes.items()
    ]
    if condition:
        loops[-1].ifs.append(_node(condition(*map(_name, axes))))
    return call(combiner, Term(ast.GeneratorExp(_node(term(*map(_name, axes))), loops)))


def _name(name: str) -> Term:
    return Term(ast.Name(name))


class OperatorBuilder:
    """Collects the inputs and the stages of one operator, in order."""

    def __init__(self, name: str, dtype: str = "float32") -> None:
        self._name, self._dtype = name, dtype
        self._shape: dict[str, int] = {}
        self._dynamic: dict[str, list[int]] = {}
        self._inputs: dict[str, dict[str, Any]] = {}
        self._statements: list[str] = []

    def size(self, name: str, low: int, high: int, typical: int | None = None) -> Term:
        """Declare a run-time size that ranges from `low` to `high`.

        Tuning uses `typical`, by default `high`.
        """
        self._shape[name], self._dynamic[name] = high if typical is None else typical, [low, high]
        return _name(name)

    def input(self, name: str, shape: Sequence[Operand | str], **options: Any) -> Term:
        """Declare the next input tensor. `options` are its keys in an operator file, such as `dtype`."""
        if name in self._inputs:
            raise ValueError(f"The operator '{self._name}' already has an input '{name}'.")
        self._inputs[name] = {
            "shape": [dim if isinstance(dim, int) else str(dim) for dim in shape],
            **options,
        }
        return _name(name)

    def stage(self, name: str, axes: Mapping[str, Operand | str], value: Callable[..., Operand]) -> Term:
        """Define a tensor whose elements are `value(*axes)`. `axes` maps axis names to extents."""
        head = ", ".join(f"{axis}:{extent}" for axis, extent in axes.items())
        self._statements.append(f"{name}[{head or '()'}] = {value(*map(_name, axes))}\n")
        return _name(name)

    def definition(self, *outputs: Term, inplace: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Return the operator built so far as plain data, with the keys of an operator's YAML file."""
        definition = {"dtype": self._dtype, "inputs": self._inputs, "compute": "".join(self._statements)}
        sizes = {"shape": self._shape, "dynamic": self._dynamic}
        return {**definition, **sizes, "outputs": list(map(str, outputs)), "inplace": inplace}

    def build(self, *outputs: Term, inplace: Mapping[str, str] | None = None) -> Operator:
        """Parse and check the operator. `inplace` maps an output to the input that it may overwrite."""
        return parse_operator(self.definition(*outputs, inplace=inplace), self._name)
