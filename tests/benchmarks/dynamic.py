"""Compare one kernel for a range of sizes with kernels that are built for each size alone.

    python -m tests.benchmarks.dynamic [CASE ...] [--tune SECONDS] [--rounds N]

Both sides are untuned unless --tune gives the budget of the dynamic kernel. Each static kernel then gets that
budget divided by the number of sizes. A ratio is the median over alternating rounds of static / dynamic time.
"""

import argparse
import statistics
import tempfile

import numpy as np

import pipeline
from pipeline import runtime

CASES = {
    "dense": (
        ["op=dense_relu", "op.shape.N=3072", "op.shape.K=768", "op.constants=[W]"],
        "M",
        [1, 2, 3, 7, 16, 33, 64, 100, 256, 512],
    ),
    "attention": (["op=attention"], "seq", [1, 3, 8, 17, 33, 64, 100, 256, 511, 1024]),
    "softmax": (["op=softmax", "op.shape.M=256"], "N", [1, 3, 8, 17, 64, 100, 500, 1000, 4096, 8192]),
}
SAMPLE_MS = 10


def build(overrides, seconds, folder):
    if not seconds:
        return pipeline.build(*overrides, "database=none")
    quiet = ["tracking=none", "report=false", "bench.peers=[]", f"output_dir={folder}", "budget.trials=null"]
    return pipeline.tune(*overrides, *quiet, f"budget.seconds={seconds}").module


def private_bytes(module):
    """Return the bytes of a kernel's temporaries and of its packed weights."""
    code = module._program.cpu
    return code.workspace_bytes + code.constants_bytes


def ratio(dynamic, static, rounds):
    rng = np.random.default_rng(0)
    arrays = [runtime.array(rng.standard_normal(each.shape, np.float32)) for each in static.arguments]
    inputs = [
        array.numpy() for array, each in zip(arrays, static.arguments, strict=True) if each.role != "output"
    ]
    np.testing.assert_allclose(dynamic(*inputs), static(*inputs), rtol=1e-3, atol=1e-3)
    watches = [module.entry_func.stopwatch(arrays, runtime.cpu()) for module in (static, dynamic)]
    calls = max(1, round(SAMPLE_MS / 1e3 / min(watch(2) / 2 for watch in watches * 2)))
    times = [[], []]
    for number in range(2 * rounds):
        side = (number + number // 2) % 2
        watches[side](1)
        times[side].append(watches[side](calls) / calls)
    return statistics.median(a / b for a, b in zip(*times, strict=True)), statistics.median(times[1])


def prepare(case, seconds, folder):
    overrides, name, sizes = CASES[case]
    dynamic = build([*overrides, f"op.dynamic.{name}=[{sizes[0]},{sizes[-1]}]"], seconds, folder)
    return dynamic, {
        n: build([*overrides, f"op.shape.{name}={n}"], seconds / len(sizes), folder) for n in sizes
    }


def report(case, dynamic, statics, rounds):
    results = {size: ratio(dynamic, static, rounds) for size, static in statics.items()}
    ratios = [value for value, _ in results.values()]
    memory = private_bytes(dynamic), private_bytes(statics[max(statics)])
    print(f"{case}: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
    print(
        "  "
        + ", ".join(f"{size}: {value:.2f} ({time * 1e6:,.1f} us)" for size, (value, time) in results.items())
    )
    print(f"  memory {memory[0]:,} bytes, against {memory[1]:,} for the largest static kernel", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases or CASES:
            report(case, *prepare(case, options.tune, folder), options.rounds)


if __name__ == "__main__":
    main()
