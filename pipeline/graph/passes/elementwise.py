"""Join chains of element-wise stages into one expression.

An activation that is spelt out in several nodes becomes one stage with the same formula, which then is the
epilogue of the product before it:

    H[i] = P[i] + B[i];  S[i] = 1 / (1 + exp(-H[i]));  Y[i] = H[i] * S[i]
        ->    Y[i] = (P[i] + B[i]) * (1 / (1 + exp(-(P[i] + B[i]))))

The back end computes a repeated part once. A stage with several readers is inlined only if it is nearly free,
or if it widens a narrow tensor, which is then all that is kept in memory.
"""

from collections.abc import Mapping

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import height, walk
from pipeline.graph.dims import at_most, product
from pipeline.graph.passes.indices import axes_in
from pipeline.graph.passes.inlining import inline
from pipeline.graph.passes.program import Program, Tensor
from pipeline.graph.passes.structure import factors_of, is_elementwise, is_heavy, is_padding
from pipeline.search.cost.operations import count_instructions

# One stage stays well within the limits of the operator language.
_MOST_NODES, _MOST_DEPTH, _MOST_READS = 1000, 48, 24
_NEARLY_FREE = 2  # instructions
_CHEAP = 4


def join_elementwise(program: Program) -> Program:
    """Inline element-wise stages into their element-wise readers, where that is profitable.

    Consumers are visited first. When a value feeds two branches that meet again, both branches are thus
    merged into one reader before the value itself is considered.
    """
    tensors = dict(program.tensors)
    readers = {name: set(found) for name, found in program.readers.items()}
    for name in reversed(list(tensors)):
        stage = tensors[name]
        if not is_elementwise(stage) or stage.value:
            continue
        for other in sorted(readers[name]):
            if _pays(name, tensors[other], len(readers[name]), tensors):
                joined = inline(tensors[other], {name: stage}, tensors)
                if _fits(joined):
                    tensors[other] = joined
                    for read in stage.reads:
                        readers[read].add(other)
        if all(name not in tensors[other].reads for other in readers[name]):
            for read in stage.reads:
                readers[read].discard(name)
    return program.with_tensors(tensors)


def _pays(name: str, reader: Tensor, reader_count: int, tensors: Mapping[str, Tensor]) -> bool:
    stage = tensors[name]
    assert stage.body
    if is_padding(reader) and not reader.value:
        return False
    if _decodes(stage, tensors):
        return True
    if _widens(stage, tensors) and not factors_of(reader) and count_instructions(stage.body) <= _CHEAP:
        return True
    if is_heavy(reader):
        return False
    if not stage.shape or not stage.reads:
        return count_instructions(stage.body) <= _NEARLY_FREE or (
            reader_count == 1 and reader.extents == stage.shape
        )
    if reader_count > 1 or sum(load.tensor == name for load in reader.loads) != 1:
        return False
    evaluations, elements = product(reader.extents), product(stage.shape)
    if any(is_heavy(tensors[read]) for read in stage.reads):  # An epilogue must remain one.
        return evaluations == elements and not reader.combiner
    return at_most(evaluations, elements) or (count_instructions(stage.body) <= 1 and not reader.combiner)


def _decodes(stage: Tensor, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether the stage is a step in dequantising constant weights, such as unpacking 4-bit values."""
    sources = [tensors[name] for name in stage.reads]
    unpacks = any(x.most_elements < stage.most_elements and len(x.shape) > 1 for x in sources)
    if not _widens(stage, tensors) and not (unpacks and itemsize(stage.dtype) == 1):
        return False
    return all(x.is_constant or (is_elementwise(x) and _decodes(x, tensors)) for x in sources)


def _widens(stage: Tensor, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether a stage converts narrow data to a larger tensor, as a dequantisation does."""
    whole = [load for load in stage.loads if len(axes_in(load)) == len(stage.shape) > 0]
    read = sum(tensors[name].most_elements * itemsize(tensors[name].dtype) for name in stage.reads)
    narrow = any(itemsize(load.dtype) < itemsize(stage.dtype) for load in whole)
    return narrow and read < stage.most_elements * itemsize(stage.dtype)


def _fits(tensor: Tensor) -> bool:
    assert tensor.body
    small = sum(1 for _ in walk(tensor.body)) <= _MOST_NODES and height(tensor.body) <= _MOST_DEPTH
    return small and len(tensor.reads) <= _MOST_READS
