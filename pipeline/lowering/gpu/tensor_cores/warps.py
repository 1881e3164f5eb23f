"""The threads of a block that uses tensor cores: warps along `threadIdx.y`, and lanes along `threadIdx.x`."""

from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index
from pipeline.lowering.ir import UNROLL, Block, For
from pipeline.lowering.ir.warps import WARP
from pipeline.lowering.nest.loops import NestLoop

_WARP_VAR, _LANE_VAR = "#warp", "#lane"


def own_loop(var: str, extent: int, kind: str = UNROLL) -> NestLoop:
    """Return a loop that the lowering adds, and that a schedule therefore cannot name."""
    return NestLoop("", var, extent, kind, False)


@dataclass(frozen=True)
class Warps:
    """The warps of one block. `outer` has the ranges of the run-time sizes and of the enclosing loops."""

    count: int
    outer: Ranges

    @property
    def threads(self) -> int:
        return self.count * WARP

    @property
    def warp(self) -> Index:
        return affine.variable(_WARP_VAR) if self.count > 1 else affine.ZERO

    @property
    def lane(self) -> Index:
        return affine.variable(_LANE_VAR)

    @property
    def thread(self) -> Index:
        return affine.add(self.lane, self.warp, WARP)

    @property
    def ranges(self) -> Ranges:
        return {**self.outer, _WARP_VAR: (0, self.count - 1), _LANE_VAR: (0, WARP - 1)}

    def inside(self, *loops: NestLoop) -> "Warps":
        """Return the same warps, with the ranges of further loops."""
        return replace(self, outer={**self.outer, **{loop.var: (0, loop.extent - 1) for loop in loops}})

    def run(self, body: Block) -> Block:
        """Return loops in which every thread of the block runs `body`."""
        return (For(_WARP_VAR, self.count, "threadIdx.y", (For(_LANE_VAR, WARP, "threadIdx.x", body),)),)
