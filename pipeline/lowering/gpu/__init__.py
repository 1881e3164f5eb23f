"""A PrimFunc to GPU kernels: from loops that are bound to blocks and threads, to what one thread runs.

The passes, one a file, are listed here in the order that they run. `caches` takes part in building the nest.
"""

import functools

from pipeline.lowering.gpu.barriers import place_barriers
from pipeline.lowering.gpu.guards import hoist_guards, relax_guards
from pipeline.lowering.gpu.kernel import Kernel, geometry, root_stages
from pipeline.lowering.gpu.reductions import combine_across_threads, thread_reductions
from pipeline.lowering.gpu.threads import assign_threads, share_stages
from pipeline.lowering.gpu.vectors import stage_vectors
from pipeline.lowering.gpu.vthreads import sink_vthreads
from pipeline.lowering.ir import Block, Buffer, PrimFunc
from pipeline.lowering.passes.identities import skip_identities

__all__ = ["Kernel", "split_kernels"]


@functools.lru_cache(maxsize=8)  # the limits, the analytic model and the emitter ask in turn
def split_kernels(func: PrimFunc) -> tuple[Kernel, ...]:
    """A kernel for each stage that is computed whole, in the order that they run."""
    return tuple(_kernel(body, parameters) for body, parameters in root_stages(func))


def _kernel(body: Block, parameters: tuple[Buffer, ...]) -> Kernel:
    kernel = Kernel(parameters, geometry(body), body)
    kernel = kernel.running(relax_guards(kernel))
    body = skip_identities(kernel.body)
    body = sink_vthreads(body, {})
    kernel = kernel.running(share_stages(body))
    reductions = thread_reductions(kernel.body)
    kernel = kernel.running(assign_threads(kernel))
    kernel = kernel.running(combine_across_threads(kernel, reductions))
    kernel = kernel.running(hoist_guards(stage_vectors(kernel)))
    return kernel.running(place_barriers(kernel))
