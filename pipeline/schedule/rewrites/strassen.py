"""One level of Strassen's algorithm, as a rewrite: seven half-size matrix products in place of eight.

Each operand is cut into four quadrants. The seven products become one batched product over the axis `m`:

    C.left[m, i, k] = A[first quadrant of m] + sign of m * A[second quadrant of m]    and C.right from B
    C.products[m, i, j] = sum(C.left[m, i, k] * C.right[m, k, j] for k in range(K // 2))
    C[i, j] = a signed sum of the two or four products that the quadrant of (i, j) needs

The quadrants are chosen in the indices, so every stage is an ordinary loop that the usual rules schedule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from pipeline.base.dtypes import INDEX, is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Const, Expr, Var, loads, variables
from pipeline.language.bounds import can_fail
from pipeline.language.editing import load_of
from pipeline.language.linear.forms import integer, number, position, selected
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.structure import substituted

# The terms of each sum, as (sign, position). An operand's quadrants are numbered row by row, from 0 to 3.
_Sums = Sequence[Sequence[tuple[int, int]]]
_LEFT: _Sums = [
    [(1, 0), (1, 3)], [(1, 2), (1, 3)], [(1, 0)], [(1, 3)], [(1, 0), (1, 1)], [(1, 2), (-1, 0)],
    [(1, 1), (-1, 3)],
]  # fmt: skip
_RIGHT: _Sums = [
    [(1, 0), (1, 3)], [(1, 0)], [(1, 1), (-1, 3)], [(1, 2), (-1, 0)], [(1, 3)], [(1, 0), (1, 1)],
    [(1, 2), (1, 3)],
]  # fmt: skip
_RESULT: _Sums = [
    [(1, 0), (1, 3), (-1, 4), (1, 6)], [(1, 2), (1, 4)], [(1, 1), (1, 3)], [(1, 0), (-1, 1), (1, 2), (1, 5)],
]  # fmt: skip


@dataclass(frozen=True)
class MatrixProduct:
    """The sum of `left[row, summed] * right[summed, column]`. Either operand may use further axes."""

    left: Expr
    right: Expr
    row: Axis
    column: Axis
    summed: Axis


def find_product(stage: Stage) -> MatrixProduct | None:
    """Return the stage as a floating-point matrix product whose three extents are fixed and even, or None."""
    body = stage.body
    is_product = type(stage) is Stage and stage.combiner == "sum" and len(stage.reduce_axes) == 1
    if not (is_product and isinstance(body, Binary) and body.op == "mul" and is_float(body.dtype)):
        return None
    left, right = variables(body.a), variables(body.b)
    rows, columns = ([x for x in stage.axes if x.name in own] for own in (left - right, right - left))
    if not rows or not columns or stage.reduce_axes[0].name not in left & right or can_fail(body):
        return None
    row, column = (max(axes, key=lambda axis: axis.extent) for axes in (rows, columns))
    if any(axis.limit or axis.extent % 2 for axis in (row, column, *stage.reduce_axes)):
        return None
    return MatrixProduct(body.a, body.b, row, column, stage.reduce_axes[0])


def split_into_seven(op: Operator, stage: Stage) -> Operator:
    if not (found := find_product(stage)):
        raise Illegal(f"'{stage.name}' is not a floating-point matrix product with fixed, even extents.")
    half = {x: Axis(x.name, x.extent // 2) for x in (found.row, found.column, found.summed)}
    part = Axis(f"{found.summed.name}.product", len(_LEFT))

    def operand(purpose: str, value: Expr, sums: _Sums, first: Axis, second: Axis) -> Stage:
        terms = []
        for sign, quadrant in _terms(sums, Var(part.name), value.dtype):
            offsets = {
                first: integer("floordiv", quadrant, number(2)),
                second: integer("mod", quadrant, number(2)),
            }
            moved = {x.name: position(offset, half[x].extent, Var(x.name)) for x, offset in offsets.items()}
            terms.append((sign, substituted(value, moved)))
        axes = [half.get(x, x) for x in _in_stored_order(value, stage.axes + stage.reduce_axes)]
        return Stage(f"{stage.name}.{purpose}", (*axes[:-1], part, axes[-1]), _signed_sum(terms), value.dtype)

    left = operand("left", found.left, _LEFT, found.row, found.summed)
    right = operand("right", found.right, _RIGHT, found.summed, found.column)
    term = Binary("mul", load_of(left), load_of(right), stage.body.dtype)
    axes = (part, *(half.get(x, x) for x in stage.axes))
    products = Stage(f"{stage.name}.products", axes, term, term.dtype, (half[found.summed],), "sum")
    lower, later = (
        integer("floordiv", Var(x.name), number(half[x].extent)) for x in (found.row, found.column)
    )
    within = {x.name: integer("mod", Var(x.name), number(half[x].extent)) for x in (found.row, found.column)}
    chosen = _terms(_RESULT, position(lower, 2, later), term.dtype)
    value = _signed_sum(
        [(sign, substituted(load_of(products), {**within, part.name: x})) for sign, x in chosen]
    )
    new = [left, right, products, replace(stage, body=value, reduce_axes=(), combiner=None)]
    if taken := [each.name for each in new[:-1] if each.name in op.tensors]:
        raise Illegal(f"there is a stage '{taken[0]}' already.")
    return replace(op, stages=tuple(x for each in op.stages for x in (new if each is stage else [each])))


def _terms(sums: _Sums, index: Expr, dtype: str) -> list[tuple[Expr, Expr]]:
    """Return the sign and the position of each term of `sums[index]`. A missing term has the sign 0."""
    longest = max(map(len, sums))
    padded = [[*terms, *[(0, terms[0][1])] * (longest - len(terms))] for terms in sums]
    return [
        (
            selected(index, [Const(float(sign), dtype) for sign, _ in column]),
            selected(index, [Const(place, INDEX) for _, place in column]),
        )
        for column in zip(*padded, strict=True)
    ]


def _signed_sum(terms: Sequence[tuple[Expr, Expr]]) -> Expr:
    """Add up terms that are given with their signs. The first sign is always 1."""
    (_, first), *rest = terms
    signed = (Binary("mul", sign, term, term.dtype) for sign, term in rest)
    return reduce(lambda a, b: Binary("add", a, b, a.dtype), signed, first)


def _in_stored_order(value: Expr, axes: Sequence[Axis]) -> list[Axis]:
    """Return the axes that an operand uses, in the order in which they index its largest load."""
    widest = max(loads(value), key=lambda load: len(variables(load)), default=None)
    places = {
        name: d for d, index in enumerate(widest.indices if widest else ()) for name in variables(index)
    }
    return sorted((x for x in axes if x.name in variables(value)), key=lambda x: places.get(x.name, -1))
