"""What a user is told about a model that cannot be compiled, and how sizes and files are handled."""

import numpy as np
import onnx
import pytest

from pipeline.base.errors import ConfigError, UserError
from pipeline.frontends.onnx import UncompilableModel, import_model, model_files
from pipeline.frontends.onnx.operators import CONVERTERS
from pipeline.graph import run_graph
from tests.support.onnx_models import make_model, save_model

DENSE = "float[3,7] x", "p = MatMul(x, w) y = Relu(p)", {"w": (7, 500)}
EXTERNAL = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}


def refusal(*arguments, dims=None, kind=UncompilableModel):
    with pytest.raises(kind) as caught:
        import_model(make_model(*arguments), dims)
    return str(caught.value)


def test_every_node_that_cannot_be_compiled_is_named_at_once():
    body = """
        where = NonZero(x) noise = RandomUniformLike(x) more = RandomUniformLike(x) dims = Cast<to=7>(noise)
        shaped = Reshape(more, dims) text = Cast<to=8>(x) odd = com.microsoft.Unheard(where) last = Neg(odd)
        branch = If<then_branch=t () => (a) {a = Neg(x)}, else_branch=e () => (b) {b = Exp(x)}>(c)
        unused = Unique(x)
    """
    assert refusal("float[2] x, bool c", body, {}, 21, "shaped, text, last, branch").splitlines() == [
        "The model 'net' has nodes that cannot be compiled:",
        "  NonZero: its shape depends on data: 'where'",
        "  RandomUniformLike: random numbers are not supported: 'noise', 'more'",
        "  Reshape: its shape depends on the data in 'dims': 'shaped'",
        "  Cast: the type string is not supported: 'text'",
        "  com.microsoft.Unheard: this operator is not supported: 'odd'",
        "  If: control flow is not supported: 'branch'",
        "Later nodes whose shapes depend on these (1) may have further problems.",
    ]


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        ("float[3,6] x", "y = MatMul(x, w)", "the inner dimensions differ: 6 and 7"),
        ("float[3,7] x", "y = Relu<slope=2.0>(x)", "finds it invalid: Unrecognized attribute: slope"),
        ("float[3,7] x", "y = com.microsoft.Gelu<slope=2.0>(x)", "attributes are not supported"),
        ("float[3,7] x", "y = Softmax<axis=2>(x)", "a tensor of rank 2 has no axis 2"),
        ("seq(float[3]) x", "y = Identity(x)", "the type sequence is not supported"),
        ("float[] x", "y = Relu(x)", "tensor of unknown rank"),
    ],
)
def test_a_node_is_refused_with_its_reason(signature, body, message):
    assert message in refusal(signature, body, {"w": (7, 5)})


def test_a_rank_may_not_depend_on_a_size():
    assert "depends on whether n is 1" in refusal("float[n,1] x", "y = Squeeze(x)", dims={"n": (1, 4)})


def test_a_bug_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Relu", lambda g, x: {}["bug"])
    with pytest.raises(KeyError) as caught:
        import_model(make_model(*DENSE))
    assert caught.value.__notes__ == ["This is a bug in Tilewright, met at the Relu node 'y'."]


CACHED = (
    'float[n,s] x, float[n,p] past, float[n,"p + s"] mask',
    "c = Concat<axis=1>(past, x) y = Mul(c, mask)",
)


def test_a_dimension_may_be_an_expression_in_others():
    assert refusal(*CACHED, kind=ConfigError).endswith(
        "Add: onnx.dims.n=SIZE onnx.dims.s=SIZE onnx.dims.p=SIZE"
    )
    graph = import_model(make_model(*CACHED), {"n": 2, "s": [1, 8], "p": [0, 9, 4]})
    assert str(graph.inputs[2]) == "mask: float32[2, p + s]"
    assert [(size.name, size.typical) for size in graph.sizes] == [("s", 8), ("p", 4)]


def test_dimensions_that_must_be_equal_can_be_declared_so():
    model = "float[a] x, float[b] z", "y = Add(x, z)"
    assert "a and b, which are not equal at every size" in refusal(*model, dims={"a": (1, 5), "b": (1, 5)})
    assert "onnx.dims.b=a" in refusal(*model, dims={"a": (1, 5), "b": (1, 5)})
    assert str(import_model(make_model(*model), {"a": (1, 5), "b": "a"}).outputs[0]) == "y: float32[a]"


@pytest.mark.parametrize("setting", [[5, 1], [1, 5, 9], [1], -1, 2.5, "c + 1", [1, "8"]])
def test_a_wrong_size_is_named(setting):
    assert refusal("float[a] x", "y = Relu(x)", dims={"a": setting}, kind=ConfigError).startswith(
        "onnx.dims.a"
    )


@pytest.mark.parametrize("name", ["X0", "Y", "i0", "k0", "max", "range", "in", "inf", "3d size", "höhe"])
def test_a_dimension_may_have_any_name(name):
    model = make_model(f'float["{name}",2] x', "e = Relu(x) y = ReduceSum(e, axes)", {"axes": np.array([0])})
    graph = import_model(model, {name.replace(" ", "_"): (1, 5)})
    assert run_graph(graph, [np.ones((3, 2), "float32")])[0].tolist() == [[3, 3]]


def test_external_weights_are_mapped_through_links_and_not_copied(tmp_path):
    path = save_model(tmp_path / "net.onnx", *DENSE, **EXTERNAL)
    (tmp_path / "net.data").rename(tmp_path / "blob")
    (tmp_path / "net.data").symlink_to(tmp_path / "blob")
    [weights] = import_model(path).constants
    with open(tmp_path / "blob", "r+b") as file:
        file.write(np.float32(42).tobytes())
    assert weights.data[0, 0] == 42 and model_files(path) == [path, tmp_path / "net.data"]
    with pytest.raises(ConfigError, match="external data that is not loaded"):
        import_model(onnx.load(path, load_external_data=False))


def test_functions_are_inlined_and_nodes_are_sorted():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "own": 1]>
        net (float[2] x) => (y) { y = own.Leaky<slope=0.5>(n) n = Neg(x) }
        <domain: "own", opset_import: ["": 21]>
        Leaky<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
    """)
    assert run_graph(import_model(model), [np.array([2, -3], "float32")])[0].tolist() == [-1, 3]


def test_a_damaged_file_gives_a_graph_or_a_user_error(tmp_path):
    body = "c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w) r = Reshape(c, to) y = Softmax<axis=1>(r)"
    weights = {"w": (2, 1, 1, 1), "to": np.array([2, -1])}
    whole = save_model(path := tmp_path / "net.onnx", "float[1,1,4,4] x", body, weights).read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([rng.choice([0, 1, 3, 127, 255])]) + whole[position + 1 :])
        try:
            import_model(path).verify()
        except UserError:
            refused += 1
    assert 0 < refused < len(whole)
