"""Recognises nodes that are pure reshapes. Such a node need not run: its output aliases its input.

    Y[i, j, k] = X[i, 8 * j + k]       is one, if X has 8 * J columns
    Y[i, j] = X[j, i]                  is one only if a dimension is 1

The proof is algebra on symbolic dimensions, so it holds at every run-time size.
"""

import operator
from collections.abc import Callable, Mapping, Sequence

from pipeline.base.expr import Binary, Const, Expr, Load, Var
from pipeline.graph.dims import Dim, Size, maximum, minimum, product, symbol
from pipeline.graph.graph import Node
from pipeline.language.operator import dimensions

_OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": minimum,
    "max": maximum,
}


def is_reshape(node: Node) -> bool:
    op = node.operator
    stage = op.stages[0]
    if len(op.stages) != 1 or len(op.inputs) != 1 or stage.combiner or not isinstance(stage.body, Load):
        return False
    if stage.dtype != op.inputs[0].dtype or product(node.inputs[0].shape) != product(node.outputs[0].shape):
        return False
    axes = {axis.name: symbol(Size(axis.name, 0, axis.extent - 1, 0)) for axis in stage.axes}
    names = {size.name: symbol(size) for size in op.sizes} | axes
    try:
        source, result = ([_as_dim(each, names) for each in dimensions(x)] for x in (op.inputs[0], stage))
        position = _flatten(list(axes.values()), result)
        indices = [_as_dim(index, names) for index in stage.body.indices]
        return _flatten(indices, source) == position or indices == _unflatten(position, source)
    except (LookupError, ZeroDivisionError):  # An index is not plain arithmetic, or a divisor may be zero.
        return False


def _flatten(indices: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    position: Dim = 0
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index
    return position


def _unflatten(position: Dim, shape: Sequence[Dim]) -> list[Dim]:
    digits = [position // product(shape[axis + 1 :]) for axis in range(len(shape))]
    return [digit % shape[axis] if axis else digit for axis, digit in enumerate(digits)]


def _as_dim(expr: Expr, names: Mapping[str, Dim]) -> Dim:
    match expr:
        case Const(value):
            return int(value)
        case Var(name):
            return names[name]
        case Binary(operation, a, b):
            return _OPERATIONS[operation](_as_dim(a, names), _as_dim(b, names))
    raise LookupError(expr)
