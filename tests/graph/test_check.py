"""The end-to-end check of a network: what it accepts, and what it must not."""

import numpy as np
import pytest

from pipeline.graph import run_graph
from pipeline.graph.check import check_outputs, checkable_sizes, difference, random_inputs

onnx = pytest.importorskip("onnx")


def graph_of(text, **dims):
    from pipeline.frontends.onnx import import_model

    return import_model(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), dims)


def test_a_small_error_or_a_nan_fails_a_well_conditioned_network():
    graph = graph_of("net (float[8, 8] x) => (float[8, 8] y) { t = MatMul(x, x) y = Tanh(t) }")
    inputs = random_inputs(graph, {}, 0)
    [exact] = run_graph(graph, inputs)
    assert check_outputs(graph, inputs, [exact * np.float32(1 + 1e-6)]).passed
    for error in (2e-3, np.nan):
        wrong = exact.copy()
        wrong[3, 3] += error
        assert not check_outputs(graph, inputs, [wrong]).passed


def test_a_flipped_rounding_passes_but_a_larger_error_does_not():
    graph = graph_of("net (float[64] x) => (float[64] y) { t = Add(x, x) y = Round(t) }")
    inputs = [np.arange(64, dtype="float32") + np.float32(0.25)]
    [exact] = run_graph(graph, inputs)
    flipped = check_outputs(graph, inputs, [exact + 1])
    assert flipped.passed and flipped.conclusive and flipped.noise > 0
    assert not check_outputs(graph, inputs, [exact + 9]).passed


def test_a_mask_does_not_excuse_an_error():
    graph = graph_of("""net (float[64] x, int64[64] mask) => (float[64] y) {
        one = Constant <value_float = 1.0> ()  lowest = Constant <value_float = -1e38> ()
        kept = Cast <to = 1> (mask)  dropped = Sub(one, kept)  bias = Mul(dropped, lowest)
        scores = Add(x, bias)  y = Softmax(scores) }""")
    inputs = random_inputs(graph, {}, 0)
    [exact] = run_graph(graph, inputs)
    result = check_outputs(graph, inputs, [exact * np.float32(1.01)])
    assert result.conclusive and not result.passed


def test_classes_are_compared_by_how_many_differ():
    assert difference(np.array([900, 1, 2, 3]), np.array([0, 1, 2, 3])) == 0.25


def test_indices_cover_their_table_and_large_sizes_are_reduced():
    text = "net (float[50, 512] table, int64[n] ids) => (float[n, 512] y) { y = Gather(table, ids) }"
    graph = graph_of(text, n=(1, 1 << 20))
    _, ids = random_inputs(graph, {"n": 1000}, 0)
    assert (ids.min(), ids.max()) == (0, 49)
    largest, *_, smallest = (sizes["n"] for sizes in checkable_sizes(graph))
    assert smallest == 1 and 1000 < largest < 1 << 20


def test_a_declared_error_is_allowed_but_no_more():
    graph = graph_of("net (float[32, 32] x) => (float[32, 32] y) { y = MatMul(x, x) }")
    inputs = random_inputs(graph, {}, 0)
    [exact] = run_graph(graph, inputs)
    assert not check_outputs(graph, inputs, [exact * np.float32(1.005)]).passed
    assert check_outputs(graph, inputs, [exact * np.float32(1.005)], declared_error=1e-2).passed
    assert not check_outputs(graph, inputs, [exact * np.float32(1.05)], declared_error=1e-2).passed
