"""What an operator must compute, by NumPy alone: in float64, or exactly for integers.

It shares no code with lowering. `values` gives each operation its meaning and `rounding` its error bound;
`pointwise` evaluates an expression on one tile of a stage; `sums` adds terms up, through BLAS where they are
products; `envelope` bounds other large reductions cheaply; `stages` goes through the tiles.
"""

from pipeline.language.reference.rounding import Bounded
from pipeline.language.reference.stages import bounded_reference, reference

__all__ = ["Bounded", "bounded_reference", "reference"]
