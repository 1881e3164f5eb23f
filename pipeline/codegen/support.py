"""Links generated CPU kernels with the native runtime: in this process, or into one object file."""

import ctypes
import functools
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from pipeline.codegen import llvm, native
from pipeline.codegen.hardware import isa
from pipeline.codegen.hardware.host import host_triple, why_not_runnable
from pipeline.codegen.native import descriptors
from pipeline.runtime.errors import ExportError
from pipeline.runtime.executable import Executable, Unavailable
from pipeline.runtime.native import SET_NUM_THREADS, NativeKernel, NativeRuntime
from pipeline.runtime.program import Program

_RUNTIME_LOCK = threading.Lock()  # so that concurrent first builds compile only one runtime
_JIT_SYMBOL = "jit"

# glibc links pthread_atfork statically into each program, so JIT-compiled code cannot find it by name.
_GLIBC_ATFORK = """
declare i32 @__register_atfork(ptr, ptr, ptr, ptr)

define i32 @pthread_atfork(ptr %before, ptr %parent, ptr %child) {
  %error = call i32 @__register_atfork(ptr %before, ptr %parent, ptr %child, ptr null)
  ret i32 %error
}
"""


def load_kernel(program: Program, object_code: bytes | None = None) -> Executable:
    """Load a CPU program into this process, and compile it unless its object code is given.

    If this machine cannot run the program, the result raises DeviceError when it is called.
    """
    assert program.cpu
    compiler = _compiler(program.cpu.triple)
    if refusal := _refusal(program):
        return refusal
    return _JitKernel(program, object_code or compiler.loadable(_kernel_ir(program, _JIT_SYMBOL, probes={})))


class _JitKernel(NativeKernel):
    """A CPU kernel that is JIT-loaded into this process. It is pickled with its object code."""

    def __init__(self, program: Program, object_code: bytes) -> None:
        with _RUNTIME_LOCK:
            runtime = _process_runtime()
        loaded = llvm.LoadedObject(object_code)
        super().__init__(program, loaded.address(f"{_JIT_SYMBOL}_kernel"), runtime, owner=loaded)
        self._object_code = object_code

    def __reduce__(self) -> tuple[Any, ...]:
        return load_kernel, (self._program, self._object_code)


def load_plan(program: Program, kernels: Sequence[Executable]) -> NativeKernel | Unavailable:
    """Load a CPU network into this process, given its kernels as `load_kernel` returns them."""
    return _refusal(program) or _JitPlan(program, cast(Sequence[NativeKernel], kernels))


def _refusal(program: Program) -> Unavailable | None:
    assert program.cpu
    if reason := why_not_runnable(program.cpu.triple, program.cpu.features):
        return Unavailable(f"Cannot run '{program.name}' here: {reason}. Export it, or use target=cpu.")
    return None


class _JitPlan(NativeKernel):
    """A CPU network that is JIT-loaded into this process, as a list of calls to its loaded kernels."""

    def __init__(self, program: Program, kernels: Sequence[NativeKernel]) -> None:
        with _RUNTIME_LOCK:
            runtime = _process_runtime()
        addresses = [f"inttoptr (i64 {kernel.address} to ptr)" for kernel in kernels]
        text = descriptors.kernel_descriptor(program, _JIT_SYMBOL, {}, addresses)
        loaded = llvm.LoadedObject(_compiler(host_triple()).loadable(text))
        super().__init__(program, loaded.address(f"{_JIT_SYMBOL}_kernel"), runtime, owner=loaded)
        self._kernels = kernels

    def __reduce__(self) -> tuple[Any, ...]:
        return load_plan, (self._program, self._kernels)


class LlvmToolchain:
    """Produces assembly listings and exportable object files for built modules, by LLVM."""

    def assembly(self, program: Program) -> str:
        assert program.cpu
        return _compiler(program.cpu.triple).assembly(_kernel_ir(program, program.name, probes={}))

    def library(self, programs: Mapping[str, Program], manifest: str) -> bytes:
        cpu_code = {symbol: program.cpu for symbol, program in programs.items() if program.cpu}
        triples = {isa.platform_of(code.triple): code.triple for code in cpu_code.values()}
        if len(triples) > 1:
            raise ExportError(f"One library cannot hold code for {' and '.join(triples.values())}.")
        triple = next(iter(triples.values()), host_triple())
        descriptions = {symbol: _description(program) for symbol, program in programs.items()}
        texts = [descriptors.library_metadata(manifest, descriptions)]
        if cpu_code:
            _, system = isa.platform_of(triple)
            cpu_programs = {symbol: programs[symbol] for symbol in cpu_code}
            texts += [descriptors.library_entry_points(cpu_programs, system), *native.runtime_ir(triple)]
        hidden: tuple[str, ...] = native.INTERNAL_SYMBOLS
        for symbol, code in cpu_code.items():
            program, probes = programs[symbol], isa.probes(triple, code.features)
            if not program.network:
                texts.append(_kernel_ir(program, symbol, probes))
                continue
            parts = {f"{symbol}.{number}": kernel for number, kernel in enumerate(program.kernels)}
            records = [f"@{part}_kernel" for part in parts]
            declarations = "".join(f"{record} = external global i8\n" for record in records)
            texts.append(declarations + descriptors.kernel_descriptor(program, symbol, probes, records))
            texts += [_kernel_ir(kernel, part, probes={}) for part, kernel in parts.items()]
            hidden += tuple(record.removeprefix("@") for record in records)
        # A shared compiler would remember the addresses in `llvm.used`, and retain a later module's globals.
        compiler = llvm.ChipCompiler(triple, _baseline_chip(triple), "")
        return compiler.object(*texts, hidden=hidden)


def _description(program: Program) -> str:
    """Serialise the program's metadata as JSON, leaving out the large sources of a CPU network's kernels."""
    if program.cpu:
        program = replace(program, kernels=tuple(replace(each, sources={}) for each in program.kernels))
    return json.dumps(program.as_json())


def _compiler(triple: str) -> llvm.ChipCompiler:
    """Return an LLVM compiler for the triple's baseline CPU, which has no instruction-set extensions."""
    return llvm.compiler(triple, _baseline_chip(triple))


def _baseline_chip(triple: str) -> str:
    architecture, _ = isa.platform_of(triple)
    return isa.BASELINE[architecture]


def _kernel_ir(program: Program, symbol: str, probes: Mapping[str, isa.Probe]) -> str:
    """Return a CPU program's LLVM IR, with its target features set and its runtime descriptor appended."""
    code = program.cpu
    assert code
    # The chip only guides instruction scheduling. The code may use no extension beyond the listed features,
    # so testing for those features is enough to know that a processor can run the code.
    chip = _baseline_chip(code.triple)
    attributes = {"target-cpu": chip, "tune-cpu": code.chip, "target-features": code.features}
    if "+avx512f" in code.features.split(","):
        # Without a frame pointer, LLVM does not align a spilled register, which then spans two cache lines.
        attributes["frame-pointer"] = "all"
    functions = llvm.with_attributes(program.sources["ll"], attributes)
    return f"{functions}\n{descriptors.kernel_descriptor(program, symbol, probes)}"


@functools.cache
def _process_runtime() -> NativeRuntime:
    """Compile the one copy of the runtime that serves all the kernels built in this process."""
    texts = native.runtime_ir(host_triple())
    if hasattr(ctypes.CDLL(None), "__register_atfork"):
        texts.append(_GLIBC_ATFORK)
    loaded = llvm.LoadedObject(_compiler(host_triple()).loadable(*texts))
    loaded.publish("tw_python_table")
    loaded.publish("tw_parallel")
    runtime = NativeRuntime(loaded.address("tw_python_table"), loaded, loaded.address(SET_NUM_THREADS))
    runtime.share_pool()
    return runtime
