"""What is extracted from a model computes what ONNX Runtime computes for the same nodes."""

import numpy as np
import onnx
import pytest

from pipeline import codegen, lowering, search
from pipeline.base.errors import ConfigError
from pipeline.bench.counterparts import find_counterpart
from pipeline.codegen.hardware.host import host_target
from pipeline.language import reference
from pipeline.models import format_suite, load_suite
from pipeline.models.nodes import READERS
from pipeline.models.onnx_import import import_model
from tests.support.onnx_models import kernel_arguments, relative_error, save_model, tensor_values

IMAGE = "float[2,4,9,8] x"
SCALARS = {name: np.float32(value) for name, value in {
    "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "root2": 2**0.5, "rsqrt2": 0.5**0.5,
    "eps": 1e-3, "c1": 0.044715, "c2": 0.7978845608}.items()}  # fmt: skip
DENSE = {"w": (7, 5), "b": (5,), **SCALARS}
NORM = (
    "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) {} v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Sqrt(e) "
)


def conv(attributes, weights=(6, 4, 3, 2), signature=IMAGE, kind="Conv"):
    return signature, f"y = {kind}<{attributes}>(x, w)", {"w": weights}


def deconv(attributes, weights=(4, 3, 3, 2), signature=IMAGE):
    return conv(attributes, weights, signature, "ConvTranspose")


def pool(kind, attributes, signature=IMAGE):
    return signature, f"y = {kind}<{attributes}>(x)", {}


def matmul(a, b):
    return f"float[{a}] x, float[{b}] w", "y = MatMul(x, w)", {}


def dense(tail, opset=21):
    return "float[2,3,7] x", f"p = MatMul(x, w) z = Add(b, p) {tail}", DENSE, opset


def norm(square, tail):
    return "float[2,3,7] x", NORM.format(square) + tail, {"g": (7,), "b": (1, 7), **SCALARS}, 11


# Each model is one layer, whose name starts with the text before the colon.
CASES = {
    "conv2d:pads": conv("pads=[0,2,1,0], strides=[2,1], dilations=[1,3]"),
    "conv2d:upper": conv('auto_pad="SAME_UPPER", strides=[2,3]'),
    "conv2d:lower": conv('auto_pad="SAME_LOWER"'),
    "conv2d:valid": conv('auto_pad="VALID", strides=[2,2]'),
    "conv2d:groups": conv("group=2, pads=[1,1,1,1]", (6, 2, 3, 3)),
    "conv2d:multiplier": conv("group=4", (8, 1, 3, 3)),
    "depthwise_conv2d:": conv("group=4, pads=[1,1,1,1]", (4, 1, 3, 3)),
    "conv1d:": conv("pads=[2,0], strides=[2]", (6, 4, 3), "float[2,4,9] x"),
    "conv3d:": conv("pads=[1,0,1,0,0,1]", (3, 2, 2, 3, 2), "float[1,2,4,5,6] x"),
    "conv2d_bias_clip:": (
        IMAGE,
        "c = Conv(x, w) z = Add(c, b) y = Clip(z, zero, six)",
        {"w": (6, 4, 3, 3), "b": (6, 1, 1), **SCALARS},
    ),
    "conv2d_bias_relu:batch norm": (
        IMAGE,
        "c = Conv(x, w) z = BatchNormalization(c, g, b, m, pos) y = Relu(z)",
        {"w": (6, 4, 1, 1), "g": (6,), "b": (6,), "m": (6,), "pos": (6,)},
    ),
    "transposed_conv2d:pads": deconv("strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]"),
    "transposed_conv2d:dilated": deconv("strides=[2,2], dilations=[2,3], group=2"),
    "transposed_conv2d:depthwise": deconv("strides=[2,2], group=4", (4, 1, 4, 4)),
    "transposed_conv2d:upper": deconv('strides=[2,2], auto_pad="SAME_UPPER"'),
    "transposed_conv2d:lower": deconv('strides=[2,1], auto_pad="SAME_LOWER"'),
    "transposed_conv2d:shape": deconv("strides=[2,2], output_shape=[18,15]"),
    "transposed_conv1d:": deconv("strides=[3]", (4, 3, 2), "float[2,4,9] x"),
    "max_pool2d:ceil": pool("MaxPool", "kernel_shape=[2,3], strides=[2,2], ceil_mode=1, pads=[1,0,1,0]"),
    "max_pool2d:dilated": pool("MaxPool", "kernel_shape=[2,2], dilations=[2,3]"),
    "max_pool1d:": pool("MaxPool", 'kernel_shape=[2], auto_pad="SAME_LOWER"', "float[2,4,9] x"),
    "avg_pool2d:pads": pool("AveragePool", "kernel_shape=[3,3], pads=[1,0,2,1]"),
    "avg_pool2d:counted": pool("AveragePool", "kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1"),
    "avg_pool2d:ceil": pool(
        "AveragePool", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1"
    ),
    "global_avg_pool2d:": (IMAGE, "y = GlobalAveragePool(x)", {}),
    "global_avg_pool2d:mean": (IMAGE, "y = ReduceMean<keepdims=0>(x, axes)", {"axes": np.array([-1, -2])}),
    "global_max_pool1d:": ("float[2,4,9] x", "y = GlobalMaxPool(x)", {}),
    "matmul_bias:scaled": (
        "float[7,3] x",
        "y = Gemm<transA=1, transB=1, alpha=0.3, beta=2.0>(x, w, c)",
        {"w": (5, 7), "c": (3, 1)},
    ),
    "matmul_bias:whole": ("float[3,7] x, float[3,5] c", "y = Gemm(x, w, c)", {"w": (7, 5)}),
    "matmul_bias:scalar": ("float[3,7] x", "y = Gemm(x, w, c)", {"w": (7, 5), "c": ()}),
    "matmul:no beta": ("float[3,7] x", "y = Gemm<beta=0.0>(x, w, c)", {"w": (7, 5), "c": (5,)}),
    "matmul:rows": matmul("2,3,7", "7,5"),
    "matmul:vectors": matmul("7", "7"),
    "matmul:column": matmul("2,3,7", "7"),
    "batch_matmul:row": matmul("7", "2,7,5"),
    "batch_matmul:broadcast": matmul("2,1,4,3,7", "6,1,7,5"),
    "batch_matmul:scaled": (
        "float[2,4,3,7] x, float[2,4,7,5] w",
        "p = MatMul(x, w) y = Div(p, three)",
        SCALARS,
    ),
    "matmul_bias_gelu:node": dense("y = Gelu(z)"),
    "matmul_bias_gelu:div": dense(
        "d = Div(z, root2) e = Erf(d) a = Add(e, one) m = Mul(z, a) y = Mul(m, half)", 11
    ),
    "matmul_bias_gelu:mul": dense(
        "h = Mul(z, half) d = Mul(rsqrt2, z) e = Erf(d) a = Add(one, e) y = Mul(h, a)"
    ),
    "matmul_bias_gelu_tanh:node": dense('y = Gelu<approximate="tanh">(z)'),
    "matmul_bias_gelu_tanh:pow": dense(
        "c = Pow(z, three) d = Mul(c, c1) s = Add(z, d) u = Mul(s, c2) t = Tanh(u) "
        "a = Add(t, one) h = Mul(z, half) y = Mul(h, a)"
    ),
    "matmul_bias_silu:": dense("s = Sigmoid(z) y = Mul(z, s)"),
    "matmul_bias_hard_swish:": dense("s = HardSigmoid<alpha=0.16666667>(z) y = Mul(z, s)"),
    "matmul_bias_hard_sigmoid:": dense("y = HardSigmoid(z)"),
    "matmul_bias_sigmoid:": dense("y = Sigmoid(z)"),
    "matmul_bias_tanh:": dense("y = Tanh(z)"),
    "matmul_bias_elu:": dense("y = Elu<alpha=0.7>(z)"),
    "matmul_bias_leaky_relu:": dense("y = LeakyRelu<alpha=0.2>(z)"),
    "matmul_bias_clip:one side": dense("y = Clip(z, , half)"),
    "softmax:middle": (IMAGE, "y = Softmax<axis=1>(x)", {}),
    "softmax:flattening": (IMAGE, "y = Softmax<axis=2>(x)", {}, 11),
    "layer_norm:node": (IMAGE, "y = LayerNormalization<axis=2, epsilon=0.01>(x, g)", {"g": (9, 8)}),
    "layer_norm:pow": norm("s = Pow(d, two)", "n = Div(d, r) k = Mul(n, g) y = Add(k, b)"),
    "layer_norm:bare": norm("s = Mul(d, d)", "i = Reciprocal(r) y = Mul(i, d)"),
}


def agrees(path, imported, run):
    values = tensor_values(path, imported)
    for match, op in imported.matches.items():
        *inputs, expected = kernel_arguments(match, op, values)
        assert relative_error(run(op, inputs), expected) < 1e-5, op.definition["compute"]


def by_reference(op, inputs):
    return reference(op, inputs)[0]


def by_kernel(op, inputs):
    target = host_target(1)
    _, steps = search.first_pick(search.load_space("auto", op, target), op, target)
    return codegen.build(lowering.lower(op, steps, target), target)(*inputs)


@pytest.mark.parametrize("case", CASES)
def test_a_layer_agrees_with_onnx_runtime(case, tmp_path):
    path, kind = save_model(tmp_path / "net.onnx", *CASES[case]), case.split(":")[0]
    for channels_last in (True, False) if "conv" in kind or "pool" in kind else (True,):
        imported = import_model(path, {}, channels_last)
        [entry] = imported.suite.entries
        assert entry.name.startswith(kind) and entry.name[len(kind) + 1].isdigit()
        assert not imported.uncovered and imported.share == 1
        agrees(path, imported, by_reference)
        assert find_counterpart(entry.op)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.endswith(("pads", "ceil", "dilated", "broadcast"))]
)
def test_its_kernel_agrees_too(case, tmp_path):
    path = save_model(tmp_path / "net.onnx", *CASES[case])
    agrees(path, import_model(path, {}, True), by_kernel)


@pytest.mark.parametrize(
    ("model", "layer", "uncovered"),
    [
        (dense("r = Relu(z) y = Add(r, z)"), "matmul_bias_6", {"Relu": 1, "Add": 1}),
        (
            dense("d = Div(z, two) e = Erf(d) a = Add(e, one) m = Mul(z, a) y = Mul(m, half)"),
            "matmul_bias_6",
            {"Div": 1, "Erf": 1, "Add": 1, "Mul": 2},
        ),
        (
            dense("s = Sigmoid(z) m = Mul(z, s) y = Add(m, s)"),
            "matmul_bias_6",
            {"Sigmoid": 1, "Mul": 1, "Add": 1},
        ),
        (("float[3,7] x", "p = MatMul(x, w) y = Div(two, p)", DENSE), "matmul_3", {"Div": 1}),
        ((IMAGE, "c = Conv(x, w) y = Add(c, b)", {"w": (8, 4, 1, 1), "b": (8,)}), "conv2d_9", {"Add": 1}),
        (
            norm("s = Pow(d, three)", "n = Div(d, r) y = Softmax(n)"),
            "softmax",
            {"ReduceMean": 2, "Sub": 1, "Pow": 1, "Add": 1, "Sqrt": 1, "Div": 1},
        ),
    ],
)
def test_what_only_looks_fusable_is_listed_instead(model, layer, uncovered, tmp_path):
    imported = import_model(save_model(tmp_path / "net.onnx", *model), {}, True)
    [entry] = imported.suite.entries
    assert entry.name.startswith(layer) and imported.uncovered == uncovered and imported.share < 1


@pytest.fixture
def dynamic(tmp_path):
    """Make a model with computed shapes, weights in another file, and one layer that occurs twice."""
    body = """
        s = Shape(x) n = Gather(s, first) rows = Concat<axis=0>(n, rest) flat = Reshape(x, rows)
        t = Transpose(w) a = MatMul(flat, t) b = MatMul(a, t) k = NonZero(b) f = Cast<to=1>(k) y = Softmax(f)
    """
    weights = {"w": (80, 80), "first": np.array([0]), "rest": np.array([-1])}
    external = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
    return save_model(tmp_path / "net.onnx", "float[batch,?,20] x", body, weights, **external)


def test_shapes_are_folded_and_the_suite_reads_back(dynamic, tmp_path):
    imported = import_model(dynamic, {"batch": 3, "x_1": 4}, True)
    [entry] = imported.suite.entries
    assert (entry.name, entry.count) == ("matmul_3x80x80", 2)
    assert [tensor.constant for tensor in entry.op.inputs] == [False, True]
    assert "1 NonZero, 1 Cast, 1 Softmax (its shape is not static)" in imported.summary()
    (tmp_path / "net.yaml").write_text(format_suite(imported.suite))
    assert load_suite(tmp_path / "net.yaml") == imported.suite


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"x_1": 4}, "Add: onnx.dims.batch=SIZE$"),
        ({"batsh": 1}, "Did you mean 'batch'"),
        ({"batch": -1, "x_1": 4}, "onnx.dims.batch must be"),
        ({"batch": 1, "x_1": 5}, "does not fit its inputs.*Check the sizes"),
    ],
)
def test_wrong_dimensions_are_named(dynamic, dims, message):
    with pytest.raises(ConfigError, match=f"(?s){message}"):
        import_model(dynamic, dims, True)


def test_external_data_must_be_whole_and_beside_the_model(dynamic):
    def refusal():
        with pytest.raises(ConfigError) as caught:
            import_model(dynamic, {"batch": 3, "x_1": 4}, True)
        return str(caught.value)

    data = dynamic.with_name("net.data")
    data.write_bytes(data.read_bytes()[:1000])
    assert "net.data is cut short" in refusal()
    data.unlink()
    assert "net.data is missing" in refusal()
    model = onnx.load(dynamic, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../net.data"
    dynamic.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal()


def test_a_damaged_file_gives_a_suite_or_a_user_error(tmp_path):
    whole = save_model(
        path := tmp_path / "net.onnx", *conv("pads=[1,1,1,1], strides=[2,2]", (2, 4, 1, 1))
    ).read_bytes()
    for text in (b"", b"hello", whole[: len(whole) // 2], b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(text)
        with pytest.raises(ConfigError, match=r"damaged|LFS"):
            import_model(path, {}, True)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        changed = bytearray(whole)
        changed[rng.integers(len(whole))] = rng.choice([0, 1, 3, 127, 255])
        path.write_bytes(changed)
        try:
            import_model(path, {}, True)
        except ConfigError:
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize("opset", [17, 20, 22])
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_a_window_that_starts_in_the_padding_does_not_enlarge_later_layers(kind, opset, tmp_path):
    body = f"p = {kind}<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) y = Conv(p, w)"
    path = save_model(tmp_path / "net.onnx", "float[1,2,5,5] x", body, {"w": (4, 2, 1, 1)}, opset)
    pooling, convolution = (entry.op for entry in import_model(path, {}, True).suite.entries)
    assert pooling.arguments[-1].shape == convolution.inputs[0].shape == (1, 3, 3, 2)


@pytest.mark.parametrize(
    "node", ["Gemm(x, w)", "Softmax<axis=5>(x)", "MaxPool<kernel_shape=[2,2,2]>(x)", "Conv(x, w)"]
)
def test_an_unknown_form_of_a_node_in_a_newer_opset_is_listed(node, tmp_path):
    newer = onnx.defs.onnx_opset_version() + 1
    path = save_model(tmp_path / "net.onnx", "float[2,3,7] x", f"u = {node} y = MatMul(x, w)", DENSE, newer)
    model = onnx.load(path)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, (2, 3, 5)))
    onnx.save(model, path)
    imported = import_model(path, {}, True)
    assert len(imported.suite.entries) == 1
    assert f"Not covered: 1 {node[:4]}" in imported.summary()


def test_a_node_that_cannot_be_fused_does_not_lose_the_layer(tmp_path):
    signature, body, weights, _ = dense("y = Clip(z, bound, six)")
    path = save_model(tmp_path / "net.onnx", signature, body, weights | {"bound": np.float32("nan")})
    imported = import_model(path, {}, True)
    assert imported.suite.entries[0].name == "matmul_bias_6x5x7" and imported.uncovered == {"Clip": 1}


@pytest.mark.parametrize("case", ["gelu:div", "gelu:mul", "gelu_tanh:pow"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_decomposed_gelu_is_fused_in_half_precision(case, dtype, tmp_path):
    _, body, weights, _ = CASES[f"matmul_bias_{case}"]
    halves = {
        name: (np.ones(value) if isinstance(value, tuple) else np.asarray(value)).astype(dtype)
        for name, value in weights.items()
    }
    imported = import_model(save_model(tmp_path / "net.onnx", f"{dtype}[3,7] x", body, halves), {}, True)
    assert imported.suite.entries[0].name == f"matmul_bias_{case.split(':')[0]}_3x5x7"
    assert not imported.uncovered


def test_onnx_runtimes_gelu_needs_no_declared_shape(tmp_path):
    body = "p = MatMul(x, w) g = com.microsoft.Gelu(p) y = MatMul(g, v)"
    path = save_model(tmp_path / "net.onnx", "float[3,7] x", body, {**DENSE, "v": (5, 2)})
    names = [entry.name for entry in import_model(path, {}, True).suite.entries]
    assert names == ["matmul_gelu_3x5x7", "matmul_3x2x5"]


@pytest.mark.parametrize(("axis", "index"), [(0, "i"), (1, "j")])
def test_a_legacy_broadcast_runs_along_its_axis(axis, index, tmp_path):
    body = f"p = MatMul(x, w) y = Add<broadcast=1, axis={axis}>(p, b)"
    imported = import_model(save_model(tmp_path / "net.onnx", "float[5,7] x", body, DENSE, 6), {}, True)
    assert [match.layer.bias for match in imported.matches] == [index]


def test_a_bug_of_the_importer_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, "MatMul", lambda graph, node: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        import_model(save_model(tmp_path / "net.onnx", *CASES["matmul_bias_gelu:node"]), {}, True)


def test_a_constant_that_cannot_be_folded_is_reported(tmp_path):
    body = "bad = Gather(b, far) y = MatMul(x, w)"
    path = save_model(tmp_path / "net.onnx", "float[3,7] x", body, {**DENSE, "far": np.array(99)})
    assert "A constant Gather node could not be evaluated" in import_model(path, {}, True).summary()


def test_layers_are_extracted_after_a_node_that_cannot_be_compiled(tmp_path):
    body = "d = Det(x) p = MatMul(d, w) y = Relu(p)"
    imported = import_model(save_model(tmp_path / "net.onnx", "float[3,7,2,2] x", body, DENSE), {}, True)
    assert imported.suite.entries[0].name == "matmul_relu_3x5x7" and imported.uncovered == {"Det": 1}


def test_a_range_of_sizes_needs_a_network(dynamic):
    with pytest.raises(ConfigError, match=r"onnx\.dims\.batch: model= needs one number"):
        import_model(dynamic, {"batch": [1, 3], "x_1": 4}, True)
