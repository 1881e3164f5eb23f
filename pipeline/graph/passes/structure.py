"""Classifies a stage as a view, a padding, a product and so on, from its expression alone."""

from collections.abc import Mapping

from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, loads, walk
from pipeline.graph.dims import bounds
from pipeline.graph.passes.indices import is_index, linear, position_of
from pipeline.graph.passes.program import Program, Tensor


def is_elementwise(tensor: Tensor) -> bool:
    return tensor.body is not None and not tensor.combiner


def is_view(tensor: Tensor) -> bool:
    """Return whether the stage is a reshape, a transpose, a slice or a broadcast."""
    body = tensor.body
    return not tensor.combiner and isinstance(body, Load) and all(map(is_index, body.indices))


def is_padding(tensor: Tensor) -> bool:
    """Return whether the stage only surrounds one tensor with a constant."""

    def moves(expr: Expr | None) -> bool:
        match expr:
            case Select(condition, a, b):
                return not loads(condition) and moves(a) and moves(b)
            case Cast(a):
                return moves(a)
        return isinstance(expr, Const | Load)

    chooses = tensor.body is not None and any(isinstance(node, Select) for node in walk(tensor.body))
    large = [load for load in tensor.loads if load.indices]  # The constant may be a scalar tensor.
    return is_elementwise(tensor) and len(large) == 1 and moves(tensor.body) and chooses


def factors_of(tensor: Tensor) -> tuple[Expr, Expr] | None:
    """Return the two multiplied operands if the stage is a sum of products, such as a matmul, or else None.

    A condition may leave terms out, as in a transposed convolution.
    """
    match tensor.body:
        case Binary("mul", a, b) | Select(_, Binary("mul", a, b), Const(0)) if tensor.combiner == "sum":
            return (a, b) if loads(a) and loads(b) and set(loads(a)) != set(loads(b)) else None
    return None


def is_heavy(tensor: Tensor) -> bool:
    """Return whether the stage is a sum of products, or reduces overlapping windows as pooling may.

    A kernel is formed around each such stage.
    """
    if not tensor.combiner:
        return False
    indices = filter(is_index, (index for load in tensor.loads for index in load.indices))
    return bool(factors_of(tensor)) or any(_overlaps(index, tensor) for index in indices)


def _overlaps(index: Expr, tensor: Tensor) -> bool:
    """Return whether neighbouring outputs read overlapping windows through this index, as in `X[i + r]`."""
    terms, rank = linear(index, tensor.extents).terms, len(tensor.shape)
    steps = {
        at: abs(bounds(step)[1]) for term, step in terms.items() if (at := position_of(term)) is not None
    }
    spans = [(step, step * bounds(tensor.extents[at])[1]) for at, step in steps.items() if at >= rank]
    return any(step <= own < span for at, own in steps.items() if at < rank for step, span in spans)


def is_constant_expr(expr: Expr, tensors: Mapping[str, Tensor]) -> bool:
    return all(tensors[load.tensor].is_constant for load in loads(expr))


def weights_of(tensor: Tensor, tensors: Mapping[str, Tensor]) -> Expr | None:
    """Return the constant operand (the weights) of a matmul or a convolution, or None if it has none."""
    return next((x for x in factors_of(tensor) or () if is_constant_expr(x, tensors)), None)


def epilogue_of(program: Program, name: str) -> str | None:
    """Return the element-wise stage that can be fused after the reduction `name`, or None.

    It must be the reduction's only reader, and read each result exactly once.
    """
    tensor, readers = program.tensors[name], program.readers[name]
    if tensor.value or len(readers) != 1 or not is_elementwise(reader := program.tensors[readers[0]]):
        return None
    reads = [load for load in reader.loads if load.tensor == name]
    if len(reads) != 1 or len(reader.shape) != len(tensor.shape):
        return None
    own = set(zip(reader.point, reader.shape, strict=True))
    return readers[0] if set(zip(reads[0].indices, tensor.shape, strict=True)) == own else None
