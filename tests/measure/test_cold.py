"""`runner.cache=cold`: which bytes are flushed, and that flushing loses nothing."""

import ctypes

import numpy as np
import pytest

import pipeline
from pipeline import runtime
from pipeline.measure import cold

GEMM = ("op=gemm", "op.shape.M=24", "op.shape.N=200", "op.shape.K=48", "op.constants=[B]", "database=none")
A, B = np.ones((24, 48), "float32"), np.full((48, 200), 2, "float32")

pytestmark = pytest.mark.filterwarnings("ignore:.*untuned")


def test_each_call_flushes_the_constants_and_their_packed_copy_and_nothing_else(monkeypatch):
    module, c = pipeline.build(*GEMM), runtime.empty((24, 200), "float32")
    (owner, flush), flushed = cold._flusher(), []

    def record(start, end):
        flush(start, end)
        flushed.append(np.frombuffer(ctypes.string_at(start, end - start), "float32"))

    monkeypatch.setattr(cold, "_flusher", lambda: (owner, record))
    samples = cold.cold_samples(module, [A, B, c], runtime.device("cpu"), None, 3, 0)
    assert len(samples) == 3 and min(samples) > 0 and (c.numpy() == 96).all()
    assert [block.nbytes for block in flushed] == [B.nbytes, module.program.cpu.constants_bytes] * 3
    assert all(np.count_nonzero(block == 2) == B.size for block in flushed)


def test_a_gpu_kernel_is_timed_cold(monkeypatch):
    pytest.importorskip("pyopencl")
    monkeypatch.setattr(cold, "_EVICTION_BYTES", 1 << 16)
    try:
        module = pipeline.build(*GEMM, "target=opencl")
    except pipeline.DeviceError:
        pytest.skip("no OpenCL device")
    assert min(cold.cold_samples(module, [A, B], runtime.device("opencl"), None, 2, 0)) > 0
