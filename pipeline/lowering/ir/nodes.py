"""The nodes of the loop-nest IR, which the printer, the feature extractor and every emitter read.

    PrimFunc = arguments, setup: Block, body: Block
    Block    = tuple of Stmt
    Stmt     = For | Let | If | Store | Call | Transpose | Allocate
             | Barrier | DeviceKernel | CrossReduce | PipelinedCopy | WarpStmt
    WarpStmt = MatrixMultiply | LoadMatrix | Shuffle | AsyncCopy | CommitCopies | WaitCopies

Expressions are `base.expr`'s in normal form: no `Var`, every index an `Index`, every comparison of indices a
`Constraint`. Buffers are dense and row-major. A variable is a loop, a `Let` or a run-time size, and never
shadows another variable.

To add a statement, add its class to `Stmt`. The traversals find its blocks and expressions from the types of
its fields (see `fields.py`), and mypy points at each `match` that must handle it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from pipeline.base.affine import constant, dense_strides
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import TRUE, Expr, Index, Load
from pipeline.schedule.state import BLOCK_AXES as BLOCK_AXES
from pipeline.schedule.state import PARALLEL as PARALLEL
from pipeline.schedule.state import SERIAL as SERIAL
from pipeline.schedule.state import THREAD_AXES as THREAD_AXES
from pipeline.schedule.state import UNROLL as UNROLL
from pipeline.schedule.state import VECTORIZE as VECTORIZE
from pipeline.schedule.state import VTHREAD as VTHREAD
from pipeline.schedule.steps import Tensorize

LIMITED_KINDS = (SERIAL, PARALLEL)  # the kinds of loop whose trip count may vary


@dataclass(frozen=True, slots=True)
class Packing:
    """The layout of a packed copy of a whole tensor.

    For each dimension of the copy, `sources` has the tensor's dimension that it indexes and its stride there.
    """

    tensor: str
    sources: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Buffer:
    """A dense, row-major array. `scope` says where it lives:

    "input", "output"   an argument of the function
    "global"            a temporary that every thread sees
    "constant"          a temporary that `setup` fills
    "local"             private to the thread that allocates it
    "register"          a thread's accumulator
    "shared"            private to a GPU block
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    scope: str
    pipelined: bool = False  # whether it is filled one iteration ahead of its use (see `PipelinedCopy`)
    auxiliary: bool = False  # whether lowering added it for accuracy, as it does a subtotal of a long sum
    # An argument whose shape varies has its actual extents here, and `shape` holds their upper bounds.
    # A temporary always has the strides of its `shape`.
    dynamic_shape: tuple[Index, ...] = ()
    packing: Packing | None = None
    # For a shared buffer, the bytes of a row whose chunks are permuted to avoid bank conflicts, or 0.
    # Accesses still index the dense array (see `gpu/shared_memory.py`).
    swizzle: int = 0

    @property
    def extents(self) -> tuple[Index, ...]:
        return self.dynamic_shape or tuple(map(constant, self.shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)

    @property
    def strides(self) -> tuple[int, ...]:
        return dense_strides(self.shape)


@dataclass(frozen=True, slots=True)
class For:
    """The loop `for var in range(min(extent, *limits))`.

    Only serial and parallel loops have run-time limits.
    """

    var: str
    extent: int
    kind: str  # SERIAL, UNROLL, VECTORIZE, PARALLEL, VTHREAD, or one of BLOCK_AXES and THREAD_AXES
    body: Block
    reduces: bool = False
    limits: tuple[Index, ...] = ()
    tensorize: Tensorize | None = None  # the step that asks for this unrolled loop to become a `Call`
    slides: bool = False  # whether its statements are stages that keep rolling buffers between its iterations


@dataclass(frozen=True, slots=True)
class Let:
    """Bind `var` to the integer `value` within `body`. The value is known to lie in `range(extent)`.

    This is how a value from a tensor, such as the length of a sparse row, enters indices and loop limits.
    """

    var: str
    value: Expr
    extent: int
    body: Block
    typical: int = 0  # its mean value, for cost models
    start: Expr | None = None  # if it is the length of a sparse row: that row's pointer, for load balancing


@dataclass(frozen=True, slots=True)
class If:
    """An if-else statement. `remainder` marks the bounds guard of a partial tile at a tensor's edge."""

    condition: Expr
    body: Block
    orelse: Block = ()
    remainder: bool = False


@dataclass(frozen=True, slots=True)
class Store:
    """The assignment `buffer[indices] = value`, or with a `combiner`, an update such as `+=`."""

    buffer: str
    indices: tuple[Index, ...]
    value: Expr
    combiner: str | None = None
    initial: bool = False  # whether it stores a reduction's starting value
    # Hints: tensors with how many elements ahead of their accesses to prefetch, and a buffer with the flat
    # offset of one more element to prefetch. Neither address need lie inside its buffer.
    prefetch: tuple[tuple[str, int], ...] = ()
    stream: str = ""
    stream_offset: Index | None = None
    atomic: bool = False  # whether other GPU threads may update the element at the same time


@dataclass(frozen=True, slots=True)
class Allocate:
    """Allocate an uninitialised buffer that lives until the end of the enclosing block."""

    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Barrier:
    """Wait for all threads of a GPU block. Their earlier stores to shared buffers then become visible."""


@dataclass(frozen=True, slots=True)
class Element:
    """The element `buffer[indices]`, as the destination of a write."""

    buffer: str
    indices: tuple[Index, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """A call of the hardware instruction `function`, which reads only `reads` and updates only `writes`.

    `axes` gives the name and extent of each variable that the call binds. An operand consists of the values
    that its expression takes over those variables, so `A[4 * k + r]` with the axis `("r", 4)` is four
    elements. Inside a vector loop, one call serves all the lanes, as one `Store` does. A call without axes
    runs the instruction's `widen` code.
    """

    function: str
    writes: tuple[Element, ...]
    reads: tuple[Expr, ...]
    axes: tuple[tuple[str, int], ...] = ()
    prefetch: tuple[tuple[str, int], ...] = ()  # as in a `Store`
    in_halves: bool = False  # whether a later call widens what this one writes


@dataclass(frozen=True, slots=True)
class Transpose:
    """Copy a square tile from `source` to `destination` by contiguous vector loads, shuffles and stores.

    `axes` binds two variables, as in a `Call`. The source is contiguous along the first of them, and the
    destination along the second.
    """

    destination: Element
    source: Load
    axes: tuple[tuple[str, int], tuple[str, int]]
    condition: Expr = TRUE  # the elements to load; the others become zero


@dataclass(frozen=True, slots=True)
class DeviceKernel:
    """One GPU kernel launch, which computes the tensor `result`. Launches are top-level, and run in order."""

    result: str
    body: Block
    condition: Expr | None = None  # on the run-time sizes; the kernel is launched only if this holds


@dataclass(frozen=True, slots=True)
class CrossReduce:
    """A reduction across vector lanes or GPU threads, into the private `buffer`.

    `across` lists the kinds of the loops in `body` whose iterations run at the same time and update the same
    element: VECTORIZE, or some of the THREAD_AXES. Afterwards each of those threads holds the whole result.
    """

    buffer: str
    combiner: str
    across: tuple[str, ...]
    body: Block
    shuffles: bool = False  # whether the target has `Shuffle`


@dataclass(frozen=True, slots=True)
class PipelinedCopy:
    """A copy into the shared `buffer` that may be software-pipelined to start one loop iteration early.

    The buffer is allocated in the same block, and `body` reads only memory that the kernel does not write.
    """

    buffer: str
    body: Block


# The statements below belong to the code of one CUDA thread. Each of their operands names the first of a run
# of adjacent elements. `warps.py` has the lengths of those runs, and what the hardware demands of them.


@dataclass(frozen=True, slots=True)
class MatrixMultiply:
    """`accumulator += a @ b` on a tensor core (`mma.sync`), run by all the lanes of a warp together.

    Each operand is this lane's *fragment* of the matrix, in a private buffer. The `intrinsic` decides which
    elements of the matrix a lane must hold.
    """

    intrinsic: str
    accumulator: Element
    a: Load
    b: Load


@dataclass(frozen=True, slots=True)
class LoadMatrix:
    """Load `count` matrices of eight 16-byte rows from shared memory into fragments (`ldmatrix`).

    The `source` of lane `8 * j + r` is row `r` of matrix `j`. Lane `l` receives one register of each matrix:
    the word `l % 4` of row `l // 4`. With `transposed`, the matrix of 16-bit elements is transposed first.
    """

    destination: Element
    source: Load
    count: int
    transposed: bool = False


@dataclass(frozen=True, slots=True)
class Shuffle:
    """Store the `value` that the lane `lane ^ distance` has, or with a `combiner`, accumulate that value."""

    destination: Element
    value: Expr
    distance: int
    combiner: str | None = None


@dataclass(frozen=True, slots=True)
class AsyncCopy:
    """Start to copy `nbytes` from global to shared memory (`cp.async`), or zeros if `condition` is false.

    The destination is undefined until this thread has waited for the copy. Other threads must also pass a
    barrier after that wait.
    """

    destination: Element
    source: Load
    nbytes: int
    condition: Expr = TRUE


@dataclass(frozen=True, slots=True)
class CommitCopies:
    """End a group, which has this thread's asynchronous copies since the last commit. It may be empty."""


@dataclass(frozen=True, slots=True)
class WaitCopies:
    """Wait until all but the newest `pending` groups of this thread's asynchronous copies have arrived."""

    pending: int


WarpStmt = MatrixMultiply | LoadMatrix | Shuffle | AsyncCopy | CommitCopies | WaitCopies
Stmt = (
    For
    | Let
    | If
    | Store
    | Call
    | Transpose
    | Allocate
    | Barrier
    | DeviceKernel
    | CrossReduce
    | PipelinedCopy
    | WarpStmt
)
Block = tuple[Stmt, ...]
