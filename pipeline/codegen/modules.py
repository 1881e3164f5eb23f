"""Makes a runtime module of generated code."""

import re
import unicodedata

from pipeline.base.target import Target
from pipeline.codegen.support import LlvmToolchain, load_kernel
from pipeline.lowering.ir import Buffer, PrimFunc
from pipeline.runtime.launcher import GpuKernel
from pipeline.runtime.module import Module
from pipeline.runtime.program import Argument, CpuCode, LaunchPlan, Program


def cpu_module(
    func: PrimFunc, target: Target, text: str, workspace_bytes: int, constants_bytes: int
) -> Module:
    """`text` is LLVM IR that defines @tw_kernel and @tw_setup."""
    assert target.cpu
    code = CpuCode(target.cpu.triple, target.chip, target.cpu.features, workspace_bytes, constants_bytes)
    program = Program(entry_name(func), "cpu", _arguments(func), {"ll": text}, cpu=code)
    return Module(program, load_kernel(program), LlvmToolchain())


def gpu_module(func: PrimFunc, target: Target, plan: LaunchPlan, sources: dict[str, str]) -> Module:
    """`sources` holds "ptx" or "cl", and any other form; the first is the one shown by default.

    No driver is touched before the first call.
    """
    assert target.gpu
    program = Program(entry_name(func), target.kind, _arguments(func), sources, plan=plan)
    return Module(program, GpuKernel(program, target.gpu.device), LlvmToolchain())


def entry_name(func: PrimFunc) -> str:
    """The function's name as a C identifier: `Größe 2` gives `Grosse_2`."""
    decomposed = unicodedata.normalize("NFKD", func.name)
    folded = "".join(each if each.isascii() else each.casefold() for each in decomposed)
    name = re.sub(r"\W", "_", folded.encode("ascii", "ignore").decode()) or "kernel"
    return f"_{name}" if name[0].isdigit() else name


def _arguments(func: PrimFunc) -> tuple[Argument, ...]:
    def role(buffer: Buffer) -> str:
        return "constant" if buffer.name in func.constants else buffer.scope

    return tuple(Argument(each.name, each.shape, each.dtype, role(each)) for each in func.arguments)
