"""The layers of a network, as libraries describe them. Each writes its own operator definition."""

from collections.abc import Iterator
from contextlib import suppress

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
    """The layers whose definitions have this operator's parameters. Its structure tells which it is."""
    values = parameters(op)
    for kind in (Conv, MatMul, Pool, Softmax, LayerNorm):
        with suppress(KeyError):
            yield from kind.guesses(values, len(op.inputs))
