"""The OpenCV implementations to benchmark against."""

from collections.abc import Callable
from functools import partial

import cv2

from pipeline.bench.calls import Array, Plain
from pipeline.bench.peers import Form, Forms, Problem, aligned


def forms(problem: Problem) -> Forms:
    cv2.setNumThreads(problem.threads)
    return {name: partial(Form, run, run) for name, run in _runs(problem).items()}


def _runs(problem: Problem) -> dict[str, Callable[[], Array]]:
    x = aligned(problem.inputs[0])
    match problem.call:
        case Plain("histogram"):
            bins = len(problem.expected)
            return {"calcHist": partial(cv2.calcHist, [x[None]], [0], None, [bins], [0, bins])}
    return {}
