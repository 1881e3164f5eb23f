"""`pipeline.build` on an ONNX file: run-time sizes, PyTorch tensors and the cache."""

import numpy as np
import pytest

import pipeline
from pipeline import runtime
from pipeline.compiler import Compiler
from tests.support.cross import need

onnx = pytest.importorskip("onnx")

# The keys grow by the new rows, and each new row is scored against all of them.
MODEL = """
    <ir_version: 10, opset_import: ["": 21]>
    decoder (float[seq, 16] x, float[past, 16] cache) => (float[seq, total] scores, float[total, 16] keys) {
        new = MatMul(x, weights)
        keys = Concat <axis = 0> (cache, new)
        columns = Transpose(keys)
        scores = MatMul(x, columns)
    }
"""
OVERRIDES = ("network=decoder.onnx", "onnx.dims.seq=[1,8]", "onnx.dims.past=[0,20]", "cache.dir=cache")
WEIGHTS = np.linspace(-1, 1, 256, dtype="float32").reshape(16, 16)


def save(weights):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.save(model, "decoder.onnx", save_as_external_data=True, location="data", size_threshold=0)


def assert_decodes(net, weights, convert=np.asarray):
    rng, cache = np.random.default_rng(0), np.zeros((0, 16), "float32")
    for length in (8, 1, 3):
        x = rng.standard_normal((length, 16), "float32")
        scores, keys = net(convert(x), cache=convert(cache))
        assert type(keys) is type(convert(x))
        cache = np.concatenate([cache, x @ weights])
        np.testing.assert_allclose(np.asarray(keys), cache, atol=1e-5)
        np.testing.assert_allclose(np.asarray(scores), x @ cache.T, atol=1e-4)


def test_a_growing_cache_built_exported_and_from_pytorch(folder):
    save(WEIGHTS)
    net = pipeline.build(*OVERRIDES)
    assert_decodes(net, WEIGHTS)
    with pytest.raises(runtime.ArgumentError, match="seq from 1 to 8"):
        net(np.zeros((9, 16), "float32"), np.zeros((0, 16), "float32"))
    need("cc")
    net.export_library("net.so")
    assert_decodes(runtime.load_module("net.so"), WEIGHTS)
    assert_decodes(net, WEIGHTS, pytest.importorskip("torch").from_numpy)


def test_the_cache_serves_a_second_build_and_notices_new_weights(folder, monkeypatch):
    save(WEIGHTS)
    pipeline.build(*OVERRIDES)
    monkeypatch.delattr(Compiler, "build")
    with monkeypatch.context() as patch:
        patch.delattr("pipeline.frontends.onnx.import_model")
        assert_decodes(pipeline.build(*OVERRIDES), WEIGHTS)
    (folder / "data").write_bytes((2 * WEIGHTS).tobytes())
    assert_decodes(pipeline.build(*OVERRIDES), 2 * WEIGHTS)


def test_missing_files_are_named(folder):
    with pytest.raises(pipeline.UserError, match=r"decoder\.onnx"):
        pipeline.build(*OVERRIDES)
    save(WEIGHTS)
    (folder / "data").unlink()
    with pytest.raises(pipeline.UserError, match="data"):
        pipeline.build(*OVERRIDES)
