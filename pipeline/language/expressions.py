"""From Python's syntax tree to values. On its own the reader knows constants only; `compute` adds tensors."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from typing import TypeVar

from pipeline.base import limits
from pipeline.base.dtypes import BITS
from pipeline.base.errors import suggestion
from pipeline.base.expr import MATH_FUNCTIONS, Expr, operands
from pipeline.language import arithmetic
from pipeline.language.arithmetic import Typed, Value
from pipeline.language.folding import Number, checked
from pipeline.language.source import TOO_DEEP, Refusal, Source

Node = TypeVar("Node", bound=ast.expr)

REDUCTIONS = ("sum", "prod", "max", "min")
_FUNCTIONS = ("abs", *MATH_FUNCTIONS, *BITS)
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow",
}  # fmt: skip
_COMPARISONS: dict[type, str] = {
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "lt", ast.GtE: "le", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
_MENDS: dict[type, str] = {
    ast.BitXor: "Write a power as '**'.",
    ast.BitAnd: "Join conditions with 'and'; for low bits use '%'.",
    ast.BitOr: "Join conditions with 'or'.",
    ast.Invert: "Negate a condition with 'not'.",
    ast.LShift: "Multiply by a power of two.",
    ast.RShift: "Divide by a power of two with '//'.",
    ast.MatMult: "Write the product as a sum over an index.",
    ast.Attribute: "Functions have plain names, such as exp(x).",
    ast.ListComp: "A reduction takes a generator: drop the square brackets.",
    ast.Slice: "Give each dimension one index.",
}
_SUMMARY = "It has arithmetic, comparisons, and, or, not, 'x if c else y', functions and reductions."


class Reader:
    def __init__(self, source: Source, constants: Mapping[str, Number]) -> None:
        self.source = source
        self.constants = constants
        self.guards: list[Expr] = []  # what is known to hold where the current node is evaluated
        self._depth = 0
        self._measured: dict[int, tuple[int, int, Expr]] = {}  # holds the node, so that its id stays its own

    def value(self, node: ast.expr) -> Value:
        return self._located(node, self._read)

    def number(self, node: ast.expr, mend: str = "") -> Number:
        value = self.value(node)
        if isinstance(value, Typed):
            raise self.source.error(node, f"This must be a constant. {mend}".strip())
        return value

    def integer(self, node: ast.expr, mend: str = "") -> int:
        number = self.number(node, mend)
        if isinstance(number, float) and not (number.is_integer() and abs(number) < limits.INDEX_MAGNITUDE):
            raise self.source.error(node, f"This must be a whole number, but is {number}.")
        return int(number)

    def extent(self, node: ast.expr) -> int:
        extent = self.integer(node, "Extents are constants.")
        if extent < 1:
            raise self.source.error(
                node, f"An extent must be at least 1, but this is {extent}. Check the shape."
            )
        return extent

    def name(self, name: str) -> Value:
        if name in self.constants:
            return checked(self.constants[name])
        if name == "inf":
            return math.inf
        raise Refusal(f"Unknown name '{name}'.{suggestion(name, self.known_names())}")

    def known_names(self) -> list[str]:
        return list(self.constants)

    def access(self, node: ast.Subscript) -> Value:
        raise Refusal("A constant cannot read a tensor. A scalar stage is written T[()] = ...")

    def reduction(self, combiner: str, generator: ast.GeneratorExp) -> Value:
        raise Refusal("A constant cannot hold a reduction. A scalar stage is written T[()] = ...")

    def cast(self, value: Value, dtype: str) -> Value:
        assert not isinstance(value, Typed)
        return arithmetic.cast_number(value, dtype)

    @contextmanager
    def assuming(self, test: Value) -> Iterator[None]:
        count = len(self.guards)
        if isinstance(test, Typed):
            self.guards.append(arithmetic.as_condition(test))
        yield
        del self.guards[count:]

    def test(self, node: ast.expr) -> Value:
        """The node as a condition."""
        if isinstance(node, ast.BoolOp):
            return self._located(node, partial(self._logical, read=self.test))
        return arithmetic.truth(self.value(node))

    def _located(self, node: Node, read: Callable[[Node], Value]) -> Value:
        """Read a node within the limits, and give any refusal its position."""
        self._depth += 1
        try:
            if self._depth > limits.EXPRESSION_DEPTH:
                raise Refusal(TOO_DEEP)
            return self.limited(read(node))
        except Refusal as refusal:
            raise self.source.error(node, str(refusal)) from None
        finally:
            self._depth -= 1

    def _read(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return checked(constant)
            case ast.Name(name):
                return self.name(name)
            case ast.Subscript():
                return self.access(node)
            case ast.BinOp(a, op, b) if type(op) in _OPERATORS:
                return arithmetic.binary(_OPERATORS[type(op)], self.value(a), self.value(b))
            case ast.UnaryOp(ast.UAdd(), a):
                return self.value(a)
            case ast.UnaryOp(ast.USub(), a):
                return arithmetic.unary("neg", self.value(a))
            case ast.UnaryOp(ast.Not(), a):
                return arithmetic.negation(self.test(a))
            case ast.BoolOp():
                return self._logical(node, self.value)
            case ast.Compare(_, ops) if all(type(op) in _COMPARISONS for op in ops):
                return self._comparison(node)
            case ast.IfExp():
                return self._choice(node)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments)
            case ast.Call(ast.Name()):
                raise Refusal("Functions take no keyword arguments.")
        culprit = getattr(node, "op", getattr(node, "func", node))
        raise Refusal(f"This is not part of the operator language. {_MENDS.get(type(culprit), _SUMMARY)}")

    def _logical(self, node: ast.BoolOp, read: Callable[[ast.expr], Value]) -> Value:
        op = "and" if isinstance(node.op, ast.And) else "or"
        result = read(node.values[0])
        for part in node.values[1:]:
            goes_on = arithmetic.truth(result) if op == "and" else arithmetic.negation(result)
            if not goes_on:
                break
            with self.assuming(goes_on):
                result = self.limited(arithmetic.logical(op, result, read(part)))
        return result

    def _comparison(self, node: ast.Compare) -> Value:
        result: Value = True
        left = self.value(node.left)
        for op, operand in zip(node.ops, node.comparators, strict=True):
            with self.assuming(result):
                right = self.value(operand)
            a, b = (right, left) if isinstance(op, ast.Gt | ast.GtE) else (left, right)
            link = arithmetic.compare(_COMPARISONS[type(op)], a, b)
            result, left = self.limited(arithmetic.logical("and", result, link)), right
            if not result:
                break
        return result

    def _choice(self, node: ast.IfExp) -> Value:
        test = self.test(node.test)
        if not isinstance(test, Typed):
            return self.value(node.body if test else node.orelse)
        with self.assuming(test):
            a = self.value(node.body)
        with self.assuming(arithmetic.negation(test)):
            b = self.value(node.orelse)
        return arithmetic.select(test, a, b)

    def _call(self, name: str, arguments: list[ast.expr]) -> Value:
        match arguments:
            case [ast.GeneratorExp() as generator] if name in REDUCTIONS:
                return self.reduction(name, generator)
            case [_, _, *_] if name in ("max", "min"):
                values = map(self.value, arguments)
                return reduce(lambda a, b: self.limited(arithmetic.binary(name, a, b)), values)
            case [a] if name in BITS:
                return self.cast(self.value(a), name)
            case [a] if name in _FUNCTIONS:
                return arithmetic.unary(name, self.value(a))
        if name in REDUCTIONS:
            two = "two values, or " if name in ("max", "min") else ""
            raise Refusal(f"'{name}' takes {two}one generator: {name}(X[k] for k in range(K)).")
        if name in _FUNCTIONS:
            raise Refusal(f"'{name}' takes one argument.")
        raise Refusal(f"Unknown function '{name}'.{suggestion(name, (*REDUCTIONS, *_FUNCTIONS))}")

    def limited(self, value: Value) -> Value:
        if isinstance(value, Typed):
            size, depth, _ = self._measure(value.expr)
            if depth > limits.EXPRESSION_DEPTH:
                raise Refusal(TOO_DEEP)
            if size > limits.EXPRESSION_NODES:
                limit = f"{limits.EXPRESSION_NODES:,} operations"
                raise Refusal(f"Written out, this is past the limit of {limit}. Split it into stages.")
        return value

    def _measure(self, expr: Expr) -> tuple[int, int, Expr]:
        """Size and depth as a tree, in time that does not grow when parts are shared."""
        if id(expr) not in self._measured:
            parts = [self._measure(operand) for operand in operands(expr)]
            size, depth = sum(part[0] for part in parts), max((part[1] for part in parts), default=0)
            self._measured[id(expr)] = size + 1, depth + 1, expr
        return self._measured[id(expr)]


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[Source, ast.expr]:
    source = Source(text.strip(), "In the expression")
    return source, source.expression()


def evaluate(text: str, values: Mapping[str, Number]) -> Number:
    """A scalar expression over named values. Raises OperatorError, for a division by zero too."""
    source, node = _parsed(text)
    return Reader(source, values).number(node)
