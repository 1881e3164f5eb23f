"""Network layers, with the parameters that libraries use. Each layer generates its operator definition."""

from collections.abc import Iterator

from pipeline.language import Operator, parameters
from pipeline.models.layers.activation import Activation
from pipeline.models.layers.conv import Conv
from pipeline.models.layers.matmul import MatMul
from pipeline.models.layers.pool import Pool
from pipeline.models.layers.rows import LayerNorm, Softmax
from pipeline.models.layers.window import WindowAxis

__all__ = ["Activation", "Conv", "Layer", "LayerNorm", "MatMul", "Pool", "Softmax", "WindowAxis", "guesses"]

Layer = Conv | MatMul | Pool | Softmax | LayerNorm


def guesses(op: Operator) -> Iterator[Layer]:
    """Yield the layers that could have generated an operator with these parameters.

    The caller compares each candidate's definition with the operator, to find the one that matches.
    """
    values = parameters(op)
    for kind in (Conv, MatMul, Pool, Softmax, LayerNorm):
        if all(name in values for name in kind.required_parameters):
            yield from kind.guesses(values, len(op.inputs))
