"""The loops of a stage while its nest is being built, and the arithmetic of splitting and fusing them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index
from pipeline.base.integers import ceil_div
from pipeline.lowering.ir import LIMITED_KINDS, Block, For
from pipeline.lowering.ir.simplify import combined
from pipeline.schedule.steps import Tensorize


@dataclass(frozen=True, slots=True)
class NestLoop:
    """One loop of a stage whose nest is being built.

    `name` is its name in the schedule. `var` is its IR variable, which differs only to avoid shadowing an
    outer loop.
    """

    name: str
    var: str
    extent: int
    kind: str
    reduces: bool
    parts: tuple[tuple[Index, int], ...] = ()  # the value and the extent of each loop that was fused into it
    tensorize: Tensorize | None = None
    limits: tuple[Index, ...] = ()

    @property
    def index(self) -> Index:
        return affine.variable(self.var) if self.extent > 1 else affine.ZERO


def nest(levels: Iterable[NestLoop], body: Block) -> Block:
    """Put the body inside the loops, of which the first is the outermost."""
    for loop in reversed(list(levels)) if body else ():
        limits = loop.limits if loop.kind in LIMITED_KINDS else ()
        body = (For(loop.var, loop.extent, loop.kind, body, loop.reduces, limits, loop.tensorize),)
    return body


def split_extents(extent: int, factors: Sequence[int]) -> list[int]:
    """Return the extents of a split's loops, outermost first. A factor that is too large shrinks to fit."""
    extents: list[int] = []
    for factor in reversed(factors):
        extents.insert(0, min(factor, extent))
        extent = ceil_div(extent, factor)
    return [extent, *extents]


def digits(
    value: Index, extents: Sequence[int], ranges: Ranges, counts: Sequence[Index | None] = ()
) -> list[Index]:
    """Split a fused loop's index `value` into the indices of the original loops, which have these `extents`.

    Extents `[4, 8]` give `[value // 8, value % 8]`. An entry of `counts` replaces an extent by a run-time
    trip count.
    """
    parts: list[Index] = []
    for place in reversed(range(1, len(extents))):
        if extents[place] == 1:
            part = affine.ZERO
        elif counts and (count := counts[place]):
            divisor = combined("max", count, affine.constant(1), ranges)
            value, part = (combined(op, value, divisor, ranges) for op in ("floordiv", "mod"))
        else:
            value, part = affine.divide(value, extents[place], ranges)
        parts.insert(0, part)
    if any(counts[1:]):  # The clamp changes no value that passes the guards. It gives the value its range.
        value = combined("min", value, affine.constant(extents[0] - 1), ranges)
    return [value, *parts]
