"""The GPU passes, which turn a loop nest with bound loops into the code that one thread runs.

Each pass has its own file, and `_lower_kernel` lists them in the order that they run. `caches` is not a pass:
the nest builder calls it.
"""

import functools

from pipeline.lowering.gpu.barriers import place_barriers
from pipeline.lowering.gpu.guards import hoist_guards, relax_guards
from pipeline.lowering.gpu.kernel import Kernel, make_kernel
from pipeline.lowering.gpu.pipelining import pipeline_copies
from pipeline.lowering.gpu.reductions import expand_cross_reductions
from pipeline.lowering.gpu.threads import assign_threads, share_stages
from pipeline.lowering.gpu.trip_counts import drop_divergent_limits
from pipeline.lowering.gpu.vectors import stage_vectors
from pipeline.lowering.gpu.vthreads import sink_vthreads
from pipeline.lowering.ir import DeviceKernel, PrimFunc
from pipeline.lowering.passes.identities import skip_identities

__all__ = ["Kernel", "split_kernels"]


@functools.lru_cache(maxsize=8)  # The limit check, the analytic model and the emitter all need the result.
def split_kernels(func: PrimFunc) -> tuple[Kernel, ...]:
    """Run the GPU passes on each `DeviceKernel` of the function, and return the kernels in launch order."""
    regions = (stmt for stmt in func.body if isinstance(stmt, DeviceKernel))
    return tuple(_lower_kernel(make_kernel(region, func)) for region in regions)


def _lower_kernel(kernel: Kernel) -> Kernel:
    kernel = kernel.with_body(drop_divergent_limits(kernel.body))
    kernel = kernel.with_body(pipeline_copies(kernel.body, kernel.size_ranges))
    kernel = kernel.with_body(relax_guards(kernel))
    kernel = kernel.with_body(skip_identities(kernel.body))
    kernel = kernel.with_body(sink_vthreads(kernel.body, kernel.size_ranges))
    kernel = kernel.with_body(share_stages(kernel.body))
    kernel = kernel.with_body(assign_threads(kernel))
    kernel = kernel.with_body(expand_cross_reductions(kernel))
    kernel = kernel.with_body(stage_vectors(kernel))
    kernel = kernel.with_body(hoist_guards(kernel.body))
    return kernel.with_body(place_barriers(kernel))
