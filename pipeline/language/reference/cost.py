"""Estimates how long the NumPy reference takes, which decides how a large operator is checked."""

import math

from pipeline.base.expr import variables
from pipeline.language.contraction import in_cheapest_order
from pipeline.language.linear import Sweep, linearized
from pipeline.language.operator import Operator, Stage
from pipeline.language.reference.sums import REGROUPED_FROM, contraction
from pipeline.language.reference.sweeps import LINEAR_FROM
from pipeline.language.typical import with_mean_rows

# The unit of cost is one element of an elementwise stage with its error bound.
# Each constant below says how many elements or terms of its kind take as long as one unit.
_COPIED_ELEMENTS = 4
_REDUCED_TERMS = 2
_BLAS_TERMS = 200


def reference_cost(op: Operator) -> float:
    """Estimate the cost of `bounded_reference(op)`. The unit is one element of an element-wise stage."""
    inputs = sum(math.prod(tensor.shape) for tensor in op.inputs)
    linear = linearized(in_cheapest_order(op, REGROUPED_FROM), LINEAR_FROM)
    return inputs / _COPIED_ELEMENTS + sum(
        _stage_cost(with_mean_rows(stage, linear)) for stage in linear.stages
    )


def _stage_cost(stage: Stage) -> float:
    elements = math.prod(stage.shape)
    if not stage.combiner:
        return elements
    if isinstance(stage, Sweep):
        return elements + stage.iterations
    if not (product := contraction(stage)):
        return elements + stage.iterations / _REDUCED_TERMS
    extents = {axis.name: axis.extent for axis in stage.axes + stage.reduce_axes}
    matrices = sum(math.prod(extents[name] for name in variables(x)) for x in (product.left, product.right))
    return elements + matrices / _COPIED_ELEMENTS + stage.iterations / _BLAS_TERMS
