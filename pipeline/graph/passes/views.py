"""Turn reshapes, transposes, slices and broadcasts into the indices with which their readers load.

T[j, i] = X[i, j]
Y[i, j] = T[i + 1, j] * 2    ->    Y[i, j] = X[j, i + 1] * 2
"""

from pipeline.graph.passes.inlining import inline
from pipeline.graph.passes.program import Program, Tensor
from pipeline.graph.passes.structure import is_view


def inline_views(program: Program) -> Program:
    tensors: dict[str, Tensor] = {}
    views: dict[str, Tensor] = {}
    for name, tensor in program.tensors.items():
        tensors[name] = tensor = inline(tensor, views, tensors)
        if is_view(tensor):
            views[name] = tensor
    return program.with_tensors(tensors)
