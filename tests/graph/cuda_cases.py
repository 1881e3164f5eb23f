"""Cases that need the stand-in CUDA driver. `test_plan_gpu.py` runs them in a child process."""

from dataclasses import replace

import numpy as np
import pytest

import pipeline
from pipeline import runtime
from pipeline.compiler import Compiler
from pipeline.graph import Graph, Value, constant, run_graph
from pipeline.graph.plan import build_network
from pipeline.runtime.ndarray import device_view
from tests.runtime.cuda_cases import (
    HOST_WAITS,
    capture,
    driver_calls,
    new_stream,
    nothing_goes_wrong_unseen,  # noqa: F401
    on_gpu,
)
from tests.support.graphs import (
    IDS,
    apply,
    assert_agrees,
    embedding_network,
    flattening_network,
    half_network,
    random_array,
)

X = random_array(4, 16)


def on_cuda(graph, **options):
    return build_network(graph, Compiler(pipeline.target("target=cuda")), **options)


@pytest.fixture(scope="module")
def graph():
    """Three layers with no index check, so that a call on a stream need not wait."""
    x = y = Value("x", X.shape, "float32")
    nodes, compute = [], "Y[i:4, j:16] = sum(X[i, k] * W[k, j] for k in range(16))"
    for number in range(3):
        y = apply(nodes, f"dense{number}", compute, X=y, W=constant("w", random_array(16, 16, seed=number)))
    return Graph("net", (), (x,), (y,), tuple(nodes))


@pytest.fixture(scope="module")
def net(graph):
    net = on_cuda(graph, updates={graph.outputs[0]: graph.inputs[0]})
    net(X)
    return net


def test_a_failed_index_check_names_its_node():
    graph = embedding_network()
    net = on_cuda(graph)
    with pytest.raises(runtime.KernelError, match="In node 'embed'"):
        net(IDS + 50)
    assert_agrees(net(IDS), graph, IDS)


def test_a_repeated_call_is_one_graph_on_the_callers_stream(graph, net):
    (x, y), stream = on_gpu(X, np.zeros_like(X)), new_stream()
    for _ in range(2):
        net(x, y, stream=stream)
    x.copyfrom(-X)
    with driver_calls() as calls:
        net(x, y, stream=stream)
    assert "cuGraphLaunch" in calls
    assert calls.isdisjoint({"cuLaunchKernel", "cuMemAlloc", "cuMemcpyDtoH", "cuMemcpyHtoD", *HOST_WAITS})
    assert_agrees([y], graph, -X)


def test_tensor_core_kernels_replay_as_one_graph_from_an_exported_library(tmp_path):
    graph, values = half_network(), random_array(256, 256).astype("float16")
    target = pipeline.target("target=cuda")
    small_chip = replace(target, gpu=replace(target.gpu, multiprocessors=2))  # It gets the largest tiles.
    build_network(graph, Compiler(small_chip)).export_library(tmp_path / "net.so")
    net = runtime.load_module(tmp_path / "net.so")
    [kernel] = net.program.kernels
    assert "mma.sync" in kernel.sources["ptx"] and max(kernel.plan.kernels.values()) > 48 << 10
    (x, y), stream = on_gpu(values, np.zeros_like(values)), new_stream()
    for _ in range(2):
        net(x, y, stream=stream)
    x.copyfrom(-values)
    with driver_calls() as calls:
        net(x, y, stream=stream)
    assert "cuGraphLaunch" in calls and calls.isdisjoint({"cuLaunchKernel", "cuFuncSetAttribute"})
    np.testing.assert_allclose(y.numpy(), *run_graph(graph, [-values]), rtol=1e-2, atol=1e-2)


def test_calls_on_two_streams_take_turns_with_the_arena(graph, net):
    pairs = [on_gpu(X * scale, np.zeros_like(X)) for scale in (1, 2)]
    for arrays in pairs:
        net(*arrays, stream=new_stream())
    for scale, (_, y) in enumerate(pairs, 1):
        assert_agrees([y], graph, X * scale)


def test_the_caller_may_capture_a_call(graph, net):
    (x,), stream = on_gpu(X), new_stream()
    with capture(stream) as captured:
        net(x, x, stream=stream)
    captured.replay(stream)
    runtime.cuda().sync()
    assert_agrees([x], graph, X)


def test_a_recorded_graph_is_not_replayed_for_other_sizes():
    net, (storage, y) = on_cuda(flattening_network()), on_gpu(random_array(2 * 5 * 4), np.zeros(2, "float32"))
    for length in (5, 5, 5, 3, 3, 0, 5):
        x = device_view(storage, 0, (2, length, 4), "float32")
        net(x, y)
        np.testing.assert_allclose(y.numpy(), -x.numpy().sum((1, 2)), atol=1e-6)


def test_timing(net):
    assert all(each.seconds > 0 for each in net.profile(X, repeat=1))
    assert net.time_evaluator("net", "cuda", number=2)(X).mean > 0
