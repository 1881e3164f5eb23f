"""Wraps generated code in a runtime Module."""

import re
import unicodedata
from dataclasses import replace

from pipeline.base.target import Target
from pipeline.codegen.formulas import as_formula
from pipeline.codegen.support import LlvmToolchain, load_kernel
from pipeline.lowering.ir import Buffer, PrimFunc
from pipeline.runtime.launcher import GpuKernel
from pipeline.runtime.module import Module
from pipeline.runtime.program import Argument, CpuCode, LaunchPlan, Program, Size


def cpu_module(
    func: PrimFunc, target: Target, text: str, workspace_bytes: int, constants_bytes: int
) -> Module:
    """Return a module for the LLVM IR in `text`, which must define @tw_kernel and @tw_setup."""
    assert target.cpu
    code = CpuCode(target.cpu.triple, target.chip, target.cpu.features, workspace_bytes, constants_bytes)
    program = replace(describe(func, "cpu"), sources={"ll": text}, cpu=code)
    return Module(program, load_kernel(program), LlvmToolchain())


def gpu_module(func: PrimFunc, target: Target, plan: LaunchPlan, sources: dict[str, str]) -> Module:
    """Return a module for GPU code. No driver is opened until the module is first called.

    `sources` maps formats to code, and must include "ptx" or "cl". `get_source` shows the first by default.
    """
    assert target.gpu
    program = replace(describe(func, target.kind), sources=sources, plan=plan)
    return Module(program, GpuKernel(program, target.gpu.device), LlvmToolchain())


def entry_name(func: PrimFunc) -> str:
    return c_identifier(func.name)


def c_identifier(text: str) -> str:
    """Return the text as a C identifier. For example, `Größe 2` becomes `Grosse_2`."""
    decomposed = unicodedata.normalize("NFKD", text)
    folded = "".join(each if each.isascii() else each.casefold() for each in decomposed)
    name = re.sub(r"\W", "_", folded.encode("ascii", "ignore").decode()) or "kernel"
    return f"_{name}" if name[0].isdigit() else name


def describe(func: PrimFunc, kind: str) -> Program:
    """Return the runtime's `Program` record for a function: its arguments and run-time sizes, without code.

    `kind` is the back end: "cpu", "cuda" or "opencl".
    """
    updates = {update.output: update for update in func.updates}

    def argument(buffer: Buffer) -> Argument:
        role = "constant" if buffer.name in func.constants else buffer.scope
        dims = tuple(map(as_formula, buffer.extents))
        shape = tuple(x if isinstance(x, int) else bound for x, bound in zip(dims, buffer.shape, strict=True))
        plain = Argument(buffer.name, shape, buffer.dtype, role, None if dims == shape else dims)
        update = updates.get(buffer.name)
        return replace(plain, updates=update.source, snapshot=update.snapshot) if update else plain

    sizes = tuple(Size(size.name, size.low, size.high) for size in func.sizes)
    return Program(entry_name(func), kind, tuple(map(argument, func.arguments)), {}, sizes=sizes)
