"""Check and time our winners beside TVM MetaSchedule's, and report how soon we reached TVM's speed.

    TVM_PYTHON tests/benchmarks/tvm_peer.py tune RESULTS
    python -m tests.benchmarks.against_tvm TVM_PYTHON RESULTS OUTPUT_DIR

Ours is the first run of each workload in OUTPUT_DIR, since only that one began with nothing known of it. A
workload that has no run there is tuned first.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil

import pipeline
from pipeline.bench import Arena
from pipeline.bench.contenders import disagreement
from pipeline.database import Workload
from pipeline.database.schedule_file import read_schedule_file

WORKLOADS = {
    "gemm_1024": ("gemm", {"M": 1024, "N": 1024, "K": 1024}),
    "gemm_128_768_3072": ("gemm", {"M": 128, "N": 768, "K": 3072}),
    "conv2d_56": ("conv2d", {"H": 56, "W": 56, "C": 64, "K": 64}),
    "depthwise_112": ("depthwise_conv2d", {"H": 112, "W": 112, "C": 32}),
    "softmax_1024": ("softmax", {"M": 1024, "N": 1024}),
}


def first_run(name, options):
    op, shape = WORKLOADS[name]
    overrides = [f"op={op}", *(f"op.shape.{key}={value}" for key, value in shape.items())]
    for path in sorted(options.output_dir.glob("*/best.yaml")):
        if Workload(read_schedule_file(path).operator) == pipeline.workload(*overrides):
            return path.parent
    budget = f"budget.seconds={options.tune}", "budget.trials=null", "database=none"
    return pipeline.tune(*overrides, *budget, f"output_dir={options.output_dir}").run_dir


@contextmanager
def tvm_timer(name, arrays, options):
    """Load TVM's winner in its own process, check its output against ours, and provide a timer for it."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), *arrays[:-1])
        script = Path(__file__).with_name("tvm_peer.py")
        command = [options.python, script, "serve", options.results, name, inputs]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

            def ask(line):
                print(line, file=server.stdin, flush=True)
                answer = json.loads(server.stdout.readline())
                wait_until_idle(psutil.Process(server.pid))
                return answer

            ask(f"save {Path(folder, 'output.npy')}")
            if fault := disagreement(np.load(Path(folder, "output.npy")), arrays[-1]):
                raise SystemExit(f"{name}: TVM's kernel is {fault}")
            yield lambda seconds: ask(seconds)["seconds"]


def wait_until_idle(process):
    deadline = time.monotonic() + 1
    while process.cpu_percent(0.03) and time.monotonic() < deadline:
        pass


def time_to_reach(run_dir, ratio):
    """Return when a trial first came within `ratio` of the run's best time, or None if none did."""
    goal = json.loads((run_dir / "result.json").read_text())["seconds"] * ratio
    trials = map(json.loads, (run_dir / "trials.jsonl").read_text().splitlines())
    reached = (trial["wall_seconds"] for trial in trials if trial["seconds"] and trial["seconds"] <= goal)
    return next(reached, None) if ratio >= 1 else None


def compare(name, options):
    run_dir, tvm = first_run(name, options), json.loads((options.results / f"{name}.json").read_text())
    ours = read_schedule_file(run_dir / "best.yaml")
    if ours.target.threads != tvm["cores"]:
        raise SystemExit(f"{name}: TVM was tuned for {tvm['cores']} threads, and {run_dir} for {ours.target}")
    with closing(Arena(ours.target, [], 0)) as arena:
        arrays = arena.enter(ours.operator, ours.steps)
        with tvm_timer(name, arrays, options) as timer:
            contest = arena.contest(options.seconds, options.rounds, {"TVM": timer})
    reached, spent = time_to_reach(run_dir, contest.ratio.value), tvm["tuning_seconds"]
    cells = [f"{times.seconds * 1e3:.3f} ms" for times in (contest.ours, contest.peers["TVM"])]
    cells += [str(contest.ratio), f"{spent:.0f} s, {tvm['trials']} trials"]
    cells += [f"{reached:.1f} s, 1/{spent / reached:.0f} of it" if reached else "never"]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return contest.ratio.value


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", type=Path, help="the interpreter of TVM's environment")
    parser.add_argument("results", type=Path, help="the folder that tvm_peer.py tuned into")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--tune", type=float, default=60, help="seconds, for a workload with no run")
    parser.add_argument("--seconds", type=float, default=4, help="of timing for each workload")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=WORKLOADS, nargs="+", default=WORKLOADS)
    options = parser.parse_args()
    print(
        "| Workload | Ours | TVM | Ratio | TVM's tuning | We reached its speed after |\n" + "|---" * 6 + "|"
    )
    ratios = [compare(name, options) for name in options.only]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
