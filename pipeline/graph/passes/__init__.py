"""The passes that turn a front end's graph into the kernels that run.

`flatten` puts the stages of all nodes into one `Program`. Each pass has its own file, and rewrites that
program by the structure of its expressions, never by an operator's name. `rebuild` then groups the stages
into kernels (`grouping`), simplifies each kernel's axes (`merge_axes`), and lets kernels that differ only in
their literals share one workload (`workloads`).
"""

from collections.abc import Callable

from pipeline.base.target import Target
from pipeline.graph.graph import Graph
from pipeline.graph.passes.broadcasts import drop_broadcast_axes
from pipeline.graph.passes.common import share_common_stages
from pipeline.graph.passes.constants import fold_constants
from pipeline.graph.passes.elementwise import join_elementwise
from pipeline.graph.passes.factors import extract_factors
from pipeline.graph.passes.flatten import flatten
from pipeline.graph.passes.layout import choose_layouts
from pipeline.graph.passes.program import Program
from pipeline.graph.passes.rebuild import rebuild
from pipeline.graph.passes.siblings import join_sibling_products
from pipeline.graph.passes.split_axes import split_axes, split_symbolic_axes
from pipeline.graph.passes.views import inline_views
from pipeline.graph.passes.widening import prefers_wide_activations, widen_activations


def passes_for(target: Target) -> list[Callable[[Program], Program]]:
    return [
        drop_broadcast_axes,
        split_symbolic_axes,
        inline_views,
        share_common_stages,
        fold_constants,
        inline_views,  # Folding makes views of some stages, such as a multiplication by 1.
        drop_broadcast_axes,
        share_common_stages,
        extract_factors,
        *([widen_activations, share_common_stages] if prefers_wide_activations(target) else []),
        join_elementwise,
        fold_constants,  # The constants of a batch normalisation are now in one expression.
        join_sibling_products,
        split_axes,
        choose_layouts,
    ]


def optimize(graph: Graph, target: Target) -> Graph:
    """Return a graph with the same inputs and outputs, whose nodes are the kernels to compile."""
    program = flatten(graph.pruned())
    for run in passes_for(target):
        program = run(program)
    return rebuild(program)
