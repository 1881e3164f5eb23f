"""Each library's best way to run an ONNX file. The imports are late, so a process holds only one library.

As a program, this module loads and runs one network, and prints what that cost as JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def built(overrides, threads):
    import pipeline

    net = pipeline.build(*overrides, f"target.threads={threads}")
    return lambda inputs: net(*inputs.values())


def exported(library, threads):
    from pipeline import runtime

    net = runtime.load_module(library)
    return lambda inputs: net(*inputs.values())


def onnxruntime(model, threads):
    import onnxruntime

    path, fixed_dims, _ = model
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    for name, size in fixed_dims.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def openvino(model, threads):
    sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing.
    import openvino

    path, _, fixed_shapes = model
    core = openvino.Core()
    graph = core.read_model(path)
    if fixed_shapes:
        graph.reshape(fixed_shapes)
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(graph, "CPU", config).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


class Contender:
    """Lives in a process of its own. `runner` names one of the functions above."""

    def __init__(self, runner, source, threads):
        self._run, self._threads = globals()[runner](source, threads), threads
        self._pinned = runner == "onnxruntime"  # The others place their own threads.

    def outputs(self, inputs):
        self._inputs, result = inputs, self._run(inputs)
        return [np.array(each) for each in (result if isinstance(result, tuple | list) else [result])]

    def time(self, seconds):
        from pipeline.bench.clock import pinned_threads, time_calls

        with pinned_threads(self._threads if self._pinned else 0):
            self._run(self._inputs)  # The previous contender has emptied the caches.
            return time_calls(lambda: self._run(self._inputs), seconds)


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


if __name__ == "__main__":
    runner, source, threads, inputs_file = json.loads(sys.argv[1])
    inputs, start = dict(np.load(inputs_file)), time.perf_counter()
    run = globals()[runner](source, threads)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(inputs)
    print(json.dumps({"seconds": seconds, "resident": _megabytes("VmRSS"), "peak": _megabytes("VmHWM")}))
