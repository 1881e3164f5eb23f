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
    """A schedule step that distributes a spatial loop's iterations among the CPU's threads."""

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
    """Replace a short reduction loop, and the loops inside it, by a dot-product or matrix instruction.

    On a CPU the loop encloses a vector loop, and on a GPU a loop over rows and a loop over columns. With
    `operand_bits`, a GPU may round the factors to that many significant bits.
    """

    stage: TensorName
    loop: LoopName
    instruction: str
    operand_bits: int = 0


@dataclass(frozen=True)
class Bind:
    """Map a loop to the GPU axis `to`, such as "blockIdx.x", "threadIdx.y", "warp" or "vthread"."""

    stage: TensorName
    loop: LoopName
    to: str


@dataclass(frozen=True)
class Inline:
    """Replace each read of the stage by its expression, so that the stage is never stored."""

    stage: TensorName


@dataclass(frozen=True)
class ComputeAt:
    """Compute the stage inside `loop` of `consumer`.

    Each iteration computes just the region that it needs.
    """

    stage: TensorName
    consumer: TensorName
    loop: LoopName


@dataclass(frozen=True)
class Slide:
    """Keep a `compute_at` stage's region in a rolling buffer, so that only new rows are computed."""

    stage: TensorName


@dataclass(frozen=True)
class Overlap:
    """Run a serial scatter or scan on a second thread, while the earlier, independent one `beside` runs."""

    stage: TensorName
    beside: TensorName


@dataclass(frozen=True)
class FuseEpilogue:
    """Fuse an element-wise stage, such as a ReLU, into the loops of the reduction `producer`."""

    stage: TensorName
    producer: TensorName


@dataclass(frozen=True)
class CacheWrite:
    """Accumulate a reduction's tile in registers, and store the tile after each iteration of the loop `at`.

    Each iteration of a `partial` reduction loop, and each lane of a vectorised one, has its own accumulator.
    """

    stage: TensorName
    at: LoopName | None = None
    partial: tuple[LoopName, ...] = ()


@dataclass(frozen=True)
class CacheRead:
    """Pack the part of `tensor` that each iteration of the loop `at` reads into a contiguous buffer.

    The buffer has a dimension for each inner loop that indexes the tensor. `layout` orders those dimensions,
    and loops that it leaves out come first. `pad` adds unused elements after each row. The rest is for a
    GPU: `vector` is the width of each load, and `double_buffer` loads one iteration ahead. An operand of
    tensor cores may load further ahead, into `stages` buffers, and may `swizzle` its rows instead of padding.
    """

    stage: TensorName
    tensor: TensorName
    at: LoopName | None = None
    layout: tuple[LoopName, ...] = ()
    scope: str = "local"
    pad: int = 0
    vector: int = 1
    double_buffer: bool = False
    stages: int = 1
    swizzle: bool = False

    @property
    def slots(self) -> int:
        """The number of iterations of `at` whose data the cache holds at once."""
        return max(self.stages, 2 if self.double_buffer else 1)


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
    """Move the factors of a sum's term that read only constant inputs into a new stage, `STAGE.weights`.

    In `sum(X[i, k] * (W[j, k] - 8))`, the new stage computes `W[j, k] - 8`.
    """

    stage: TensorName


@dataclass(frozen=True)
class Linearize:
    """Compute a scatter or a scan, written as a conditional reduction, in linear instead of quadratic time.

    For example, `sum(X[k] for k in range(N) if k <= i)` becomes one pass over `k`, and the loop over `i`
    disappears. Some formulas are also split into several stages.
    """

    stage: TensorName


@dataclass(frozen=True)
class TileOnline:
    """Tile the pass of an online softmax for a CPU.

    A tile has `lanes` elements of the axis `rows`, and a task has `tiles` tiles and one of `parts` parts of
    the keys. It takes `block` keys at a time, which `pack` first copies. A register tile has `unroll` keys or
    columns.
    """

    stage: TensorName
    rows: LoopName | None = None
    lanes: int = 1
    tiles: int = 1
    block: int = 64
    unroll: int = 1
    parts: int = 1
    pack: bool = False
    parallel: bool = False


@dataclass(frozen=True)
class BindOnline:
    """Compute an online softmax between two products in one CUDA kernel.

    A block has `warps` warps, each with `warp_rows` elements of the axis `rows`. It takes `block` keys at a
    time, through a pipeline of `stages` tiles in shared memory. Both products use the matrix `instruction`,
    or the ordinary cores if there is none. `operand_bits` allows rounding their operands, as in `Tensorize`.
    """

    stage: TensorName
    rows: LoopName
    warp_rows: int = 16
    warps: int = 4
    block: int = 32
    stages: int = 2
    instruction: str | None = None
    operand_bits: int = 0


@dataclass(frozen=True)
class OnlineSoftmax:
    """A rewrite that computes a maximum, and the sums of `exp(x - maximum)` behind `stage`, in one pass.

    With `skip_masked`, the pass leaves out the keys that a mask gives the score -inf. Small stages
    search a mask that is a tensor, and test the skipped values for NaN. Without `helpers` there are no such
    stages: only conditions on indices skip keys, and the pass tests the values itself, which needs a GPU.
    """

    stage: TensorName
    skip_masked: bool = False
    helpers: bool = True


@dataclass(frozen=True)
class DropAxes:
    """A rewrite that removes the axes on which a stage does not depend."""

    stage: TensorName


@dataclass(frozen=True)
class Reindex:
    """A rewrite that defines `producer` over the axes of its only reader, so it holds just what is read."""

    stage: TensorName
    producer: TensorName


@dataclass(frozen=True)
class Absorb:
    """A rewrite that puts the expression of `producer`, or the loops of a nested reduction, in the stage."""

    stage: TensorName
    producer: TensorName


@dataclass(frozen=True)
class SolveConditions:
    """A rewrite that shortens a reduction's loops to the windows that its conditions select."""

    stage: TensorName


@dataclass(frozen=True)
class Share:
    """A rewrite that computes only once what the stage has in common with the earlier stage `source`."""

    stage: TensorName
    source: TensorName


@dataclass(frozen=True)
class Hoist:
    """A rewrite that moves each part of an expression that varies only along `loops` to a new stage."""

    stage: TensorName
    loops: tuple[LoopName, ...]


@dataclass(frozen=True)
class Tabulate:
    """A rewrite that computes each function of one element of `tensor` once, in a new stage."""

    stage: TensorName
    tensor: TensorName


@dataclass(frozen=True)
class StoreEdges:
    """A rewrite that moves the clamped, mirrored or wrapped reads of a sliding window to a padded stage."""

    stage: TensorName


@dataclass(frozen=True)
class SearchByChunks:
    """A rewrite that looks for an `argmax` or `argmin` only in the first chunk that holds the extreme."""

    stage: TensorName
    length: int


@dataclass(frozen=True)
class SeparateFilter:
    """A rewrite that reduces a window along `loop` first, in a new stage that adjacent outputs share."""

    stage: TensorName
    loop: LoopName


@dataclass(frozen=True)
class ExpandReduction:
    """A rewrite that writes out the terms of a short reduction, which makes the stage element-wise."""

    stage: TensorName


@dataclass(frozen=True)
class NarrowIntegers:
    """A rewrite that gives the integers in this and all earlier stages the narrowest types that are exact."""

    stage: TensorName


@dataclass(frozen=True)
class Contract:
    """A rewrite that sums over the reduction `loops` first, in a new stage `STAGE.part1`.

    The new stage takes the factors that depend on those loops, and the other factors multiply its result.
    """

    stage: TensorName
    loops: tuple[LoopName, ...]


@dataclass(frozen=True)
class MergeSums:
    """A rewrite that joins the sum `producer` with the sum that it is a factor of, into one contraction."""

    stage: TensorName
    producer: TensorName


@dataclass(frozen=True)
class QuantizeActivations:
    """A rewrite that rounds the activations of a product with quantised weights to 8 bits, under fast math.

    Each `block` terms share a step. The weights' codes are repacked in panels of `columns` columns. `codes`
    and `activations` are the types in which the two are stored, to suit a dot-product instruction.
    """

    stage: TensorName
    block: int
    columns: int
    codes: str = "uint8"
    activations: str = "int8"


@dataclass(frozen=True)
class Strassen:
    """An inexact rewrite that computes a matrix product from seven products of half its size."""

    stage: TensorName


@dataclass(frozen=True)
class Winograd:
    """An inexact rewrite that computes a 3 by 3 convolution with Winograd's algorithm.

    `tile` is the rows and columns of a tile of the result. The rest lays out the transformed tensors. `block`
    is the images, rows of tiles and columns of tiles that are multiplied together. `panel` is the output
    channels in a block of the weights, and in each strip of that block.
    """

    stage: TensorName
    tile: tuple[int, ...]
    block: tuple[int, ...]
    panel: tuple[int, ...]


@dataclass(frozen=True)
class Variant:
    """A marker that starts an alternative schedule for certain run-time sizes.

    The steps after the marker replace the main schedule whenever each named size is within its range.
    """

    ranges: tuple[tuple[str, int, int], ...]  # each size, with its least and its greatest value


# The steps that turn the operator into another one (see `rewrites/`).
_RespellingStep = DropAxes | Reindex | Absorb | SolveConditions | Share | Hoist | Tabulate | StoreEdges
_ImageStep = SeparateFilter | ExpandReduction | NarrowIntegers
RewriteStep = (
    _RespellingStep
    | _ImageStep
    | SearchByChunks
    | OnlineSoftmax
    | Contract
    | MergeSums
    | QuantizeActivations
    | Winograd
    | Strassen
)
LoopStep = (
    Split | Tile | Fuse | Reorder | Parallel | Vectorize | Unroll | Tensorize | Bind
    | Inline | ComputeAt | FuseEpilogue | CacheWrite | CacheRead | Prefetch | SplitReduction | Linearize
    | SplitWeights | Slide | Overlap | TileOnline | BindOnline
)  # fmt: skip
StageStep = RewriteStep | LoopStep
Step = StageStep | Variant
Steps = tuple[Step, ...]
