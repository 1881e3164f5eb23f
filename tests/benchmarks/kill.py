"""Kill a run at random moments, then start four at once: nothing may be lost, and both stores must open.

python -m tests.benchmarks.kill [--kills 20] [--seed 0]
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.command import start
from tests.support.runs import audit

TRIALS = 20
RUN = "op=gemm", "op.shape.M=96", "op.shape.N=96", "op.shape.K=96", "budget.seconds=null"
COUNT_RUNS = """
import os, sys
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
import mlflow
client = mlflow.MlflowClient("sqlite:///" + sys.argv[1])
print(len(client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])))
"""


def mlflow_runs(output_dir):
    """Read the MLflow runs, and raise an error if the store exists but cannot be read."""
    store = output_dir / "mlflow.db"
    return int(subprocess.check_output([sys.executable, "-c", COUNT_RUNS, store])) if store.exists() else 0


def finish(processes):
    for process in processes:
        _, errors = process.communicate()
        if process.returncode or "warning" in errors:
            sys.exit(f"A run ended with status {process.returncode}:\n{errors}")


def report(event, output_dir, at_once=0):
    """Report whether every trial was kept. Concurrent runs may try the same candidate, which is allowed."""
    trials, lost, repeats = audit(output_dir)
    print(f"{event}: {trials} trials, {lost} lost, {repeats} repeated, {mlflow_runs(output_dir)} MLflow runs")
    if lost or (trials != at_once * TRIALS if at_once else repeats):
        sys.exit("Failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    moments = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        output_dir = Path(folder) / "outputs"
        run = *RUN, f"budget.trials={TRIALS}", f"output_dir={output_dir}"
        began = time.monotonic()
        finish([start(*run)])
        whole = time.monotonic() - began
        for number in range(options.kills):
            if number % 4 == 0:  # so that some kills meet the stores while they are being created
                shutil.rmtree(output_dir, ignore_errors=True)
            process = start(*run)
            time.sleep(moment := moments.uniform(0, whole))
            process.kill()
            process.communicate()
            report(f"killed after {moment:.2f} s", output_dir)
        finish([start(*run)])
        report("run to the end", output_dir)
        shutil.rmtree(output_dir)
        finish([start(*run, f"seed={seed}") for seed in range(4)])
        report("four at once", output_dir, at_once=4)


if __name__ == "__main__":
    main()
