"""The CPU time that the command takes to start: python -m tests.benchmarks.startup [CHECKOUT ...]"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = [sys.executable, "-m", "pipeline", "op=gemm", "--cfg", "job"]
ROUNDS = 7


def cpu_seconds(checkout, folder):
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONPYCACHEPREFIX": folder}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(COMMAND, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    checkouts = [Path(name).resolve() for name in sys.argv[1:] or ["."]]
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[cpu_seconds(checkout, folder) for checkout in checkouts] for _ in range(1 + ROUNDS)]
    # The first round only fills the bytecode cache.
    for checkout, times in zip(checkouts, zip(*rounds[1:], strict=True), strict=True):
        print(f"{statistics.median(times):.3f} s  {checkout}")


if __name__ == "__main__":
    main()
