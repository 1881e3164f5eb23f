"""Whole networks beside ONNX Runtime and OpenVINO: agreement, time, build time, load time and memory.

    python -m tests.benchmarks.networks FOLDER [NAME ...] [--math fast] [--set KEY=VALUE]
    python -m tests.benchmarks.networks net.onnx --dims batch=[1,32] --at batch=1 --at batch=16

FOLDER is one that export_networks.py has filled. `--set` adds overrides to each build, such as the
`output_dir` or the `schedules` of a tuning run; without one, the networks are untuned.

Each library runs in a process of its own, on the same cores, and their rounds alternate. A ratio is the
faster peer's median time divided by that of our exported library. A load time
includes the imports, and the memory is the whole process's, after three calls. It needs Linux.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pipeline
from pipeline.app.config.compose import compose
from pipeline.app.config.overrides import expand
from pipeline.app.job import Job
from pipeline.app.network.loaded import LoadedNetwork
from pipeline.app.terminal.console import LibraryConsole
from pipeline.bench.arena import OURS
from pipeline.bench.networks import NETWORK_LIBRARIES, NetworkArena, peer_model
from pipeline.bench.peers import ONNX_RUNTIME, OPENVINO
from pipeline.graph.check import difference, random_inputs
from pipeline.measure.child import ChildError

_COSTS = "tests.benchmarks.network_costs"


class Case(NamedTuple):
    file: str
    dims: dict  # a number or a range for each symbolic dimension
    calls: tuple = ({},)  # the run-time sizes of each timed call


def _sentences(*shapes):
    return tuple({"batch_size": batch, "sequence_length": length} for batch, length in shapes)


CASES = {
    "minilm": Case("minilm.onnx", {"batch_size": 1, "sequence_length": 128}),
    "minilm_quantized": Case("minilm_quantized.onnx", {"batch_size": 1, "sequence_length": 128}),
    "resnet18": Case("resnet18.onnx", {"batch": 1}),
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


def cost(runner, source, threads, inputs_file):
    """Load and run the network in a new process, and describe the time to load and the memory."""
    request = json.dumps([runner, source, threads, str(inputs_file)])
    done = subprocess.run([sys.executable, "-m", _COSTS, request], capture_output=True, text=True)
    if done.returncode:
        return f"failed: {done.stderr.strip().splitlines()[-1:]}"
    found = json.loads(done.stdout.splitlines()[-1])
    return f"{found['seconds']:6.2f} s {found['resident']:6.0f} MB, at most {found['peak']:.0f} MB"


def compare(arena, inputs, options):
    """Print one row, and return our ratio to the faster peer, or None if the outputs disagree."""
    contest, outputs = arena.contest(inputs, options.seconds, options.rounds)
    for name, reasons in contest.left_out.items():
        print(f"    {name} {reasons['all']}")
    if ONNX_RUNTIME.name not in outputs:
        return None
    errors = {name: max(map(difference, each, outputs[ONNX_RUNTIME.name])) for name, each in outputs.items()}
    for name, times in {OURS: contest.ours, **contest.peers}.items():
        print(
            f"    {name:12} {times.seconds * 1e3:9.2f} ms   differs from ONNX Runtime by {errors[name]:.1e}"
        )
    # A quantised network magnifies one changed rounding, so there the peers disagree with each other too.
    agrees = errors[OURS] <= max(options.tolerance, 2 * errors.get(OPENVINO.name, 0))
    print(f"    ratio to {contest.fastest}: {contest.ratio}{'' if agrees else ', but WRONG'}")
    return contest.ratio.value if agrees else None


def run_case(case, path, options, folder):
    dims = [f"onnx.dims.{name}={json.dumps(value).replace(' ', '')}" for name, value in case.dims.items()]
    overrides = [f"network={path}", *dims, f"output_dir={folder}", f"math={options.math}", *options.set]
    with Job(compose(expand(overrides, sweep=False)[0]), LibraryConsole()) as job:
        network, threads, library = LoadedNetwork(job), job.target.threads, str(folder / "net.so")
        net = network.build().module
    net.export_library(library)
    names = [value.name for value in network.graph.inputs]
    calls = [dict(zip(names, random_inputs(network.graph, sizes, 0), strict=True)) for sizes in case.calls]
    model, peers = (
        peer_model(path, case.dims, net),
        [each.name for each in NETWORK_LIBRARIES if each.installed],
    )
    print(f"  {network}")
    ours = net if options.built else library
    del net, network
    if not options.no_costs:
        np.savez(folder / "inputs.npz", **calls[-1])
        fresh = [*overrides, f"cache.dir={folder / 'cache'}"]
        loads = [("build, cold", "built", fresh), ("build, cached", "built", fresh)]
        loads += [("load exported", "exported", library), *((f"load {x}", x, asdict(model)) for x in peers)]
        for title, runner, source in loads:
            print(f"    {title:18}{cost(runner, source, threads, folder / 'inputs.npz')}")
    with closing(NetworkArena(ours, model, peers, threads)) as arena:
        ratios = []
        for sizes, inputs in zip(case.calls, calls, strict=True):
            print(f"  at {model.fixed_dims | sizes}")
            ratios.append(compare(arena, inputs, options))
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
    parser.add_argument("--math", choices=["strict", "fast"], default="strict")
    parser.add_argument("--seconds", type=float, default=9, help="of timing for each call, in all")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument(
        "--no-costs", action="store_true", help="leave out build times, load times and memory"
    )
    parser.add_argument(
        "--built", action="store_true", help="time the built module, not the exported library"
    )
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
