"""Run CUDA kernels on the host's CPU, so that they can be checked without a GPU.

The emulator runs the LLVM IR that the CUDA back end emits, and is at least as strict as a GPU:

    probes.py       emits that IR with a check before each access of global or shared memory
    intrinsics.py   replaces NVPTX's intrinsics by calls of the machine
    c/              the machine: a fiber for each thread, the warp-wide instructions, and the checks
    machine.py      loads the machine, and launches kernels on it
    counts.py       finds bank conflicts and wasted sectors in the trace of the accesses
    run.py          runs all the launches of a function
"""

from pipeline.codegen.gpu.emulator.counts import SiteCount
from pipeline.codegen.gpu.emulator.machine import HostCode
from pipeline.codegen.gpu.emulator.run import HostRun

__all__ = ["HostCode", "HostRun", "SiteCount"]
