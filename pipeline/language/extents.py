"""Parses the parts of an operator that do not depend on tensor data: constants, assertions and extents.

A run-time size is an `int64` variable with a known range. It is weakly typed, like a literal. A named
constant that depends on a size is kept as an expression, which is substituted wherever the name is used.
"""

import ast
import math
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.base import affine, limits
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, INDEX, is_float, itemsize
from pipeline.base.expr import Binary, Const, Expr, Var, loads, variables, walk
from pipeline.language import arithmetic
from pipeline.language.arithmetic import Typed, Value
from pipeline.language.expressions import Reader
from pipeline.language.folding import Number
from pipeline.language.inequalities import contradictory
from pipeline.language.operator import Size, size_ranges
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.source import Refusal, Source
from pipeline.language.symbolic import simplified

Extent = tuple[int, Expr | None]  # a static upper bound, and the limit if the bound is not exact

_FORMS = "A statement is 'name = expr' for a constant, or 'T[i:EXTENT, ...] = expr' for a stage."
# A condition is tested at every combination of sizes only if combinations times operations is within this
# limit.
_MOST_WORK = 1 << 24
# The runtime evaluates an argument's extents at every call, and knows only these operations.
_EXTENT_OPERATIONS = ("add", "sub", "mul", "floordiv", "mod", "min", "max", "neg")


def read_constants(
    source: Source, statements: list[ast.stmt], shape: Mapping[str, Number], sizes: Sequence[Size] = ()
) -> dict[str, Value]:
    """Evaluate an operator's `name = expr` statements and check its assertions.

    Return all named constants, including the parameters in `shape`.
    """
    constants: dict[str, Value] = dict(shape)
    constants |= {size.name: Typed(Var(size.name), INDEX, weak=True) for size in sizes}
    reader = ExtentReader(source, constants, sizes)
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name) as target], value):
                if name in constants or name == "inf":
                    raise source.error(target, f"'{name}' is already defined. Choose another name.")
                if len(constants) >= limits.CONSTANTS:
                    raise source.error(target, f"This is past the limit of {limits.CONSTANTS:,} constants.")
                constants[name] = reader.value(value)
            case ast.Assign([ast.Subscript(ast.Name())]):
                pass
            case ast.Assert(test, None):
                reader.require(test, reader.test(test), "The shape does not meet this condition")
            case ast.AugAssign():
                raise source.error(
                    statement, "A stage is defined once. Accumulate with sum(... for k in range(K))."
                )
            case _:
                raise source.error(statement, _FORMS)
    return constants


def numbers_at(constants: Mapping[str, Value], sizes: Mapping[str, int]) -> dict[str, Number]:
    """Evaluate an operator's named constants, given a value for each run-time size."""
    evaluator = Evaluator({}, {name: range(value, value + 1) for name, value in sizes.items()}, bounded=False)
    return {
        name: evaluator.unchecked(value.expr).item() if isinstance(value, Typed) else value
        for name, value in constants.items()
    }


def extent_of(count: Expr, ranges: Ranges) -> Extent:
    """Return a static upper bound on the trip count `count`, and its run-time expression (None if constant).

    A count that is never positive gives the bound 1 and the expression 0.
    """
    count = simplified(count)
    low, high = affine.bounds(count, ranges)
    if high <= 0:
        return 1, Const(0, INDEX)
    if low == high:
        return high, None
    return high, count


def check_size(name: str, shape: tuple[int, ...], dtype: str) -> None:
    if len(shape) > limits.AXES:
        raise Refusal(f"'{name}' is past the limit of {limits.AXES} axes.")
    if math.prod(shape) * itemsize(dtype) > limits.TENSOR_BYTES:
        limit = f"{limits.TENSOR_BYTES >> 30} GiB"
        raise Refusal(f"'{name}' of shape {list(shape)} is past the limit on a tensor's memory, {limit}.")


class ExtentReader(Reader):
    """An expression parser that also handles run-time sizes, and reads tensor extents and assertions."""

    def __init__(self, source: Source, constants: Mapping[str, Value], sizes: Sequence[Size]) -> None:
        super().__init__(source, constants)
        self.sizes = sizes
        self.size_ranges = size_ranges(sizes)

    def axis_ranges(self) -> Ranges:
        return self.size_ranges

    def cast(self, value: Value, dtype: str) -> Value:
        """Apply a cast inside a constant expression.

        The cast rounds the value, which remains weakly typed, like a literal.
        """
        if not isinstance(value, Typed):
            return super().cast(value, dtype)
        weak_type = BOOL if dtype == BOOL else "float64" if is_float(dtype) else INDEX
        return Typed(arithmetic.cast(arithmetic.cast(value, dtype), weak_type).expr, weak_type, weak=True)

    def depends_on_sizes_alone(self, value: Value) -> bool:
        if not isinstance(value, Typed):
            return True
        return not loads(value.expr) and variables(value.expr) <= self.size_ranges.keys()

    def extent(self, node: ast.expr) -> Extent:
        """Parse a tensor dimension into a static upper bound and a run-time extent (None if constant)."""
        value = self.value(node)
        if not self.depends_on_sizes_alone(value):
            raise self.source.error(node, "An extent is made of constants and dynamic sizes.")
        if not isinstance(value, Typed):
            if (extent := self.integer(node)) < 0:
                problem = f"An extent cannot be negative, but this is {extent}. Check the shape."
                raise self.source.error(node, problem)
            return (extent, None) if extent else (1, Const(0, INDEX))
        if not all(map(_may_be_in_extent, walk(value.expr))):
            problem = "An extent that varies is an integer made with + - * // % min and max alone."
            raise self.source.error(node, problem)
        for part in walk(value.expr):
            if isinstance(part, Binary) and part.op in ("floordiv", "mod"):
                self.require(node, arithmetic.truth(Typed(part.b, INDEX)), "This divides by zero")
        if max(map(abs, affine.bounds(value.expr, self.size_ranges))) >= limits.INDEX_MAGNITUDE:
            raise self.source.error(node, "This extent can pass the limit on arithmetic on sizes, 2**62.")
        self.require(node, arithmetic.compare("le", 0, value), "This extent is negative")
        return extent_of(value.expr, self.size_ranges)

    def require(self, node: ast.expr, condition: Value, problem: str) -> None:
        """Raise the error `problem` at `node`, unless `condition` holds for all run-time sizes."""
        failure = arithmetic.negation(condition)
        if not isinstance(failure, Typed):
            if failure:
                raise self.source.error(node, f"{problem}.")
            return
        if contradictory([failure.expr], self.size_ranges, self.size_ranges.keys()):
            return
        used = {s.name: range(s.low, s.high + 1) for s in self.sizes if s.name in variables(failure.expr)}
        advice = "Change the range in 'dynamic'."
        if math.prod(map(len, used.values())) * sum(1 for _ in walk(failure.expr)) > _MOST_WORK:
            raise self.source.error(node, f"{problem} at some sizes, as far as can be proved. {advice}")
        for position in np.argwhere(Evaluator({}, used, bounded=False).unchecked(failure.expr))[:1]:
            where = ", ".join(f"{name} = {used[name][at]}" for name, at in zip(used, position, strict=False))
            raise self.source.error(node, f"{problem} where {where}. {advice}")


def _may_be_in_extent(node: Expr) -> bool:
    is_known = isinstance(node, Const | Var) or getattr(node, "op", None) in _EXTENT_OPERATIONS
    return is_known and node.dtype == INDEX
