"""The GPU back ends: PTX through LLVM, and OpenCL C. Both are thin emitters of `lowering.gpu`'s kernels."""

from collections.abc import Callable

from pipeline.base.target import Target
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

__all__ = ["build", "emulate"]


def build(func: PrimFunc, target: Target) -> Module:
    from pipeline.codegen.gpu import cuda, opencl, plan
    from pipeline.codegen.modules import gpu_module

    kernels, launches = plan.plan_launches(func)
    if target.kind == "opencl":
        return gpu_module(func, target, launches, {"cl": opencl.emit_source(kernels)})
    assert target.gpu
    text = cuda.emit_llvm(kernels)
    ptx = cuda.compile_ptx(text, target.gpu.arch)
    module = gpu_module(func, target, launches, {"ptx": ptx, "ll": text})
    module.notes |= cuda.resource_notes(ptx, target.gpu.arch)
    return module


def emulate(func: PrimFunc) -> Callable[..., None]:
    """The CUDA kernels, run on this host. It takes the inputs and then the outputs, aligned to 16 bytes."""
    from pipeline.codegen.gpu import emulator, plan

    return emulator.HostRun(func, *plan.plan_launches(func))
