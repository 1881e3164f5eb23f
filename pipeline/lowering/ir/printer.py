"""Print a PrimFunc as text that reads like Python."""

from collections.abc import Iterator
from typing import assert_never

from pipeline.base.expr import TRUE, Load
from pipeline.base.notation import format_expr
from pipeline.lowering.ir.nodes import (
    SERIAL,
    Allocate,
    AsyncCopy,
    Barrier,
    Block,
    Buffer,
    Call,
    CommitCopies,
    CrossReduce,
    DeviceKernel,
    Element,
    For,
    If,
    Let,
    LoadMatrix,
    MatrixMultiply,
    PipelinedCopy,
    Shuffle,
    Store,
    Transpose,
    WaitCopies,
    WarpStmt,
)


def format_function(
    name: str, arguments: tuple[Buffer, ...], constants: tuple[str, ...], setup: Block, body: Block
) -> str:
    lines = [f"def {name}({', '.join(map(_declare, arguments))}):"]
    if setup:
        lines += [f"    once({', '.join(constants)}):", *_lines(setup, 2)]
    return "\n".join([*lines, *_lines(body, 1)])


def _declare(buffer: Buffer) -> str:
    return f"{buffer.name}: {buffer.dtype}[{', '.join(map(format_expr, buffer.extents)) or '()'}]"


def _lines(block: Block, depth: int) -> Iterator[str]:
    indent = "    " * depth
    for stmt in block:
        match stmt:
            case For():
                ends = ", ".join([str(stmt.extent), *map(format_expr, stmt.limits)])
                kind = "range" if stmt.kind == SERIAL else stmt.kind
                if stmt.tensorize:
                    kind, ends = "tensorize", f"{ends}, {stmt.tensorize.instruction}"
                yield f"{indent}for {stmt.var} in {kind}({f'min({ends})' if stmt.limits else ends}):"
                yield from _lines(stmt.body, depth + 1)
            case Let():
                yield f"{indent}let {stmt.var} = {format_expr(stmt.value)}"
                yield from _lines(stmt.body, depth)
            case If():
                yield from _branches(stmt, depth, "if")
            case Store():
                hints = "".join(f"  # prefetch {name} {distance:+}" for name, distance in stmt.prefetch)
                if stmt.stream_offset:
                    hints += f"  # prefetch {stmt.stream} at {format_expr(stmt.stream_offset)}"
                yield indent + _assignment(stmt) + hints + "  # atomic" * stmt.atomic
            case Call():
                yield indent + _call(stmt)
            case Transpose():
                yield indent + _call(Call("transpose", (stmt.destination,), (stmt.source,), stmt.axes))
            case Allocate(buffer):
                swizzle = f"  # swizzled in rows of {buffer.swizzle} bytes" if buffer.swizzle else ""
                yield f"{indent}{buffer.scope} {_declare(buffer)}{swizzle}"
            case Barrier():
                yield f"{indent}barrier()"
            case DeviceKernel() | CrossReduce() | PipelinedCopy():
                yield f"{indent}with {_region(stmt)}:"
                yield from _lines(stmt.body, depth + 1)
            case _:
                yield indent + _warp_statement(stmt)


def _warp_statement(stmt: WarpStmt) -> str:
    match stmt:
        case MatrixMultiply():
            name = stmt.intrinsic.removeprefix("llvm.nvvm.")
            return f"{_element(stmt.accumulator)} += {name}({format_expr(stmt.a)}, {format_expr(stmt.b)})"
        case LoadMatrix():
            name = f"ldmatrix.x{stmt.count}{'.trans' * stmt.transposed}"
            return f"{_element(stmt.destination)} <- {name}({format_expr(stmt.source)})"
        case Shuffle():
            value = f"shuffle({format_expr(stmt.value)}, lane ^ {stmt.distance})"
            return _update(_element(stmt.destination), value, stmt.combiner)
        case AsyncCopy():
            copy = f"copy_async({format_expr(stmt.source)}, bytes={stmt.nbytes})"
            condition = "" if stmt.condition == TRUE else f" if {format_expr(stmt.condition)} else 0"
            return f"{_element(stmt.destination)} <- {copy}{condition}"
        case CommitCopies():
            return "commit_copies()"
        case WaitCopies():
            return f"wait_copies(pending={stmt.pending})"
        case _:
            assert_never(stmt)


def _element(element: Element) -> str:
    return format_expr(Load(element.buffer, element.indices, ""))


def _region(stmt: DeviceKernel | CrossReduce | PipelinedCopy) -> str:
    match stmt:
        case DeviceKernel():
            condition = f", only_if={format_expr(stmt.condition)}" if stmt.condition else ""
            return f"kernel({stmt.result}{condition})"
        case CrossReduce():
            return f"{stmt.combiner}_across({', '.join(stmt.across)}, into={stmt.buffer})"
        case PipelinedCopy():
            return f"pipelined_copy({stmt.buffer})"


def _branches(stmt: If, depth: int, keyword: str) -> Iterator[str]:
    yield f"{'    ' * depth}{keyword} {format_expr(stmt.condition)}:"
    yield from _lines(stmt.body, depth + 1)
    if len(stmt.orelse) == 1 and isinstance(stmt.orelse[0], If):
        yield from _branches(stmt.orelse[0], depth, "elif")
    elif stmt.orelse:
        yield f"{'    ' * depth}else:"
        yield from _lines(stmt.orelse, depth + 1)


def _call(call: Call) -> str:
    written = ", ".join(map(_element, call.writes))
    axes = "".join(f" for {name} in range({extent})" for name, extent in call.axes)
    text = f"{call.function}({', '.join(map(format_expr, call.reads))}{axes})"
    return f"{written} <- {text}" if written else text


def _assignment(store: Store) -> str:
    return _update(_element(Element(store.buffer, store.indices)), format_expr(store.value), store.combiner)


def _update(place: str, value: str, combiner: str | None) -> str:
    if combiner in ("max", "min"):
        return f"{place} = {combiner}({place}, {value})"
    return f"{place} {({'sum': '+=', 'prod': '*='}).get(combiner or '', '=')} {value}"
