"""Operators are matched to library calls by structure, and each of those calls gives the right result."""

import platform
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from pipeline.base.dtypes import numpy_dtype
from pipeline.base.files import data_folder
from pipeline.bench import contenders
from pipeline.bench.calls import Einsum, Sparse
from pipeline.bench.counterparts import find_counterpart
from pipeline.bench.peers import LIBRARIES, Form, Problem, with_numpy
from pipeline.language import load_operator, parse_operator, reference
from pipeline.models import load_suite
from pipeline.models.layers import Activation, Conv, LayerNorm, MatMul, Pool, Softmax, WindowAxis
from tests.support.formulas import sample_inputs, small_operator

SLIDES = WindowAxis(9, 3, 2, 1, 1, 0), WindowAxis(8, 2, 1, 2, 0, 1)
ACTIVATIONS = [Activation(name) for name in ("gelu_tanh", "sigmoid", "silu", "tanh", "hard_swish")]
ACTIVATIONS += [Activation("leaky_relu", (0.2,)), Activation("elu", (0.7,)), Activation("clip", (0.0, 0.5))]
LAYERS = [
    Conv(1, 16, 32, SLIDES, bias=True, activation=Activation("relu")),
    Conv(
        1, 4, 6, (WindowAxis(5, 3, 2, 1, 1, 0), WindowAxis(4, 3, 2, 1, 0, -1)), 2, transposed=True, bias=True
    ),
    Pool(1, 16, (WindowAxis(8, 3, 2, 1, 1, 1),) * 2, average=True, ceil=True),
    Pool(1, 16, (WindowAxis(7, 7),) * 2, average=True),
    MatMul(3, 5, 7, (2, 1), (2, 4), alpha=0.5),
    MatMul(3, 5, 7, trans_a=True, beta=2.0, bias="i"),
    MatMul(3, 5, 7, bias="j", activation=Activation("hard_sigmoid", (0.2, 0.5))),
    *(MatMul(3, 5, 7, bias="j", activation=activation) for activation in ACTIVATIONS),
    Softmax(3, 5, 7),
    LayerNorm(3, 5, 1e-3, gamma=False, beta=False),
]


def operator(inputs, compute):
    return parse_operator({"inputs": inputs, "compute": compute, "outputs": ["Y"]}, "gemm")


OPERATORS = [small_operator(path.stem) for path in sorted(data_folder("operators").glob("*.yaml"))]
OPERATORS += [parse_operator(layer.definition(), f"layer_{layer.name}") for layer in LAYERS]
OPERATORS += [
    small_operator("conv2d", C=4, K=6, groups=2, dilation=2),
    # The libraries' fused kernels take only round shapes.
    small_operator("causal_attention", size=8),
    small_operator("dense_w4", N=32, K=64, group=32),
    small_operator("dense_w8", K=64),
    operator(
        {"A": [3, 4, 5], "B": [5, 4]},
        "Y[i:3] = sum(A[i, j, k] * B[k, j] for j in range(4) for k in range(5))",
    ),
]


@pytest.fixture(autouse=True)
def _restore_pytorch():
    """A peer normally has a process of its own, so it changes PyTorch's global settings."""
    if not find_spec("torch"):
        yield
        return
    torch = import_module("torch")
    threads = torch.get_num_threads()
    with torch.compiler.set_stance(
        "force_eager"
    ):  # Inductor's formulas are checked without its C++ compiler.
        yield
    torch.set_num_threads(threads)
    torch.set_grad_enabled(True)


def problem_of(op, constant=False):
    inputs, counterpart = sample_inputs(op), find_counterpart(op)
    expected = np.asarray(reference(op, inputs)[0]).astype(numpy_dtype(op.tensors[op.outputs[0]].dtype))
    *inputs, expected = counterpart.arrange([*inputs, expected])
    weights = counterpart.weights(op) if constant else []
    return Problem(counterpart.call, inputs, expected, tuple(t.name in weights for t in op.inputs), 1)


def may_be_unavailable(form, problem):
    """Whether the library is known to lack this form. Every other form must run."""
    call = problem.call
    if form.startswith("MKL"):
        return not import_module("torch").backends.mkl.is_available()
    if form.startswith("oneDNN"):
        lacks_post_op = call.activation and call.activation.name in ("elu", "hard_sigmoid")
        return lacks_post_op or not import_module("torch").backends.mkldnn.is_available()
    if form.endswith("blocked layout"):  # ONNX Runtime has it on x86, for 2-D images in whole channel blocks
        return platform.machine() != "x86_64" or len(call.window) != 2 or call.channels % 16 != 0
    return False


@pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.module)
@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
def test_every_form_runs_and_is_right(op, library):
    if not library.installed:
        pytest.skip(f"{library.name} is not installed")
    for constant in (False, True):
        problem = problem_of(op, constant)
        if not library.covers(problem.call):
            continue
        forms = import_module(f"pipeline.bench.peers.{library.module}").forms(problem)
        is_special = (isinstance(problem.call, Sparse) or op.name == "blur") and not library.only
        needs_constants = library.name == "OpenVINO" and op.name.startswith("dense_w") and not constant
        assert forms or library.name == "NumPy" or is_special or needs_constants
        for name, make in forms.items():
            try:
                result = make().result()
            except (RuntimeError, AttributeError):
                if not may_be_unavailable(name, problem):
                    raise
            else:
                assert contenders.disagreement(result, problem.expected) is None, name


@pytest.mark.parametrize("suite", ["core", "modern", "resnet50", "bert_base"])
def test_every_row_of_a_shipped_suite_has_a_counterpart(suite):
    assert all(find_counterpart(entry.op) for entry in load_suite(suite).entries)


def test_an_operator_is_known_by_its_structure():
    softmax = load_operator("softmax", shape={"M": 4, "N": 6})
    text = softmax.definition["compute"]
    renamed = parse_operator({**softmax.definition, "compute": text.replace("Exp", "E")}, "mine")
    impostor = parse_operator({**softmax.definition, "compute": text.replace("/ Sum", "* Sum")}, "softmax")
    assert find_counterpart(renamed).call == Softmax(4, 6) and find_counterpart(impostor) is None

    matrices = {"A": [3, 4], "B": [4, 4]}
    product = "Y[i:3, j:4] = sum({} for k in range({}))".format
    assert find_counterpart(operator(matrices, product("B[j, k] * A[i, k]", 4))).call == MatMul(
        3, 4, 4, trans_b=True
    )
    assert find_counterpart(
        operator(matrices, "Y[j:4, i:3] = sum(A[i, k] * B[k, j] for k in range(4))")
    ).call == (Einsum("bc", "ca", "ab"))
    for body, extent in (("A[i, k] + B[k, j]", 4), ("A[i, k] * B[k, j]", 3), ("A[i, 3 - k] * B[k, j]", 4)):
        assert find_counterpart(operator(matrices, product(body, extent))) is None


def test_a_wrong_or_failing_form_is_left_out(monkeypatch):
    problem = problem_of(small_operator("gemm"))
    right = with_numpy.forms(problem)
    spoiled = problem.expected.copy()
    spoiled[3, 4] += 0.1
    bad = {"wrong": lambda: Form(lambda: None, lambda: spoiled), "failing": lambda: 1 / 0}
    monkeypatch.setattr(with_numpy, "forms", lambda problem: bad | right)
    form, faults = contenders.Peer("with_numpy").load(problem)
    assert form == "matmul"
    assert faults == {"wrong": "wrong: 1 of 247 elements differ", "failing": "unsupported: division by zero"}
