"""Graphs as modules: memory, weights, calls, errors and the cache."""

import copy
import gc
import pickle
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pipeline import runtime
from pipeline.base.cache import Cache
from pipeline.base.errors import UserError
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.database import TuningRecord, Workload
from pipeline.graph import Graph, Value, constant, run_graph
from pipeline.graph.plan import build_network, compile_graph, kernel_operators, kernels
from pipeline.graph.plan.arena import Lifetime, place_in_arena
from tests.support.graphs import (
    IDS,
    apply,
    assert_agrees,
    embedding_network,
    flattening_network,
    random_array,
)

COMPILER = Compiler(host_target(2))


@pytest.fixture(scope="module")
def graph():
    return embedding_network()


@pytest.fixture(scope="module")
def compiled(graph):
    return compile_graph(graph, COMPILER)


@pytest.fixture(scope="module")
def net(graph, compiled):
    return compiled.bind(graph)


def test_a_network_agrees_with_the_reference_and_its_outputs_outlive_the_next_call(graph, net):
    first = net(IDS)
    net(IDS[::-1])
    assert isinstance(net, runtime.Module) and isinstance(first, tuple)
    assert_agrees(first, graph, IDS)


def test_inputs_go_by_name(graph, net):
    assert_agrees(net(ids=IDS), graph, IDS)
    with pytest.raises(TypeError, match=r"no input 'id'\. Did you mean 'ids'"):
        net(id=IDS)
    with pytest.raises(TypeError, match="both by position and by name"):
        net(IDS, ids=IDS)


def test_equal_workloads_share_a_kernel_and_a_reshape_has_none(graph, compiled, net):
    times = net.profile(IDS, repeat=2)
    assert [each.kernel for each in times] == [0, 1, 1, 1, 2]
    assert all(each.seconds > 0 for each in times) and times[0].label == "node 'embed' (embed)"
    assert list(kernel_operators(graph)) == [Workload(kernel.operator) for kernel in compiled.kernels]


def test_weights_are_held_once_and_the_originals_are_released(compiled):
    graph = embedding_network(seed=1)
    nbytes = sum({id(each.data): each.data.nbytes for each in graph.constants}.values())
    originals = [weakref.ref(each.data) for each in graph.constants]
    net, expected = compiled.bind(graph), run_graph(graph, [IDS])
    del graph
    gc.collect()
    assert not any(each() is not None for each in originals)
    assert nbytes <= net.program.network.weights_bytes < 1.1 * nbytes
    np.testing.assert_allclose(net(IDS)[0], expected[0], rtol=1e-4, atol=1e-4)


def test_another_graph_cannot_be_bound(graph, compiled):
    with pytest.raises(UserError, match="other nodes"):
        compiled.bind(replace(graph, outputs=graph.outputs[::-1]))


def test_a_failed_index_check_names_its_node(graph, net):
    with pytest.raises(runtime.KernelError, match=r"In node 'embed' \(embed\) of 'net', a gather's index"):
        net(IDS + 1000)
    assert_agrees(net(IDS), graph, IDS)


def test_threads_may_call_at_once(net):
    inputs = [np.roll(IDS, shift) for shift in range(4)]
    expected = [net(ids)[0] for ids in inputs]

    def agrees(index):
        return all(np.array_equal(net(inputs[index])[0], expected[index]) for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(4)))


@pytest.mark.parametrize("duplicate", [lambda net: pickle.loads(pickle.dumps(net)), copy.deepcopy])
def test_a_copy_runs(graph, net, duplicate):
    assert_agrees(duplicate(net)(ids=IDS), graph, IDS)


@pytest.mark.parametrize(
    ("compute", "calls"),
    [
        ("Y[i:6, j:4] = X[(4 * i + j) // 12, (4 * i + j) // 4 % 3, (4 * i + j) % 4]", 2),
        ("Y[i:3, j:8] = X[(8 * i + j) // 12, (8 * i + j) // 4 % 3, (8 * i + j) % 4]", 2),
        ("Y[i:2, j:12] = X[i, j // 4, j % 4]", 2),
        ("Y[i:2, u:1, j:3, k:4] = X[i, j, k]", 2),
        ("Y[i:2, j:12] = X[i, j % 3, j // 3]", 3),
        ("Y[i:2, j:3, k:4] = X[1 - i, j, k]", 3),
        ("Y[i:1, j:3, k:4] = X[i, j, k]", 3),
    ],
)
def test_only_a_copy_in_order_is_an_alias(compute, calls):
    x, nodes = Value("x", (2, 3, 4), "float32"), []
    y = apply(nodes, "view", compute, X=apply(nodes, "negate", "Y[i:2, j:3, k:4] = -X[i, j, k]", X=x))
    axes = ", ".join(f"a{n}" for n in range(y.rank))
    head = ", ".join(f"a{n}:{extent}" for n, extent in enumerate(y.shape))
    z = apply(nodes, "double", f"Y[{head}] = 2 * X[{axes}]", X=y)
    graph = Graph("net", (), (x,), (z,), tuple(nodes))
    assert sum(map(len, kernel_operators(graph).values())) == calls


def test_an_arena_for_huge_sizes_costs_only_what_a_call_touches():
    net = build_network(flattening_network(high=60_000), COMPILER)
    assert len(net.program.network.steps) == 2 and net.program.network.arena_bytes > 50e9
    for shape in ((3, 5, 4), (2, 0, 4)):
        x = random_array(*shape)
        np.testing.assert_allclose(net(x), -x.sum((1, 2)), atol=1e-6)


def test_outputs_that_are_constants_inputs_or_each_other_are_copied():
    x, nodes, same = Value("x", (8,), "float32"), [], "Y[i:8] = X[i]"
    y = apply(nodes, "negate", "Y[i:8] = -X[i]", X=x)
    outputs = (y, apply(nodes, "a", same, X=y), apply(nodes, "x", same, X=x), constant("c", random_array(8)))
    graph = Graph("net", (), (x,), outputs, tuple(nodes))
    data = random_array(8, seed=3)
    assert_agrees(build_network(graph, COMPILER)(data), graph, data)


def test_updated_inputs_may_be_swapped_in_place():
    a, b, c = (Value(name, (8,), "float32") for name in "abc")
    nodes = []
    new_a, new_b = apply(nodes, "a2", "Y[i:8] = X[i]", X=b), apply(nodes, "b2", "Y[i:8] = X[i]", X=a)
    new_c = apply(nodes, "c2", "Y[i:8] = X[7 - i]", X=c)
    graph = Graph("net", (), (a, b, c), (new_a, new_b, new_c), tuple(nodes))
    net = build_network(graph, COMPILER, updates={new_a: a, new_b: b, new_c: c})
    inputs = [random_array(8, seed=seed) for seed in range(3)]
    arrays = copy.deepcopy(inputs)
    assert_agrees(net(*arrays), graph, *inputs)
    np.testing.assert_array_equal(arrays, inputs)
    net(*arrays, *arrays)
    assert_agrees(arrays, graph, *inputs)


@pytest.mark.parametrize("read_later", [False, True])
@pytest.mark.parametrize(
    "compute",
    [
        "Y[i:6, j:8] = R[j] if i == P[()] else C[i, j]",
        "S[i:6, j:8] = C[5 - i, j] + R[j]\nY[i:6, j:8] = S[i, j] if i >= P[()] else C[i, j]",
    ],
)
def test_a_node_updates_its_input_in_place_unless_the_old_value_is_needed(compute, read_later):
    cache, row, at = (
        Value("cache", (6, 8), "float32"),
        Value("row", (8,), "float32"),
        Value("at", (), "int64"),
    )
    nodes = []
    new = apply(nodes, "update", compute, {"inplace": {"Y": "C"}}, C=cache, R=row, P=at)
    total = apply(nodes, "total", "Y[j:8] = sum(X[i, j] for i in range(6))", X=cache if read_later else new)
    graph = Graph("net", (), (cache, row, at), (new, total), tuple(nodes))
    net = build_network(graph, COMPILER, updates={new: cache})
    inputs = (random_array(6, 8), random_array(8, seed=1), np.array(2))
    state, sums = inputs[0].copy(), np.empty(8, "float32")
    assert_agrees(net(state, *inputs[1:]), graph, *inputs)
    net(state, *inputs[1:], state, sums)
    assert_agrees((state, sums), graph, *inputs)
    if "S[" not in compute:
        assert len(net.program.network.steps) == (4 if read_later else 2)


def test_temporaries_that_are_alive_together_never_overlap():
    rng = random.Random(0)
    spans = [sorted((rng.randrange(40), rng.randrange(40))) for _ in range(60)]
    lifetimes = [Lifetime(*span, rng.randrange(1, 1000)) for span in spans]
    offsets, total = place_in_arena(lifetimes, 64)
    for step in range(40):
        used = np.zeros(total, int)
        for offset, each in zip(offsets, lifetimes, strict=True):
            used[offset : offset + each.nbytes] += each.first <= step <= each.last
            assert offset % 64 == 0 and offset + each.nbytes <= total
        assert used.max() <= 1
    assert place_in_arena([Lifetime(n, n + 1, 128) for n in range(10)], 64)[1] == 256


def test_workers_fill_the_cache_and_a_damaged_entry_is_compiled_again(graph, tmp_path, monkeypatch):
    cache = Cache(tmp_path, 1 << 30)
    monkeypatch.setattr(kernels, "_KERNELS_PER_WORKER", 1)
    monkeypatch.setattr(kernels, "usable_cores", lambda: 2)
    assert_agrees(build_network(graph, COMPILER, cache)(IDS), graph, IDS)
    built, build = [], Compiler.build
    monkeypatch.setattr(Compiler, "build", lambda self, choice: built.append(choice) or build(self, choice))
    entry = next(tmp_path.iterdir())
    entry.write_bytes(entry.read_bytes().replace(b"tw_kernel", b"tw_kerneI"))
    assert_agrees(build_network(graph, COMPILER, cache)(IDS), graph, IDS)
    assert len(built) == 1
    monkeypatch.setattr(kernels, "usable_cores", lambda: 1)
    compile_graph(graph, Compiler(host_target(1)), cache)
    assert len(built) == 4


def test_a_stored_schedule_replaces_the_cached_pick(tmp_path):
    x, nodes = Value("x", (64,), "float32"), []
    graph = Graph("net", (), (x,), (apply(nodes, "negate", "Y[i:64] = -X[i]", X=x),), tuple(nodes))
    compiler, cache = Compiler(COMPILER.target), Cache(tmp_path, 1 << 30)
    assert compile_graph(graph, compiler, cache).kernels[0].untuned
    for factor in (4, 2):
        steps = [{"split": {"stage": "Y", "loop": "i", "factors": [factor], "into": ["i0", "i1"]}}]
        record = TuningRecord(steps, Workload(nodes[0].operator), [factor * 1e-6], compiler.target)
        compiler.database.commit_retiming([record])
        (kernel,) = compile_graph(graph, compiler, cache).kernels
        assert kernel.steps == record.trace and not kernel.untuned
