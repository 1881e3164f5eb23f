"""The CPU rules for Winograd's algorithm. `choice` offers the rewrite, and `loops` schedules its stages."""

from pipeline.search.rules.winograd.choice import use_winograd
from pipeline.search.rules.winograd.loops import tile_winograd

__all__ = ["tile_winograd", "use_winograd"]
