"""Whole networks beside ONNX Runtime and OpenVINO: agreement, time, build time, load time and memory.

    python -m tests.benchmarks.networks FOLDER [NAME ...] [--set KEY=VALUE]
    python -m tests.benchmarks.networks net.onnx --dims batch=[1,32] --at batch=1 --at batch=16

FOLDER is one that export_networks.py has filled. `--set` adds overrides to each build, such as the
`output_dir` or the `schedules` of a tuning run; without one, the networks are untuned.

Each library runs in a process of its own, on the same cores, and their rounds alternate. A ratio is the
median, over the rounds, of the faster peer's time divided by that of our exported library. A load time
includes the imports, and the memory is the whole process's, after three calls. It needs Linux.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pipeline
from pipeline.bench.clock import time_interleaved
from pipeline.measure.child import Child, ChildError

_RUNNERS = "tests.benchmarks.network_runners"
_TIMEOUT = 1800
_TOKENS = 1000  # The first integer input holds token ids below this. Any other is a mask of 0 and 1.


class Case(NamedTuple):
    file: str
    dims: dict  # a number or a range for each symbolic dimension
    calls: tuple = ({},)  # the run-time sizes of each timed call


def _sentences(*shapes):
    return tuple({"batch_size": batch, "sequence_length": length} for batch, length in shapes)


CASES = {
    "minilm": Case("minilm.onnx", {"batch_size": 1, "sequence_length": 128}),
    "minilm_quantized": Case("minilm_quantized.onnx", {"batch_size": 1, "sequence_length": 128}),
    "resnet50": Case("resnet50.onnx", {"batch": 1}),
    "mobilenet_v2": Case("mobilenet_v2.onnx", {"batch": 1}),
    "vit": Case("vit.onnx", {"batch": 1}),
    "distilgpt2": Case(
        "distilgpt2.onnx",
        {"batch": 1, "seq": [1, 64], "past": [0, 512]},
        ({"seq": 32, "past": 0}, {"seq": 1, "past": 64}),
    ),
    "minilm_dynamic": Case(
        "minilm.onnx",
        {"batch_size": [1, 16], "sequence_length": [1, 256]},
        _sentences((1, 12), (1, 33), (1, 256), (16, 64)),
    ),
}


def random_inputs(net, sizes):
    rng, inputs, limit = np.random.default_rng(0), {}, _TOKENS
    for argument in net.arguments:
        shape, dtype = argument.shape_at(sizes), argument.datatype.numpy
        if argument.role == "output":
            break
        if dtype.kind in "iub":
            inputs[argument.name], limit = rng.integers(0, limit, shape).astype(dtype), 2
            inputs[argument.name][(..., 0) if shape else ()] = 1  # No row is wholly masked.
        else:
            inputs[argument.name] = rng.standard_normal(shape).astype(dtype)
    return inputs


def largest_error(outputs, expected):
    """The largest difference in any output, as a share of that output's largest magnitude."""
    errors = [0.0]
    for ours, theirs in zip(outputs, expected, strict=True):
        assert ours.shape == theirs.shape, f"{ours.shape} is not {theirs.shape}"
        if ours.size:
            errors.append(np.abs(ours.astype(float) - theirs).max() / (np.abs(theirs).max() or 1))
    return np.max(errors)


def cost(runner, source, threads, inputs_file):
    """Load and run the network in a new process, and describe the time to load and the memory."""
    request = json.dumps([runner, source, threads, str(inputs_file)])
    done = subprocess.run([sys.executable, "-m", _RUNNERS, request], capture_output=True, text=True)
    if done.returncode:
        return f"failed: {done.stderr.strip().splitlines()[-1:]}"
    found = json.loads(done.stdout.splitlines()[-1])
    return f"{found['seconds']:6.2f} s {found['resident']:6.0f} MB, at most {found['peak']:.0f} MB"


def compare(children, inputs, options):
    """Print one row, and return our ratio to the faster peer, or None if the outputs disagree."""
    outputs = {}
    for name, child in children.items():
        try:
            outputs[name] = child.call(_TIMEOUT, "outputs", inputs)
        except ChildError as error:
            if name != "openvino":
                raise
            print(f"    {name} failed: {str(error)[:200]}")
    errors = {name: largest_error(each, outputs["onnxruntime"]) for name, each in outputs.items()}
    timers = {name: partial(children[name].call, _TIMEOUT, "time") for name in outputs}
    times = time_interleaved(timers, options.seconds, options.rounds)
    medians = {name: statistics.median(each) for name, each in times.items()}
    peer = min(medians.keys() - {"exported", "built"}, key=medians.get)
    ratios = [theirs / ours for theirs, ours in zip(times[peer], times["exported"], strict=True)]
    for name, seconds in medians.items():
        print(f"    {name:12} {seconds * 1e3:9.2f} ms   differs from ONNX Runtime by {errors[name]:.1e}")
    # A quantised network magnifies one changed rounding, so there the peers disagree with each other too.
    agrees = errors["exported"] <= max(options.tolerance, 2 * errors.get("openvino", 0))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"    ratio to {peer}: {statistics.median(ratios):.2f} ({spread}){'' if agrees else ', but WRONG'}")
    return statistics.median(ratios) if agrees else None


def run_case(case, path, options, folder):
    threads = pipeline.target().threads
    dims = [f"onnx.dims.{name}={json.dumps(value).replace(' ', '')}" for name, value in case.dims.items()]
    overrides = [f"network={path}", *dims, f"output_dir={folder}", *options.set]
    net, library = pipeline.build(*overrides), str(folder / "net.so")
    net.export_library(library)
    calls = [random_inputs(net, sizes) for sizes in case.calls]
    fixed_dims = {name: value for name, value in case.dims.items() if isinstance(value, int)}
    fixed_shapes = None if net.sizes else {name: list(array.shape) for name, array in calls[0].items()}
    peers = {
        name: (str(path), fixed_dims, fixed_shapes) for name in ("onnxruntime", "openvino") if find_spec(name)
    }
    sources = {"exported": library, **peers}
    print(f"  {len(net.program.network.steps)} calls of {len(net.program.kernels)} kernels")
    del net
    if not options.no_costs:
        np.savez(folder / "inputs.npz", **calls[-1])
        fresh = [*overrides, f"cache.dir={folder / 'cache'}"]
        loads = [("build, cold", "built", fresh), ("build, cached", "built", fresh)]
        for title, runner, source in [
            *loads,
            *((f"load {name}", name, each) for name, each in sources.items()),
        ]:
            print(f"    {title:18}{cost(runner, source, threads, folder / 'inputs.npz')}")
    sources |= {"built": overrides} if options.built else {}
    with ExitStack() as stack:
        children = {
            name: stack.enter_context(
                closing(Child(f"{_RUNNERS}:Contender", name, source, threads, environment=dict(os.environ)))
            )
            for name, source in sources.items()
        }
        ratios = []
        for sizes, inputs in zip(case.calls, calls, strict=True):
            print(f"  at {fixed_dims | sizes}")
            ratios.append(compare(children, inputs, options))
    return ratios


def _settings(text):
    """Read `batch=1` or `batch=1,seq=12`. A value may also be a range, if it is the only one."""
    pairs = [text] if "[" in text else text.split(",")
    return {name: json.loads(value) for name, value in (pair.split("=") for pair in pairs)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(CASES)}")
    parser.add_argument("--dims", type=_settings, action="append", default=[])
    parser.add_argument("--at", type=_settings, action="append", help="the run-time sizes of one timed call")
    parser.add_argument("--set", action="append", default=[], help="an override for the builds")
    parser.add_argument("--seconds", type=float, default=9, help="of timing for each call, in all")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument(
        "--no-costs", action="store_true", help="leave out build times, load times and memory"
    )
    parser.add_argument("--built", action="store_true", help="also time the module that pipeline.build gives")
    options = parser.parse_args()
    if options.path.is_dir():
        cases, models = {name: CASES[name] for name in options.names or CASES}, options.path
    else:
        dims = {name: value for each in options.dims for name, value in each.items()}
        cases, models = (
            {options.path.stem: Case(options.path.name, dims, options.at or ({},))},
            options.path.parent,
        )
    ratios = {}
    for name, case in cases.items():
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                ratios[name] = run_case(case, models.absolute() / case.file, options, Path(folder))
            except (pipeline.TilewrightError, ChildError) as error:
                print(f"  failed: {error}")
                ratios[name] = [None]
    good = {name: each for name, each in ratios.items() if None not in each}
    if good:
        mean = statistics.geometric_mean(map(statistics.geometric_mean, good.values()))
        print(
            f"Geometric mean of {len(good)} networks: {mean:.2f}. Lowest: {min(map(min, good.values())):.2f}."
        )
    if bad := ratios.keys() - good.keys():
        sys.exit(f"Wrong or failed: {', '.join(sorted(bad))}.")


if __name__ == "__main__":
    main()
