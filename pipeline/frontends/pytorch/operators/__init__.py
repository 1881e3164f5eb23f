"""The converters of ATen operators. Importing a module registers its converters."""

from pipeline.frontends.pytorch.operators import (  # noqa: F401
    indexing,
    layers,
    pointwise,
    reductions,
    tensors,
    transformers,
)
from pipeline.frontends.pytorch.table import CONVERTERS

__all__ = ["CONVERTERS"]
