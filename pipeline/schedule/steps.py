"""The steps of a schedule, as frozen records. A step's name in YAML is its class's, in snake case.

The field types say what a string names, so that reading, checking and renaming need no code per step. A loop
belongs to the step's `stage`, unless the step has a `consumer`.
"""

from dataclasses import dataclass
from typing import Annotated

TensorName = Annotated[str, "tensor"]  # an input or a stage
LoopName = Annotated[str, "loop"]


@dataclass(frozen=True)
class Split:
    """`for i in range(20)` with factors `[8]` becomes `for i0 in range(3): for i1 in range(8)`."""

    stage: TensorName
    loop: LoopName
    factors: tuple[int, ...]
    into: tuple[LoopName, ...]


@dataclass(frozen=True)
class Tile:
    """`i, j` become `i0, j0, i1, j1`: each loop is split once, and the outer parts go first."""

    stage: TensorName
    loops: tuple[LoopName, ...]
    factors: tuple[int, ...]
    into: tuple[LoopName, ...]


@dataclass(frozen=True)
class Fuse:
    """Adjacent loops, all spatial or all reductions, become one."""

    stage: TensorName
    loops: tuple[LoopName, ...]
    into: LoopName


@dataclass(frozen=True)
class Reorder:
    """The named loops trade places to stand in this order. The others stay."""

    stage: TensorName
    loops: tuple[LoopName, ...]


@dataclass(frozen=True)
class Parallel:
    """A spatial loop's iterations are shared among the CPU's threads."""

    stage: TensorName
    loop: LoopName


@dataclass(frozen=True)
class Vectorize:
    """The innermost loop runs in vector lanes."""

    stage: TensorName
    loop: LoopName


@dataclass(frozen=True)
class Unroll:
    """The loop's body is written out once an iteration."""

    stage: TensorName
    loop: LoopName


@dataclass(frozen=True)
class Tensorize:
    """Compute a short reduction loop and the vector loop inside it by a dot-product instruction."""

    stage: TensorName
    loop: LoopName
    instruction: str


@dataclass(frozen=True)
class Bind:
    """The loop's iterations become a GPU's blocks, threads or virtual threads."""

    stage: TensorName
    loop: LoopName
    to: str


@dataclass(frozen=True)
class Inline:
    """The stage is not stored: its expression stands wherever it is read."""

    stage: TensorName


@dataclass(frozen=True)
class ComputeAt:
    """Each iteration of the consumer's loop first computes the part of the stage that it reads."""

    stage: TensorName
    consumer: TensorName
    loop: LoopName


@dataclass(frozen=True)
class FuseEpilogue:
    """The element-wise stage is applied to each finished sum of `producer`, in the producer's loops."""

    stage: TensorName
    producer: TensorName


@dataclass(frozen=True)
class CacheWrite:
    """Each iteration of `at` accumulates its tile in registers, and then stores it.

    Each iteration of a `partial` reduction loop, and each lane of a vectorised one, has its own accumulator.
    """

    stage: TensorName
    at: LoopName | None = None
    partial: tuple[LoopName, ...] = ()


@dataclass(frozen=True)
class CacheRead:
    """Each iteration of `at` first packs what it reads of the tensor, with a dimension for each loop inside.

    `layout` orders those dimensions; loops that it leaves out come first. The other fields are for a GPU's
    shared memory: spare elements after each row, the width of a fetch, and fetching one iteration ahead.
    """

    stage: TensorName
    tensor: TensorName
    at: LoopName | None = None
    layout: tuple[LoopName, ...] = ()
    scope: str = "local"
    pad: int = 0
    vector: int = 1
    double_buffer: bool = False


@dataclass(frozen=True)
class Prefetch:
    """Each vector the stage loads from the tensor also prefetches the one `distance` elements on.

    If the tensor is the stage itself, each vector that the stage stores does so.
    """

    stage: TensorName
    tensor: TensorName
    distance: int


@dataclass(frozen=True)
class SplitReduction:
    """A new stage `STAGE.partial` reduces each run of `factor` iterations; its first loop, `into`, counts the
    runs. The stage itself is left to combine them, in a loop of that same name.
    """

    stage: TensorName
    loop: LoopName
    factor: int
    into: LoopName


Step = (
    Split | Tile | Fuse | Reorder | Parallel | Vectorize | Unroll | Tensorize | Bind
    | Inline | ComputeAt | FuseEpilogue | CacheWrite | CacheRead | Prefetch | SplitReduction
)  # fmt: skip
Steps = tuple[Step, ...]
