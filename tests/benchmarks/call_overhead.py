"""Measure the cost of a call from Python, a kernel that alternates with PyTorch, and an exported kernel.

    python -m tests.benchmarks.call_overhead [OVERRIDE ...]

The overrides choose the kernel that is exported. After tuning it, compare with the time that tuning reported.
"""

import argparse
import importlib.util
import multiprocessing
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import pipeline
from pipeline import runtime

TINY = ("op=gemm", "op.shape.M=2", "op.shape.N=2", "op.shape.K=2", "schedule=naive")
CUBE = ("op=gemm", "op.shape.M=256", "op.shape.N=256", "op.shape.K=256", "database=none")
APPEND = """
shape: {T: 512}
inputs: {Cache: [8, T, 128], New: [8, 128], Pos: {shape: [], dtype: int32}}
compute: |
  Out[h:8, t:T, d:128] = New[h, d] if t == Pos else Cache[h, t, d]
outputs: [Out]
inplace: {Out: Cache}
"""
CALL_ROUNDS = 101  # The cases alternate, so that a change in the machine's speed affects them all.
HAS_TORCH = importlib.util.find_spec("torch") is not None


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
    if HAS_TORCH:
        import torch

        cases["PyTorch"] = [torch.from_numpy(array) for array in (a, b, c)]
        cases["PyTorch, allocating the output"] = cases["PyTorch"][:2]
    kernel = native_seconds(module, 1)
    print("Microseconds a call, beyond the kernel:")
    timers = [
        timeit.Timer("module(*values)", globals={"module": module, "values": each}) for each in cases.values()
    ]
    samples = [[timer.timeit(calls) / calls for timer in timers] for _ in range(CALL_ROUNDS)]
    seconds = dict(zip(cases, map(statistics.median, zip(*samples, strict=True)), strict=True))
    for name in cases:
        print(f"  {name:30} {(seconds[name] - kernel) * 1e6:6.2f}")
    if HAS_TORCH:
        ratio = seconds["PyTorch, allocating the output"] / seconds["PyTorch"]
        print(f"  {'PyTorch, allocating / given':30} {ratio:6.2f} (at most 2)")


def report_sizes(calls):
    """Compare a static kernel with one that has one run-time size, and with one that has three."""
    ranges = [f"op.dynamic.{name}=[1,512]" for name in "MNK"]
    modules = [pipeline.build(*TINY, *ranges[:count]) for count in (0, 1, 3)]
    arrays = [array.numpy() for array in arguments_of(modules[0])]
    print("Microseconds a call with NumPy arrays. A run-time size may add at most 2:")
    print(f"  {'':30} {'static':>7} {'1 size':>7} {'3 sizes':>7}")
    for name, values in {"given the output": arrays, "allocating the output": arrays[:2]}.items():
        timers = [timeit.Timer("f(*values)", globals={"f": each, "values": values}) for each in modules]
        samples = [[timer.timeit(calls) / calls for timer in timers] for _ in range(CALL_ROUNDS)]
        print(
            f"  {name:30}", *(f"{statistics.median(each) * 1e6:7.2f}" for each in zip(*samples, strict=True))
        )


def report_append():
    print("Microseconds for the kernel that appends one row of 1,024 floats to a cache in place:")
    for rows in (512, 16384):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "append.yaml").write_text(APPEND)
            module = pipeline.build(f"op={folder}/append.yaml", f"op.shape.T={rows}", "database=none")
        timer = module.time_evaluator(module.entry_name, runtime.cpu(), repeat=5, min_repeat_ms=1)
        print(f"  {f'{rows:,} rows':30} {timer(*arguments_of(module)[:-1]).median * 1e6:6.2f}")


def seconds_per_call(function, milliseconds):
    """Return the mean time of a call, after letting the previous measurement's threads stop spinning."""
    time.sleep(0.03)
    for _ in range(20):
        function()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < milliseconds / 1e3:
        function()
        calls += 1
    return elapsed / calls


def alternation_seconds(path, torch_first, rounds, milliseconds):
    """Time a GEMM, PyTorch's gelu, and the two in turn. The kernel is built here if `path` is None."""
    if torch_first:
        import torch
    module = runtime.load_module(path) if path else pipeline.build(*CUBE)
    arrays = [array.numpy() for array in arguments_of(module)]
    module(*arrays)
    import torch

    x = torch.randn(256, 256)
    functions = [
        lambda: module(*arrays),
        lambda: torch.nn.functional.gelu(x),
        lambda: (module(*arrays), torch.nn.functional.gelu(x)),
    ]
    samples = [[seconds_per_call(function, milliseconds) for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def report_alternation(rounds, milliseconds):
    print("Microseconds for a 256-cube GEMM and PyTorch's gelu, each row in a fresh process:")
    print(f"  {'':30} {'GEMM':>7} {'gelu':>7} {'in turn':>7}  in turn / sum (at most 1.15)")
    with tempfile.TemporaryDirectory() as folder, fresh_processes() as fresh:
        path = Path(folder, "kernel.so")
        pipeline.build(*CUBE).export_library(path)
        cases = {
            "built, PyTorch imported first": (None, True),
            "built, PyTorch imported last": (None, False),
            "loaded, PyTorch imported last": (path, False),
        }
        for name, case in cases.items():
            gemm, gelu, both = fresh.submit(alternation_seconds, *case, rounds, milliseconds).result()
            columns = " ".join(f"{seconds * 1e6:7.1f}" for seconds in (gemm, gelu, both))
            print(f"  {name:30} {columns}  {both / (gemm + gelu):.2f}")


def fresh_processes():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def report_export(overrides, rounds, milliseconds):
    module = pipeline.build(*overrides)
    times = {"built here": [], "exported, in a fresh process": []}
    with tempfile.TemporaryDirectory() as folder, fresh_processes() as fresh:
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
    parser.add_argument("--calls", type=int, default=500, help="the number of calls in each sample")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--milliseconds", type=float, default=100, help="the least length of a repeat")
    options = parser.parse_args()
    # This comes before PyTorch is imported here, so that both of its kernels run on the same kind of threads.
    report_export(options.overrides, options.rounds, options.milliseconds)
    report_calls(options.calls)
    report_sizes(options.calls)
    report_append()
    if HAS_TORCH:
        report_alternation(options.rounds, options.milliseconds)


if __name__ == "__main__":
    main()
