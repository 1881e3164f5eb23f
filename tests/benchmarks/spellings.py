"""Times the untuned kernels of several spellings of one computation, which should be equally fast.

python -m tests.benchmarks.spellings [NAME ...]

The spellings are in spellings.yaml. They take turns on the same inputs, in short rounds. A ratio is the
median over the rounds, which a slow spell of the machine hardly moves. The script takes about two minutes.
"""

import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.base.documents import read_yaml
from pipeline.base.dtypes import numpy_dtype
from pipeline.bench.clock import time_calls, time_interleaved
from pipeline.bench.peers import aligned
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.language import parse_operator
from pipeline.measure.check.data import random_values

GROUPS = read_yaml(Path(__file__).with_suffix(".yaml"))
ROUNDS, SECONDS_EACH = 21, 0.2
GOAL = 1.3  # the most that a spelling should take, over the time of the fastest


def operators(name, size):
    """Return a group's operators by spelling. `size` is "shape" or "small"."""
    group = GROUPS[name]
    common = {"shape": group[size], "inputs": group["inputs"], "outputs": ["Y"]}
    return {
        key: parse_operator({**common, "compute": text}, name) for key, text in group["spellings"].items()
    }


def checked_calls(ops, build):
    """Build each operator's kernel, check that all give the same result, and return their calls."""
    first, rng = next(iter(ops.values())), np.random.default_rng(0)
    inputs = [aligned(random_values(tensor, rng, signed=True)) for tensor in first.inputs]
    calls, expected, outputs = {}, None, {}
    for key, op in ops.items():
        # The spellings share their output, since an array's place in memory can change a time by half.
        dtype = numpy_dtype(op.arguments[-1].dtype)
        out = outputs.setdefault(dtype, aligned(np.zeros(op.arguments[-1].shape, dtype)))
        out.fill(77)
        calls[key] = partial(build(op), *inputs, out)
        calls[key]()
        expected = out.copy() if expected is None else expected
        np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-4, err_msg=key)
    return calls


def paired_ratio(times, others):
    return statistics.median(a / b for a, b in zip(times, others, strict=True))


def main(*names):
    compiler, ratios = Compiler(host_target()), {}
    for name in names or GROUPS:
        calls = checked_calls(operators(name, "shape"), lambda op: compiler.build(compiler.untuned(op)))
        timers = {key: partial(time_calls, call) for key, call in calls.items()}
        rounds = time_interleaved(timers, SECONDS_EACH * len(timers), ROUNDS)
        seconds = {key: statistics.median(times) for key, times in rounds.items()}
        for key, taken in seconds.items():
            ratio = max(paired_ratio(rounds[key], other) for other in rounds.values())
            ratios[f"{name}, {key}"] = ratio
            print(f"{name:20}{key:28}{taken * 1e6:10.1f} us{ratio:8.2f}", flush=True)
    worst, within = max(ratios, key=ratios.get), sum(ratio <= GOAL for ratio in ratios.values())
    print(
        f"{within} of {len(ratios)} are within {GOAL} of their fastest. Worst: {ratios[worst]:.2f}, {worst}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
