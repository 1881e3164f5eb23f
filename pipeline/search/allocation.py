"""Which workload of a suite gets the next round."""

import math
from collections.abc import Sequence

_WINDOW = 16  # trials over which recent progress is judged
_HOPELESS = 12  # trials without a kernel that works


def expected_saving(weight: float, progress: Sequence[float]) -> float:
    """How much one more trial may cut from the weighted total. `progress` is the best time after each trial.

    The share that a trial gains is taken to be a prior, which fades as the trials mount up, plus what the
    last few gained.
    """
    if not progress or progress[-1] == math.inf:
        return math.inf if len(progress) < _HOPELESS else 0.0
    window = [seconds for seconds in progress[-_WINDOW - 1 :] if seconds < math.inf]
    recent = (1 - window[-1] / window[0]) / _WINDOW
    prior = math.pow(len(progress) + 4, -1.5)
    return weight * progress[-1] * (prior + recent / 4)
