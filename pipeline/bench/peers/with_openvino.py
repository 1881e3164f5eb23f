"""The OpenVINO implementations to benchmark against: the ONNX graphs, and a few operations of its own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.bench.calls import Array, DecoderPart, Plain, Sparse, rotary_tables
from pipeline.bench.peers import Form, Forms, Problem, aligned
from pipeline.bench.peers.networks import import_openvino, openvino_settings
from pipeline.bench.peers.onnx_graphs import writers
from pipeline.bench.peers.onnx_nodes import Writer, problem_model

openvino = import_openvino()
ops = openvino.opset15
# By default, OpenVINO rounds to 8 bits the activations that meet narrow weights, and cached keys and values.
_EQUAL_ARITHMETIC = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}


def forms(problem: Problem) -> Forms:
    found: Forms = {name: partial(_from_onnx, problem, write) for name, write in writers(problem).items()}
    match problem.call:
        case Plain("attention"):
            found["ScaledDotProductAttention"] = partial(_native, problem, partial(_attention, False))
        case DecoderPart("causal_attention"):
            found["ScaledDotProductAttention"] = partial(_native, problem, partial(_attention, True))
        case Sparse("embedding_bag"):
            found["EmbeddingBagOffsets"] = partial(_native, problem, _embedding_bag)
        case DecoderPart("rotary_embedding", base):  # OpenVINO cannot read the ONNX node for this layer.
            tables = rotary_tables(base, problem.inputs[1], problem.inputs[0].shape[-1])
            rotate = partial(_rotate, *(np.tile(x, 2).astype(problem.expected.dtype) for x in tables))
            return {"Gather, Multiply": partial(_native, problem, rotate)}
        case DecoderPart("dense_w4" | "dense_w8"):  # Nor can it read these layers' graphs.
            return (
                {"compressed MatMul": partial(_compressed_product, problem)}
                if problem.weights_constant
                else {}
            )
    return found


def _attention(causal: bool, *qkv: Any) -> Any:
    """Return a node for attention. Keys and values that several heads share are repeated for each."""
    heads, groups = qkv[0].shape[0], qkv[1].shape[0]
    q, *shared = qkv
    if groups < heads:
        shared = [ops.gather(x, np.arange(heads) // (heads // groups), 0) for x in shared]
    return ops.scaled_dot_product_attention(*(ops.unsqueeze(x, 0) for x in (q, *shared)), causal=causal)


def _rotate(cosines: Array, sines: Array, x: Any, positions: Any) -> Any:
    cos, sin = (ops.unsqueeze(ops.gather(table, positions, 0), 1) for table in (cosines, sines))
    first, second = ops.split(x, 2, 2).outputs()
    return x * cos + ops.concat([ops.negative(second), first], 2) * sin


def _compressed_product(problem: Problem) -> Form:
    """Set up a product with narrow weights, decoded by the nodes that OpenVINO fuses into the product."""
    x, stored, scales = problem.inputs
    if stored.dtype == np.uint8:
        shape = openvino.Shape([*scales.shape, x.shape[1] // scales.shape[1]])
        nibbles = openvino.op.Constant(openvino.Tensor(stored, shape, openvino.Type.u4))
        zero = ops.convert(ops.constant(np.full((1, 1, 1), 8, np.uint8)), x.dtype)
        scaled = (ops.convert(nibbles, x.dtype) - zero) * ops.constant(scales[..., None])
        weights = ops.reshape(scaled, [len(stored), x.shape[1]], False)
    else:
        weights = ops.convert(ops.constant(stored), x.dtype) * ops.constant(scales[:, None])
    parameter = ops.parameter(x.shape, x.dtype)
    graph = openvino.Model([ops.matmul(parameter, weights, False, True)], [parameter])
    return _compiled(graph, [x], problem.threads)


def _embedding_bag(table: Any, ids: Any, offsets: Any) -> Any:
    return ops.embedding_bag_offsets(table, ids, ops.slice(offsets, [0], [-1], [1]))


def _from_onnx(problem: Problem, write: Writer) -> Form:
    model, feeds = problem_model(problem, write)
    graph = openvino.Core().read_model(model.SerializeToString())
    return _compiled(graph, [feeds[each.any_name] for each in graph.inputs], problem.threads)


def _native(problem: Problem, build: Callable[..., Any]) -> Form:
    parameters = [ops.parameter(array.shape, array.dtype) for array in problem.inputs]
    return _compiled(openvino.Model([build(*parameters)], parameters), problem.inputs, problem.threads)


def _compiled(graph: Any, inputs: Sequence[Array], threads: int) -> Form:
    settings = openvino_settings(threads) | _EQUAL_ARITHMETIC
    request = openvino.Core().compile_model(graph, "CPU", settings).create_infer_request()
    held = [aligned(array) for array in inputs]
    for number, array in enumerate(held):
        request.set_input_tensor(number, openvino.Tensor(array, shared_memory=True))
    run = partial(request.infer, share_outputs=True)

    def result(held: object = held) -> Array:  # the request does not keep its arrays alive
        return np.array(run()[0])

    return Form(run, result)
