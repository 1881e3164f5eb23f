"""The graph passes keep every result, and give the kernels that a network needs to be fast."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.base.errors import KernelError
from pipeline.base.notation import format_expr
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.graph import ByKernels, Size, constant, run_graph, symbol
from pipeline.graph.passes import optimize, passes_for
from pipeline.graph.passes.flatten import flatten
from pipeline.graph.passes.rebuild import rebuild
from pipeline.language import structural_hash
from tests.support.cross import AVX2
from tests.support.random_graphs import Net, random_graph

BATCH, LENGTH = Size("batch", 1, 3, 2), Size("length", 1, 5, 4)
SIZES = {"batch": 2, "length": 3}


def assert_same(graph, expected, inputs, tolerance=1e-4, **options):
    graph.verify()
    for got, want in zip(run_graph(graph, inputs, **options), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def optimized(net, *outputs, target=AVX2, **options):
    """Return the optimised graph, once it has given the original's results and kept its sources."""
    graph, inputs = net.graph(*outputs), net.feed(**SIZES)
    result = optimize(graph, target)
    assert_same(result, run_graph(graph, inputs), inputs, **options)
    assert (result.inputs, result.outputs) == (graph.inputs, graph.outputs)
    assert {x for node in result.nodes for x in node.sources} == {node.sources[0] for node in graph.nodes}
    return result


def text(graph):
    return "\n".join(format_expr(stage.body) for node in graph.nodes for stage in node.operator.stages)


@pytest.mark.parametrize("seed", range(15))
def test_each_pass_keeps_the_results_of_a_random_graph(seed):
    net, graph = random_graph(seed, *(BATCH, LENGTH)[: seed % 3])
    inputs = net.feed(**SIZES)
    expected, program = run_graph(graph, inputs), flatten(graph)
    for run in passes_for(AVX2):
        program, before = run(program), program
        if program.tensors != before.tensors:
            assert_same(rebuild(program), expected, inputs)


def encoder_layer(net, x, mask, heads=2):
    batch, length, width = x.shape
    rows = [net.reshape(x, batch * length, width) for _ in range(3)]
    q, k, v = (net.reshape(net.dense(each, width), batch, length, heads, width // heads) for each in rows)
    q = net.map("{0} * {1}", net.transpose(q, 0, 2, 1, 3), net.scalar(0.5))
    scores = net.map("{0} + {1}", net.matmul(q, net.transpose(k, 0, 2, 3, 1)), mask)
    mixed = net.transpose(net.matmul(net.softmax(scores), net.transpose(v, 0, 2, 1, 3)), 0, 2, 1, 3)
    x = net.layer_norm(net.map("{0} + {1}", net.dense(net.reshape(mixed, *x.shape), width), x))
    hidden = net.dense(x, 2 * width)
    gate = net.map("{0} + 1", net.map("erf({0})", net.map("{0} / {1}", hidden, net.scalar(2**0.5))))
    hidden = net.map("{0} * {1}", net.map("{0} * {1}", hidden, gate), net.scalar(0.5))
    return net.layer_norm(net.map("{0} + {1}", net.dense(hidden, width), x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_encoder_layer_is_seven_kernels_without_divisions_and_layers_share_them(dynamic):
    net = Net(BATCH, LENGTH) if dynamic else Net()
    batch, length = (symbol(BATCH), symbol(LENGTH)) if dynamic else (2, 3)
    x, mask = net.input(batch, length, 8), net.input(batch, 1, 1, length)
    graph = optimized(net, encoder_layer(net, encoder_layer(net, x, mask), mask))
    hashes = [structural_hash(node.operator) for node in graph.nodes]
    assert len(hashes) == 14 and hashes[:7] == hashes[7:]
    assert "//" not in text(graph) and "%" not in text(graph)
    projection = graph.nodes[0].operator
    assert [tensor.constant for tensor in projection.inputs] == [False, True, True]
    assert projection.stages[-1].shape == (15 if dynamic else 6, 24)


def test_convolutions_run_channels_last_with_batch_norm_and_residual_in_the_epilogue():
    net = Net()
    x = y = net.conv(net.input(1, 3, 5, 6), net.weights(8, 3, 3, 3))
    for filters in (net.weights(8, 1, 3, 3), net.weights(8, 8, 1, 1)):
        mean, variance, gamma, beta = (net.weights(8, 1, 1) for _ in range(4))
        y = net.conv(y, filters)
        y = net.map("({0} - {1}) / sqrt({2} + 2) * {3} + {4}", y, mean, variance, gamma, beta)
    y = net.conv(net.map("max({0} + {1}, 0)", x, y), net.weights(4, 8, 3, 3))
    graph = optimized(net, y, engine=ByKernels(Compiler(host_target(1))))
    shapes = [node.operator.stages[-1].shape for node in graph.nodes]
    assert shapes == [(5, 6, 8), (5, 6, 8), (30, 8), (4, 5, 6)]
    assert "sqrt" not in text(graph) and "/" not in text(graph)
    assert any(value is filters for value in graph.constants)


@pytest.mark.parametrize(("features", "activations"), [("", "int16"), (",+avxvnni", "uint8")])
def test_quantised_layers_multiply_integers_keep_narrow_weights_and_share_a_workload(features, activations):
    net = Net()
    x = net.input(1, 4, 5, 5, dtype="uint8")
    for scale in (0.02, 0.03, 0.04, 0.05):
        filters = net.dequantize(net.weights(4, 4, 3, 3, dtype="int8"), net.weights(4, 1, 1, 1), 0)
        y = net.conv(net.dequantize(x, net.scalar(scale), round(100 * scale)), filters)
        x = net.map("uint8(min(max(round({0} / {1}) + 9, 0), 255))", y, net.scalar(1000 * scale))
    graph = optimized(
        net, x, target=replace(AVX2, cpu=replace(AVX2.cpu, features=AVX2.cpu.features + features))
    )
    assert all(x.dtype == "int32" for node in graph.nodes for x in node.operator.stages if x.combiner)
    assert [value.dtype for value in graph.constants if value.rank == 4] == ["int8"] * 4
    assert (
        graph.nodes[-3].operator is graph.nodes[-2].operator
        and graph.nodes[-1].inputs[0].dtype == activations
    )


def test_a_product_under_a_condition_keeps_it_and_still_runs_channels_last():
    net = Net()
    x, scaled = net.input(1, 3, 4), net.map("{0} * 0.5", net.input(1, 3, 4))
    term = "A[i0, c, (i2 - r) // 2] * B[c, i1, r] for c in range(3) for r in range(2) if (i2 - r) % 2 == 0"
    y, z = (
        net.node("up", (1, 5, 8), f"sum({term} and r <= i2)", v, net.weights(3, 5, 2)) for v in (x, scaled)
    )
    graph = optimized(net, net.map("{0} + {1}", y, z))
    assert [x.shape[-1] for node in graph.nodes for x in node.operator.stages if x.combiner] == [5, 5]


def test_a_shuffle_of_few_columns_is_not_an_epilogue():
    net = Net()
    shuffled = net.transpose(net.reshape(net.matmul(net.input(6, 4), net.weights(4, 12)), 6, 6, 2), 1, 0, 2)
    assert optimized(net, shuffled).nodes[0].operator.stages[-1].shape == (6, 12)


def test_neither_narrow_weights_nor_a_broadcast_is_expanded():
    net = Net()
    weights = net.dequantize(net.weights(96, 64, dtype="int8"), net.weights(96, 1), 1)
    outer_sum = net.map("{0} + {1}", net.weights(80, 1), net.weights(64))
    graph = optimized(net, net.map("{0} + {1}", net.matmul(net.input(80, 96), weights), outer_sum))
    assert len(graph.nodes) == 1 and max(value.data.nbytes for value in graph.constants) == 96 * 64


def test_half_precision_and_truth_values_keep_their_types():
    net = Net()
    x = net.input(4, 6, dtype="float16")
    y = net.transpose(net.matmul(x, net.weights(6, 4, dtype="float16")), 1, 0)
    positive = net.transpose(net.map("bool({0} > {1})", y, net.scalar(0, "float16")), 1, 0)
    chosen = net.map("{1} if {0} else {2}", positive, net.softmax(y), net.scalar(2, "float16"))
    optimized(net, chosen, positive, net.concat(y, chosen, 0), tolerance=1e-2)


def test_a_gather_from_a_slice_still_checks_the_slice():
    net = Net()
    rows, ids = net.slice(net.input(8, 2), 0, 0, 3), net.input(2, dtype="int64")
    graph = optimized(net, net.node("gather", (2, 2), "A[B[i0], i1]", rows, ids))
    with pytest.raises(KernelError, match="outside 0 to 2"):
        run_graph(graph, [np.zeros((8, 2), "float32"), np.array([0, 5])])


def test_equal_outputs_stay_distinct_and_an_empty_value_passes_through():
    net = Net()
    x = net.concat(net.map("-{0}", net.input(0, 3)), net.input(2, 3), 0)
    table = net.map("{0} * 2", constant("w", np.arange(3, dtype="float32")))
    optimized(net, net.map("exp({0})", x), net.map("exp({0})", x), table)
