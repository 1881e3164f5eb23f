"""Runs a whole ONNX model in ONNX Runtime or OpenVINO, each with its fastest settings, for benchmarks.

The imports are late, and none is of the compiler, so that a process can hold one library alone.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Run = Callable[[Mapping[str, Any]], Any]  # from the inputs by name to the outputs


@dataclass(frozen=True)
class PeerModel:
    """An ONNX file for another library to run, with the shapes that our own build has fixed.

    The libraries specialise for those shapes too, so that the comparison is fair.
    """

    path: str
    fixed_dims: Mapping[str, int]
    fixed_shapes: Mapping[str, Sequence[int]]  # of the inputs, if the network has no run-time sizes


def load_onnxruntime(model: PeerModel, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    for name, size in model.fixed_dims.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model.path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def import_openvino() -> Any:
    # Without this package, OpenVINO uses its own stub, which sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def openvino_settings(threads: int) -> dict[str, Any]:
    # Without the precision hint, OpenVINO computes in bfloat16 on a CPU that has it.
    return {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }


def load_openvino(model: PeerModel, threads: int) -> Run:
    core = import_openvino().Core()
    graph = core.read_model(model.path)
    if model.fixed_shapes:
        graph.reshape(dict(model.fixed_shapes))
    request = core.compile_model(graph, "CPU", openvino_settings(threads)).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


LOADERS = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}
