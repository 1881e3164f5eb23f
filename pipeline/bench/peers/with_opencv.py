"""The OpenCV implementations to benchmark against."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from pipeline.bench.calls import Array, Image, Plain
from pipeline.bench.peers import Form, Forms, Problem, aligned

Resample = Callable[
    [int, Array, Array], object
]  # takes the image's number in the batch, the image and the result


def forms(problem: Problem) -> Forms:
    cv2.setNumThreads(problem.threads)
    x, shape = aligned(problem.inputs[0]), problem.expected.shape
    match problem.call:
        case Plain("histogram"):
            count = partial(cv2.calcHist, [x[None]], [0], None, shape, [0, *shape])
            return {"calcHist": partial(Form, count, count)}
        case Image("blur"):
            edges = {"borderType": cv2.BORDER_REPLICATE}
            blur = partial(cv2.GaussianBlur, x, (5, 5), 0, aligned(x), **edges)
            taps = np.array([1, 4, 6, 4, 1], np.float32) / 16
            # The small `delta` makes halves round up, as the formula's do.
            separable = partial(cv2.sepFilter2D, x, -1, taps, taps, aligned(x), delta=1 / 512, **edges)
            approximate = partial(blur, hint=cv2.ALGO_HINT_APPROX)
            runs = {"GaussianBlur": blur, "GaussianBlur, approximate": approximate, "sepFilter2D": separable}
            return {name: partial(Form, run, run) for name, run in runs.items()}
        case Image("resize_bilinear"):
            return _in_both_layouts(x, shape, lambda _, image, out: cv2.resize(image, shape[:1:-1], out))
        case Image("grid_sample"):  # OpenCV takes coordinates in pixels, which it is given ready.
            maps = (((problem.inputs[1] + 1) * x.shape[:1:-1] - 1) / 2).astype(np.float32)
            return _in_both_layouts(
                x, shape, lambda n, image, out: cv2.remap(image, maps[n], None, cv2.INTER_LINEAR, out)
            )
    return {}


def _in_both_layouts(x: Array, shape: tuple[int, ...], resample: Resample) -> Forms:
    def form(channels_last: bool) -> Form:
        order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
        source, out = (aligned(each.transpose(order)) for each in (x, np.zeros(shape, x.dtype)))
        parts = np.ndindex(shape[: 1 if channels_last else 2])
        calls = [(part[0], source[part], out[part]) for part in parts]

        def run() -> Array:
            for arguments in calls:
                resample(*arguments)
            return out

        return Form(run, lambda: run().transpose(np.argsort(order)))

    return {"channels last": partial(form, True), "plane by plane": partial(form, False)}
