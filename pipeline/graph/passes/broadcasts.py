"""Remove the axes that hold no information: those of extent 1, and those that a stage does not depend on.

M[b, 1, i, j] = Mask[b, j] * -1e9    ->    M[b, j] = Mask[b, j] * -1e9
"""

from pipeline.graph.passes.indices import axes_in
from pipeline.graph.passes.program import Program, Reindexing, Tensor, regroup, reindexed


def drop_broadcast_axes(program: Program) -> Program:
    tensors: dict[str, Tensor] = {}
    changes: dict[str, Reindexing] = {}
    for name, tensor in program.tensors.items():
        tensor = reindexed({name: tensor}, changes)[name]
        used = axes_in(tensor.body) if tensor.body and not tensor.value else range(len(tensor.shape))
        kept = [
            [position]
            for position, extent in enumerate(tensor.extents)
            if (name, position) in program.gathered
            or (extent != 1 and (position in used or position >= len(tensor.shape)))
        ]
        if len(kept) < len(tensor.extents):
            changes[name] = regroup(tensor, kept)
            tensor = reindexed({name: tensor}, {name: changes[name]})[name]
        tensors[name] = tensor
    return program.with_tensors(tensors)
