"""The back end on CUDA tensors, against the stand-in driver. `test_backend.py` runs this in a child process.

PyTorch's CPU build has no CUDA tensors. The graph is therefore traced on fake ones, and is called with
objects that keep their elements in the stand-in's memory.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from pipeline import runtime
from pipeline.app.torch_backend import _JobBuilder
from pipeline.bench.contenders import Peer
from pipeline.bench.peers import Problem
from pipeline.frontends.pytorch.specialized import AtenFunction
from pipeline.models.layers import MatMul
from tests.runtime.cuda_cases import new_stream
from tests.support.fake_cuda.driver import machine


class OnGpu:
    is_cpu, _version = False, 0

    def __init__(self, array):
        self.array, self.shape = array, array.shape
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream, **options):
        """Like PyTorch, wait for nothing if the consumer's stream is the current one."""
        assert stream == torch.cuda.current_stream(None).cuda_stream
        return self.array.__dlpack__(stream=-1, **options)

    def contiguous(self):
        return self

    detach = contiguous

    def is_inference(self):
        return False

    def data_ptr(self):
        return self.array.address

    def cpu(self):
        return torch.from_numpy(self.array.numpy())


def step(x, w, total):
    y = torch.ops.aten.relu.default(torch.ops.aten.mm.default(x, w))
    torch.ops.aten.copy_.default(total, torch.ops.aten.add.Tensor(total, y))
    return (y,)


def main():
    hosts = [
        np.random.default_rng(0).normal(size=shape).astype("float32") for shape in ((4, 8), (8, 6), (4, 6))
    ]
    with FakeTensorMode():
        module = make_fx(step)(*(torch.empty(each.shape, device="cuda:0") for each in hosts))
    stream = new_stream()
    torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=stream)
    torch.empty_strided = lambda shape, strides, dtype, device: OnGpu(
        runtime.empty(shape, "float32", runtime.cuda(device.index))
    )
    function = AtenFunction(module, [1], _JobBuilder(("database=none",), 0))
    tensors = [OnGpu(runtime.array(each, runtime.cuda())) for each in hosts]
    results = [function(tensors) for _ in range(2)]
    runtime.cuda().sync()
    results.append(function(tensors))
    assert {work.stream for work in machine.pending if work.writes} == {machine.handles[stream]}
    runtime.cuda().sync()
    y = np.maximum(hosts[0] @ hosts[1], 0)
    for (result,) in results:
        np.testing.assert_allclose(result.array.numpy(), y, atol=1e-5)
    np.testing.assert_allclose(tensors[2].array.numpy(), hosts[2] + 3 * y, atol=1e-5)
    assert not machine.hazards
    print("agrees")


def test_a_library_is_timed_as_a_graph_after_a_flush(monkeypatch):
    """The tensors stay on the CPU here, and a replay only leaves its name among the driver's calls."""
    a = np.ones((4, 4), "float32")
    peer, problem = Peer("cuda.with_torch"), Problem(MatMul(4, 4, 4), [a, a], a @ a, (False, False), 1, gpu=0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(runtime.DeviceError, match="cannot use the GPU"):
        peer.load(problem)
    graph = SimpleNamespace(replay=lambda: machine.calls.append("replay"))
    results = {
        "is_available": True,
        "set_device": None,
        "set_sync_debug_mode": None,
        "CUDAGraph": graph,
        "graph": nullcontext(),
    }
    for name, result in results.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)
    monkeypatch.setattr(torch, "set_default_device", lambda device: None)
    with torch.enable_grad():  # The peer turns gradients off for its whole process.
        assert peer.load(problem) == ("matmul", {})
    machine.calls.clear()
    peer.time(0)
    queued = [name for name in machine.calls if name.startswith(("cuMemcpy", "cuEventRecord", "replay"))]
    assert queued == ["cuMemcpyDtoDAsync", "cuEventRecord", "replay", "cuEventRecord"]
    assert not torch.backends.cuda.matmul.allow_tf32
