"""Makes a copy of a CPU function that records when each of its top-level loop nests starts and ends.

    for i: T[i] = ...              ticks[0] = clock(); for i: T[i] = ...;     ticks[1] = clock()
    for i: Y[i] = T[i] ...    ->   ticks[2] = clock(); for i: Y[i] = T[i] ...; ticks[3] = clock()

`ticks` is one more output. Only this copy reads the clock, never a kernel that is tuned or exported.
"""

from dataclasses import dataclass, replace

from pipeline.base.affine import constant
from pipeline.language.operator import Operator
from pipeline.lowering.ir import (
    PARALLEL,
    VECTORIZE,
    Block,
    Buffer,
    Call,
    Element,
    For,
    If,
    PrimFunc,
    Stmt,
    statements,
    writes,
)

READ_CLOCK, _TICKS = "read_clock", "clock.ticks"


@dataclass(frozen=True)
class Nest:
    """A top-level loop nest. `name` lists its stages, and the shared copies that it fills."""

    name: str
    vectorized: bool
    parallel: bool


def add_clocks(func: PrimFunc, op: Operator) -> tuple[PrimFunc, list[Nest]]:
    """Return the function with its clock readings, and the loop nests in the order of their readings."""
    nests: list[Nest] = []

    def read(slot: int) -> Call:
        return Call(READ_CLOCK, (Element(_TICKS, (constant(slot),)),), ())

    def instrument(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            inside = list(statements((stmt,)))
            kinds = {inner.kind for inner in inside if isinstance(inner, For)}
            if isinstance(stmt, If) and kinds:  # a choice among variants
                result.append(replace(stmt, body=instrument(stmt.body), orelse=instrument(stmt.orelse)))
            elif kinds:
                written = [func.buffers[element.buffer] for inner in inside for element in writes(inner)]
                names = dict.fromkeys(filter(None, (_name(buffer, op) for buffer in written)))
                names = names or dict.fromkeys(buffer.name for buffer in written)  # It only copies an input.
                result += read(2 * len(nests)), stmt, read(2 * len(nests) + 1)
                nests.append(Nest(", ".join(names) or op.name, VECTORIZE in kinds, PARALLEL in kinds))
            else:
                result.append(stmt)
        return tuple(result)

    body = instrument(func.body)
    ticks = Buffer(_TICKS, (2 * len(nests),), "int64", "output")
    return replace(func, arguments=(*func.arguments, ticks), body=body), nests


def _name(buffer: Buffer, op: Operator) -> str | None:
    """Return the name to show for a buffer. A private buffer, such as `C.acc`, stands for its stage."""
    if buffer.scope in ("global", "output"):
        return buffer.name.partition(".variant")[0]
    owners = (stage.name for stage in op.stages if f"{buffer.name}.".startswith(f"{stage.name}."))
    return max(owners, key=len, default=None)
