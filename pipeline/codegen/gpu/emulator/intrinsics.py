"""Translate a GPU's LLVM IR for the host, by giving each NVPTX intrinsic a body that calls the machine.

    %v = call i32 @llvm.nvvm.shfl.sync.bfly.i32(...)   ->   %v = call i32 @host.shfl.sync.bfly.i32(i32 7, ...)

The new first argument numbers the call, so that the machine can tell whether two threads wait at the same
one. What an intrinsic does follows from its name alone.
"""

import itertools
import re
from collections.abc import Sequence

from pipeline.codegen.gpu.cuda import DYNAMIC_SHARED, GLOBAL, INDEX_REGISTERS, SHARED

MOST_SHARED_BYTES = 256 << 10  # as in c/machine.c
_CALL = re.compile(r"@llvm\.nvvm\.([\w.]+)\((\))?")
_KERNEL = re.compile(r"^define ptx_kernel void @(\w+)\((.*)\)", re.MULTILINE)
_ELEMENT_BITS = {"f32": 16, "bf16": 16, "tf32": 32, "s8": 8, "u8": 8}  # "f32.f32" names the float16 forms
_DECLARATIONS = """
declare void @tw_gpu_access(i32, ptr, ptr, i32)
declare void @tw_gpu_barrier(i32)
declare i32 @tw_gpu_coordinate(i32)
declare void @tw_gpu_copy(ptr, ptr, i32, i32)
declare void @tw_gpu_commit()
declare void @tw_gpu_wait(i32)
declare void @tw_gpu_multiply(i32, ptr, i32, i32, i32, i32)
declare void @tw_gpu_load_matrix(i32, ptr, i32, i32)
declare void @tw_gpu_shuffle(i32, ptr)
declare i32 @tw_gpu_round_to_tf32(float)
"""
# A host may have no instruction for this rounding, and its library no function.
_NARROW_TO_BFLOAT16 = """
define internal i16 @host.bfloat16(float %x) {
%bits = bitcast float %x to i32
%upper = lshr i32 %bits, 16
%odd = and i32 %upper, 1
%half = add i32 %odd, 32767
%sum = add i32 %bits, %half
%rounded = lshr i32 %sum, 16
%number = trunc i32 %rounded to i16
%is_nan = fcmp uno float %x, %x
%y = select i1 %is_nan, i16 32767, i16 %number
ret i16 %y }
"""
_FLUSHING_EXP2 = (
    "%power = call float @llvm.exp2.f32(float %x0)",
    "%is_subnormal = fcmp olt float %x0, -126.0",
    "%y = select i1 %is_subnormal, float 0.0, float %power",
    "ret float %y",
)


def for_host(text: str) -> str:
    """Return IR for the host, in which `NAME_thread` runs one thread of the kernel `NAME`."""
    numbers = itertools.count()
    names = sorted({name for name, _ in _CALL.findall(text)})
    entries = [_entry(name, parameters) for name, parameters in _KERNEL.findall(text)]
    text = _CALL.sub(lambda call: f"@host.{call[1]}(i32 {next(numbers)}{call[2] or ', '}", text)
    text = re.sub(rf"^{DYNAMIC_SHARED} = .*\n", "", text).replace("define ptx_kernel", "define internal")
    text = re.sub(r"fptrunc (float \S+) to bfloat", r"call i16 @host.bfloat16(\1)", text)
    text = text.replace("bitcast bfloat ", "bitcast i16 ")
    shared = f"{DYNAMIC_SHARED} = addrspace(3) global [{MOST_SHARED_BYTES} x i8] zeroinitializer, align 128"
    return "\n".join([shared, text, *entries, *map(_define, names), _NARROW_TO_BFLOAT16, _DECLARATIONS])


def _entry(name: str, parameters: str) -> str:
    """Return a function that calls the kernel with the arguments in an array."""
    lines, arguments = [f"define void @{name}_thread(ptr %all) {{"], []
    for number, parameter in enumerate(parameters.split(", ")):
        kind = GLOBAL if parameter.startswith(GLOBAL) else "i64"
        lines.append(f"%at{number} = getelementptr i64, ptr %all, i64 {number}")
        lines.append(f"%arg{number} = load {kind}, ptr %at{number}")
        arguments.append(f"{kind} %arg{number}")
    return "\n".join([*lines, f"call void @{name}({', '.join(arguments)})", "ret void }"])


def _define(name: str) -> str:
    match name.split("."):
        case ["read", "ptx", "sreg", kind, axis]:
            return _forward(name, "i32", [], f"coordinate(i32 {INDEX_REGISTERS.index(f'{kind}.{axis}')})")
        case ["barrier", "cta", "sync", "aligned", "all"]:
            return _forward(name, "void", ["i32"], "barrier(i32 %call)")
        case ["f2tf32", "rna"]:
            return _forward(name, "i32", ["float"], "round_to_tf32(float %x0)")
        case ["ex2", "approx", "ftz", "f32"]:
            return _function(name, "float", ["float"], _FLUSHING_EXP2)
        case ["cp", "async", "commit", "group"]:
            return _forward(name, "void", [], "commit()")
        case ["cp", "async", "wait", "group"]:
            return _forward(name, "void", ["i32"], "wait(i32 %x0)")
        case ["cp", "async", "ca" | "cg", "shared", "global", nbytes, *sized]:
            casts = [f"%to = addrspacecast {SHARED} %x0 to ptr", f"%from = addrspacecast {GLOBAL} %x1 to ptr"]
            call = f"copy(ptr %to, ptr %from, i32 {nbytes}, i32 {'%x2' if sized else nbytes})"
            return _forward(name, "void", [SHARED, GLOBAL, *["i32"] * len(sized)], call, casts)
        case ["shfl", "sync", "bfly", "i32"]:
            return _warp_wide(name, ["i32"], ["i32"] * 4, "shuffle", [])
        case ["ldmatrix", "sync", "aligned", "m8n8", matrices, *transposed, "b16", "p3"]:
            count = int(matrices[1:])
            return _warp_wide(name, ["i32"] * count, [SHARED], "load_matrix", [count, len(transposed)])
        case ["mma", shape, "row", "col", *types]:
            return _multiply(name, shape, types[0], types[-1])
    raise AssertionError(f"The emulator has no intrinsic llvm.nvvm.{name}.")


def _multiply(name: str, shape: str, a: str, b: str) -> str:
    m, n, k = map(int, re.findall(r"\d+", shape))
    factors = ["<2 x half>" if a == "f32" else "i32"] * ((m + n) * k * _ELEMENT_BITS[a] // 32 // 32)
    totals = ["i32" if _ELEMENT_BITS[a] == 8 else "float"] * (m * n // 32)
    types = [list(_ELEMENT_BITS).index(each) for each in (a, b)]
    return _warp_wide(name, totals, factors + totals, "multiply", [m, k, *types])


def _function(name: str, result: str, parameters: Sequence[str], body: Sequence[str]) -> str:
    listed = ", ".join(["i32 %call", *(f"{kind} %x{number}" for number, kind in enumerate(parameters))])
    return "\n".join([f"define internal {result} @host.{name}({listed}) noinline {{", *body, "}"])


def _forward(name: str, result: str, parameters: Sequence[str], call: str, setup: Sequence[str] = ()) -> str:
    """Define an intrinsic as one call of the machine."""
    if result == "void":
        return _function(name, result, parameters, [*setup, f"call void @tw_gpu_{call}", "ret void"])
    return _function(
        name, result, parameters, [*setup, f"%y = call {result} @tw_gpu_{call}", f"ret {result} %y"]
    )


def _warp_wide(
    name: str, results: Sequence[str], parameters: Sequence[str], function: str, modifiers: Sequence[int]
) -> str:
    """Define an intrinsic that passes its operands to the machine in an array, and gets its results there."""
    operands = f"{{{', '.join(parameters)}}}"
    result = f"{{{', '.join(results)}}}" if results[1:] else results[0]
    body = ["%registers = alloca [16 x i32], align 8"]
    for number, kind in enumerate(parameters):
        body.append(f"%at{number} = getelementptr {operands}, ptr %registers, i32 0, i32 {number}")
        body.append(f"store {kind} %x{number}, ptr %at{number}")
    arguments = ", ".join(["i32 %call", "ptr %registers", *(f"i32 {each}" for each in modifiers)])
    body += [
        f"call void @tw_gpu_{function}({arguments})",
        f"%y = load {result}, ptr %registers",
        f"ret {result} %y",
    ]
    return _function(name, result, parameters, body)
