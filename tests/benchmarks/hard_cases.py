"""Hard cases that take minutes or need a quiet machine. Each exits with status 1 if its claim is false.

python -m tests.benchmarks.hard_cases builds [--count 2000]    memory, descriptors and files level off
python -m tests.benchmarks.hard_cases remainder [--seconds 20] GEMM 509 is nearly as fast as GEMM 512
python -m tests.benchmarks.hard_cases export [--seconds 20]    an exported kernel takes the reported time
python -m tests.benchmarks.hard_cases growth [--trials 40]     tuning grows no faster than the kernel's run
python -m tests.benchmarks.hard_cases chains [--target h100]   compile time is linear in a chain's stages
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

import pipeline
from pipeline.codegen.hardware.host import host_target
from pipeline.language import load_operator
from pipeline.measure import LocalRunner
from tests.benchmarks.call_overhead import exported_seconds, native_seconds
from tests.digest import generated_code
from tests.support.command import start
from tests.support.kernels import steps
from tests.support.recorded import runner_settings

READINGS = 10
TOLERANCE = 0.15
# One stage of each kind of chain. It reads the previous stage `P`, and perhaps the one before that, `Q`.
CHAINS = {
    "stencil": "(P[i, max(j - 1, 0)] + P[i, j] + P[i, min(j + 1, 255)]) / 3",
    "weighted stencil": "0.25 * P[max(i - 1, 0), j] + 0.5 * P[i, j] + 0.25 * P[min(i + 1, 63), j]",
    "element-wise": "0.5 * tanh(P[i, j]) + X[i, j]",
    "diamonds": "0.5 * P[i, j] + 0.25 * Q[i, j]",
    "reductions": "max(P[i, (j + k) % 256] for k in range(4))",
    "products": "sum(P[i, k] * X[k, j] for k in range(16))",
}


def usage(folder, pid=None):
    """Return the memory in MiB, the open descriptors and the temporary files of a process and its workers."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    memory = sum(process.memory_info().rss for process in family) >> 20
    return memory, sum(process.num_fds() for process in family), len(list(folder.rglob("*")))


def builds(options, folder):
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    op, target = load_operator("gemm", shape=dict.fromkeys("MNK", 32)), host_target()
    share, readings = options.count // READINGS, []
    schedules = [
        steps(f"tile: {{stage: C, loops: [i, j], factors: [{1 + n % 31}, {1 + n % 29}], into: [a, b, c, d]}}")
        for n in range(share)
    ]
    with LocalRunner(runner_settings(repeats=1, min_repeat_ms=0.01)) as runner:
        for number in range(1, READINGS + 1):
            if {result.status for _, result in runner.measure_many(op, target, schedules)} != {"ok"}:
                return False
            readings.append(usage(folder))
            print("{} builds: {} MiB, {} descriptors, {} files".format(number * share, *readings[-1]))
    half, last = readings[READINGS // 2 - 1], readings[-1]
    return last[0] - half[0] < 32 and last[1:] == half[1:]


def tuned(side, options, folder):
    shape = (f"op.shape.{name}={side}" for name in "MNK")
    quiet = "tracking=none", "report=false", f"output_dir={folder}"
    return pipeline.tune("op=gemm", *shape, f"budget.seconds={options.seconds}", *quiet)


def remainder(options, folder):
    modules = {side: tuned(side, options, folder).module for side in (509, 512)}
    rates = [[2e-9 * side**3 / native_seconds(each, 20) for side, each in modules.items()] for _ in range(9)]
    odd, even = map(statistics.median, zip(*rates, strict=True))
    print(f"GFLOP/s, timed alternately: {odd:.0f} at 509 a side, {even:.0f} at 512")
    return odd > (1 - TOLERANCE) * even


def export(options, folder):
    result = tuned(512, options, folder)
    result.module.export_library(folder / "kernel.so")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        seconds = fresh.submit(exported_seconds, folder / "kernel.so", 200).result()
    print(f"Microseconds: {result.record.seconds * 1e6:.1f} reported, {seconds * 1e6:.1f} in a fresh process")
    return abs(seconds / result.record.seconds - 1) < TOLERANCE


def watched_run(side, options, folder):
    """Tune a GEMM. Return the kernel's time, the command's time, and the peak MiB of all its processes."""
    shape = (f"op.shape.{name}={side}" for name in "MNK")
    budget = f"budget.trials={options.trials}", "budget.seconds=null"
    began, peak = time.perf_counter(), 0
    process = start("op=gemm", *shape, *budget, f"output_dir={folder / str(side)}")
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, usage(folder, process.pid)[0])
        time.sleep(0.25)
    (result,) = (folder / str(side)).rglob("result.json")
    return json.loads(result.read_text())["seconds"], time.perf_counter() - began, peak


def growth(options, folder):
    small, large = (watched_run(side, options, folder) for side in (1024, 2206))  # ten times the flops
    for name, before, after in zip(("Kernel, s", "Tuning, s", "Memory, MiB"), small, large, strict=True):
        print(f"{name}: {before:.4g} to {after:.4g}, {after / before:.2f} times")
    return max(large[1] / small[1], large[2] / small[2]) <= large[0] / small[0]


def compile_seconds(formula, stages, options, folder):
    """Return the time to build a chain of stages, or only to generate its code for a named target."""
    names = ["X", "X", *(f"S{number}" for number in range(stages))]
    lines = (
        f"{name}[i:64, j:256] = " + formula.replace("P[", f"{previous}[").replace("Q[", f"{earlier}[")
        for earlier, previous, name in zip(names, names[1:], names[2:], strict=False)
    )
    path = folder / "chain.yaml"
    path.write_text(
        json.dumps({"inputs": {"X": [64, 256]}, "compute": "\n".join(lines), "outputs": names[-1:]})
    )
    overrides, target = (f"op={path}", "database=none"), f"target={options.target}"
    began = time.perf_counter()
    if options.target:
        generated_code(pipeline.lower(*overrides, target), pipeline.target(target))
    else:
        pipeline.build(*overrides)
    return time.perf_counter() - began


def chains(options, folder):
    warnings.simplefilter("ignore", UserWarning)  # The chains are untuned on purpose.
    compile_seconds(CHAINS["stencil"], 1, options, folder)  # The first build imports the compiler.
    times = {}
    for name, formula in CHAINS.items():
        times[name] = [compile_seconds(formula, stages, options, folder) for stages in (50, 200)]
        print("{}: {:.2f} s for 50 stages, {:.2f} s for 200".format(name, *times[name]), flush=True)
    return times["stencil"][0] < 5 and all(long <= 6 * short for short, long in times.values())


def main():
    cases = {case.__name__: case for case in (builds, remainder, export, growth, chains)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--count", type=int, default=2000, help="builds of a 32-cube GEMM")
    parser.add_argument("--seconds", type=float, default=20, help="of search for each kernel")
    parser.add_argument("--trials", type=int, default=40, help="for each size of GEMM")
    parser.add_argument("--target", help="a named target to compile the chains for, instead of this machine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not cases[options.case](options, Path(folder)):
            sys.exit("Failed.")


if __name__ == "__main__":
    main()
