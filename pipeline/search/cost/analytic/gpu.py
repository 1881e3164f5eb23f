"""Estimate the time of a lowered loop nest on a GPU.

`gpu_work.py` counts what one warp does: its instructions, its tensor-core operations, its shared-memory
wavefronts with their bank conflicts, and its global-memory sectors. Multiplied by the number of warps, each
count gives a time on one resource, and the slowest resource sets the kernel's time. Waits for memory and for
barriers are added, less what a pipeline of copies and the other resident blocks hide.

The constants are typical of recent NVIDIA chips, and have not been fitted to measurements.
"""

import math

from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Gpu, Target, capability, float32_lanes
from pipeline.base.transactions import SECTOR_BYTES
from pipeline.lowering.gpu import Kernel, split_kernels
from pipeline.lowering.gpu.limits import private_registers, shared_bytes
from pipeline.lowering.ir import PrimFunc
from pipeline.search.cost.analytic.estimate import Estimate
from pipeline.search.cost.analytic.gpu_work import CopyWaits, count_work

_LAUNCH_SECONDS = 3e-6
_MEMORY_LATENCY_SECONDS = 3e-7
_COPY_LATENCY_SECONDS = 8e-7  # until a whole tile has arrived, while the memory system is busy
_BARRIER_SECONDS = 2e-8
_SCHEDULERS = 4  # of a multiprocessor. Each issues for one warp at a time, and has its own tensor core.
_MOST_BLOCKS = 32  # that are resident on one multiprocessor
_REGISTER_OVERHEAD = 1.25  # the registers that the compiler uses for each one in a private buffer of scalars
_OTHER_REGISTERS = 40  # that a thread needs for operands and addresses
_REGISTER_UNIT = 8  # A thread's registers are allocated in multiples of this.
_SPILL_SLOWDOWN = 8  # the added time for needing twice the allowed registers, relative to no spills
_NARROWEST_WARP = 32  # An OpenCL device with a narrower warp is taken to be a CPU.
_CONTEXT_SWITCH_COST = 16  # instructions for each register that such a CPU saves and restores
_L2_BYTES_PER_CYCLE = 24  # that each multiprocessor of a CUDA chip gets, while all of them read
_L2_SPEED = 1.5  # L2's bandwidth as a multiple of main memory's, for OpenCL
_EXPOSED_OVERLAP = 0.2  # the fraction of the other resources' time that adds to the bottleneck's
_HOPPER_MATRIX_SHARE = 0.63  # of the nominal peak, which `mma.sync` can reach there
_TYPICAL_MATRIX_SPEEDUP = 8  # over the float32 peak, for a target that gives no `matrix_gflops`


def estimate(func: PrimFunc, target: Target) -> Estimate:
    """Estimate a function's run time on a GPU, as the sum of its kernels' times.

    The result's `terms`, the features for a learned model, are the slowest kernel's plus the kernel count.
    """
    assert target.gpu
    chip = capability(target.gpu.arch) if target.kind == "cuda" else 0
    kernels = [estimate_kernel(kernel, target.gpu, chip) for kernel in split_kernels(func)]
    slowest = max(kernels, key=lambda each: each.seconds)
    return Estimate(sum(each.seconds for each in kernels), (*slowest.terms, len(kernels)))


def estimate_kernel(kernel: Kernel, gpu: Gpu, chip: int) -> Estimate:
    """Estimate one kernel's time. `chip` is the compute capability, or 0 for OpenCL."""
    work = count_work(kernel, gpu.warp)
    blocks, warps = math.prod(kernel.grid), ceil_div(kernel.threads, gpu.warp)
    overhead = 1 if work.matrix_flops else _REGISTER_OVERHEAD
    registers = int(private_registers(kernel.body) * overhead) + _OTHER_REGISTERS
    if gpu.warp < _NARROWEST_WARP:
        # A CPU runs a block's threads one after another, and switches between them at each barrier.
        work.instructions += work.barriers * registers * _CONTEXT_SWITCH_COST
    allowed = min(gpu.registers_per_thread, gpu.registers_per_multiprocessor // kernel.threads)
    assigned = ceil_div(blocks, gpu.multiprocessors)  # the blocks of the busiest multiprocessor
    resident = min(assigned, _blocks_that_fit(kernel, gpu, min(registers, allowed)))
    waves, idle = ceil_div(assigned, resident), max(_SCHEDULERS / (resident * warps), 1)

    # The seconds to issue one warp's instruction. The nominal peak counts a multiply-add as two operations.
    slot = 2 * gpu.warp * gpu.multiprocessors / (gpu.gflops * 1e9)
    cycle = slot * float32_lanes(chip) / _NARROWEST_WARP  # Shared memory serves one wavefront in a cycle.
    spilling = 1 + _SPILL_SLOWDOWN * max(registers / allowed - 1, 0)
    bandwidth, all_warps = gpu.gbytes_per_second * 1e9, assigned * warps
    l2_bandwidth = gpu.multiprocessors * _L2_BYTES_PER_CYCLE / cycle if chip else _L2_SPEED * bandwidth
    resources = (  # the seconds of issuing, of the tensor cores, of shared memory, of L2 and of main memory
        all_warps * work.instructions * slot * spilling * idle,
        all_warps * gpu.multiprocessors * work.matrix_flops / _matrix_rate(gpu, chip) * spilling * idle,
        all_warps * work.wavefronts * cycle,
        all_warps * gpu.multiprocessors * work.sectors * SECTOR_BYTES / l2_bandwidth,
        sum(buffer.nbytes for buffer in kernel.parameters) / bandwidth,
    )
    busy = max(resources) + _EXPOSED_OVERLAP * (sum(resources) - max(resources))
    copying = sum(_exposed_copy_seconds(waits, busy / waves) for waits in work.copy_waits)
    stalls = waves * (work.waits * _MEMORY_LATENCY_SECONDS + work.barriers * _BARRIER_SECONDS + copying)
    occupancy = resident * kernel.threads / gpu.threads_per_multiprocessor
    times = (math.log(seconds + 1e-9) for seconds in (*resources, stalls))
    terms = (*times, occupancy, blocks / (assigned * gpu.multiprocessors), registers / allowed)
    return Estimate(_LAUNCH_SECONDS + math.hypot(busy, stalls), terms)


def _blocks_that_fit(kernel: Kernel, gpu: Gpu, registers: int) -> int:
    """Return how many of the kernel's blocks a multiprocessor can hold at once."""
    return min(
        _MOST_BLOCKS,
        gpu.threads_per_multiprocessor // kernel.threads,
        gpu.registers_per_multiprocessor // (round_up(registers, _REGISTER_UNIT) * kernel.threads),
        gpu.shared_bytes_per_multiprocessor // max(shared_bytes(kernel) + gpu.reserved_shared_bytes, 1),
    ) or 1  # fmt: skip


def _matrix_rate(gpu: Gpu, chip: int) -> float:
    """Return the float16 operations that the chip's tensor cores do in a second."""
    gflops = gpu.matrix_gflops or _TYPICAL_MATRIX_SPEEDUP * gpu.gflops
    return gflops * 1e9 * (_HOPPER_MATRIX_SHARE if chip == 90 else 1)


def _exposed_copy_seconds(waits: CopyWaits, wave_seconds: float) -> float:
    """Return how long a block stands at a wait, in a wave of blocks whose work takes `wave_seconds`.

    With `lead` tiles in flight, one arrives every `latency / lead` seconds. Nothing hides the first one.
    """
    if not waits.lead:
        return waits.runs * _COPY_LATENCY_SECONDS
    return _COPY_LATENCY_SECONDS + max(waits.runs * _COPY_LATENCY_SECONDS / waits.lead - wave_seconds, 0)
