"""The cost of a call from Python, and an exported kernel in a fresh process against the one built here.

    python -m tests.benchmarks.call_overhead [OVERRIDE ...]

The overrides choose the kernel that is exported. After tuning it, compare with the time that tuning reported.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import pipeline
from pipeline import runtime

TINY = ("op=gemm", "op.shape.M=2", "op.shape.N=2", "op.shape.K=2", "schedule=naive")


def arguments_of(module):
    return [runtime.array(np.ones(each.shape, each.datatype.numpy)) for each in module.arguments]


def native_seconds(module, milliseconds):
    timer = module.time_evaluator(module.entry_name, runtime.cpu(), repeat=5, min_repeat_ms=milliseconds)
    return timer(*arguments_of(module)).median


def exported_seconds(path, milliseconds):
    return native_seconds(runtime.load_module(path), milliseconds)


def report_calls(calls):
    module = pipeline.build(*TINY)
    own = arguments_of(module)
    a, b, c = (array.numpy() for array in own)
    cases = {"NumPy": (a, b, c), "NumPy, allocating the output": (a, b), "NDArray": own}
    try:
        import torch

        cases["PyTorch"] = [torch.from_numpy(array) for array in (a, b, c)]
    except ImportError:
        pass
    kernel = native_seconds(module, 1)
    print("Microseconds a call, beyond the kernel:")
    for name, values in cases.items():
        timer = timeit.Timer("module(*values)", globals={"module": module, "values": values})
        print(f"  {name:30} {(statistics.median(timer.repeat(9, calls)) / calls - kernel) * 1e6:6.2f}")


def report_export(overrides, rounds, milliseconds):
    module = pipeline.build(*overrides)
    times = {"built here": [], "exported, in a fresh process": []}
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
    ):
        path = Path(folder, "kernel.so")
        module.export_library(path)
        here, exported = times.values()
        for _ in range(rounds):
            here.append(native_seconds(module, milliseconds))
            exported.append(fresh.submit(exported_seconds, path, milliseconds).result())
    print(f"Microseconds for {' '.join(overrides)}, median (least to most) of {rounds} alternating rounds:")
    for name, seconds in times.items():
        median, least, most = (1e6 * pick(seconds) for pick in (statistics.median, min, max))
        print(f"  {name:30} {median:.2f} ({least:.2f} to {most:.2f})")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", default=["op=gemm"])
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--milliseconds", type=float, default=100, help="the least length of a repeat")
    options = parser.parse_args()
    report_calls(options.calls)
    report_export(options.overrides, options.rounds, options.milliseconds)


if __name__ == "__main__":
    main()
