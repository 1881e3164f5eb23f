"""Choose the order in which each stage's axes lie in memory.

1. A stage that multiplies by constant weights stores the weights' axes last. The weights are packed, so
   vectors run along those axes. In a convolutional network this gives channels last.
2. Any other stage follows the largest tensor that it reads, so the order spreads through activations,
   residual sums, pools and norms.
3. A stage takes the order in which a later stage reads it, if both orders have the same innermost axis. That
   costs the writer nothing. Attention thus writes its heads side by side for the projection after it.

Graph inputs and outputs keep their order. The first and the last kernel convert as they read and write.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipeline.base.expr import Load
from pipeline.graph.dims import bounds
from pipeline.graph.passes.indices import axes_in, is_index, linear, position_of
from pipeline.graph.passes.program import Program, Reindexing, Tensor, regroup, reindexed, unused_name
from pipeline.graph.passes.structure import factors_of, is_view, weights_of


def choose_layouts(program: Program) -> Program:
    tensors: dict[str, Tensor] = {}
    changes: dict[str, Reindexing] = {}
    for name, tensor in program.tensors.items():
        tensor = reindexed({name: tensor}, changes)[name]
        if tensor.body:
            order, reducing = _natural_order(tensor, tensors)
            preferred = _preferred_order(program, name, order)
            if preferred != order and factors_of(tensor):
                # The product keeps its batch axes outermost, and a copy in its epilogue permutes them.
                inner = unused_name(f"{name}.product", program.tensors)
                changes[inner] = regroup(tensor, [[position] for position in order + reducing])
                tensors[inner] = reindexed({inner: tensor}, {inner: changes[inner]})[inner]
                copy = Load(inner, tuple(tensor.point[position] for position in order), tensor.dtype)
                tensor, reducing = replace(tensor, body=copy, reduce_shape=(), combiner=None), []
            if (axes := preferred + reducing) != sorted(axes):
                changes[name] = regroup(tensor, [[position] for position in axes])
                tensor = reindexed({name: tensor}, {name: changes[name]})[name]
        tensors[name] = tensor
    return program.with_tensors(tensors)


def _natural_order(tensor: Tensor, tensors: Mapping[str, Tensor]) -> tuple[list[int], list[int]]:
    """Choose the memory order of a stage's axes and the loop order of its reduction axes.

    Return both as lists of axis numbers, outermost first. They follow the largest tensor that the stage
    reads.
    """
    rank = len(tensor.shape)
    own, reducing = list(range(rank)), list(range(rank, len(tensor.extents)))

    def importance(load: Load) -> tuple[int, bool, int]:
        source = tensors[load.tensor]
        return len(axes_in(load)), source.body is not None, source.most_elements

    varying = [load for load in tensor.loads if not tensors[load.tensor].is_constant]
    guide = _axes_by_stride(max(varying, key=importance), tensor) if varying else []
    if weights := weights_of(tensor, tensors):
        own = sorted(_following(own, guide), key=axes_in(weights).__contains__)
    elif not factors_of(tensor) and not tensor.value:
        own = _following(own, guide)
    # A window's axes go outside the channels, so that its edges are tested less often.
    channels = {position_of(index) for load in varying for index in load.indices if weights}
    return own, sorted(_following(reducing, guide), key=channels.__contains__)


def _axes_by_stride(load: Load, reader: Tensor) -> list[int]:
    """Return the axes in the load's indices, from the largest stride to the smallest."""
    found: list[int] = []
    for index in filter(is_index, load.indices):
        terms = linear(index, reader.extents).terms
        for term in sorted(terms, key=lambda term: -abs(bounds(terms[term])[1])):
            found += sorted(axes_in(term))
    return list(dict.fromkeys(reversed(found)))[::-1]


def _following(axes: Sequence[int], guide: Sequence[int]) -> list[int]:
    """Reorder the axes that occur in `guide` to follow its order. The other axes keep their positions."""
    ordered = (position for position in guide if position in axes)
    return [next(ordered) if position in guide else position for position in axes]


def _preferred_order(program: Program, name: str, order: list[int]) -> list[int]:
    for reader in (program.tensors[other] for other in program.readers[name]):
        load = next(load for load in reader.loads if load.tensor == name)
        positions = [position for index in load.indices if (position := position_of(index)) is not None]
        if len(positions) < len(order):
            continue
        if reader.value and is_view(reader):
            preferred = sorted(order, key=positions.__getitem__)
        elif weights_of(reader, program.tensors):
            summed = [position >= len(reader.shape) for position in positions]
            preferred = sorted(order, key=summed.__getitem__)
        else:
            continue
        if preferred[-1:] == order[-1:]:
            return preferred
    return order
