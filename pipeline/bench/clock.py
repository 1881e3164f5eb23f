"""The timing loop for our kernels and for the libraries, and the interleaving of their rounds."""

import itertools
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

Timer = Callable[[float], float]  # takes a time budget in seconds, and returns the seconds per call

_BATCH_SECONDS = 2e-4  # the time between two readings of the clock
_IDLE_POLL_SECONDS = 0.008
_MAX_IDLE_WAIT_SECONDS = 1.0


def time_calls(run: Callable[[], object], seconds: float) -> float:
    """Call `run` repeatedly for `seconds`, and return the median time of one call.

    Before returning, wait until this process's worker threads have stopped spinning.
    """
    end, number, times = time.perf_counter() + seconds, 1, []
    while True:
        start = time.perf_counter()
        for _ in range(number):
            run()
        now = time.perf_counter()
        times.append((now - start) / number)
        if now >= end:
            wait_until_idle()
            return statistics.median_low(times)
        number = math.ceil(_BATCH_SECONDS / max(times[-1], 1e-7))


def wait_until_idle() -> None:
    """Wait for this process's threads to stop spinning, so that they do not slow the next timing."""
    deadline = time.perf_counter() + _MAX_IDLE_WAIT_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - used < _IDLE_POLL_SECONDS / 10:
            return


def cores_to_fill(threads: int) -> list[int]:
    """Return the cores to pin `threads` threads to, or [] if they should not be pinned.

    Threads are pinned only if they need all the cores of this process, and the system supports it.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return cores if 1 < len(cores) <= threads else []


@contextmanager
def pinned_threads(threads: int) -> Iterator[None]:
    """Pin this thread to one core, and the process's other threads to the other cores, round-robin.

    Linux may wake a library's idle thread on its caller's core and leave it there for a whole round. The two
    threads then spin against each other, and the library looks many times slower than it is.
    """
    cores, caller = cores_to_fill(threads), threading.get_native_id()
    ids = sorted(thread.id for thread in psutil.Process().threads()) if cores else []
    others = [thread for thread in ids if thread != caller]
    core_order = itertools.chain(cores[:1], itertools.cycle(cores[1:]))
    assignments = dict(zip([caller, *others], core_order, strict=False))
    for thread, core in assignments.items():
        _pin(thread, [core])
    try:
        yield
    finally:
        for thread in assignments:
            _pin(thread, cores)


def _pin(thread: int, cores: list[int]) -> None:
    with suppress(OSError):  # the thread has ended, or the system forbids pinning
        os.sched_setaffinity(thread, cores)


def time_interleaved(
    timers: Mapping[str, Timer], seconds: float, rounds: int
) -> dict[str, tuple[float, ...]]:
    """Run the timers in `rounds` interleaved rounds, for `seconds` in all. Return each one's times.

    The order rotates, so that no timer always runs first.
    """
    names = list(timers)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(timers[name](seconds / rounds / len(names)))
    return {name: tuple(samples) for name, samples in times.items()}
