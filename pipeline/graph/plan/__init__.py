"""Compiles an optimised graph into one runnable module: its kernels, memory plan and weights.

storage    which values share memory, and the copies that this needs
reshapes   recognises the nodes that need not run
kernels    schedules and compiles each distinct operator, in parallel and through the cache
arena      offsets for the temporaries, from their lifetimes
weights    lays out the constants in one block, and packs them
compiled   joins these into the plan that the runtime runs
"""

from pipeline.graph.plan.compiled import CompiledGraph, build_network, compile_graph, kernel_operators
from pipeline.graph.plan.kernels import CompiledKernel, Lookup

__all__ = ["CompiledGraph", "CompiledKernel", "Lookup", "build_network", "compile_graph", "kernel_operators"]
