"""From a PrimFunc to a module that runs: LLVM for CPUs, LLVM to PTX, OpenCL C."""

from pipeline.base.target import Target
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

__all__ = ["build"]


def build(func: PrimFunc, target: Target) -> Module:
    """For a target that this machine cannot run, the module has sources and exports, but a call raises."""
    # Each back end is imported on first use, so that a worker starts with no more than it needs.
    if target.kind != "cpu":
        from pipeline.codegen.gpu import build as build_for_gpu

        return build_for_gpu(func, target)
    from pipeline.codegen.cpu import emit_kernel
    from pipeline.codegen.modules import cpu_module

    kernel = emit_kernel(func, target)
    return cpu_module(func, target, kernel.text, kernel.workspace_bytes, kernel.constants_bytes)
