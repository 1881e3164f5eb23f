"""Loads and runs one network in this new process, and prints the time to load and the memory as JSON."""

import json
import runpy
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def load(name, source, threads):
    """Import only what the library needs, so that the memory is what serving takes."""
    import pipeline

    if name == "built":
        net = pipeline.build(*source, f"target.threads={threads}")
    elif name == "exported":
        net = pipeline.runtime.load_module(source)
    else:
        # Importing this file as a module would import its package, and with it the compiler.
        loaders = runpy.run_path(str(Path(find_spec("pipeline.bench").origin).parent / "peers/networks.py"))
        return loaders["LOADERS"][name](SimpleNamespace(**source), threads)
    return lambda inputs: net(*inputs.values())


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


if __name__ == "__main__":
    name, source, threads, inputs_file = json.loads(sys.argv[1])
    inputs, start = dict(np.load(inputs_file)), time.perf_counter()
    run = load(name, source, threads)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(inputs)
    print(json.dumps({"seconds": seconds, "resident": _megabytes("VmRSS"), "peak": _megabytes("VmHWM")}))
