"""Networks on OpenCL, and on the stand-in CUDA driver."""

import pickle

import numpy as np
import pytest

from pipeline import runtime
from pipeline.compiler import Compiler
from pipeline.graph.plan import build_network
from tests.support import fake_cuda, gpus
from tests.support.cross import need
from tests.support.graphs import IDS, assert_agrees, embedding_network, flattening_network, random_array
from tests.support.process import run_python


def test_opencl(tmp_path):
    graph = embedding_network()
    net = build_network(graph, Compiler(gpus.opencl()))
    with pytest.raises(runtime.KernelError, match="In node 'embed'"):
        net(IDS + 50)
    outputs = net(runtime.array(IDS, runtime.opencl()))
    assert outputs[0].device == runtime.opencl()
    assert_agrees(outputs, graph, IDS)
    assert len(net.profile(IDS, repeat=1)) == 5
    need("cc")
    net.export_library(tmp_path / "net.so")
    assert_agrees(pickle.loads(pickle.dumps(runtime.load_module(tmp_path / "net.so")))(IDS), graph, IDS)


def test_cuda(tmp_path):
    pytest.importorskip("cuda.bindings")
    need("cc")
    child = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    arguments = ("-q", "-p", "no:cacheprovider", "tests/graph/cuda_cases.py")
    assert "skipped" not in run_python(child, *arguments, **fake_cuda.build(tmp_path))


def test_opencl_with_run_time_sizes():
    net = build_network(flattening_network(), Compiler(gpus.opencl()))
    for shape in ((3, 5, 4), (2, 0, 4)):
        x = random_array(*shape)
        np.testing.assert_allclose(net(x), -x.sum((1, 2)), atol=1e-6)
