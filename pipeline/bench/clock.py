"""One clock for every contender, and the turns that they take."""

import math
import statistics
import time
from collections.abc import Callable, Mapping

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


def take_turns(timers: Mapping[str, Timer], seconds: float, rounds: int) -> dict[str, tuple[float, ...]]:
    """Each one's time in each round. The order rotates, so that nobody always follows the same neighbour."""
    names = list(timers)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(timers[name](seconds / rounds / len(names)))
    return {name: tuple(samples) for name, samples in times.items()}
