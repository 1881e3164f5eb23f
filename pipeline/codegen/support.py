"""Joins kernels to their native support (the files in native/): in this process, or in one object file."""

import ctypes
import functools
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from pipeline.base.integers import round_up
from pipeline.codegen import llvm
from pipeline.codegen.hardware import isa
from pipeline.codegen.hardware.host import host_triple, why_not_runnable
from pipeline.runtime.errors import ExportError
from pipeline.runtime.executable import Executable, Unavailable
from pipeline.runtime.native import NativeKernel, Support
from pipeline.runtime.program import CpuCode, Program

_JOINTS = ("tw_support", "tw_call", "tw_bind", "tw_stop_workers", "tw_free_workspaces")
_FIRST_USE = threading.Lock()
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("native")),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    auto_reload=False,
)
_TEMPLATES.filters["c_string"] = lambda text: f"[{len(text.encode()) + 1} x i8] c{llvm.quote(text + chr(0))}"


def load_kernel(program: Program) -> Executable:
    """Compiles a CPU program into this process, if this machine can run it."""
    assert program.cpu
    compiler = _compiler(program.cpu.triple)
    return _refusal(program) or _CompiledKernel(program, compiler.loadable(_kernel_text(program, "this", {})))


class _CompiledKernel(NativeKernel):
    """Keeps its object file, so that it can be pickled."""

    def __init__(self, program: Program, code: bytes) -> None:
        with _FIRST_USE:
            support = _process_support()
        loaded = llvm.LoadedObject(code)
        super().__init__(program, loaded.address("this_kernel"), support, owner=loaded)
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._program, self._code)


def _unpickle(program: Program, code: bytes) -> Executable:
    return _refusal(program) or _CompiledKernel(program, code)


def _refusal(program: Program) -> Unavailable | None:
    assert program.cpu
    if reason := why_not_runnable(program.cpu.triple, program.cpu.features):
        return Unavailable(f"Cannot run '{program.name}' here: {reason}. Export it, or use target=cpu.")
    return None


class LlvmToolchain:
    """What a built module asks of the compiler later on."""

    def assembly(self, program: Program) -> str:
        assert program.cpu
        return _compiler(program.cpu.triple).assembly(_kernel_text(program, program.name, probes={}))

    def library(self, programs: Mapping[str, Program], manifest: str) -> bytes:
        native = {symbol: program.cpu for symbol, program in programs.items() if program.cpu}
        triples = {isa.platform_of(code.triple): code.triple for code in native.values()}
        if len(triples) > 1:
            raise ExportError(f"One library cannot hold code for {' and '.join(triples.values())}.")
        triple = next(iter(triples.values()), host_triple())
        descriptions = {symbol: json.dumps(program.as_json()) for symbol, program in programs.items()}
        _, system = isa.platform_of(triple)
        texts = [
            _render("library.ll", system=system, manifest=manifest, descriptions=descriptions, native=native)
        ]
        if native:
            texts.append(_support_text(triple, jit_on_glibc=False))
        for symbol, code in native.items():
            texts.append(_kernel_text(programs[symbol], symbol, isa.probes(triple, code.features)))
        return _compiler(triple).object(*texts, hidden=_JOINTS)


def _compiler(triple: str) -> llvm.Compiler:
    """Only a kernel's own functions get extensions, so the code that checks for them runs on any chip."""
    return llvm.compiler(triple, _baseline(triple))


def _baseline(triple: str) -> str:
    return isa.BASELINE[isa.platform_of(triple)[0]]


def _render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def _support_text(triple: str, *, jit_on_glibc: bool) -> str:
    architecture, system = isa.platform_of(triple)
    return _render("support.ll", architecture=architecture, system=system, jit_on_glibc=jit_on_glibc)


def _kernel_text(program: Program, symbol: str, probes: dict[str, isa.Probe]) -> str:
    code = program.cpu
    assert code
    description = _render(
        "kernel.ll",
        symbol=symbol,
        arguments=program.arguments,
        features=probes,
        workspace_bytes=round_up(code.workspace_bytes, 64),
        constants_bytes=code.constants_bytes,
    )
    return f"{llvm.with_attributes(program.sources['ll'], _attributes(code))}\n{description}"


def _attributes(code: CpuCode) -> dict[str, str]:
    """The chip only tunes the code: it may use the listed features and no others, so a check is complete."""
    return {"target-cpu": _baseline(code.triple), "tune-cpu": code.chip, "target-features": code.features}


@functools.cache
def _process_support() -> Support:
    text = _support_text(host_triple(), jit_on_glibc=hasattr(ctypes.CDLL(None), "__register_atfork"))
    loaded = llvm.LoadedObject(_compiler(host_triple()).loadable(text))
    loaded.publish("tw_support")
    loaded.publish("tw_parallel")
    support = Support(loaded.address("tw_support"), owner=loaded)
    support.share_pool()
    return support
