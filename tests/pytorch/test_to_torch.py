"""A kernel as a `torch.nn.Module`."""

import copy
import gc
import pickle

import pytest

import pipeline

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*is untuned")


@pytest.fixture(scope="module")
def gemm():
    shape = ("op.shape.M=4", "op.shape.N=24", "op.shape.K=16", "op.dynamic.M=[1,32]")
    return pipeline.build("op=gemm", *shape, "op.constants=[B]", "database=none")


def test_copies_outlive_the_original(gemm):
    x, w = torch.randn(16, 5).T, torch.randn(16, 24)
    layer = gemm.to_torch(B=torch.nn.Parameter(w))
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), gemm.bind(B=w).to_torch()]
    del layer
    gc.collect()
    for each in copies:
        torch.testing.assert_close(each(x), x @ w)
    with pytest.raises(TypeError, match=r"takes 1 tensors \(A\)"):
        copies[0](x, x)


def test_it_is_traced_whole_with_a_symbolic_size(gemm):
    graphs, w = [], torch.randn(16, 24)
    model = torch.nn.Sequential(gemm.to_torch(B=w), torch.nn.ReLU())
    fast = torch.compile(
        model, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for rows in (3, 9):
        torch.testing.assert_close(fast(x := torch.randn(rows, 16)), (x @ w).relu())
    assert len(graphs) == 1
