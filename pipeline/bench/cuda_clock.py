"""Times our kernels and the libraries on an NVIDIA GPU, both in the same way.

A call is a CUDA graph that is replayed on the default stream, between two events. A large copy runs before
each call. The copy flushes the L2 cache, and keeps the GPU busy while Python queues the call.
"""

import functools
import statistics
import time
from collections.abc import Callable

from pipeline.runtime.drivers.cuda import CudaDriver, open_device
from pipeline.runtime.drivers.interface import Copy

# The copy must also outlast the queueing of a call, so it has a least size.
_FLUSH_FACTOR, _LEAST_FLUSH_BYTES = 2, 64 << 20


def time_flushed(gpu: int, run: Callable[[], object], seconds: float) -> float:
    """Call `run`, which queues work on the default stream, for `seconds`. Return the median GPU time."""
    driver = open_device(str(gpu))
    flush, end = _flush(driver), time.perf_counter() + seconds
    times = [driver.time_after(flush, run)]
    while time.perf_counter() < end:
        times.append(driver.time_after(flush, run))
    return statistics.median_low(times)


def captured(gpu: int, call: Callable[..., object]) -> Callable[[], None]:
    """Capture `call(stream=...)` as a CUDA graph, and return a function that replays it."""
    replay = open_device(str(gpu)).capture(lambda stream: call(stream=int(stream)))
    return functools.partial(_replay, replay, call)


def _replay(replay: Callable[[int], None], call: object) -> None:
    """Replay a graph. The graph holds only addresses, so `call` is here to keep their memory alive."""
    replay(0)


@functools.cache
def _flush(driver: CudaDriver) -> Copy:
    nbytes = max(_FLUSH_FACTOR * driver.attribute("L2_CACHE_SIZE"), _LEAST_FLUSH_BYTES)
    return Copy(driver.allocate(nbytes), driver.allocate(nbytes), nbytes)
