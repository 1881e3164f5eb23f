"""Converts a `Program` back to a graph, with one node for each kernel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.base.dtypes import numpy_dtype
from pipeline.graph.graph import Graph, Node, Value, constant
from pipeline.graph.passes.grouping import group_stages, write_sinks_in_place
from pipeline.graph.passes.kernel import Kernel
from pipeline.graph.passes.merge_axes import merge_axes
from pipeline.graph.passes.program import Program
from pipeline.graph.passes.workloads import share_workloads
from pipeline.language import Operator

_MOST_NAME_PARTS = 4


def rebuild(program: Program) -> Graph:
    program = write_sinks_in_place(program)
    graph, tensors, groups = program.graph, program.tensors, group_stages(program)
    values = {name: x.value or Value(name, x.shape, x.dtype) for name, x in tensors.items()}
    found = [Kernel.of({name: tensors[name] for name in group}, tensors) for group in groups]
    distinct = dict.fromkeys(kernel for kernel, _ in found)
    merged = {x: replace(x, tensors=tuple(merge_axes(dict(x.tensors)).items())) for x in distinct}
    kernels = share_workloads([merged[kernel] for kernel, _ in found])
    operators: dict[Kernel, Operator] = {}
    nodes = []
    for group, (_, arguments), (kernel, scalars) in zip(groups, found, kernels, strict=True):
        folded = (name for name in arguments if tensors[name].is_constant)
        origins = frozenset().union(*(tensors[name].origins for name in (*group, *folded)))
        originals = [graph.nodes[position] for position in sorted(origins)]
        if kernel not in operators:
            operators[kernel] = kernel.operator(_name(originals), graph.sizes)
        inputs = [values[name] for name in arguments]
        inputs += [constant("scalar", np.array(x.value, numpy_dtype(x.dtype))) for x in scalars]
        sources = dict.fromkeys(source for node in originals for source in node.sources)
        nodes.append(Node(operators[kernel], tuple(inputs), (values[group[-1]],), tuple(sources)))
    return replace(graph, nodes=_in_order([*nodes, *program.opaque])).pruned()


def _name(originals: Sequence[Node]) -> str:
    """Return a display name for a kernel, made from the operators that do most of its work."""
    work = {node.operator.name: max(x.iterations for x in node.operator.stages) for node in originals}
    largest = sorted(work, key=lambda name: -work[name])[:_MOST_NAME_PARTS]
    return "_".join(name for name in work if name in largest) or "copy"


def _in_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Sort the nodes topologically. A node moves only if an earlier node needs its result."""
    producers = {value: node for node in nodes for value in node.outputs}
    ordered: dict[Node, None] = {}
    pending = list(reversed(nodes))
    while pending:
        needed = [producers[value] for value in pending[-1].inputs if value in producers]
        if missing := [node for node in needed if node not in ordered]:
            pending += missing
        else:
            ordered.setdefault(pending.pop())
    return tuple(ordered)
