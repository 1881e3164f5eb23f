"""The immutable state that steps transform: each stage's loops, placement and caches."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.language.linear import Sweep
from pipeline.language.online import Online
from pipeline.language.operator import Stage
from pipeline.schedule.steps import (
    BindOnline,
    CacheRead,
    CacheWrite,
    ComputeAt,
    Fuse,
    FuseEpilogue,
    Inline,
    Overlap,
    Prefetch,
    Split,
    Step,
    Tensorize,
    TileOnline,
)

SERIAL, UNROLL, VECTORIZE, PARALLEL, VTHREAD = "serial", "unroll", "vectorize", "parallel", "vthread"
WARPS = "warp"  # Any number of a tensorized stage's loops may be bound to the warps of a block.
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")


@dataclass(frozen=True, slots=True)
class Loop:
    name: str
    reduces: bool
    kind: str = SERIAL
    marked_by: Step | None = None  # the step that chose the kind


@dataclass(frozen=True, slots=True)
class StagePlan:
    """The loops, placement and caches of one stage, after the schedule's steps.

    The loops have no extents yet, because the extents of a stage that is computed inside another depend on
    that consumer.
    """

    stage: Stage
    loops: tuple[Loop, ...]
    relations: tuple[Split | Fuse, ...] = ()  # the steps that turned the stage's axes into `loops`
    placement: Inline | ComputeAt | FuseEpilogue | None = None  # None: computed whole, before its consumers
    slides: bool = False  # whether a `Slide` step gave it a rolling buffer
    overlap: Overlap | None = None
    write_cache: CacheWrite | None = None
    read_caches: tuple[CacheRead, ...] = ()
    prefetches: tuple[Prefetch, ...] = ()
    online_tiling: TileOnline | BindOnline | None = None
    # The reduction as the operator has it, if `split_reduction` made this stage from a part of it.
    unsplit: Stage | None = field(default=None, compare=False)
    is_weights: bool = field(default=False, compare=False)  # whether `split_weights` made this stage

    @property
    def has_loops(self) -> bool:
        return not isinstance(self.placement, Inline | FuseEpilogue)

    @property
    def tensorize(self) -> Tensorize | None:
        return next((loop.marked_by for loop in self.loops if isinstance(loop.marked_by, Tensorize)), None)

    @property
    def names(self) -> list[str]:
        return [loop.name for loop in self.loops]


def naive_plan(stage: Stage) -> StagePlan:
    if isinstance(stage, Online):  # Only `tile_online` or `bind_online` arranges its loops.
        return StagePlan(stage, ())
    axes = stage.batch_axes if isinstance(stage, Sweep) else stage.axes
    spatial = (Loop(axis.name, False) for axis in axes)
    return StagePlan(stage, (*spatial, *(Loop(axis.name, True) for axis in stage.reduce_axes)))


Plans = Mapping[str, StagePlan]  # by stage, producers first


@dataclass(frozen=True)
class Schedule:
    """The result of scheduling: the steps that were applied, and the loop structure of each stage."""

    trace: tuple[Step, ...]
    plans: Plans
