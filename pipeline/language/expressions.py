"""Converts an expression of the operator language from Python's AST to a constant or a typed expression.

`Reader` knows only constants. Its subclasses add run-time sizes (`extents.py`), and then axes, tensors and
reductions (`compute.py`).
"""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from typing import TypeVar

from pipeline.base import limits
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, DTYPES, is_float
from pipeline.base.errors import suggestion
from pipeline.base.expr import Expr, operands
from pipeline.base.functions import BUILTINS
from pipeline.base.powers import expand_reciprocal_power
from pipeline.language import arithmetic, calls
from pipeline.language.arithmetic import Typed, Value
from pipeline.language.folding import Number, checked
from pipeline.language.positions import POSITIONS
from pipeline.language.source import TOO_DEEP, Refusal, Source

Node = TypeVar("Node", bound=ast.expr)

REDUCTIONS = ("sum", "prod", "max", "min")
_ARITIES = {name: builtin.arity for name, builtin in BUILTINS.items() if not builtin.symbol}
_ARITIES |= dict.fromkeys(("abs", *DTYPES), 1)
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div",
    ast.FloorDiv: "floordiv", ast.Mod: "mod",
}  # fmt: skip
_BITWISE_OPERATORS: dict[type, str] = {
    ast.BitAnd: "bitand", ast.BitOr: "bitor", ast.BitXor: "bitxor",
    ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
_COMPARISONS: dict[type, str] = {
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "lt", ast.GtE: "le", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
_HINTS: dict[type, str] = {
    ast.MatMult: "Write the product as a sum over an index.",
    ast.Attribute: "Functions have plain names, such as exp(x).",
    ast.ListComp: "A reduction takes a generator: drop the square brackets.",
    ast.Slice: "Give each dimension one index.",
}
_SUMMARY = "It has arithmetic, comparisons, and, or, not, 'x if c else y', functions and reductions."


class Reader:
    def __init__(self, source: Source, constants: Mapping[str, Value]) -> None:
        self.source = source
        self.constants = constants
        self.guards: list[Expr] = []  # the conditions under which the current node is evaluated
        self._depth = 0
        self._measured: dict[int, tuple[int, int, Expr]] = {}  # keeps each node, so its id is not reused

    def value(self, node: ast.expr) -> Value:
        return self._located(node, self._read)

    def number(self, node: ast.expr, hint: str = "") -> Number:
        value = self.value(node)
        if isinstance(value, Typed):
            raise self.source.error(node, f"This must be a constant. {hint}".strip())
        return value

    def integer(self, node: ast.expr, hint: str = "") -> int:
        number = self.number(node, hint)
        if isinstance(number, float) and not (number.is_integer() and abs(number) < limits.INDEX_MAGNITUDE):
            raise self.source.error(node, f"This must be a whole number, but is {number}.")
        return int(number)

    def name(self, name: str) -> Value:
        if name in self.constants:
            value = self.constants[name]
            return value if isinstance(value, Typed) else checked(value)
        if name == "inf":
            return math.inf
        raise Refusal(f"Unknown name '{name}'.{suggestion(name, self.known_names())}")

    def known_names(self) -> list[str]:
        return list(self.constants)

    def axis_ranges(self) -> Ranges:
        """Return the least and the greatest value of each axis and run-time size in scope."""
        return {}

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
        """Parse `node` as a boolean condition. As in Python, a number is true if it is not zero."""
        if isinstance(node, ast.BoolOp):
            return self._located(node, partial(self._logical, read=self.test))
        return arithmetic.truth(self.value(node))

    def _located(self, node: Node, read: Callable[[Node], Value]) -> Value:
        """Return `read(node)`, enforcing the size limits and adding the source position to any error."""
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
            case ast.BinOp(a, op, b) if type(op) in _BITWISE_OPERATORS:
                return calls.bitwise(_BITWISE_OPERATORS[type(op)], self.value(a), self.value(b))
            case ast.BinOp(a, ast.Pow(), b):
                return calls.power(self.value(a), self.value(b), self.axis_ranges())
            case ast.UnaryOp(ast.Invert(), a):
                return calls.invert(self.value(a))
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
        raise Refusal(f"This is not part of the operator language. {_HINTS.get(type(culprit), _SUMMARY)}")

    def _logical(self, node: ast.BoolOp, read: Callable[[ast.expr], Value]) -> Value:
        op = "and" if isinstance(node.op, ast.And) else "or"
        result = read(node.values[0])
        for part in node.values[1:]:
            reads_next = arithmetic.truth(result) if op == "and" else arithmetic.negation(result)
            if not reads_next:
                break
            with self.assuming(reads_next):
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
            case [ast.GeneratorExp() as generator] if name in (*REDUCTIONS, *POSITIONS):
                return self.reduction(name, generator)
            case [_, _, *_] if name in ("max", "min"):
                values = map(self.value, arguments)
                return reduce(lambda a, b: self.limited(arithmetic.binary(name, a, b)), values)
            case [a] if name in DTYPES:
                return self.cast(self.value(a), name)
            case [a] if name == "abs":
                return arithmetic.unary(name, self.value(a))
            case _ if len(arguments) == _ARITIES.get(name):
                return self._builtin(name, [self.value(argument) for argument in arguments])
        if name in (*REDUCTIONS, *POSITIONS):
            two = "two values, or " if name in ("max", "min") else ""
            raise Refusal(f"'{name}' takes {two}one generator: {name}(X[k] for k in range(K)).")
        if name in _ARITIES:
            raise Refusal(f"'{name}' takes {'one argument' if _ARITIES[name] == 1 else 'two arguments'}.")
        hint = " Write a power as x ** y." if name in ("pow", "power") else ""
        known = (*REDUCTIONS, *POSITIONS, *_ARITIES)
        raise Refusal(f"Unknown function '{name}'.{hint or suggestion(name, known)}")

    def _builtin(self, name: str, values: list[Value]) -> Value:
        """Build a call of a built-in function, or for integers the formula that may replace it."""
        formula = BUILTINS[name].integers
        dtype, weak = arithmetic.promote(*values)
        if is_float(dtype) or formula in ("promoted", "native"):
            return calls.call(name, *values)
        result = _FormulaReader(formula, values).result()
        if not any(isinstance(value, Typed) for value in values):
            return result
        if arithmetic.type_of(result)[0] == BOOL:
            return arithmetic.cast(result, BOOL)
        return Typed(arithmetic.as_expr(result, dtype), dtype, weak)

    def limited(self, value: Value) -> Value:
        """Return the value unchanged, or raise `Refusal` if its expression tree is too deep or too large."""
        if isinstance(value, Typed):
            size, depth, _ = self._measure(value.expr)
            if depth > limits.EXPRESSION_DEPTH:
                raise Refusal(TOO_DEEP)
            if size > limits.EXPRESSION_NODES:
                limit = f"{limits.EXPRESSION_NODES:,} operations"
                raise Refusal(f"Fully expanded, this is past the limit of {limit}. Split it into stages.")
        return value

    def _measure(self, expr: Expr) -> tuple[int, int, Expr]:
        """Return the expression's node count and depth as a fully expanded tree, and `expr` itself."""
        if id(expr) not in self._measured:
            parts = [self._measure(operand) for operand in operands(expand_reciprocal_power(expr))]
            size, depth = sum(part[0] for part in parts), max((part[1] for part in parts), default=0)
            self._measured[id(expr)] = size + 1, depth + 1, expr
        return self._measured[id(expr)]


class _FormulaReader(Reader):
    """Parses the formula that replaces a built-in function on integers.

    Its operands are named `x` and `y`.
    """

    def __init__(self, formula: str, values: list[Value]) -> None:
        source, self._root = _parsed(formula)
        super().__init__(source, {})
        self._operands = dict(zip("xy", values, strict=False))

    def result(self) -> Value:
        return self.value(self._root)

    def name(self, name: str) -> Value:
        return self._operands[name]

    def _located(self, node: Node, read: Callable[[Node], Value]) -> Value:
        return read(node)  # An error is reported at the call, in the user's own text.


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[Source, ast.expr]:
    source = Source(text.strip(), "In the expression")
    return source, source.expression()


def evaluate(text: str, values: Mapping[str, Number]) -> Number:
    """Evaluate a scalar expression over named values. Any error in it raises `OperatorError`."""
    source, node = _parsed(text)
    return Reader(source, values).number(node)
