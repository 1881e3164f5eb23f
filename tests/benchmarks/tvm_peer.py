"""Tune five workloads with TVM MetaSchedule, and serve timings of the winners to a benchmark harness.

Runs in its own environment, with apache-tvm (0.27), apache-tvm-ffi (0.1.14.post1), xgboost, cloudpickle,
psutil and scipy.

    tvm_peer.py tune FOLDER [--trials 256] [--only NAME]
    tvm_peer.py serve FOLDER NAME ARRAYS.npz

`serve` answers each line of stdin with one line of JSON. A number of seconds times the kernel for about
that long and answers {"seconds": median per call}; `save PATH` writes the output and answers {}.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import te, topi

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# Left alone, TVM's thread pool takes half of an x86 machine's logical cores. Workers inherit this.
os.environ.setdefault("TVM_NUM_THREADS", str(CORES))
REPEATS = 9


def gemm(m, n, k):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), "r")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")]


def window(side, channels):
    """Return an image, the same image padded by one pixel, and the two axes of a 3x3 window."""
    x = te.placeholder((1, side, side, channels), name="X")
    return x, topi.nn.pad(x, (0, 1, 1, 0)), te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")


def conv2d(side, channels):
    x, padded, r, s = window(side, channels)
    f = te.placeholder((3, 3, channels, channels), name="F")
    c = te.reduce_axis((0, channels), "c")
    y = te.compute(
        x.shape, lambda n, h, w, k: te.sum(padded[n, h + r, w + s, c] * f[r, s, c, k], [r, s, c]), name="Y"
    )
    return [x, f, y]


def depthwise(side, channels):
    x, padded, r, s = window(side, channels)
    f = te.placeholder((3, 3, channels), name="F")
    y = te.compute(
        x.shape, lambda n, h, w, c: te.sum(padded[n, h + r, w + s, c] * f[r, s, c], [r, s]), name="Y"
    )
    return [x, f, y]


def softmax(side):
    x = te.placeholder((side, side), name="X")
    return [x, topi.nn.softmax(x, axis=-1)]


# Each entry builds the float32 arguments of one kernel: its inputs, then its output.
WORKLOADS = {
    "gemm_1024": lambda: gemm(1024, 1024, 1024),
    "gemm_128_768_3072": lambda: gemm(128, 768, 3072),
    "conv2d_56": lambda: conv2d(56, 64),
    "depthwise_112": lambda: depthwise(112, 32),
    "softmax_1024": lambda: softmax(1024),
}


def tune(folder, name, trials):
    """Write the fastest kernel found to FOLDER/NAME.so, and the record of its tuning to FOLDER/NAME.json."""
    from tvm.s_tir import meta_schedule as ms  # Slow to import, and serving does not need it.

    def build(module, target, _params=None):
        # The stock build function outlasts the builder's timeout on a small machine.
        return tvm.tirx.build(module, target=target)

    cpu = str(tvm.target.codegen.llvm_get_system_cpu())
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": CORES})
    function = te.create_prim_func(WORKLOADS[name]())
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as logs:
        builder = ms.builder.LocalBuilder(max_workers=CORES, f_build=build)
        database = ms.tune_tir(function, target, logs, trials, builder=builder, num_tuning_cores=CORES)
    elapsed = time.perf_counter() - start
    records = database.get_all_tuning_records()
    timings = [np.mean([float(seconds) for seconds in record.run_secs]) for record in records]
    timings = [seconds for seconds in timings if seconds < 1e9]  # A failed trial is recorded as 1e10.
    if not timings:
        raise SystemExit(f"TVM measured no kernel for {name}")
    winner = ms.tir_integration.compile_tir(database, function, target)
    build(winner.mod, target).export_library(str(folder / f"{name}.so"))
    summary = {
        "trials": len(records),
        "failed_trials": len(records) - len(timings),
        "tuning_seconds": elapsed,
        "best_seconds": min(timings),
        "tvm": tvm.__version__,
        "cpu": cpu,
        "cores": CORES,
    }
    (folder / f"{name}.json").write_text(json.dumps(summary, indent=2) + "\n")


def bind(folder, name, arrays):
    """Return the winner's module and its arguments: copies of the input arrays, then a fresh output."""
    shape = [int(extent) for extent in WORKLOADS[name]()[-1].shape]
    module = tvm.runtime.load_module(str(Path(folder, f"{name}.so")))
    return module, [tvm.runtime.tensor(array) for array in (*arrays, np.zeros(shape, "float32"))]


def load(folder, name, arrays):
    """Return (call, outputs): call() runs the winner on the arrays and fills the NumPy arrays in outputs."""
    module, arguments = bind(folder, name, arrays)
    kernel = module["main"]
    return lambda: kernel(*arguments), [np.from_dlpack(arguments[-1])]


def serve(folder, name, path):
    with np.load(path) as stored:
        module, arguments = bind(folder, name, [stored[f"arr_{i}"] for i in range(len(stored.files))])
    module["main"](*arguments)
    for line in filter(None, map(str.strip, sys.stdin)):
        if line.startswith("save "):
            np.save(line.removeprefix("save "), arguments[-1].numpy())
            reply = {}
        else:
            span = max(1, round(float(line) * 1000 / REPEATS))
            timer = module.time_evaluator("main", tvm.cpu(), number=1, repeat=REPEATS, min_repeat_ms=span)
            reply = {"seconds": float(timer(*arguments).median)}
        print(json.dumps(reply), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    tuning = commands.add_parser("tune", help="tune each workload that has no result in the folder yet")
    tuning.add_argument("folder", type=Path)
    tuning.add_argument("--trials", type=int, default=256)
    tuning.add_argument("--only", choices=WORKLOADS)
    serving = commands.add_parser("serve", help="time a tuned kernel on request")
    serving.add_argument("folder", type=Path)
    serving.add_argument("name", choices=WORKLOADS)
    serving.add_argument("arrays", type=Path)
    options = parser.parse_args()
    if options.command == "serve":
        serve(options.folder, options.name, options.arrays)
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in [options.only] if options.only else WORKLOADS:
        if not (options.folder / f"{name}.json").exists():
            tune(options.folder, name, options.trials)


if __name__ == "__main__":
    main()
