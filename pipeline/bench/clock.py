"""One clock for every contender, and the turns that they take."""

import itertools
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

Timer = Callable[[float], float]  # from the seconds that it may take to the seconds of one call

_BATCH = 2e-4  # seconds between two readings of the clock
_GLANCE, _LONGEST_PAUSE = 0.008, 1.0


def time_calls(run: Callable[[], object], seconds: float) -> float:
    """The median time of a call from Python. On return, this process's threads have stopped spinning."""
    end, number, times = time.perf_counter() + seconds, 1, []
    while True:
        start = time.perf_counter()
        for _ in range(number):
            run()
        now = time.perf_counter()
        times.append((now - start) / number)
        if now >= end:
            settle()
            return statistics.median_low(times)
        number = math.ceil(_BATCH / max(times[-1], 1e-7))


def settle() -> None:
    """Wait until this process is idle: after a call, threads spin on cores that the next one needs."""
    deadline = time.perf_counter() + _LONGEST_PAUSE
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - used < _GLANCE / 10:
            return


def cores_to_fill(threads: int) -> list[int]:
    """This process's cores, if that many threads need them all and the system lets threads be pinned."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return cores if 1 < len(cores) <= threads else []


@contextmanager
def threads_apart(threads: int) -> Iterator[None]:
    """Pin this thread to one core, and the process's other threads to the rest in turn.

    Linux may wake a library's idle thread on its caller's core and leave it there for longer than a turn. The
    two then spin against each other, and the library looks many times slower than it is.
    """
    cores, caller = cores_to_fill(threads), threading.get_native_id()
    ids = sorted(thread.id for thread in psutil.Process().threads()) if cores else []
    others = [thread for thread in ids if thread != caller]
    turns = itertools.chain(cores[:1], itertools.cycle(cores[1:]))
    places = dict(zip([caller, *others], turns, strict=False))
    for thread, core in places.items():
        _pin(thread, [core])
    try:
        yield
    finally:
        for thread in places:
            _pin(thread, cores)


def _pin(thread: int, cores: list[int]) -> None:
    with suppress(OSError):  # it has ended, or the system forbids this
        os.sched_setaffinity(thread, cores)


def take_turns(timers: Mapping[str, Timer], seconds: float, rounds: int) -> dict[str, tuple[float, ...]]:
    """Each one's time in each round. The order rotates, so that nobody always follows the same neighbour."""
    names = list(timers)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(timers[name](seconds / rounds / len(names)))
    return {name: tuple(samples) for name, samples in times.items()}
