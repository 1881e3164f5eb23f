"""Tuning workloads that are far larger than the caches. Exits with status 1 if a target is missed.

python -m tests.benchmarks.large gemm       GEMM 4096 gets a real search in 20 s, and reaches NumPy's speed
python -m tests.benchmarks.large attention  the first trial ends within 15 s and 3 GB, at sequence 4096
python -m tests.benchmarks.large gemm8192   likewise, within 30 s and 3 GB
python -m tests.benchmarks.large softmax    likewise for 1 GB of input, within 15 s and 5 GB
"""

import argparse
import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FIRST_TRIALS = {  # the overrides, then the limits in seconds and GB
    "attention": (["op=attention", "op.shape.seq=4096"], 15, 3),
    "gemm8192": (["op=gemm", "op.shape={M:8192,N:8192,K:8192}"], 30, 3),
    "softmax": (["op=softmax", "op.shape={M:16384,N:16384}"], 15, 5),
}


def start(folder, *overrides):
    command = [sys.executable, "-m", "pipeline", *overrides, "hydra.run.dir=run"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def trials(folder):
    path = folder / "run" / "trials.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def resident_gb(process):
    total, parent = 0, psutil.Process(process.pid)
    for each in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += each.memory_info().rss
    return total / 1e9


def search(folder):
    began = time.monotonic()
    output, _ = start(folder, "op=gemm", "op.shape={M:4096,N:4096,K:4096}", "budget.seconds=20").communicate()
    seconds, done = time.monotonic() - began, trials(folder)
    ratio = float(re.search(r"runs at ([\d.]+) times", output)[1])
    for trial in done:
        print(f"{trial['wall_seconds']:5.1f} s  {trial['seconds'] or trial['status']:.4}  {trial['knobs']}")
    print(f"{output}{len(done)} trials (8), {seconds:.0f} s in all (60), {ratio} of NumPy's speed (0.95)")
    return len(done) >= 8 and seconds <= 60 and ratio >= 0.95


def first_trial(folder, overrides, most_seconds, most_gb):
    began, peak = time.monotonic(), 0
    with start(folder, *overrides) as process:
        while not (done := trials(folder)) and process.poll() is None:
            peak = max(peak, resident_gb(process))
            time.sleep(0.05)
        seconds = time.monotonic() - began
        process.send_signal(signal.SIGINT)
        process.communicate()
    [first, *_] = done
    print(f"first trial: {first['status']}, one call takes {first['seconds']} s")
    print(f"after {seconds:.1f} s ({most_seconds}), with {peak:.1f} GB ({most_gb})")
    return first["status"] == "ok" and seconds <= most_seconds and peak <= most_gb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["gemm", *FIRST_TRIALS])
    case = parser.parse_args().case
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    with tempfile.TemporaryDirectory() as name:
        met = search(Path(name)) if case == "gemm" else first_trial(Path(name), *FIRST_TRIALS[case])
    sys.exit(0 if met else 1)
