"""Helpers that write small ONNX models, and compare their extracted layers with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

from pipeline.models.layers import Conv


def make_model(signature, body, weights=None, opset=21, outputs="y"):
    """`signature` holds the inputs and `body` the nodes, in ONNX's text form.

    A weight is an array, or the shape of a random one, which is positive if it is called "pos".
    """
    opsets = f'"": {opset}' + ', "com.microsoft": 1' * ("com.microsoft" in body)
    text = f"<ir_version: 10, opset_import: [{opsets}]> net ({signature}) => ({outputs}) {{ {body} }}"
    model, rng = parser.parse_model(text), np.random.default_rng(0)
    for name, value in (weights or {}).items():
        if isinstance(value, tuple):
            value = rng.uniform(0.5 if name.startswith("pos") else -1, 1, value).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def save_model(path, *arguments, **options):
    """Save `make_model(*arguments)`, with the options of `onnx.save`."""
    onnx.save(make_model(*arguments), path, **options)
    return path


def by_onnxruntime(model, feeds, outputs=None):
    """Run a model on one thread, with no optimisation."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(outputs, feeds)


def random_feeds(path, graph):
    """Return random inputs for a model. Integers are 0 or 1, which suits both token numbers and masks."""
    rng, feeds = np.random.default_rng(1), {}
    for value in onnx.load(path, load_external_data=False).graph.input:
        if value.name not in graph.constants:
            shape, dtype = graph.shape(value.name), graph.dtype(value.name)
            feeds[value.name] = (
                rng.uniform(-2, 2, shape) if "float" in dtype else rng.integers(0, 2, shape)
            ).astype(dtype)
    return feeds


def tensor_values(path, imported):
    """Run ONNX Runtime without optimisation, and return each tensor that a layer reads or writes."""
    model, values = onnx.load(path), random_feeds(path, imported.graph)
    wanted = {name for match in imported.matches for node in match.nodes for name in node.inputs if name}
    wanted = sorted((wanted | {match.output for match in imported.matches}) - set(values))
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    wanted = [name for name in wanted if name not in stored]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, wanted))
    return values | stored | dict(zip(wanted, by_onnxruntime(model, values, wanted), strict=True))


def kernel_arguments(match, op, values):
    """Return a kernel's inputs and then its expected output, derived from the model's tensors."""
    layer, arrays = match.layer, [values[name] for name in (*match.inputs, match.output)]
    for node in match.nodes:
        if node.kind == "BatchNormalization":
            assert isinstance(layer, Conv) and not layer.transposed
            gamma, beta, mean, variance = (values[name] for name in node.inputs[1:])
            scale = gamma / np.sqrt(variance + np.float32(node.attributes.get("epsilon", 1e-5)))
            bias = 0 if match.inputs[2] == node.inputs[2] else arrays[2].reshape(-1)
            arrays[1:3] = (arrays[1].T * scale).T, (bias - mean) * scale + beta
    arrays = [array.reshape(shape) for array, shape in zip(arrays, layer.shapes, strict=True)]
    arrays = [array.transpose(layer.orders.get(n, range(array.ndim))) for n, array in enumerate(arrays)]
    return [
        np.ascontiguousarray(array).reshape(t.shape) for array, t in zip(arrays, op.arguments, strict=True)
    ]


def relative_error(output, expected):
    return np.abs(np.asarray(output, np.float64) - expected).max() / max(np.abs(expected).max(), 1e-30)
