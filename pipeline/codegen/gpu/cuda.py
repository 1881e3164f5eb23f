"""Emit GPU kernels as LLVM IR for the NVPTX back end."""

import math
from collections.abc import Mapping

from pipeline.base import affine
from pipeline.base.dtypes import BITS, BOOL, INDEX, is_float, is_signed, itemsize
from pipeline.base.expr import Expr, Index, Load, Unary
from pipeline.codegen.emitter.arithmetic import ALWAYS, constant
from pipeline.codegen.emitter.builder import IRBuilder, Value, llvm_type
from pipeline.codegen.emitter.memory import Address
from pipeline.codegen.gpu.arithmetic import CudaArithmetic
from pipeline.codegen.gpu.plan import dynamic_shared_bytes, index_type, may_fault
from pipeline.codegen.gpu.warps import WarpEmitter
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import AXES, PRIVATE, VECTOR_BYTES, hardware
from pipeline.lowering.gpu.shared_memory import lay_out, start_alignment, swizzle_of
from pipeline.lowering.ir import (
    Barrier,
    Block,
    Buffer,
    Element,
    MatrixMultiply,
    Stmt,
    Store,
    WaitCopies,
    WarpStmt,
    statements,
)
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import buffers_written
from pipeline.lowering.ir.warps import BANK_ROW_BYTES
from pipeline.schedule.reduction import OPERATIONS

GLOBAL = "ptr addrspace(1)"
SHARED = "ptr addrspace(3)"
DYNAMIC_SHARED = "@dynamic_shared"  # the start of the shared memory that a launch asks for
_ALIGNED = f"align {VECTOR_BYTES}"
INDEX_REGISTERS = ("ctaid.x", "ctaid.y", "ctaid.z", "tid.x", "tid.y", "tid.z")  # for each of the AXES


def emit_llvm(kernels: Mapping[str, Kernel]) -> str:
    emitters = [
        CudaEmitter(name, kernel, dynamic_shared_bytes(kernel) > 0) for name, kernel in kernels.items()
    ]
    text = "\n".join(emitter.define() for emitter in emitters)
    if any(emitter.is_dynamic for emitter in emitters):
        return f"{DYNAMIC_SHARED} = external addrspace(3) global [0 x i8], align {BANK_ROW_BYTES}\n{text}"
    return text


class CudaEmitter(WarpEmitter):
    """Emits one kernel. With `is_dynamic`, its shared buffers lie in the memory that its launch asks for."""

    def __init__(self, name: str, kernel: Kernel, is_dynamic: bool) -> None:
        super().__init__(IRBuilder())
        self.ops = CudaArithmetic(self.builder)
        self.name, self.kernel, self.is_dynamic = name, kernel, is_dynamic
        self.index_type = index_type(kernel)
        self.ranges = dict(kernel.ranges)
        self.shared: dict[str, Value] = {}
        self.private: dict[Buffer, Value] = {}

    def define(self) -> str:
        kernel, written = self.kernel, buffers_written(self.kernel.body)
        parameters = []
        for number, buffer in enumerate(kernel.parameters):
            self.buffers[buffer.name] = buffer, Value(f"%arg{number}", GLOBAL)
            access = "" if buffer.name in written else " readonly"
            parameters.append(f"{GLOBAL} noalias{access} {_ALIGNED} %arg{number}")
        for axis, register in zip(AXES, INDEX_REGISTERS, strict=True):
            if kernel.extents[axis] > 1:
                read_index = f"@llvm.nvvm.read.ptx.sreg.{register}()"
                own = self.builder.here(
                    f"call range(i32 0, {kernel.extents[axis]}) i32 {read_index}", "uint32"
                )
                self.counters[hardware(axis)] = self.ops.cast(own, self.index_type)
        sizes = [Value(f"%size{number}", INDEX) for number in range(len(kernel.sizes))]
        for size, value in zip(kernel.sizes, sizes, strict=True):
            self.counters[size.name] = self.ops.cast(value, self.index_type)
        declarations = self._place_shared_buffers()
        self.block(kernel.body)
        if may_fault(kernel):
            parameters.append(f"{GLOBAL} %fault")
            bits = self.builder.here(f"load i32, {self.faults}", "int32")
            for taken in self.builder.branches(self.ops.compare("ne", bits, 0)):
                if taken:
                    self.builder.here(f"atomicrmw or {GLOBAL} %fault, {bits} monotonic", "int32")
        parameters += map(str, sizes)
        bound = f'"nvvm.maxntid"="{kernel.threads}"'
        if any(isinstance(stmt, MatrixMultiply) for stmt in statements(kernel.body)):
            bound += ' "nvvm.minctasm"="1"'  # Without it, ptxas may spill accumulators to fit more blocks.
        header = f"define ptx_kernel void @{self.name}({', '.join(parameters)}) {bound}"
        return declarations + self.builder.finish(header, "ret void")

    def _place_shared_buffers(self) -> str:
        """Give each shared buffer its address, and return the declarations of the static ones."""
        if self.is_dynamic:
            for name, offset in lay_out(self.kernel.shared)[0].items():
                start = Value(DYNAMIC_SHARED, SHARED)
                self.shared[name] = self.memory.advance(start, "uint8", constant(offset, "int32"))
            return ""
        lines = []
        for number, buffer in enumerate(self.kernel.shared):
            symbol = self.shared[buffer.name] = Value(f"@{self.name}_shared{number}", SHARED)
            align = start_alignment(buffer)
            lines.append(
                f"{symbol.text} = internal addrspace(3) global {_array(buffer)} undef, align {align}\n"
            )
        return "".join(lines)

    def allocate(self, buffer: Buffer) -> Value:
        if buffer.name in self.shared:
            return self.shared[buffer.name]
        if buffer not in self.private:
            self.private[buffer] = self.builder.alloca(_array(buffer), VECTOR_BYTES)
        return self.private[buffer]

    def value(self, expr: Expr, mask: Value = ALWAYS) -> Value:
        if isinstance(expr, Unary) and expr.op == "exp2":  # It is within 2 ulp, and flushes subnormals to 0.
            return self.ops.call("llvm.nvvm.ex2.approx.ftz.f32", self.value(expr.a, mask))
        return super().value(expr, mask)

    def special(self, stmt: Stmt) -> None:
        assert isinstance(stmt, Barrier)
        self.builder.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
        self.memory.forget(set(self.shared))

    def warp_statement(self, stmt: WarpStmt) -> None:
        super().warp_statement(stmt)
        if isinstance(stmt, WaitCopies):
            self.memory.forget(set(self.shared))

    def changed_by(self, block: Block) -> set[str]:
        """A copy that started before the block arrives in it, if the block waits."""
        waits = any(isinstance(stmt, WaitCopies) for stmt in statements(block))
        return buffers_written(block).union(self.shared if waits else ())

    def _store(self, store: Store, mask: Value, kept: Value) -> None:
        if not store.atomic:
            return super()._store(store, mask, kept)
        pointer, value = self.place(store.buffer, store, mask).pointer, self.value(store.value, mask)
        combiner, dtype = store.combiner or "", value.dtype
        if combiner == "sum" or (combiner != "prod" and not is_float(dtype)):
            prefix = "f" if is_float(dtype) else "" if combiner == "sum" or is_signed(dtype) else "u"
            self.builder.here(f"atomicrmw {prefix}{OPERATIONS[combiner]} {pointer}, {value} monotonic", dtype)
            return None
        # No instruction multiplies, or takes an extreme that propagates NaN, so this compares and swaps.
        bits = f"uint{BITS[dtype]}"
        load = f"load atomic {llvm_type(bits)}, {pointer} monotonic, align {itemsize(dtype)}"
        with self.builder.repeat() as until:
            seen = self.builder.here(load, bits)
            combined = self.ops.binary(OPERATIONS[combiner], self.ops.convert("bitcast", seen, dtype), value)
            new = self.ops.convert("bitcast", combined, bits)
            swap = f"cmpxchg {pointer}, {seen}, {new} monotonic monotonic"
            outcome = self.builder.here(swap, f"{{{seen.type}, i1}}")
            until.append(self.builder.here(f"extractvalue {outcome}, 1", BOOL))
        return None

    def place(self, name: str, access: Load | Store | Element, mask: Value) -> Address:
        """Compute the address of an access together with its provable alignment.

        Given the alignment, NVPTX merges the adjacent scalar accesses of an unrolled tile into vector
        accesses.
        """
        is_swizzled = self.buffers[name][0].swizzle
        place = self._swizzled(name, access, mask) if is_swizzled else super().place(name, access, mask)
        if place.buffer.scope in PRIVATE:
            return place
        flat = self.flat(name, access)
        if any(not isinstance(x, str) and x.variables & self.unrolled.keys() for x, _ in flat.terms):
            flat = self._unrolled_flat(name, access)  # A term such as `lane // 2` is then a constant.
        offset = flat.offset + sum(weight * self.unrolled.get(str(term), 0) for term, weight in flat.terms)
        steps = [weight for term, weight in flat.terms if term != self.lane and term not in self.unrolled]
        return place._replace(
            align=math.gcd(VECTOR_BYTES, math.gcd(offset, *steps) * itemsize(place.buffer.dtype))
        )

    def _unrolled_flat(self, name: str, access: Load | Store | Element) -> Index:
        """Return an access's offset in the current iteration of the unrolled loops."""
        fixed = {var: affine.constant(at) for var, at in self.unrolled.items()}
        return Simplifier(fixed, self.ranges).index(self.flat(name, access))

    def _swizzled(self, name: str, access: Load | Store | Element, mask: Value) -> Address:
        """Compute an address in a swizzled buffer.

        Whole periods of the pattern, and the position within a chunk, are added after the XOR. The accesses
        of an unrolled tile then share a few swizzled addresses, and differ by constants.
        """
        buffer, base = self.buffers[name]
        swizzle, ops = swizzle_of(buffer), self.ops
        flat = self._unrolled_flat(name, access)
        stride = dict(flat.terms).get(self.lane, 0)  # A vector is aligned, so it lies within one chunk.
        terms = [(term, weight) for term, weight in flat.terms if term != self.lane]
        moved = tuple((term, weight) for term, weight in terms if weight % swizzle.period)
        grain = math.gcd(VECTOR_BYTES // itemsize(buffer.dtype), *(weight for _, weight in moved))
        inner = flat.offset % swizzle.period // grain * grain
        offset = self._sum(self._parts(Index(moved, inner), mask))
        bits = ops.instruction("and", ops.instruction("lshr", offset, swizzle.shift), swizzle.mask)
        anchor = self.memory.advance(base, buffer.dtype, ops.instruction("xor", offset, bits))
        for part in self._parts(Index(tuple(x for x in terms if x not in moved), 0), mask).uniform:
            anchor = self.memory.advance(anchor, buffer.dtype, part)
        pointer = self.memory.advance(anchor, buffer.dtype, constant(flat.offset - inner, INDEX))
        return Address(buffer, base, pointer, stride, anchor=anchor, displacement=flat.offset - inner)


def _array(buffer: Buffer) -> str:
    return f"[{buffer.size} x {llvm_type(buffer.dtype)}]"
