"""How long a default run takes in all, and how its winner compares with that of a long search.

    python -m tests.benchmarks.default_run                    # five workloads of suite=core: about 7 minutes
    python -m tests.benchmarks.default_run --long 0 --all     # only the durations, of all: about 4 minutes

Each run is the whole command, with an empty output folder. The two winners are then timed in alternation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pipeline import measure
from pipeline.base.documents import read_yaml
from pipeline.base.files import data_folder
from pipeline.database.schedule_file import read_schedule_file
from tests.support.recorded import runner_settings

CORE = {entry["name"]: entry for entry in read_yaml(data_folder("conf/suite") / "core.yaml")["workloads"]}
CHOSEN = ["gemm_509_509_509", "attention_12_128_64", "conv2d_56_64_64_3_1_1", "depthwise_112_32_3_1_1",
          "layer_norm_512_768"]  # fmt: skip


def tune(entry, *overrides):
    """Run the command, and return its duration, its result.json and its winner's schedule file."""
    shape = [f"op.shape.{name}={value}" for name, value in entry["shape"].items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pipeline", f"+op={entry['op']}", *shape, f"output_dir={folder}"]
        start = time.monotonic()
        subprocess.run([*command, *overrides], check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        [result] = Path(folder).glob("*/result.json")
        return seconds, json.loads(result.read_text()), read_schedule_file(result.with_name("best.yaml"))


def relative_speed(first, second):
    """Return the first schedule's speed over the second's, as the median over alternating rounds."""
    with measure.open_runner(runner_settings(retime_rounds=100), 0) as runner:
        ours, theirs = runner.compare(first.operator, first.target, [first.steps, second.steps])
    return statistics.median(b / a for a, b in zip(ours.run_secs, theirs.run_secs, strict=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=CORE, default=CHOSEN)
    parser.add_argument("--all", action="store_true", help="every workload of suite=core")
    parser.add_argument("--long", type=float, default=60, help="the long search's seconds; 0 skips it")
    options = parser.parse_args()
    durations, speeds = [], []
    for name in CORE if options.all else options.workloads:
        seconds, result, winner = tune(CORE[name])
        durations.append(seconds)
        line = f"{name:34} {seconds:5.1f} s, {result['trials']:3} trials, {result['stop']}"
        if options.long:
            _, long, rival = tune(
                CORE[name], f"budget.seconds={options.long}", "tracking=none", "report=false"
            )
            speeds.append(relative_speed(winner, rival))
            line += f"; {speeds[-1]:.3f} of the speed after {long['trials']} trials"
        print(line, flush=True)
    print(f"Median duration: {statistics.median(durations):.1f} s (goal: 12 or less)")
    if speeds:
        print(f"Geometric mean of the speeds: {statistics.geometric_mean(speeds):.3f} (goal: 0.98 or more)")


if __name__ == "__main__":
    main()
