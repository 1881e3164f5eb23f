"""The ONNX Runtime implementations to benchmark against: sessions with every array bound in advance."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from pipeline.bench.calls import Array
from pipeline.bench.peers import Form, Forms, Problem, aligned
from pipeline.bench.peers.onnx_graphs import writers
from pipeline.bench.peers.onnx_nodes import Writer, make_model, problem_model
from pipeline.models.layers import Conv, Pool
from pipeline.runtime.ndarray import aligned_empty


def forms(problem: Problem) -> Forms:
    found: Forms = {}
    for name, write in writers(problem).items():
        found[name] = partial(_plain, problem, write)
        if isinstance(problem.call, Pool) or (isinstance(problem.call, Conv) and problem.weights_constant):
            found[f"{name}, blocked layout"] = partial(_blocked, problem, write)
    return found


def _session(model: Any, threads: int, optimised: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.optimized_model_filepath, options.log_severity_level = optimised, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _bound(model: Any, feeds: Mapping[str, Array], threads: int) -> Form:
    session = _session(model, threads)
    [sample] = session.run(None, feeds)
    out, binding = aligned_empty(np.shape(sample), sample.dtype), session.io_binding()
    held = {name: aligned(array) for name, array in feeds.items()}
    for name, array in held.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output(model.graph.output[0].name, "cpu", 0, out.dtype, out.shape, out.ctypes.data)

    def result(held: object = held) -> Array:  # the binding does not keep its arrays alive
        session.run_with_iobinding(binding)
        return out

    return Form(partial(session.run_with_iobinding, binding), result)


def _plain(problem: Problem, write: Writer) -> Form:
    return _bound(*problem_model(problem, write), problem.threads)


def _blocked(problem: Problem, write: Writer) -> Form:
    """Set up a layer in ONNX Runtime's blocked (NCHWc) layout, with the layout conversions not timed.

    A network pays for those conversions once, and not for each layer.
    """
    model, feeds = problem_model(problem, write)
    with tempfile.TemporaryDirectory() as folder:
        _session(model, 1, path := str(Path(folder, "optimised.onnx")))
        graph = onnx.load(path).graph
    *nodes, last = graph.node
    if last.op_type != "ReorderOutput":
        raise NotImplementedError("ONNX Runtime has no blocked form of this layer")
    if nodes[0].op_type == "ReorderInput":
        first = nodes.pop(0)
        feeds = {first.output[0]: _run_node(first, feeds)}
    inner = _bound(make_model(nodes, feeds, last.input[0], graph.initializer), feeds, problem.threads)
    return Form(inner.run, lambda: _run_node(last, {last.input[0]: inner.result()}))


def _run_node(node: Any, feeds: Mapping[str, Array]) -> Array:
    return np.asarray(_session(make_model([node], feeds, node.output[0], []), 1).run(None, feeds)[0])
