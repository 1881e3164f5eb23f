"""Decides which workload of a suite gets the next round of trials."""

import math
from collections.abc import Sequence

_WINDOW = 8  # trials over which recent progress is judged
_MOST_FAILURES = 12  # a workload with no working kernel after this many trials loses its priority


def expected_saving(weight: float, progress: Sequence[float]) -> float:
    """Estimate how much one more trial reduces the suite's weighted total time.

    `progress` is the best time after each trial. After n trials a search is about 1/n from the optimum, so
    the next trial gains about 1/n^2 of the time. The estimate is raised if recent trials gained much.
    """
    if not progress or progress[-1] == math.inf:
        return math.inf if len(progress) < _MOST_FAILURES else 0.0
    window = [seconds for seconds in progress[-_WINDOW - 1 :] if seconds < math.inf]
    recent_gain = 1 - window[-1] / window[0]
    return weight * progress[-1] * (1 + 2 * recent_gain) / (len(progress) + 2) ** 2
