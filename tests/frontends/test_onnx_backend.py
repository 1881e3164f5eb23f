"""ONNX's back-end interface. `tests.benchmarks.onnx_nodes` runs all of the node tests."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest

from pipeline import onnx_backend
from pipeline.base.errors import UserError
from pipeline.frontends.onnx import UncompilableModel
from tests.support.onnx_models import make_model
from tests.support.onnx_node_tests import PASSED, WRONG, all_cases, verdict


def test_a_sample_of_the_node_tests_passes_or_is_refused():
    cases = random.Random(0).sample(sorted(all_cases(), key=lambda case: case.name), 80)
    verdicts = {case.name: verdict(case) for case in cases}
    assert not {name: reason for name, (outcome, reason) in verdicts.items() if outcome == WRONG}
    assert Counter(outcome for outcome, _ in verdicts.values())[PASSED] >= 54  # 1,500 of 2,228


@pytest.fixture
def builds(monkeypatch):
    graphs, build = [], onnx_backend.build_network
    monkeypatch.setattr(
        onnx_backend, "build_network", lambda graph, *rest: graphs.append(graph) or build(graph, *rest)
    )
    return graphs


def test_a_model_is_built_again_only_for_new_shapes_or_new_shape_inputs(builds):
    prepared = onnx_backend.prepare(make_model("float[n] x, int64[2] to", "r = Relu(x) y = Reshape(r, to)"))
    for length, to, sign in [
        (6, [2, 3], 1),
        (6, [2, 3], -1),
        (6, [3, 2], 1),
        (8, [2, -1], 1),
        (6, [2, 3], 1),
    ]:
        x = sign * np.arange(-2, length - 2, dtype="float32")
        np.testing.assert_array_equal(prepared.run([x, np.array(to)])["y"], np.maximum(x, 0).reshape(to))
    assert len(builds) == 3


def test_a_range_of_sizes_is_built_once(builds):
    prepared = onnx_backend.prepare(make_model("float[n] x", "y = Neg(x)"), dims={"n": (1, 9)})
    assert [prepared.run({"x": np.ones(n, "float32")})[0].sum() for n in (1, 9)] == [-1, -9]
    assert len(builds) == 1


def test_an_initializer_that_is_an_input_can_be_replaced():
    prepared = onnx_backend.prepare(
        make_model("float[2] x, float[2] w", "y = Add(x, w)", {"w": np.ones(2, "f")})
    )
    x = np.array([1, 2], "float32")
    assert prepared.run(x)[0].tolist() == [2, 3] and prepared.run({"x": x, "w": x})[0].tolist() == [2, 4]


def test_one_node_runs():
    node, x = onnx.helper.make_node("Split", ["x"], ["a", "b"], num_outputs=2), np.arange(3)
    assert [part.tolist() for part in onnx_backend.run_node(node, [x])] == [[0, 1], [2]]


def test_wrong_uses_are_named():
    model = make_model("float[n,2] x", "y = Neg(x)")
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA")
    with pytest.raises(UserError, match="runs on 'CPU'"):
        onnx_backend.prepare(model, "CUDA")
    with pytest.raises(UserError, match=r"takes the inputs \['x'\], but got 2"):
        onnx_backend.run_model(model, [np.ones(2)] * 2)
    with pytest.raises(UserError, match=r"must have the shape \['n', 2\], not \[1, 3\]"):
        onnx_backend.run_model(model, [np.ones((1, 3), "float32")])
    with pytest.raises(UncompilableModel, match="Unique: its shape depends on data"):
        onnx_backend.prepare(make_model("float[2] x", "y = Unique(x)"))
