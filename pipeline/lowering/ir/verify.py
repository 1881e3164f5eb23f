"""Check the invariants of a PrimFunc that emitters rely on. A failure here is a bug in the compiler."""

from collections.abc import Mapping

from pipeline.base.dtypes import BOOL, itemsize
from pipeline.base.expr import Binary, Expr, Index, Load, Select, Var, variables, walk
from pipeline.base.notation import format_expr
from pipeline.lowering.ir import (
    LIMITED_KINDS,
    VECTORIZE,
    Allocate,
    AsyncCopy,
    Barrier,
    Block,
    Buffer,
    Call,
    CrossReduce,
    DeviceKernel,
    For,
    If,
    Let,
    LoadMatrix,
    MatrixMultiply,
    PipelinedCopy,
    PrimFunc,
    Shuffle,
    Store,
    Transpose,
    WaitCopies,
    WarpStmt,
    blocks,
    expressions,
    statements,
    writes,
)
from pipeline.lowering.ir.traversal import buffers_written
from pipeline.lowering.ir.warps import (
    BANK_ROW_BYTES,
    MATRIX_INTRINSICS,
    REGISTER_BYTES,
    ROW_BYTES,
    WARP,
    alignment,
    runs,
)

# The scopes in which each kind of operand of a `WarpStmt` may lie.
_SCOPES = {"fragment": ("local", "register"), "shared": ("shared",), "global": ("input", "output", "global")}


def verify(func: PrimFunc) -> None:
    _block(
        func.setup + func.body,
        {buffer.name: buffer for buffer in func.arguments},
        frozenset(size.name for size in func.sizes),
    )
    _check_lane_reductions(func.setup + func.body)


def _check_lane_reductions(block: Block) -> None:
    """Check that the lanes of a vector loop do not race on one accumulator.

    Outside a `CrossReduce`, each lane of a vector reduction loop must have its own accumulator.
    """
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind == VECTORIZE and stmt.reduces and stmt.extent > 1:
            for store in statements(stmt.body):
                if isinstance(store, Store) and store.combiner:
                    own = any(stmt.var in variables(index) for index in store.indices)
                    _require(own, f"the lanes of {stmt.var} race on {store.buffer}")
        elif not isinstance(stmt, CrossReduce):
            for inner in blocks(stmt):
                _check_lane_reductions(inner)


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(f"Malformed loop nest: {message}.")


def _block(block: Block, outer: Mapping[str, Buffer], loops: frozenset[str]) -> None:
    buffers = dict(outer)
    for stmt in block:
        axes = dict(stmt.axes) if isinstance(stmt, Call | Transpose) else {}
        for expr in expressions(stmt):
            _expression(expr, buffers, loops.union(axes))
        for element in writes(stmt):
            _require(element.buffer in buffers, f"{element.buffer} is used outside its scope")
            written = buffers[element.buffer]
            dtype = stmt.value.dtype if isinstance(stmt, Store | Shuffle) else written.dtype
            _access(Load(element.buffer, element.indices, dtype), buffers)
            _require(written.scope != "input", f"the input {written.name} is written")
        match stmt:
            case Allocate(buffer):
                _require(buffer.name not in buffers, f"{buffer.name} is allocated twice")
                _require(not buffer.swizzle or _can_swizzle(buffer), f"{buffer.name} cannot be swizzled")
                buffers[buffer.name] = buffer
            case Store() | Barrier():
                pass
            case Call() | Transpose():
                _require(loops.isdisjoint(axes), f"one of the axes {', '.join(axes)} shadows a loop")
            case Let():
                _require(stmt.var not in loops, f"{stmt.var} shadows a variable")
                _block(stmt.body, buffers, loops | {stmt.var})
            case If():
                _require(stmt.condition.dtype == BOOL, "a condition is not a bool")
                _block(stmt.body, buffers, loops)
                _block(stmt.orelse, buffers, loops)
            case For():
                _require(stmt.var not in loops and stmt.extent > 0, f"{stmt.var} shadows a loop, or is empty")
                _require(
                    stmt.kind in LIMITED_KINDS or not stmt.limits, f"{stmt.var} is {stmt.kind} and has limits"
                )
                if stmt.kind == VECTORIZE:
                    flat = all(isinstance(inner, If | Store | Call) for inner in statements(stmt.body))
                    _require(flat, f"the vector loop {stmt.var} holds more than stores and calls")
                _block(stmt.body, buffers, loops | {stmt.var})
            case DeviceKernel():
                _require(not loops, f"the kernel of {stmt.result} is launched inside a loop")
                _block(stmt.body, buffers, loops)
            case CrossReduce() | PipelinedCopy():
                # An accumulator outside all loops of the setup is kept with the constants.
                scopes = ("register", "constant") if isinstance(stmt, CrossReduce) else ("shared",)
                found = buffers.get(stmt.buffer)
                is_placed = found is not None and found.scope in scopes
                _require(is_placed, f"{stmt.buffer} is no {scopes[0]} buffer")
                _require(buffers_written(stmt.body) <= {stmt.buffer}, f"more than {stmt.buffer} is written")
                _block(stmt.body, buffers, loops)
            case _:
                _warp_statement(stmt, buffers)


def _can_swizzle(buffer: Buffer) -> bool:
    has_chunks = buffer.swizzle.bit_count() == 1 and buffer.swizzle > ROW_BYTES
    return buffer.scope == "shared" and has_chunks and buffer.nbytes % BANK_ROW_BYTES == 0


def _warp_statement(stmt: WarpStmt, buffers: Mapping[str, Buffer]) -> None:
    match stmt:
        case MatrixMultiply():
            _require(stmt.intrinsic in MATRIX_INTRINSICS, f"{stmt.intrinsic} is no matrix intrinsic")
            shape = MATRIX_INTRINSICS[stmt.intrinsic]
            types = stmt.a.dtype, stmt.b.dtype, buffers[stmt.accumulator.buffer].dtype
            _require(
                types == (shape.a, shape.b, shape.accumulator), f"{stmt.intrinsic} does not take {types}"
            )
        case LoadMatrix():
            size = itemsize(stmt.source.dtype)
            exists = stmt.count in (1, 2, 4) and (size == 2 if stmt.transposed else size <= REGISTER_BYTES)
            _require(exists, f"no ldmatrix can load {stmt.destination.buffer}")
        case Shuffle():
            _require(0 < stmt.distance < WARP, f"a shuffle over {stmt.distance} lanes leaves the warp")
        case AsyncCopy():
            _require(stmt.nbytes in (4, 8, 16), f"no asynchronous copy moves {stmt.nbytes} bytes")
            _require(stmt.condition.dtype == BOOL, "a condition is not a bool")
        case WaitCopies():
            _require(stmt.pending >= 0, "a wait leaves a negative number of groups")
    if isinstance(stmt, LoadMatrix | AsyncCopy):
        same_type = stmt.source.dtype == buffers[stmt.destination.buffer].dtype
        _require(same_type, f"{stmt.source.tensor} and {stmt.destination.buffer} differ in type")
    for run in runs(stmt):
        buffer, needed = buffers[run.buffer], REGISTER_BYTES if run.memory == "fragment" else run.nbytes
        _require(buffer.scope in _SCOPES[run.memory], f"{buffer.name} is no {run.memory} buffer")
        _require(run.nbytes <= buffer.nbytes, f"{buffer.name} is smaller than one operand")
        # The emulator sees only a small shape, so alignment must follow from the form of the index.
        is_aligned = alignment(run.first, buffer) % needed == 0
        _require(is_aligned, f"an operand in {buffer.name} may not be aligned to {needed} bytes")


def _expression(expr: Expr, buffers: Mapping[str, Buffer], loops: frozenset[str]) -> None:
    if unbound := variables(expr) - loops:
        _require(False, f"{format_expr(expr)} uses {unbound} outside its loop")
    for node in walk(expr):
        _require(not isinstance(node, Var), "an index is not in normal form")
        if isinstance(node, Load):
            _access(node, buffers)
        elif isinstance(node, Binary | Select) and node.a.dtype != node.b.dtype:
            _require(False, f"{format_expr(node)} mixes types")


def _access(load: Load, buffers: Mapping[str, Buffer]) -> None:
    _require(load.tensor in buffers, f"{load.tensor} is used outside its scope")
    buffer = buffers[load.tensor]
    affine = all(isinstance(index, Index) for index in load.indices)
    fits = affine and len(load.indices) == len(buffer.shape) and load.dtype == buffer.dtype
    _require(fits, f"an access of {buffer.name} has the wrong form, rank or type")
