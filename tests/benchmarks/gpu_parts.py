"""The parts of `make gpu-check`. `gpu.py` runs each in its own process, in a shared working folder.

A part fails by raising. Otherwise it prints one line that starts with RESULT.
"""

import importlib.metadata
import importlib.util
import json
import pickle
import platform
import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import pipeline
from pipeline import codegen, runtime
from pipeline.base.target import capability
from pipeline.bench import Arena
from pipeline.bench.peers import CUDA_LIBRARIES
from pipeline.compiler import Compiler
from pipeline.database import SQLiteDatabase
from pipeline.graph import run_graph
from pipeline.graph.plan import build_network
from pipeline.lowering import lower
from pipeline.measure.check.sizes import RangeChecker
from pipeline.measure.workloads import device_of
from pipeline.runtime.drivers.cuda_api import call
from tests.support.formulas import SMALL_SHAPES, sample_inputs
from tests.support.gpu_attention import random_attention_case
from tests.support.graphs import half_network, random_array
from tests.support.tensor_cores import FAMILIES, describe, random_case

ON_THE_GPU = ("target=cuda", "target.require_device=true")
ROUNDS = 5
SHORT_KEYS = {"dtype": "op.dtype", "math": "math"}


def finish(detail, status="passed", **more):
    print("RESULT", json.dumps({"status": status, "detail": detail, **more}), flush=True)


def tune(name, shape, *overrides):
    """Tune, which checks each trial on the device. Return the result, the trial count and the failures."""
    with tempfile.TemporaryDirectory() as folder:
        result = pipeline.tune(
            f"op={name}", *(f"op.shape.{key}={value}" for key, value in shape.items()), *ON_THE_GPU,
            f"output_dir={folder}", "tracking=none", "report=false", *overrides,
        )  # fmt: skip
        records = SQLiteDatabase(Path(folder, "tuning.db")).get_all_tuning_records()
    failures = [record for record in records if record.status != "ok"]
    for record in failures:
        print(record.status, record.error, record.as_json()["trace"])
    return result, len({record.fingerprint for record in records}), failures


def describe_failures(failures):
    return f"{len(failures)} trials failed. The first was {failures[0].status}: {failures[0].error}"


def machine():
    target = pipeline.target(*ON_THE_GPU)
    runtime.empty(1, device=runtime.cuda())
    major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
    packages = [name for name in ("torch", "llvmlite") if importlib.util.find_spec(name)]
    versions = "".join(f", {name} {importlib.metadata.version(name)}" for name in packages)
    finish(
        f"{target.chip} ({target.gpu.arch}, {target.gpu.multiprocessors} multiprocessors), with a driver for "
        f"CUDA {major}.{minor}, Python {platform.python_version()}{versions}."
    )


def operator(name, size, trials, *settings):
    """Check a few schedules on the device, and keep the winner for the sanitizer."""
    shape = SMALL_SHAPES[name] if size == "small" else {}
    quick = ("runner.builders=2", "runner.retime_rounds=1", "cost_model=analytic")
    result, schedules, failures = tune(
        name, shape, f"budget.trials={trials}", "budget.seconds=30", *quick, *settings
    )
    inputs = sample_inputs(result.record.workload.operator)
    Path(f"{'-'.join([name, *settings, size])}.pickle").write_bytes(pickle.dumps((result.module, inputs)))
    if failures:
        return finish(describe_failures(failures), "FAILED")
    return finish(f"Schedules that were right on the device: {schedules}.")


def tensor_cores(dtype, points):
    """Check random products and attention on the device's tensor cores, and keep them for the sanitizer."""
    if capability(pipeline.target(*ON_THE_GPU).gpu.arch) < (75 if dtype == "float16" else 80):
        return finish(f"This chip has no tensor-core instruction for {dtype}.", "skipped")
    rng = random.Random(dtype)
    cases = [random_case(rng, family, "cuda", dtype) for family in FAMILIES * int(points)]
    cases += [random_attention_case(rng, "cuda", dtype) for _ in range(2 * int(points))]
    for number, (op, steps, target) in enumerate(cases):
        print(describe(op, steps, target), flush=True)
        module, checker = (
            codegen.build(lower(op, steps, target), target),
            RangeChecker(op, 0, device_of(target)),
        )
        if problem := checker.check(module, steps=steps):
            return finish(f"The last schedule in the log is wrong: {problem}", "FAILED")
        inputs = checker.timing_arrays()[: len(op.inputs)]
        Path(f"{dtype}-{number}-small.pickle").write_bytes(pickle.dumps((module, inputs)))
    return finish(f"Schedules that were right on the device: {len(cases)}.")


def network():
    """Call a half-precision network on a stream, with new inputs each time. Later calls replay one graph."""
    graph = half_network()
    net = build_network(graph, Compiler(pipeline.target(*ON_THE_GPU)))
    x, y = (runtime.empty(each.shape, each.dtype, runtime.cuda()) for each in graph.inputs + graph.outputs)
    for seed in range(3):
        values = random_array(*x.shape, seed=seed).astype("float16")
        net(x.copyfrom(values), y, stream=0)
        np.testing.assert_allclose(y.numpy(), *run_graph(graph, [values]), rtol=1e-2, atol=1e-2)
    finish("Three calls were right.")


def rerun(pattern):
    """Call the kernels that earlier parts have kept. The sanitizer watches this part."""
    paths = sorted(Path().glob(pattern))
    if not paths:
        raise RuntimeError("No operator left a kernel to run.")
    for path in paths:
        print(path.stem, flush=True)
        module, inputs = pickle.loads(path.read_bytes())
        module(*inputs)
    finish(f"Kernels that ran with no error: {len(paths)}.")


def pytorch():
    """Call a kernel that has temporaries on CUDA tensors: directly, on two streams, and in a graph."""
    import torch

    if not torch.cuda.is_available():
        return finish("This PyTorch cannot use the GPU.", "skipped")
    kernel = pipeline.build(
        "op=attention", "op.shape.heads=2", "op.shape.seq=64", *ON_THE_GPU, "database=none"
    )
    *shapes, output_shape = (argument.shape for argument in kernel.arguments)
    inputs = [torch.randn(shape, device="cuda") for shape in shapes]

    def check(output):
        expected = torch.nn.functional.scaled_dot_product_attention(*(each.cpu() for each in inputs))
        torch.testing.assert_close(output.cpu(), expected, rtol=1e-3, atol=1e-4)

    for index in range(torch.cuda.device_count()):
        if torch.cuda.get_device_capability(index) == torch.cuda.get_device_capability(0):
            check(kernel(*(each.to(f"cuda:{index}") for each in inputs)))

    streams = [torch.cuda.Stream() for _ in range(2)]
    outputs = [torch.zeros(output_shape, device="cuda") for _ in range(8)]
    for number, output in enumerate(outputs):
        kernel(*inputs, output, stream=streams[number % 2])
    torch.cuda.synchronize()
    for output in outputs:
        check(output)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(*inputs, outputs[0], stream=torch.cuda.current_stream())
    inputs[0].normal_()
    graph.replay()
    check(outputs[0])

    array = runtime.empty(output_shape, device=runtime.cuda())
    kernel(*inputs, array, stream=streams[0])
    check(torch.from_dlpack(array))
    return finish("Direct calls, alternating streams, a graph replay and a DLPack export were right.")


def compare(seconds, name, *settings):
    """Tune an operator, and time it beside eager PyTorch as `mode=bench` does."""
    shape = dict(setting.split("=") for setting in settings)
    aims = shape.pop("aim", "")
    workload = " ".join([name, *map("=".join, shape.items())])
    overrides = [f"{key}={shape.pop(short)}" for short, key in SHORT_KEYS.items() if short in shape]
    result, schedules, failures = tune(
        name, shape, f"budget.seconds={seconds}", "budget.trials=null", *overrides
    )
    record, eager = result.record, CUDA_LIBRARIES[0]
    target = pipeline.target(*ON_THE_GPU, *(each for each in overrides if each.startswith("math")))
    with closing(Arena(target, [eager], seed=0)) as arena:
        arena.enter(record.workload.operator, record.trace)
        contest = arena.contest(seconds=1, rounds=ROUNDS)
    aim = dict(each.split(":") for each in aims.split(",")).get(target.gpu.arch) if ":" in aims else aims
    ours, peer, ratio = f"{contest.ours.seconds * 1e6:.1f} us", contest.peers.get(eager.name), contest.ratio
    cells = [workload, f"{seconds} s, {schedules} schedules", ours]
    if peer:
        verdict = f"{aim}, {'met' if ratio.value >= float(aim) else 'missed'}" if aim else "-"
        cells += [f"{peer.seconds * 1e6:.1f} us ({peer.form})", str(ratio), verdict]
        status, detail = "passed", f"{ours}, which is {ratio.value:.2f} of eager PyTorch's speed."
    else:
        cells += ["not measured", "-", aim or "-"]
        reasons = list(contest.left_out.get(eager.name, {}).values())
        status = "FAILED" if any(reason.startswith("wrong") for reason in reasons) else "skipped"
        detail = f"{ours}. PyTorch was left out: {'; '.join(reasons) or 'it lacks the operator'}."
    if failures:
        status, detail = "FAILED", describe_failures(failures)
    finish(detail, status, row=f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (machine, operator, tensor_cores, network, rerun, pytorch, compare)
    }
    parts[sys.argv[1]](*sys.argv[2:])
