"""Emit a PrimFunc as the two LLVM functions that a CPU module wraps:

    i32 tw_setup(ptr args, ptr workspace, ptr constants)     fills `constants` from the constant inputs
    i32 tw_kernel(ptr args, ptr workspace, ptr constants)

`args` holds the data pointers, and then a pointer to the run-time sizes, which `tw_setup` does not read. The
result is 0, or one bit for each kind of run-time error that occurred.

Temporaries are laid out in `workspace` like a stack. The body of each parallel loop is outlined into a task
function for `tw_parallel`, which the module supplies, and each thread gets its own part of the workspace.
"""

from dataclasses import dataclass, replace

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.errors import ScheduleError
from pipeline.base.integers import round_up
from pipeline.base.target import Target
from pipeline.codegen.emitter.arithmetic import constant
from pipeline.codegen.emitter.builder import IRBuilder, Value, llvm_type
from pipeline.codegen.emitter.gathers import GatherEmitter
from pipeline.codegen.emitter.instructions import emit_call
from pipeline.codegen.emitter.statements import Emitter
from pipeline.lowering import specialize
from pipeline.lowering.clocks import READ_CLOCK
from pipeline.lowering.ir import (
    PARALLEL,
    SERIAL,
    Allocate,
    Block,
    Buffer,
    Call,
    Element,
    For,
    PrimFunc,
    Stmt,
    blocks,
    statements,
)
from pipeline.lowering.ir.traversal import buffers_read, buffers_written

_STACK_BYTES = 4096  # a larger accumulator lives in the workspace
_SMALL_BYTES = 64  # any other buffer above this size lives in the workspace
_CACHE_LINE = 64
_PAGE = 4096  # the gap between threads' workspaces, so that no thread prefetches another's cache lines


@dataclass(frozen=True)
class KernelIR:
    text: str
    workspace_bytes: int
    constants_bytes: int


def emit_kernel(func: PrimFunc, target: Target) -> KernelIR:
    assert target.cpu
    halves = any(buffer.dtype == "float16" for buffer in func.arguments)
    if halves and target.cpu.triple.startswith("x86") and not target.cpu.has("f16c"):
        raise ScheduleError(f"float16 needs the F16C instructions, which {target.chip} lacks. Use bfloat16.")
    func = specialize(func, target)
    offsets, constants_bytes = {}, 0
    for stmt in func.setup:
        if isinstance(stmt, Allocate):
            offsets[stmt.buffer] = constants_bytes
            constants_bytes += round_up(stmt.buffer.nbytes, _CACHE_LINE)
    setup = tuple(stmt for stmt in func.setup if not isinstance(stmt, Allocate))
    functions = ["declare i32 @tw_parallel(ptr, ptr, i64, i32)\n"]
    for name, block in (("tw_setup", setup), ("tw_kernel", func.body)):
        emitter = _CpuEmitter(target, functions)
        for index, buffer in enumerate(func.arguments):
            emitter.buffers[buffer.name] = buffer, emitter.load_entry(Value("%args", "ptr"), index, "ptr")
        for buffer, offset in offsets.items():
            emitter.buffers[buffer.name] = buffer, emitter.byte_offset(Value("%constants", "ptr"), offset)
        if func.sizes and name == "tw_kernel":
            emitter.load_sizes(func)
        emitter.define(f"{name}(ptr %args, ptr %workspace, ptr %constants)", block)
    workspace_bytes = max(_workspace_bytes(block, target.threads) for block in (setup, func.body))
    return KernelIR("\n".join(functions), workspace_bytes, constants_bytes)


def _on_stack(buffer: Buffer) -> bool:
    return buffer.nbytes <= (_STACK_BYTES if buffer.scope == "register" else _SMALL_BYTES)


def _workspace_bytes(block: Block, threads: int) -> int:
    """Return the peak scratch memory, in bytes, that the block's temporaries need with `threads` threads."""
    used = peak = 0
    for stmt in block:
        if isinstance(stmt, Allocate) and not _on_stack(stmt.buffer):
            used += round_up(stmt.buffer.nbytes, _CACHE_LINE)
        if isinstance(stmt, For) and stmt.kind == PARALLEL:
            inner = _thread_bytes(stmt) * threads
        else:
            inner = max((_workspace_bytes(nested, threads) for nested in blocks(stmt)), default=0)
        peak = max(peak, used + inner)
    return peak


def _thread_bytes(loop: For) -> int:
    size = _workspace_bytes(loop.body, 1)
    return size and round_up(size, _PAGE) + _PAGE


class _CpuEmitter(Emitter):
    chains = 4
    may_speculate = True

    def __init__(self, target: Target, functions: list[str]) -> None:
        assert target.cpu
        super().__init__(IRBuilder(), target.cpu.has("avx512f"))
        self.gathers = GatherEmitter(self.memory, target.cpu, target.chip)
        self.target = target
        self.functions = functions
        self.workspace = Value("%workspace", "ptr")
        self.used = 0  # the bytes of the workspace that live buffers take
        self.stack: dict[Buffer, Value] = {}

    def define(self, signature: str, block: Block) -> None:
        if self.ops.avx512:
            self._keep_mask_moves()
        self.block(block)
        result = self.builder.here(f"load i32, {self.faults}", "int32")
        self.functions.append(self.builder.finish(f"define internal i32 @{signature}", f"ret {result}"))

    def _keep_mask_moves(self) -> None:
        """Keep LLVM 22.1 from folding `vpmovd2m` and `kmov` into `vmovmskps`, which it may get wrong.

        The folded instruction cannot name registers 16 to 31, and silently reads another register. LLVM has
        no switch for the fold, but skips it for a mask register that a second basic block reads. So a
        branch that is never taken reads them all, in an empty piece of assembly.
        """
        always = self.builder.here(f"icmp ne {self.workspace}, inttoptr (i64 1 to ptr)", BOOL)
        registers = ",".join(f"{{k{number}}}" for number in range(8))
        for taken in self.builder.branches(always, likely=True):
            if not taken:
                self.builder.do(f'call void asm sideeffect "", "{registers}"({", ".join(["i16 undef"] * 8)})')

    def byte_offset(self, pointer: Value, offset: int) -> Value:
        return self.memory.advance(pointer, "uint8", constant(offset, INDEX))

    def load_entry(self, array: Value, index: int, dtype: str) -> Value:
        return self.builder.here(f"load {llvm_type(dtype)}, {self.byte_offset(array, 8 * index)}", dtype)

    def load_sizes(self, func: PrimFunc) -> None:
        values = self.load_entry(Value("%args", "ptr"), len(func.arguments), "ptr")
        for index, size in enumerate(func.sizes):
            self.counters[size.name] = self.load_entry(values, index, INDEX)
        self.ranges |= func.ranges
        self.sizes = frozenset(self.counters)

    def block(self, block: Block) -> None:
        used = self.used
        super().block(block)
        self.used = used

    def allocate(self, buffer: Buffer) -> Value:
        if _on_stack(buffer):
            if buffer not in self.stack:
                self.stack[buffer] = self.builder.alloca(
                    f"[{buffer.size} x {llvm_type(buffer.dtype)}]", _CACHE_LINE
                )
            return self.stack[buffer]
        offset, self.used = self.used, self.used + round_up(buffer.nbytes, _CACHE_LINE)
        return self.byte_offset(self.workspace, offset)

    def call(self, call: Call, mask: Value, kept: Value) -> None:
        assert self.target.cpu
        if call.function == READ_CLOCK:
            self._read_clock(call.writes[0], self.target.cpu.triple.startswith("x86"))
        else:
            emit_call(self, self.target.cpu, call, mask, kept)

    def _read_clock(self, destination: Element, x86: bool) -> None:
        # On ARM, LLVM's intrinsic reads a counter that only the operating system may read.
        counter = "@llvm.readcyclecounter()" if x86 else 'asm sideeffect "mrs $0, cntvct_el0", "=r"()'
        ticks = self.builder.here(f"call i64 {counter}", "int64")
        place = self.byte_offset(self.buffers[destination.buffer][1], 8 * destination.indices[0].offset)
        self.builder.do(f"store {ticks}, {place}")

    def special(self, stmt: Stmt) -> None:
        assert isinstance(stmt, For) and stmt.kind == PARALLEL
        if self.target.threads == 1 or stmt.extent == 1:
            self.block((replace(stmt, kind=SERIAL),))
            return
        written = buffers_written(stmt.body)
        private = {inner.buffer.name for inner in statements(stmt.body) if isinstance(inner, Allocate)}
        names = sorted((buffers_read(stmt.body) | written) - private)
        captured = [self.byte_offset(self.workspace, self.used), *(self.buffers[name][1] for name in names)]
        captured += self.counters.values()
        context = self.builder.alloca(f"[{len(captured)} x i64]", _CACHE_LINE)
        for index, value in enumerate(captured):
            self.builder.do(f"store {value}, {self.byte_offset(context, 8 * index)}")
        task = self._define_task(stmt, names)
        count = self.trip_count(stmt)
        call = f"call i32 @tw_parallel(ptr @{task}, {context}, {count}, i32 {self.target.threads})"
        self.add_faults(self.builder.here(call, "int32"))
        self.memory.forget(written)

    def _define_task(self, loop: For, names: list[str]) -> str:
        """Define the function that runs one iteration of a parallel loop, and return its name.

        The function reads the buffers' addresses and the outer loops' counters from a context array.
        """
        task, context = _CpuEmitter(self.target, self.functions), Value("%context", "ptr")
        own = task.ops.binary("mul", task.ops.cast(Value("%thread", "uint32"), INDEX), _thread_bytes(loop))
        task.workspace = task.memory.advance(task.load_entry(context, 0, "ptr"), "uint8", own)
        for index, name in enumerate(names, 1):
            task.buffers[name] = self.buffers[name][0], task.load_entry(context, index, "ptr")
        for index, var in enumerate(self.counters, 1 + len(names)):
            task.counters[var] = task.load_entry(context, index, INDEX)
        task.across_lanes = self.across_lanes
        task.counters[loop.var] = Value("%index", INDEX)
        task.unrolled, task.ranges = dict(self.unrolled), {**self.ranges, loop.var: (0, loop.extent - 1)}
        name = f"tw_task{len(self.functions)}"
        task.define(f"{name}(ptr %context, i64 %index, i32 %thread)", loop.body)
        return name
