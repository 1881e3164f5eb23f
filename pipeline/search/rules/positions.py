"""The rule that makes `argmax` and `argmin` search only one chunk of a long row."""

import math

from pipeline.base.expr import loads, variables
from pipeline.schedule.rewrites.positions import find_extreme
from pipeline.schedule.steps import SearchByChunks
from pipeline.search.rules.draft import Draft

_LENGTHS = (128, 256, 512, 1024, 2048)
_FEWEST_CHUNKS = 4
_FOLD_COST = 4  # Combining a chunk's vectors into one value costs as much as searching this many terms.


def chunk_searches(draft: Draft) -> None:
    """Offer chunks for each search for an extreme along contiguous rows. The length 0 means no chunks."""
    for stage in draft.operator.stages:
        if stage.combiner != "min" or not (found := find_extreme(draft.operator, stage)):
            continue
        (axis,) = stage.reduce_axes
        is_strided = any(axis.name in variables(x) for load in loads(found[1]) for x in load.indices[:-1])
        lengths = [length for length in _LENGTHS if length * _FEWEST_CHUNKS <= axis.extent]
        if lengths and not is_strided and f"{found[0].name}.chunks" not in draft.operator.tensors:
            default = min(lengths, key=lambda x: abs(math.log(x * x / (axis.extent * _FOLD_COST))))
            if length := draft.choose(f"{stage.name}.chunk", [0, *lengths], default):
                draft.add(SearchByChunks(stage.name, length))
