"""The parts of `make gpu-check`. `gpu.py` runs each in its own process, in a shared working folder.

A part fails by raising. Otherwise it prints one line that starts with RESULT.
"""

import importlib.metadata
import importlib.util
import json
import pickle
import platform
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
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
QUIET = ("tracking=none", "report=false")
QUICK = ("runner.builders=2", "runner.retime_rounds=1", "cost_model=analytic")
ROUNDS = 5
SHORT_KEYS = {"dtype": "op.dtype", "math": "math"}


def finish(detail, status="passed", **more):
    print("RESULT", json.dumps({"status": status, "detail": detail, **more}), flush=True)


def tune(name, shape, *overrides):
    """Tune, which checks each trial on the device. Return the result, the trial count and the failures."""
    with tempfile.TemporaryDirectory() as folder:
        result = pipeline.tune(
            f"op={name}", *(f"op.shape.{key}={value}" for key, value in shape.items()), *ON_THE_GPU,
            f"output_dir={folder}", *QUIET, *overrides,
        )  # fmt: skip
        records = SQLiteDatabase(Path(folder, "tuning.db")).get_all_tuning_records()
    failures = [record for record in records if record.status != "ok"]
    for record in failures:
        print(record.status, record.error, record.as_json()["trace"])
    return result, len({record.fingerprint for record in records}), failures


def describe_failures(failures):
    return f"{len(failures)} trials failed. The first was {failures[0].status}: {failures[0].error}"


def keep(name, module, inputs):
    """Save a kernel and its inputs for `rerun`. A part that is killed meanwhile leaves no partial file."""
    Path(f"{name}.partial").write_bytes(pickle.dumps((module, inputs)))
    Path(f"{name}.partial").rename(f"{name}.pickle")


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
    result, schedules, failures = tune(
        name, shape, f"budget.trials={trials}", "budget.seconds=30", *QUICK, *settings
    )
    inputs = sample_inputs(result.record.workload.operator)
    keep("-".join([name, *settings, size]), result.module, inputs)
    if failures:
        return finish(describe_failures(failures), "FAILED")
    return finish(f"Schedules that were right on the device: {schedules}.")


def tensor_cores(dtype, points, chip="cuda"):
    """Check random products and attention on the device's tensor cores, and keep them for the sanitizer.

    The code is made for `chip`. That of an older chip runs here too, and so has its instructions checked.
    """
    here = pipeline.target(*ON_THE_GPU)
    if capability(here.gpu.arch) < (75 if dtype == "float16" else 80):
        return finish(f"This chip has no tensor-core instruction for {dtype}.", "skipped")
    rng, problems = random.Random(f"{dtype} {chip}"), []
    draws = [partial(random_case, rng, family) for family in FAMILIES]
    draws = (draws + [partial(random_attention_case, rng)] * 2) * int(points)
    for number, draw in enumerate(draws):
        op, steps, target = draw(chip, dtype)
        print(f"Schedule {number}:", describe(op, steps, target), flush=True)
        module = codegen.build(lower(op, steps, target), target)
        checker = RangeChecker(op, 0, device_of(here))
        if problem := checker.check(module, steps=steps):
            problems.append(f"schedule {number} in the log: {problem}")
            print(problems[-1])
        keep(f"0-{dtype}-{chip}-{number}-small", module, checker.timing_arrays()[: len(op.inputs)])
    if problems:
        return finish(f"{len(problems)} of {len(draws)} are wrong. The first is {problems[0]}", "FAILED")
    return finish(f"Schedules that were right on the device: {len(draws)}.")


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


def onnx_network():
    """Tune a half-precision ONNX model briefly. The run fails unless it agrees with the reference."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        return finish("onnx or onnxruntime is not installed.", "skipped")
    from tests.support.onnx_models import save_model

    shapes = {"f": (32, 8, 3, 3), "b": (32,), "w": (32, 32)}
    weights = {name: (random_array(*shape) / 8).astype("float16") for name, shape in shapes.items()}
    body = """
        c = Conv<pads = [1, 1, 1, 1]>(x, f, b)   r = Relu(c)   k = Reshape(r, tokens)
        t = Transpose<perm = [0, 2, 1]>(k)   q = MatMul(t, w)
        s = MatMul(q, k)   p = Softmax(s)   y = MatMul(p, t)
    """
    path = save_model("half.onnx", "float16[1, 8, 5, 7] x", body, weights | {"tokens": np.array([1, 32, 35])})
    result = pipeline.tune(
        f"network={path}", *ON_THE_GPU, "math=fast", "budget.trials=2", "cache.dir=cache", *QUICK, *QUIET
    )
    kernels = result.module.program.kernels
    count = sum("mma.sync" in kernel.sources["ptx"] for kernel in kernels)
    return finish(f"{count} of its {len(kernels)} kernels use tensor cores.", "passed" if count else "FAILED")


def libraries():
    """Run `mode=bench` on a small layer, to see that every library can be timed. The times are not kept."""
    shape = (f"op.shape.{name}=128" for name in "MNK")
    arguments = ["op=dense_gelu", "op.dtype=float16", *shape, "mode=bench", "output_dir=bench", *ON_THE_GPU]
    subprocess.run([sys.executable, "-m", "pipeline", *arguments, *QUIET], check=True)
    [path] = Path("bench").glob("*/bench.json")
    [row] = json.loads(path.read_text())["rows"]
    if not (missing := [each.name for each in CUDA_LIBRARIES if each.name not in row["peers"]]):
        forms = f" These forms were left out: {row['left_out']}" if row["left_out"] else ""
        return finish(f"{' and '.join(row['peers'])} agreed with our kernel, and were timed.{forms}")
    status, reasons = left_out(missing[0], row["left_out"])
    return finish(reasons, status)


def left_out(library, reasons):
    """Return a status and an explanation for a library that was not timed. It may just be unavailable."""
    texts = list(reasons.get(library, {}).values())
    status = "skipped" if all("cannot use the GPU" in text for text in texts) else "FAILED"
    return status, f"{library} was left out: {'; '.join(texts) or 'it is missing, or lacks the operator'}."


def rerun(pattern, seconds):
    """Call the kernels that earlier parts have kept, for about `seconds`. The sanitizer watches this part."""
    paths, end, count = sorted(Path().glob(pattern)), time.monotonic() + float(seconds), 0
    if not paths:
        raise RuntimeError("No operator left a kernel to run.")
    for path in paths:
        print(path.stem, flush=True)
        module, inputs = pickle.loads(path.read_bytes())
        module(*inputs)
        count += 1
        if time.monotonic() > end:
            break
    finish(f"Kernels that ran with no error: {count}. Those that had no time to run: {len(paths) - count}.")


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
        status, reasons = left_out(eager.name, contest.left_out)
        detail = f"{ours}. {reasons}"
    if failures:
        status, detail = "FAILED", describe_failures(failures)
    finish(detail, status, row=f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parts = (machine, operator, tensor_cores, network, onnx_network, libraries, rerun, pytorch, compare)
    {part.__name__: part for part in parts}[sys.argv[1]](*sys.argv[2:])
