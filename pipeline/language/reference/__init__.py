"""Computes what an operator must produce, with NumPy alone: in float64, or exactly for integers.

The reference shares no code with lowering, so that a compiler bug cannot hide in both.

    values, rounding     the meaning of each operation, and its error bound
    pointwise            the evaluation of an expression on one tile of a stage
    sums                 sums over a tile, through BLAS where the terms are products
    envelope             a cheaper error bound for other large reductions
    sweeps               scatters and running reductions, in linear time
    positions            the error bound of argmax and argmin
    ragged               the rows of a reduction with a bound from data, in groups of similar length
    tolerance            the further errors that a sum may have under fast math
    stages               the loop over stages and tiles
    cost                 an estimate of how long all this takes
    independent_axes, cropping    two ways to derive a smaller operator from one that would take too long
"""

from pipeline.language.reference.rounding import Bounded
from pipeline.language.reference.stages import bounded_reference, reference

__all__ = ["Bounded", "bounded_reference", "reference"]
