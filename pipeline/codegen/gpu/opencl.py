"""Emit GPU kernels as OpenCL C 1.2."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import is_float
from pipeline.base.expr import Binary, Load, variables
from pipeline.codegen.gpu.opencl_expressions import C_TYPES, Expressions
from pipeline.codegen.gpu.plan import index_type, may_fault
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import AXES, PRIVATE, VECTOR_BYTES, hardware
from pipeline.lowering.ir import (
    UNROLL,
    VECTORIZE,
    Allocate,
    Barrier,
    Block,
    Buffer,
    Call,
    CrossReduce,
    DeviceKernel,
    For,
    If,
    Let,
    PipelinedCopy,
    Store,
    Transpose,
    expressions,
    statements,
)
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import buffers_written, enter
from pipeline.schedule.reduction import OPERATIONS

_LONGEST_NAME = 40
_INDENT = "    "


def emit_source(kernels: Mapping[str, Kernel]) -> str:
    helpers: dict[str, str] = {}
    definitions = ["\n".join(_Writer(kernel, helpers).definition(name)) for name, kernel in kernels.items()]
    body = "\n\n".join([*helpers.values(), *definitions])
    pragmas = ["#pragma OPENCL FP_CONTRACT OFF"]
    if re.search(r"\bdouble\b", body):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    if re.search(r"\batom_\w+\(", body):
        pragmas.append("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable")
    return "\n".join([*pragmas, "", body, ""])


class _Names:
    """Maps the user's names to unique C identifiers. Each ends in `_`, to avoid OpenCL C's reserved names."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], str] = {}

    def __call__(self, kind: str, name: str) -> str:
        if (kind, name) not in self._given:
            plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            stem = (
                re.sub(r"[^A-Za-z0-9]+", "_", plain).lstrip("_0123456789")[:_LONGEST_NAME].rstrip("_") or kind
            )
            taken = set(self._given.values())
            spellings = (f"{stem}{f'_{number}' if number else ''}_" for number in range(len(taken) + 1))
            self._given[kind, name] = next(spelling for spelling in spellings if spelling not in taken)
        return self._given[kind, name]


class _Writer:
    def __init__(self, kernel: Kernel, helpers: dict[str, str]) -> None:
        self.kernel, self.names = kernel, _Names()
        self.index_type = C_TYPES[index_type(kernel)]
        self.text = Expressions(kernel, self.names, helpers)

    def definition(self, name: str) -> Iterator[str]:
        kernel, written, faults = self.kernel, buffers_written(self.kernel.body), may_fault(self.kernel)
        parameters = [
            f"__global {'' if each.name in written else 'const '}{C_TYPES[each.dtype]} *restrict "
            + self.names("tensor", each.name)
            for each in kernel.parameters
        ]
        yield f"__kernel __attribute__((reqd_work_group_size{kernel.block}))"
        parameters += ["__global int *fault"] if faults else []
        parameters += [f"long size{number}" for number in range(len(kernel.sizes))]
        yield f"void {name}({', '.join(parameters)}) {{"
        lines = [
            f"__local {self._array(each)} __attribute__((aligned({VECTOR_BYTES})));" for each in kernel.shared
        ]
        used = {
            var for stmt in statements(kernel.body) for expr in expressions(stmt) for var in variables(expr)
        }
        for number, axis in enumerate(AXES):
            if hardware(axis) in used:
                query = f"get_{'group' if number < 3 else 'local'}_id({number % 3})"
                lines.append(f"const {self.index_type} {self.names('loop', hardware(axis))} = {query};")
        for number, size in enumerate(kernel.sizes):
            lines.append(f"const {self.index_type} {self.names('loop', size.name)} = size{number};")
        body = list(self._block(kernel.body, kernel.ranges))
        lines += ["int faults = 0;", *body, "if (faults) atomic_or(fault, faults);"] if faults else body
        yield from (_INDENT + line for line in lines)
        yield "}"

    def _array(self, buffer: Buffer) -> str:
        return f"{C_TYPES[buffer.dtype]} {self.names('tensor', buffer.name)}[{buffer.size}]"

    def _block(self, block: Block, ranges: Ranges) -> Iterator[str]:
        for stmt in block:
            match stmt:
                case For(kind=kind) if kind == VECTORIZE:
                    yield self._copy(stmt, ranges)
                case For():
                    var = self.names("loop", stmt.var)
                    # Unrolling around a barrier gains nothing, and makes PoCL very slow to compile.
                    if stmt.kind == UNROLL and Barrier() not in stmt.body:
                        yield "#pragma unroll"
                    ends = [str(stmt.extent), *(self.text.bare(limit, ranges) for limit in stmt.limits)]
                    inside = " && ".join(f"{var} < {end}" for end in ends)
                    yield f"for ({self.index_type} {var} = 0; {inside}; {var}++) {{"
                    yield from self._nested(stmt.body, enter(ranges, stmt))
                    yield "}"
                case Let():
                    var, value = self.names("loop", stmt.var), self.text.bare(stmt.value, ranges)
                    value = f"const {self.index_type} {var} = {value};"
                    yield from ["{", _INDENT + value, *self._nested(stmt.body, enter(ranges, stmt)), "}"]
                case If():
                    yield f"if ({self.text.bare(stmt.condition, ranges)}) {{"
                    yield from self._nested(stmt.body, ranges)
                    yield from ["} else {", *self._nested(stmt.orelse, ranges)] if stmt.orelse else []
                    yield "}"
                case Store():
                    yield self._store(stmt, ranges)
                case Allocate(buffer):
                    if buffer.scope in PRIVATE:  # shared buffers are declared at the top of the kernel
                        yield f"{self._array(buffer)};"
                case Barrier():
                    yield "barrier(CLK_LOCAL_MEM_FENCE);"
                case Call() | Transpose():
                    raise AssertionError(f"Only the CPU passes may make a {type(stmt).__name__}.")
                case DeviceKernel() | CrossReduce() | PipelinedCopy():
                    raise AssertionError(f"The GPU passes must remove each {type(stmt).__name__}.")
                case _:
                    raise AssertionError(f"Only the CUDA back end has a {type(stmt).__name__}.")

    def _nested(self, block: Block, ranges: Ranges) -> Iterator[str]:
        return (_INDENT + line for line in self._block(block, ranges))

    def _store(self, store: Store, ranges: Ranges) -> str:
        value = store.value
        earlier = Load(store.buffer, store.indices, value.dtype)
        place = self.text.bare(earlier, ranges)
        if store.atomic:
            return self.text.atomic(OPERATIONS[store.combiner or ""], earlier, value, ranges)
        match value:
            case Binary("mul", a, b) if store.combiner == "sum" and is_float(value.dtype):
                return f"{place} = mad({self.text.bare(a, ranges)}, {self.text.bare(b, ranges)}, {place});"
        if store.combiner:
            value = Binary(OPERATIONS[store.combiner], earlier, value, value.dtype)
        return f"{place} = {self.text.bare(value, ranges)};"

    def _copy(self, loop: For, ranges: Ranges) -> str:
        """Emit a vector loop, which on a GPU is always a plain copy, as one vector load and store.

        Memory is accessed through a pointer to a vector type, which tells the compiler the alignment. A
        private array is accessed one element at a time, so that it can stay in registers. PoCL also
        miscompiles a private array whose address is held across a barrier.
        """
        (store,) = loop.body
        assert isinstance(store, Store) and isinstance(store.value, Load)
        vector = f"{C_TYPES[store.value.dtype]}{loop.extent}"

        def side(access: Load) -> tuple[list[str], str | None]:
            at = (Simplifier({loop.var: affine.constant(lane)}, ranges) for lane in range(loop.extent))
            lanes = [self.text.bare(lane(access), ranges) for lane in at]
            scope = self.kernel.buffers[access.tensor].scope
            space = "__local" if scope == "shared" else "__global"
            return lanes, None if scope in PRIVATE else f"*({space} {vector} *)&{lanes[0]}"

        lanes, whole = side(store.value)
        value = whole or f"({vector})({', '.join(lanes)})"
        lanes, whole = side(Load(store.buffer, store.indices, store.value.dtype))
        if whole:
            return f"{whole} = {value};"
        spread = " ".join(f"{lane} = v.s{number:x};" for number, lane in enumerate(lanes))
        return f"{{ const {vector} v = {value}; {spread} }}"
