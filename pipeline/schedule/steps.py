"""The steps of a schedule, as frozen records. A step's name in YAML is its class name in snake case.

The field types say whether a string names a tensor or a loop, so that parsing, checking and renaming need no
code for each step. A loop belongs to the step's `consumer` if it has one, and otherwise to its `stage`.
"""

from dataclasses import dataclass
from typing import Annotated

TensorName = Annotated[str, "tensor"]  # an input or a stage
LoopName = Annotated[str, "loop"]


@dataclass(frozen=True)
class Split:
    """Split a loop. With factors `[8]`, `range(20)` becomes an outer `range(3)` and an inner `range(8)`."""

    stage: TensorName
    loop: LoopName
    factors: tuple[int, ...]
    into: tuple[LoopName, ...]


@dataclass(frozen=True)
class Tile:
    """Split each loop once and put the outer parts first, so that `i, j` become `i0, j0, i1, j1`."""

    stage: TensorName
    loops: tuple[LoopName, ...]
    factors: tuple[int, ...]
    into: tuple[LoopName, ...]


@dataclass(frozen=True)
class Fuse:
    """Merge adjacent loops into one. They must be all spatial loops or all reduction loops."""

    stage: TensorName
    loops: tuple[LoopName, ...]
    into: LoopName


@dataclass(frozen=True)
class Reorder:
    """Put the named loops in this order. The other loops keep their positions."""

    stage: TensorName
    loops: tuple[LoopName, ...]


@dataclass(frozen=True)
class Parallel:
    """Share a spatial loop's iterations among the CPU's threads."""

    stage: TensorName
    loop: LoopName


@dataclass(frozen=True)
class Vectorize:
    """Run the innermost loop in vector lanes."""

    stage: TensorName
    loop: LoopName


@dataclass(frozen=True)
class Unroll:
    """Unroll the loop completely."""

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
    """Map the loop's iterations to a GPU's blocks, threads or virtual threads."""

    stage: TensorName
    loop: LoopName
    to: str


@dataclass(frozen=True)
class Inline:
    """Replace each read of the stage by its expression, so that the stage is never stored."""

    stage: TensorName


@dataclass(frozen=True)
class ComputeAt:
    """Compute the stage inside the consumer's loop. Each iteration computes the region that it reads."""

    stage: TensorName
    consumer: TensorName
    loop: LoopName


@dataclass(frozen=True)
class FuseEpilogue:
    """Apply the element-wise stage to each finished result of `producer`, inside the producer's loops."""

    stage: TensorName
    producer: TensorName


@dataclass(frozen=True)
class CacheWrite:
    """Accumulate a tile in registers during each iteration of `at`, and store the tile at its end.

    Each iteration of a `partial` reduction loop, and each lane of a vectorised one, has its own accumulator.
    """

    stage: TensorName
    at: LoopName | None = None
    partial: tuple[LoopName, ...] = ()


@dataclass(frozen=True)
class CacheRead:
    """At the start of each iteration of `at`, copy what that iteration reads of the tensor into a buffer.

    The buffer has a dimension for each inner loop that indexes the tensor. `layout` orders those dimensions,
    and loops that it leaves out come first. `pad` adds unused elements after each row. The rest is for a
    GPU: `vector` is the width of each load, and `double_buffer` loads one iteration ahead.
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
    """Prefetch the data that lies `distance` elements beyond each vector that the stage loads from `tensor`.

    If `tensor` is the stage itself, the prefetches accompany the stage's stores instead. With `at`, each
    iteration of that loop gradually prefetches the part of the tensor's `cache_read` buffer that lies
    `distance` parts beyond the part that it reads.
    """

    stage: TensorName
    tensor: TensorName
    distance: int
    at: LoopName | None = None


@dataclass(frozen=True)
class SplitReduction:
    """Split a reduction into two stages, so that threads can share it.

    A new stage `STAGE.partial` reduces each chunk of `factor` iterations. Its first loop, `into`, runs over
    the chunks. The original stage combines the partial results, in a loop that is also named `into`.
    """

    stage: TensorName
    loop: LoopName
    factor: int
    into: LoopName


@dataclass(frozen=True)
class SplitWeights:
    """Move the factors of a sum that read only constant inputs into a new stage, `STAGE.weights`."""

    stage: TensorName


@dataclass(frozen=True)
class Linearize:
    """Compute a scatter or a running reduction in linear time, with loops over its terms.

    The stage loses the loops that its conditions determine. Some formulas also get stages of their own parts.
    """

    stage: TensorName


@dataclass(frozen=True)
class Variant:
    """Start another schedule, which replaces the main one while each named size is within its range."""

    ranges: tuple[tuple[str, int, int], ...]  # each size, with its least and its greatest value


StageStep = (
    Split | Tile | Fuse | Reorder | Parallel | Vectorize | Unroll | Tensorize | Bind
    | Inline | ComputeAt | FuseEpilogue | CacheWrite | CacheRead | Prefetch | SplitReduction | Linearize
    | SplitWeights
)  # fmt: skip
Step = StageStep | Variant
Steps = tuple[Step, ...]
