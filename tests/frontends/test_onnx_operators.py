"""Imported graphs compute what ONNX Runtime does, for the forms that ONNX's node tests leave out."""

import ml_dtypes
import numpy as np
import pytest

from pipeline.frontends.onnx import import_model
from pipeline.graph import run_graph
from tests.support.onnx_models import by_onnxruntime, make_model

RNG = np.random.default_rng(0)
INTEGERS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "first": np.array([0]),
    "second": np.array([1]),
    "third": np.array([2]),
    "rest": np.array([-1]),
    "end": np.array([2**63 - 1]),
    "least": np.array([-(2**63)]),
}
RANGES = {"n": (1, 4), "s": (2, 9), "p": (0, 6)}
SIZES = [{"n": 1, "s": 2, "p": 0}, {"n": 3, "s": 7, "p": 2}, {"n": 4, "s": 9, "p": 6}]
IMAGE, TOKENS = "float[n,4,s,s] x", "float[n,s,8] x"


def integers(dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return RNG.integers(info.min, info.max + 1, shape).astype(dtype)


def floats(*numbers):
    return np.array(numbers, np.float32)


SCALES = {"a": np.float32(0.02), "b": np.float32(0.05), "az": np.uint8(120), "bz": np.uint8(9)}
QUANTIZED = "q = QuantizeLinear(x, a, az) "
QKV = {"w": (8, 24), "b": (24,)}

# Each case has the inputs, the nodes and the weights of a model, then its operator set and outputs.
CASES = {
    "reshape by its own shape": (
        TOKENS,
        "d = Shape(x) b = Gather(d, first) t = Concat<axis=0>(rest, b, third) y = Reshape(x, t)",
    ),
    "merged and split axes": (TOKENS, "f = Flatten<axis=2>(x) r = Relu(f) d = Shape(x) y = Reshape(r, d)"),
    "expand as exporters write it": (
        TOKENS,
        "d = Shape<end=2>(x) t = Concat<axis=0>(d, rest) k = Shape(t) "
        "o = ConstantOfShape<value=int64[1] {1}>(k) e = Equal(t, rest) u = Where(e, o, t) y = Expand(w, u)",
        {"w": (1, 1, 5)},
    ),
    "positions after a cache": (
        "float[n,s,8] x, float[n,p,8] past",
        "c = Concat<axis=1>(past, x) d = Shape(past) a = Gather(d, one) e = Shape(c) b = Gather(e, one) "
        "r = Range(a, b, one) y = Gather<axis=1>(c, r)",
    ),
    "a size as data": (TOKENS, "d = Size(x) f = Cast<to=1>(d) r = Sqrt(f) y = Div(x, r)"),
    "a shape as an output": (TOKENS, "d = Shape(x) y = Mul(d, two)"),
    "a shape through floats": (
        TOKENS,
        "d = Shape<start=1, end=2>(x) f = Cast<to=1>(d) h = Div(f, three) c = Ceil(h) e = Cast<to=7>(c) "
        "y = Slice(x, first, e, second)",
        {"three": np.float32(3)},
    ),
    "a quotient of sizes": (
        TOKENS,
        "d = Shape<start=1, end=2>(x) e = Div(d, two) y = Slice(x, e, end, second)",
    ),
    "a backward slice": (TOKENS, "y = Slice(x, rest, least, second, rest)"),
    "a slice of a table": (TOKENS, "d = Shape<start=1, end=2>(x) y = Slice(w, first, d)", {"w": (5, 3)}),
    "the last token": (TOKENS, "y = Gather<axis=1>(x, rest)"),
    "a branch on a rank": (
        TOKENS,
        "d = Shape(x) r = Size(d) c = Equal(r, two) "
        "y = If<then_branch=t () => (a) {a = Neg(x)}, else_branch=e () => (b) {b = Exp(x)}>(c)",
    ),
    "a range by NonZero": (
        "float[200] x",
        "d = Shape(x) o = ConstantOfShape<value=int64[1] {1}>(d) y = NonZero(o)",
    ),
    "a causal mask": (TOKENS, "t = Transpose<perm=[0,2,1]>(x) m = MatMul(x, t) y = Trilu<upper=0>(m)"),
    "means and running sums": (
        TOKENS,
        "m = ReduceMean(x, second) c = CumSum<reverse=1>(x, one) y = Sub(c, m)",
    ),
    "a strided convolution": (
        IMAGE,
        'y = Conv<strides=[2,2], auto_pad="SAME_UPPER", group=2>(x, w, b)',
        {"w": (6, 2, 3, 3), "b": (6,)},
    ),
    "a transposed convolution": (
        IMAGE,
        "y = ConvTranspose<strides=[2,2], pads=[1,1,0,0]>(x, w)",
        {"w": (4, 3, 3, 3)},
    ),
    "a window in the padding": (
        IMAGE,
        "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    ),
    "an average of fewer taps": (
        IMAGE,
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    ),
    "reflection": (IMAGE, 'y = Pad<mode="reflect">(x, pads)', {"pads": np.array([0, 0, 1, 0, 0, 0, 1, 1])}),
    "nearest": (IMAGE, "y = Resize(x, , f)", {"f": floats(1, 1, 2, 1.5)}),
    "linear": (IMAGE, 'y = Resize<mode="linear", axes=[2,3]>(x, , , t)', {"t": np.array([5, 6])}),
    "aligned corners, down to one pixel": (
        IMAGE,
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , f)',
        {"f": floats(1, 1, 0.5, 2)},
    ),
    "PyTorch's centres, down to one pixel": (
        IMAGE,
        'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , f)',
        {"f": floats(1, 1, 0.5, 2)},
    ),
    "cubic to a size": (
        IMAGE,
        'd = Shape<start=2>(x) y = Resize<mode="cubic", axes=[2,3]>(w, , , d)',
        {"w": (1, 2, 4, 5)},
    ),
    "group norm": (IMAGE, "y = GroupNormalization<num_groups=2>(x, w, b)", {"w": (4,), "b": (4,)}),
    "half precision": (
        TOKENS,
        "h = Cast<to=10>(x) m = MatMul(h, w) y = Softmax(m)",
        {"w": RNG.uniform(-1, 1, (8, 3)).astype(np.float16)},
    ),
    "sequences of several lengths": (
        "float[5,3,4] x",
        'y, h = GRU<hidden_size=2, direction="bidirectional", linear_before_reset=1>(x, w, r, b, lengths)',
        {"w": (2, 6, 4), "r": (2, 6, 2), "b": (2, 12), "lengths": np.array([5, 2, 1], np.int32)},
        21,
        "y, h",
    ),
    "4-bit weights": (
        TOKENS,
        "d = DequantizeLinear<axis=0, block_size=4>(w, pos, z) y = MatMul(x, d)",
        {"w": integers(ml_dtypes.int4, 8, 30), "pos": (2, 30), "z": integers(ml_dtypes.int4, 2, 30)},
    ),
    "4-bit rows of odd length": (
        TOKENS,
        "q = QuantizeLinear<axis=2>(x, a, z) y = DequantizeLinear<axis=2>(q, a, z) "
        "d = DequantizeLinear(w, a)",
        {"a": np.float32(0.1), "z": np.array(3, ml_dtypes.uint4), "w": integers(ml_dtypes.uint4, 3, 5)},
        21,
        "y, d",
    ),
    "scales by channel": (
        IMAGE,
        QUANTIZED + "y = QLinearConv<pads=[1,1,1,1]>(q, a, az, w, ws, wz, b, bz, c)",
        SCALES
        | {
            "w": integers(np.uint8, 2, 4, 3, 3),
            "ws": floats(0.001, 0.002),
            "wz": np.array([120, 120], np.uint8),
            "c": np.array([900, -700], np.int32),
        },
    ),
    "Gelu": (
        TOKENS,
        "g = com.microsoft.BiasGelu(x, b) f = com.microsoft.FastGelu(g, b) y = com.microsoft.QuickGelu(f)",
        {"b": (8,)},
    ),
    "SkipLayerNormalization": (
        TOKENS,
        "e = Exp(x) z, , , t = com.microsoft.SkipLayerNormalization(x, e, w, b, b) "
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(z, t, w)",
        {"w": (8,), "b": (8,)},
    ),
    "EmbedLayerNormalization": (
        "int32[n,s] x",
        "y, m = com.microsoft.EmbedLayerNormalization(x, x, w, at, v, g, g)",
        {"w": (3, 8), "at": (9, 8), "v": (2, 8), "g": (8,)},
        21,
        "y, m",
    ),
    "Attention": (
        "float[n,s,8] x, int32[n,s] m",
        "y = com.microsoft.Attention<num_heads=2>(x, w, b, m)",
        QKV,
    ),
    "Attention with a cache": (
        "float[n,s,8] x, float[2,n,2,3,4] past",
        "y, c = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, , past)",
        QKV,
        21,
        "y, c",
    ),
    "MultiHeadAttention": (
        "float[2,s,8] x, float[2,5,8] k",
        "y = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.3>(x, k, k, b, lengths)",
        {"b": (24,), "lengths": np.array([2, 5], np.int32)},
    ),
    "RotaryEmbedding": (
        "float[n,s,8] x, int64[n,s] at",
        "r = com.microsoft.RotaryEmbedding(x, at, c, d) "
        "y = com.microsoft.RotaryEmbedding<interleaved=1>(r, third, c, d)",
        {"c": (16, 2), "d": (16, 2)},
    ),
    "FusedMatMul": (TOKENS, "y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, x)"),
    "MatMulNBits": (
        "float[n,s,40] x",
        "y = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, w, pos, z, , b)",
        {"w": integers(np.uint8, 5, 3, 8), "pos": (15,), "z": integers(np.uint8, 10), "b": (5,)},
    ),
    "MatMulNBits without zero points": (
        "float[n,64] x",
        "y = com.microsoft.MatMulNBits<K=64, N=5, bits=4, block_size=32>(x, w, pos)",
        {"w": integers(np.uint8, 5, 2, 16), "pos": (5, 2)},
    ),
    "DynamicQuantizeMatMul": (
        TOKENS,
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, b, bz, c)",
        SCALES | {"w": integers(np.uint8, 8, 3), "c": (3,)},
    ),
    "QLinearAdd, pooling and QGemm": (
        IMAGE,
        QUANTIZED + "t = com.microsoft.QLinearAdd(q, a, az, q, b, az, b, az) "
        "g = com.microsoft.QLinearGlobalAveragePool(t, b, az, a, az) f = Flatten(g) "
        "y = com.microsoft.QGemm<transB=1>(f, a, az, w, a, az, , b, az)",
        SCALES | {"w": integers(np.uint8, 3, 4)},
    ),
    "an input, a constant and a repeat as outputs": (
        TOKENS,
        "y = Identity(x) z = Identity(x) c = Identity(w)",
        {"w": (3,)},
        21,
        "y, z, c",
    ),
}


def model_of(signature, body, weights=None, *others):
    used = {name: value for name, value in INTEGERS.items() if name in body}
    return make_model(signature, body, used | (weights or {}), *others)


def assert_agrees(model, graph, sizes):
    rng = np.random.default_rng(1)
    feeds = {
        value.name: rng.uniform(-2 if value.dtype == "float32" else 0, 2, value.shape_at(sizes)).astype(
            value.dtype
        )
        for value in graph.inputs
    }
    for actual, expected in zip(
        run_graph(graph, list(feeds.values())), by_onnxruntime(model, feeds), strict=True
    ):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        # A quantised result may round the other way at a tie.
        tolerance = {"uint8": 1, "float16": 2e-3}.get(actual.dtype.name, 2e-5 * max(abs(expected).max(), 1))
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", CASES)
def test_a_graph_agrees_with_onnx_runtime_at_fixed_and_at_run_time_sizes(case):
    model = model_of(*CASES[case])
    names = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim} - {""}
    ranged = import_model(model, {name: RANGES[name] for name in names})
    ranged.verify()
    for sizes in SIZES if names else []:
        assert_agrees(model, ranged, sizes)
    fixed = import_model(model, {name: SIZES[1][name] for name in names})
    assert not fixed.sizes
    assert_agrees(model, fixed, {})


def test_a_spelt_out_norm_does_not_overflow_in_half_precision():
    model = make_model("float16[2] x", "q = Mul(x, x) m = ReduceMean(q) r = Sqrt(m) y = Div(x, r)")
    [y] = run_graph(import_model(model), [np.array([300, -300], "float16")])
    assert y.dtype == np.float16 and y.tolist() == [1, -1]


def test_shape_arithmetic_leaves_no_nodes():
    graph = import_model(model_of(*CASES["reshape by its own shape"]), {"n": (1, 4), "s": (2, 9)})
    assert [str(node) for node in graph.nodes] == ["y: float32[4 * s, n, 2] = reshape(x)"]
