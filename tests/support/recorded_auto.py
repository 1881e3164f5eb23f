"""Recorded timings of random points of `space=auto`, for checking the analytic model against a real chip.

    python -m tests.support.recorded_auto    # draws and times the points again

The kernels are AVX2 code, timed on one thread of a Zen 3. The file holds each point's steps, not its knobs,
so it stays valid when the rules change.
"""

import json
import random

from pipeline import codegen, runtime
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.schedule.data import steps_from_data, steps_to_data
from pipeline.search import load_space
from pipeline.search.sampling.points import Points
from pipeline.testing import generate_input_data
from tests.support.recorded import AVX2, FOLDER

FILE = FOLDER / "auto.jsonl"
SHAPES = {
    "gemm": {"M": 192, "N": 256, "K": 256},
    "conv2d": {"H": 28, "W": 28, "C": 32, "K": 32},
    "depthwise_conv2d": {"H": 56, "W": 56},
}
POINTS = 24


def operator(name):
    return load_operator(name, shape=SHAPES[name])


def auto_timings(name):
    """Return the seconds of each recorded schedule of the operator."""
    rows = map(json.loads, FILE.read_text().splitlines())
    return {steps_from_data(row["steps"]): row["seconds"] for row in rows if row["operator"] == name}


def build_timers(name):
    """Return a function for each of some random valid schedules, which times that schedule once."""
    op, rng, timers = operator(name), random.Random(0), {}
    points = Points(load_space("auto", op, AVX2), op, AVX2)
    arrays = [runtime.array(generate_input_data(tensor.shape, tensor.dtype)) for tensor in op.arguments]
    while len(timers) < POINTS:
        steps = points.scan(rng.choice).steps
        module = codegen.build(lower(op, steps, AVX2), AVX2)
        timer = module.time_evaluator(module.entry_name, runtime.cpu(), 1, 2, 1)
        timers[steps] = lambda timer=timer: min(timer(*arrays).results)
    return timers


def record(name, timers):
    """Keep each schedule's least time over many passes, which a busy machine disturbs least."""
    passes = [[timer() for timer in timers.values()] for _ in range(10)]
    for steps, times in zip(timers, zip(*passes, strict=True), strict=True):
        row = {"operator": name, "seconds": float(f"{min(times):.3g}"), "steps": steps_to_data(steps)}
        yield json.dumps(row, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    FILE.write_text("".join(line for name in SHAPES for line in record(name, build_timers(name))))
