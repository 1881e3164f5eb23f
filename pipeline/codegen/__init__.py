"""Compile a PrimFunc to a module that runs: by LLVM for CPUs and CUDA, and as OpenCL C for OpenCL."""

from pipeline.base.target import Target
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module

__all__ = ["build"]


def build(func: PrimFunc, target: Target) -> Module:
    """Compile a lowered function for a target.

    If this machine cannot run the target's code, the module can still be inspected and exported, but calling
    it raises an error.
    """
    # Each back end is imported on first use, so that a worker starts with no more than it needs.
    if target.kind != "cpu":
        from pipeline.codegen.gpu import build as build_for_gpu

        return build_for_gpu(func, target)
    from pipeline.codegen.cpu import emit_kernel
    from pipeline.codegen.modules import cpu_module

    kernel = emit_kernel(func, target)
    return cpu_module(func, target, kernel.text, kernel.workspace_bytes, kernel.constants_bytes)
