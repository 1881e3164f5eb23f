"""The GPU back ends, which emit the kernels of `lowering.gpu` as PTX (through LLVM) or as OpenCL C."""

from typing import TYPE_CHECKING

from pipeline.base.target import Target
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

if TYPE_CHECKING:
    from pipeline.codegen.gpu.emulator import HostRun

__all__ = ["build", "emulate"]


def build(func: PrimFunc, target: Target) -> Module:
    from pipeline.codegen.gpu import cuda, opencl, plan
    from pipeline.codegen.gpu.ptx import compile_ptx, resource_notes
    from pipeline.codegen.modules import gpu_module

    kernels, launches = plan.plan_launches(func)
    if target.kind == "opencl":
        return gpu_module(func, target, launches, {"cl": opencl.emit_source(kernels)})
    assert target.gpu
    text = cuda.emit_llvm(kernels)
    ptx = compile_ptx(text, target.gpu.arch)
    module = gpu_module(func, target, launches, {"ptx": ptx, "ll": text})
    module.notes |= resource_notes(ptx, target.gpu.arch)
    return module


def emulate(func: PrimFunc) -> "HostRun":
    """Return a function that runs the CUDA kernels on the host's CPU.

    The function takes the input arrays and then the output arrays, each aligned to 16 bytes.
    """
    from pipeline.codegen.gpu import emulator, plan

    return emulator.HostRun(func, *plan.plan_launches(func))
