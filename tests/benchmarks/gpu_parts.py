"""The parts of `make gpu-check`. `gpu.py` runs each in its own process, in a shared working folder.

A part fails by raising. Otherwise it prints one line that starts with RESULT.
"""

import importlib.metadata
import importlib.util
import json
import pickle
import platform
import statistics
import sys
import tempfile
from pathlib import Path

import pipeline
from pipeline import runtime
from pipeline.database import SQLiteDatabase
from pipeline.runtime.drivers.cuda_api import call
from tests.support.formulas import SMALL_SHAPES, sample_inputs

ON_THE_GPU = ("target=cuda", "target.require_device=true")
ROUNDS, CALLS = 9, 20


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


def operator(name, size, trials):
    """Check a few schedules on the device, and keep the winner for the sanitizer."""
    shape = SMALL_SHAPES[name] if size == "small" else {}
    quick = ("runner.builders=2", "runner.retime_rounds=1", "cost_model=analytic")
    result, schedules, failures = tune(name, shape, f"budget.trials={trials}", "budget.seconds=30", *quick)
    inputs = sample_inputs(result.record.workload.operator)
    Path(f"{name}-{size}.pickle").write_bytes(pickle.dumps((result.module, inputs)))
    if failures:
        return finish(describe_failures(failures), "FAILED")
    return finish(f"Schedules that were right on the device: {schedules}.")


def rerun(pattern):
    """Call the kernels that `operator` has kept. The sanitizer watches this part."""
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


def _gemm(torch, a, b):
    return "cuBLAS", lambda: a @ b


def _conv2d(torch, x, f):
    image = x.permute(0, 3, 1, 2)
    weights = f.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return "cuDNN", lambda: torch.nn.functional.conv2d(image, weights, padding=1).permute(0, 2, 3, 1)


def _graph_timer(torch, function):
    """Return a function that measures the seconds per call, without the cost of launching from Python."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            function()

    def measure():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # The device stays busy with this replay while the timed one is queued.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / CALLS

    return measure


def compare(seconds, name, *extents):
    """Tune an operator, check it against PyTorch, and time the two in alternation."""
    shape = dict(extent.split("=") for extent in extents)
    result, schedules, failures = tune(name, shape, f"budget.seconds={seconds}", "budget.trials=null")
    print(f"The tuner measured {result.record.seconds * 1e6:.1f} us.", flush=True)
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    module, device = result.module, "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [torch.randn(argument.shape, device=device) for argument in module.arguments[:-1]]
    library, peer = {"gemm": _gemm, "conv2d": _conv2d}[name](torch, *inputs)
    output = module(*inputs)
    torch.testing.assert_close(output, peer(), rtol=1e-3, atol=1e-2)

    evaluate = module.time_evaluator(module.entry_name, "cuda", CALLS)
    timers = [lambda: evaluate(*inputs, output).mean]
    if device == "cuda":
        timers.append(_graph_timer(torch, peer))
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    ours, *theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    cells = [f"{name} {' '.join(extents)}", f"{seconds} s, {schedules} schedules", f"{ours * 1e6:.1f} us"]
    if theirs:
        cells += [f"{library}, {theirs[0] * 1e6:.1f} us", f"{theirs[0] / ours:.2f}"]
        status, detail = "passed", f"{ours * 1e6:.1f} us, which is {cells[-1]} of {library}'s speed."
    else:
        cells += ["not measured", "-"]
        status, detail = "skipped", f"It agrees with PyTorch, but this PyTorch cannot run {library}."
    if failures:
        status, detail = "FAILED", describe_failures(failures)
    finish(detail, status, row=f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (machine, operator, rerun, pytorch, compare)}
    parts[sys.argv[1]](*sys.argv[2:])
