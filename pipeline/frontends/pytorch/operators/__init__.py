"""The converters of ATen operators. Importing a module registers its converters."""

from pipeline.frontends.pytorch.operators import indexing, layers, pointwise, reductions, tensors  # noqa: F401
from pipeline.frontends.pytorch.table import CONVERTERS

__all__ = ["CONVERTERS"]
