"""Emit the warp-wide statements and the asynchronous copies as calls of NVPTX intrinsics.

A fragment is a private array of elements, which these calls read and write as whole 32-bit registers. LLVM
then keeps the array in such registers, and never separates the narrow elements that share one.
"""

from collections.abc import Sequence
from typing import assert_never

from pipeline.base.dtypes import BITS, BOOL, is_float, itemsize
from pipeline.base.expr import Load
from pipeline.codegen.emitter.arithmetic import ALWAYS, constant
from pipeline.codegen.emitter.builder import Value, llvm_type
from pipeline.codegen.emitter.memory import Address
from pipeline.codegen.emitter.statements import Emitter
from pipeline.lowering.ir import (
    AsyncCopy,
    CommitCopies,
    Element,
    LoadMatrix,
    MatrixMultiply,
    Shuffle,
    WaitCopies,
    WarpStmt,
)
from pipeline.lowering.ir.warps import MATRIX_INTRINSICS, REGISTER_BYTES, ROW_BYTES, WARP
from pipeline.schedule.reduction import OPERATIONS


class WarpEmitter(Emitter):
    def warp_statement(self, stmt: WarpStmt) -> None:
        match stmt:
            case MatrixMultiply():
                self._multiply(stmt)
            case LoadMatrix():
                self._load_matrix(stmt)
            case Shuffle():
                self._shuffle(stmt)
            case AsyncCopy():
                self._copy(stmt)
            case CommitCopies():
                self.builder.do("call void @llvm.nvvm.cp.async.commit.group()")
            case WaitCopies():
                self.builder.do(f"call void @llvm.nvvm.cp.async.wait.group(i32 {stmt.pending})")
            case _:
                assert_never(stmt)

    def locate(self, first: Load | Element, mask: Value = ALWAYS) -> Address:
        return self.place(first.tensor if isinstance(first, Load) else first.buffer, first, mask)

    def _multiply(self, stmt: MatrixMultiply) -> None:
        shape = MATRIX_INTRINSICS[stmt.intrinsic]
        a_count, b_count, count = shape.counts
        factors = [*self._read_registers(stmt.a, a_count), *self._read_registers(stmt.b, b_count)]
        operands = [*map(self._as_factor, factors), *self._read_registers(stmt.accumulator, count)]
        totals = self._call_together(stmt.intrinsic, operands, shape.accumulator, count)
        self._write_registers(stmt.accumulator, totals)

    def _as_factor(self, register: Value) -> Value:
        """Convert a register of a fragment to the type in which `mma.sync` takes it."""
        if register.dtype == "float16":
            return self.ops.convert("bitcast", register, "half")
        if register.dtype == "float32":  # The instruction itself would truncate, which biases long sums.
            return self.builder.pure(f"call i32 @llvm.nvvm.f2tf32.rna({register})", "int32", 1, register)
        return self._bitcast(register, "int32", 1)

    def _load_matrix(self, stmt: LoadMatrix) -> None:
        name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{stmt.count}{'.trans' * stmt.transposed}.b16.p3"
        registers = self._call_together(name, [self.locate(stmt.source).pointer], "int32", stmt.count)
        self._write_registers(stmt.destination, registers)

    def _shuffle(self, stmt: Shuffle) -> None:
        ops, value = self.ops, self.value(stmt.value)
        dtype, bits = value.dtype, f"uint{BITS[value.dtype]}"
        own = ops.cast(value, bits) if dtype == BOOL else self._bitcast(value, bits, 1)
        words = [own, ops.instruction("lshr", own, 32)] if bits == "uint64" else [own]
        others = [ops.cast(self._exchange(ops.cast(word, "uint32"), stmt.distance), bits) for word in words]
        other = (
            ops.instruction("or", others[0], ops.instruction("shl", others[1], 32))
            if others[1:]
            else others[0]
        )
        other = self._bitcast(other, dtype, 1) if is_float(dtype) else ops.cast(other, dtype)
        place = self.locate(stmt.destination)
        if stmt.combiner:
            other = ops.binary(OPERATIONS[stmt.combiner], self.memory.load(place, 1, ALWAYS), other)
        self.memory.store(place, other, ALWAYS)

    def _exchange(self, word: Value, distance: int) -> Value:
        all_lanes, last_lane = constant(-1, "int32"), constant(WARP - 1, "int32")
        operands = [all_lanes, word, constant(distance, "int32"), last_lane]
        return self._call_together("llvm.nvvm.shfl.sync.bfly.i32", operands, "uint32", 1)[0]

    def _copy(self, stmt: AsyncCopy) -> None:
        wanted = self.value(stmt.condition)
        operands = [self.locate(stmt.destination).pointer, self.locate(stmt.source, wanted).pointer]
        # Only the widest copy may bypass the L1 cache.
        name = f"llvm.nvvm.cp.async.{'cg' if stmt.nbytes == ROW_BYTES else 'ca'}.shared.global.{stmt.nbytes}"
        if wanted != ALWAYS:  # This form reads the given number of bytes, and fills the rest with zeros.
            name += ".s"
            operands.append(self.ops.select(wanted, constant(stmt.nbytes, "int32"), constant(0, "int32")))
        self.builder.do(f"call void @{name}({', '.join(map(str, operands))})")
        self.memory.forget({stmt.destination.buffer})

    def _call_together(self, name: str, operands: Sequence[Value], dtype: str, count: int) -> list[Value]:
        """Call a warp-wide intrinsic that returns `count` registers.

        The call is marked `convergent`, so that LLVM cannot sink it into a branch that only some lanes take.
        """
        result = dtype if count == 1 else f"{{{', '.join([llvm_type(dtype)] * count)}}}"
        text = f"call {llvm_type(result)} @{name}({', '.join(map(str, operands))}) convergent"
        value = self.builder.here(text, result)
        if count == 1:
            return [value]
        return [self.builder.here(f"extractvalue {value}, {number}", dtype) for number in range(count)]

    def _registers(self, first: Load | Element, count: int) -> list[tuple[Address, int]]:
        """Return the address and the number of elements of each of `count` registers of a fragment."""
        place = self.locate(first)
        width = REGISTER_BYTES // itemsize(place.buffer.dtype)
        starts = (self.memory.moved(place, number * width) for number in range(count))
        return [(start._replace(stride=1, align=REGISTER_BYTES), width) for start in starts]

    def _read_registers(self, first: Load | Element, elements: int) -> list[Value]:
        count = elements * itemsize(self.locate(first).buffer.dtype) // REGISTER_BYTES
        return [self.memory.load(place, width, ALWAYS) for place, width in self._registers(first, count)]

    def _write_registers(self, first: Element, values: Sequence[Value]) -> None:
        for (place, width), value in zip(self._registers(first, len(values)), values, strict=True):
            self.memory.store(place, self._bitcast(value, place.buffer.dtype, width), ALWAYS)

    def _bitcast(self, value: Value, dtype: str, width: int) -> Value:
        return self.builder.pure(f"bitcast {value} to {llvm_type(dtype, width)}", dtype, width, value)
