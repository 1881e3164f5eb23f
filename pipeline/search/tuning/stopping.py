"""Decides when a search has stopped finding gains (`budget.stall_seconds`).

A search has stalled when its latest trials, together, have improved the best time by less than timing noise.
That window of trials grows with the number of knobs, and with the time that the search has already taken.
"""

from collections.abc import Sequence

_LEAST_GAIN = 0.02
_LEAST_TRIALS = 12
_WINDOW_SHARE = 1 / 3  # of the search so far, so that a search with late gains gets longer to find the next


def has_stalled(progress: Sequence[float], spent: Sequence[float], knobs: int, seconds: float) -> bool:
    """Return whether the search has gained nothing for at least `seconds`, and for one trial per knob.

    `progress` is the best time after each trial, and `spent` is the search's duration at those moments.
    """
    start = spent[-1] - max(seconds, _WINDOW_SHARE * spent[-1])
    before = len(progress) - 1 - max(_LEAST_TRIALS, knobs)
    while before >= 0 and spent[before] > start:
        before -= 1
    return before >= 0 and progress[-1] > (1 - _LEAST_GAIN) * progress[before]
