"""Which workload of a suite gets the next round."""

import math
from collections.abc import Sequence

_WINDOW = 8  # trials over which recent progress is judged
_HOPELESS = 12  # trials without a kernel that works


def expected_saving(weight: float, progress: Sequence[float]) -> float:
    """How much one more trial may cut from the weighted total. `progress` is the best time after each trial.

    A search's distance from the optimum shrinks about as 1/n, so a trial gains about 1/n^2 of the time: more
    where the last few have gained much.
    """
    if not progress or progress[-1] == math.inf:
        return math.inf if len(progress) < _HOPELESS else 0.0
    window = [seconds for seconds in progress[-_WINDOW - 1 :] if seconds < math.inf]
    recent_gain = 1 - window[-1] / window[0]
    return weight * progress[-1] * (1 + 2 * recent_gain) / (len(progress) + 2) ** 2
