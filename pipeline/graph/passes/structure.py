"""What kind of work a tensor does, judged from its expression alone."""

from collections.abc import Mapping

from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, loads
from pipeline.graph.passes.indices import axes_in, is_index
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

    large = [load for load in tensor.loads if load.indices]  # The constant may be a scalar tensor.
    return is_elementwise(tensor) and len(large) == 1 and moves(tensor.body) and not is_view(tensor)


def factors_of(tensor: Tensor) -> tuple[Expr, Expr] | None:
    """Return the two operands of a product, such as a matrix product or a convolution."""
    match tensor.body:
        case Binary("mul", a, b) if tensor.combiner == "sum" and loads(a) and loads(b):
            return (a, b) if set(loads(a)) != set(loads(b)) else None
    return None


def is_heavy(tensor: Tensor) -> bool:
    """Return whether the stage is a product or slides a window. Such a stage is the centre of a kernel."""
    if not tensor.combiner:
        return False
    moving = (axes_in(index) for load in tensor.loads for index in load.indices)
    rank = len(tensor.shape)
    return bool(factors_of(tensor)) or any(axes and min(axes) < rank <= max(axes) for axes in moving)


def is_constant_expr(expr: Expr, tensors: Mapping[str, Tensor]) -> bool:
    return all(tensors[load.tensor].is_constant for load in loads(expr))


def weights_of(tensor: Tensor, tensors: Mapping[str, Tensor]) -> Expr | None:
    """Return the operand of a product that reads only constants."""
    return next((x for x in factors_of(tensor) or () if is_constant_expr(x, tensors)), None)


def epilogue_of(program: Program, name: str) -> str | None:
    """Return the stage that can finish each element of a reduction while that is still in a register."""
    tensor, readers = program.tensors[name], program.readers[name]
    if tensor.value or len(readers) != 1 or not is_elementwise(reader := program.tensors[readers[0]]):
        return None
    reads = [load for load in reader.loads if load.tensor == name]
    if len(reads) != 1 or len(reader.shape) != len(tensor.shape):
        return None
    own = set(zip(reader.point, reader.shape, strict=True))
    return readers[0] if set(zip(reads[0].indices, tensor.shape, strict=True)) == own else None
