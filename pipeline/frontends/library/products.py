"""Matrix products and Einstein sums."""

import operator
from collections.abc import Sequence
from functools import reduce

from pipeline.base.dtypes import computed_in
from pipeline.frontends.library import movement
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import broadcast_index, broadcast_shape, require, require_equal
from pipeline.graph import Dim, Value
from pipeline.language.builder import Operand, Term, call

ZeroPoints = tuple[Value | None, Value | None]


class Factor:
    """One operand of a matmul or a convolution. A quantised one is read as `int32(q) - int32(zero_point)`."""

    def __init__(
        self, node: Definition, name: str, value: Value, quantized: bool, zero_point: Value | None
    ) -> None:
        self.tensor, self._quantized = node.input(name, value), quantized
        is_zero = zero_point is None or (zero_point.data is not None and not zero_point.data.any())
        self.zero_point = node.operand(f"{name}Zero", zero_point) if zero_point and not is_zero else None

    def __getitem__(self, index: tuple[Operand, ...]) -> Term:
        if not self._quantized:
            return self.tensor[index]
        element = call("int32", self.tensor[index])
        return element - call("int32", self.zero_point(index)) if self.zero_point else element


def matmul(
    g: GraphBuilder,
    a: Value,
    b: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    zero_points: ZeroPoints | None = None,
    unrounded: bool = False,
) -> Value:
    """Multiply as `numpy.matmul` does. With `unrounded`, half-precision operands give a `float32` result.

    If zero points are given, they broadcast against the operands, and the product is computed in `int32`.
    """
    require(a.rank and b.rank, "an operand is a scalar")
    a_axes, b_axes = slice(None, None, -1 if transpose_a else 1), slice(None, None, -1 if transpose_b else 1)
    *rows, depth = a.shape[-2:][a_axes]
    b_depth, *columns = b.shape[-2:][b_axes]
    require_equal(depth, b_depth, "the inner dimensions")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    shape, quantized = (*batch, *rows, *columns), zero_points is not None
    dtype = computed_in(a.dtype) if unrounded else a.dtype
    if depth == 0:
        return movement.full(g, shape, g.constant(0, "int32" if quantized else dtype))
    node, (a_zero, b_zero) = Definition(g, "matmul"), zero_points or (None, None)
    left, right = Factor(node, "A", a, quantized, a_zero), Factor(node, "B", b, quantized, b_zero)

    def element(*i: Term) -> Term:
        outer, row, column = i[: len(batch)], i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        in_a, in_b = broadcast_index(a.shape[:-2], outer), broadcast_index(b.shape[:-2], outer)

        def term(k: Term) -> Term:
            x, y = left[*in_a, *(*row, k)[a_axes]], right[*in_b, *(k, *column)[b_axes]]
            return (x if dtype == a.dtype else call(dtype, x)) * y

        return node.reduce("sum", [depth], term)

    return node.result(node.stage("Y", shape, element))


def einsum(g: GraphBuilder, equation: str, operands: Sequence[Value]) -> Value:
    """Compute an Einstein sum as `numpy.einsum` does, for an equation such as "...ij,...jk->...ik"."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    require(inputs.count(",") + 1 == len(operands), f"'{equation}' does not have {len(operands)} operands")
    labels = [_labels(text, value.rank) for text, value in zip(inputs.split(","), operands, strict=True)]
    extents: dict[str, Dim] = {}
    for own, value in zip(labels, operands, strict=True):
        for label, dim in zip(own, value.shape, strict=True):
            extents[label] = broadcast_shape([extents.get(label, 1)], [dim])[0]
    unnamed = sum(label.startswith(".") for label in extents)
    if not arrow:
        output = "..." + "".join(
            sorted(label for label in extents if label.isalpha() and inputs.count(label) == 1)
        )
    kept = _labels(output, len(output.replace("...", "")) + unnamed * ("..." in output))
    require(set(kept) <= set(extents), f"the result of '{equation}' has an axis that no operand has")
    summed = [label for label in extents if label not in kept]
    node = Definition(g, "einsum")
    tensors = [node.input(f"X{position}", value) for position, value in enumerate(operands)]

    def term(index: Sequence[Term]) -> Term:
        at = dict(zip(kept + summed, index, strict=True))
        reads = zip(tensors, labels, operands, strict=True)
        return reduce(
            operator.mul, [x[broadcast_index(value.shape, [at[k] for k in own])] for x, own, value in reads]
        )

    def element(*i: Term) -> Term:
        return node.reduce("sum", [extents[label] for label in summed], lambda *k: term(i + k))

    return node.result(node.stage("Y", [extents[label] for label in kept], element))


def _labels(text: str, rank: int) -> list[str]:
    """Return an einsum label for each axis. An ellipsis's axes are numbered from the right, to broadcast."""
    before, ellipsis, after = text.partition("...")
    unnamed = rank - len(before) - len(after)
    require(unnamed >= 0 if ellipsis else unnamed == 0, f"'{text}' does not fit a tensor of rank {rank}")
    return [*before, *(f".{k}" for k in reversed(range(unnamed))), *after]
