"""The state of the stand-in driver: two GPUs, their streams, and a simulated clock.

Work on a stream runs only when somebody waits for it, so a missing wait gives stale data. Work that uses the
same memory as other pending work, with no order between the two, is listed in `Machine.hazards`.
"""

import itertools
import os
import threading
from collections.abc import Callable, Set
from dataclasses import dataclass, field

import numpy as np

LAUNCH_SECONDS = 5e-6  # the host's time for one launch
KERNEL_SECONDS = 1e-6  # the device's time for the smallest kernel
CAPTURE_GLOBAL, CAPTURE_RELAXED = 0, 2

_COMMON = {
    "WARP_SIZE": 32, "MAX_THREADS_PER_BLOCK": 1024, "MAX_BLOCK_DIM_X": 1024, "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64, "MAX_GRID_DIM_X": 2**31 - 1, "MAX_GRID_DIM_Y": 65535, "MAX_GRID_DIM_Z": 65535,
    "MAX_SHARED_MEMORY_PER_BLOCK": 49152, "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
}  # fmt: skip
_H100 = {
    "COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0, "MULTIPROCESSOR_COUNT": 132,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 233472,
    "CLOCK_RATE": 1_980_000, "MEMORY_CLOCK_RATE": 2_619_000, "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448, "L2_CACHE_SIZE": 50 << 20,
}  # fmt: skip
_T4 = {
    "COMPUTE_CAPABILITY_MAJOR": 7, "COMPUTE_CAPABILITY_MINOR": 5, "MULTIPROCESSOR_COUNT": 40,
    "MAX_THREADS_PER_MULTIPROCESSOR": 1024, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 65536,
    "CLOCK_RATE": 1_590_000, "MEMORY_CLOCK_RATE": 5_001_000, "GLOBAL_MEMORY_BUS_WIDTH": 256,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 65536, "L2_CACHE_SIZE": 4 << 20,
}  # fmt: skip


class Failure(Exception):
    """Ends a driver call with a status, which is named without the prefix CUDA_ERROR_."""


@dataclass(eq=False)
class Context:
    """A GPU with its primary context."""

    name: str
    attributes: dict[str, int]
    memory_bytes: int
    retained: bool = False
    fault: str | None = None  # the status of a kernel's fault, which every later call returns
    clock: float = 0.0

    @property
    def capability(self):
        return 10 * self.attributes["COMPUTE_CAPABILITY_MAJOR"] + self.attributes["COMPUTE_CAPABILITY_MINOR"]


@dataclass(eq=False)
class Work:
    """A kernel, a graph, an event record or a wait. `reads` and `writes` hold addresses."""

    run: Callable[[], None] = lambda: None
    reads: Set[int] = frozenset()
    writes: Set[int] = frozenset()
    after: list["Work"] = field(default_factory=list)
    stream: "Stream | None" = None
    queued_at: float = 0.0


@dataclass
class Capture:
    mode: int
    nodes: list[Work] = field(default_factory=list)
    launches: set[tuple] = field(default_factory=set)  # each function with its parameters
    invalidated: bool = False


@dataclass(eq=False)
class Stream:
    """Every stream is non-blocking, as PyTorch's are: it has no implicit order with the default stream."""

    context: Context
    last: Work | None = None
    capture: Capture | None = None


@dataclass(eq=False)
class Event:
    context: Context
    timed: bool
    work: Work | None = None
    captured: bool = False
    time: float | None = None


@dataclass(eq=False)
class Graph:
    context: Context
    nodes: list[Work]
    executable: bool = False


class Allocation:
    def __init__(self, context, size):
        self.context, self.size = context, size
        self._bytes = np.full(size + 256, 0xFF, np.uint8)
        self.address = self._bytes.ctypes.data + -self._bytes.ctypes.data % 256


class _ThreadState(threading.local):
    def __init__(self):
        self.contexts = []
        self.capture_mode = CAPTURE_GLOBAL


class Machine:
    def __init__(self):
        self.version = int(os.environ.get("FAKE_CUDA_VERSION", 12000))
        name, _, status = os.environ.get("FAKE_CUDA_FAIL", "").partition("=")
        self.failing = {name: int(status)} if name else {}
        self.contexts = [
            Context("NVIDIA H100 80GB HBM3", _COMMON | _H100, 80 << 30),
            Context("Tesla T4", _COMMON | _T4, 16 << 30),
        ]
        self.default_streams = {context: Stream(context) for context in self.contexts}
        self.process = None  # the process that called cuInit
        self.thread = _ThreadState()
        self.handles = {}
        self.allocations = {}  # by address
        self.pending = []
        self.hazards = []
        self.calls = []  # the name of every function that was called
        self.host_clock = 0.0
        self._numbers = itertools.count(0x1000, 8)

    def new_handle(self, value):
        handle = next(self._numbers)
        self.handles[handle] = value
        return handle

    def current(self):
        if not self.thread.contexts:
            raise Failure("INVALID_CONTEXT")
        if fault := self.thread.contexts[-1].fault:
            raise Failure(fault)
        return self.thread.contexts[-1]

    def get(self, kind, handle):
        """Return the object behind a handle. It must belong to the current context."""
        context = self.current()
        if kind is Stream and handle in (0, 1):
            return self.default_streams[context]
        value = self.handles.get(handle)
        if not isinstance(value, kind) or value.context is not context:
            raise Failure("INVALID_HANDLE")
        return value

    def is_on_device(self, context, address, size):
        return any(
            each.context is context and each.address <= address <= each.address + each.size - size
            for each in list(self.allocations.values())
        )

    def reject_during_capture(self, always=False):
        """Fail a call that is unsafe during a capture, unless this thread is in the relaxed capture mode."""
        for stream in list(self.handles.values()):
            if isinstance(stream, Stream) and stream.capture:
                relaxed = CAPTURE_RELAXED in (stream.capture.mode, self.thread.capture_mode)
                if always or not relaxed:
                    stream.capture.invalidated = True
                    raise Failure("STREAM_CAPTURE_UNSUPPORTED")

    def enqueue(self, stream, work):
        if stream.capture:
            if stream.capture.invalidated:
                raise Failure("STREAM_CAPTURE_INVALIDATED")
            stream.capture.nodes.append(work)
            return
        work.after += [stream.last] if stream.last else []
        work.stream, work.queued_at, stream.last = stream, self.host_clock, work
        earlier = self._pending_before([work])
        for other in self.pending:
            if other not in earlier and (
                work.writes & (other.reads | other.writes) or work.reads & other.writes
            ):
                self.hazards.append("Two streams use the same memory with no order between them.")
        self.pending.append(work)

    def finish(self, works):
        """Run these pieces of work and all that they wait for. A fault is reported only now."""
        due = self._pending_before(works)
        for work in [each for each in self.pending if each in due]:
            if work in self.pending:  # A finalizer that runs during a kernel may have finished it.
                self.pending.remove(work)
                context = work.stream.context
                context.clock = max(context.clock, work.queued_at)
                work.run()
                work.after = []
                self.host_clock = max(self.host_clock, context.clock)
        self.current()

    def _pending_before(self, works):
        found, stack = set(), [work for work in works if work]
        while stack:
            if (work := stack.pop()) not in found:
                found.add(work)
                stack += work.after
        return found
