"""Times untuned products with narrow weights beside ONNX Runtime's MatMulNBits and our float32 product.

    python -m tests.benchmarks.narrow_weights [ROWS ...]

The weights are 4096 x 4096, in groups of 32. ONNX Runtime keeps its activations in float32, as we do.
The kernels marked "any rows" are built once, for 1 to 512 rows. Each has its median of alternating rounds.
"""

import os
import statistics
import sys
from functools import partial

import numpy as np
import onnxruntime

from pipeline.base.dtypes import numpy_dtype
from pipeline.bench.clock import pinned_threads, time_calls
from pipeline.bench.peers import aligned
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.frontends.onnx import import_model
from pipeline.graph.passes import optimize
from pipeline.graph.plan import build_network
from pipeline.language import load_operator
from tests.support.onnx_models import make_model
from tests.support.written import written

SIDE, GROUP, MOST_ROWS = 4096, 32, 512
ROUNDS, ROUND_SECONDS = 3, 0.02
THREADS = len(os.sched_getaffinity(0))


def n_bits_model(rows, packed, scales):
    attributes = f"K = {SIDE}, N = {SIDE}, bits = 4, block_size = {GROUP}"
    body = f"y = com.microsoft.MatMulNBits <{attributes}> (x, w, scale)"
    weights = {"w": packed.reshape(SIDE, -1, GROUP // 2), "scale": scales}
    return make_model(f"float[{rows}, {SIDE}] x", body, weights, outputs=f"float[{rows}, {SIDE}] y")


def plain_product(rows, dtype):
    text = f"Y[i:{rows}, j:{SIDE}] = sum(X[i, k] * W[j, k] for k in range({SIDE}))"
    return written(text, X=[rows, SIDE], W={"shape": [SIDE, SIDE], "dtype": dtype, "constant": True})


def contenders(rows, compiler, rng):
    """Return each contender's call, after comparing its result with NumPy's."""
    packed = rng.integers(0, 256, (SIDE, SIDE // 2), np.uint8)
    scales = np.exp2(rng.integers(-3, 0, (SIDE, SIDE // GROUP))).astype(np.float32)
    steps = np.stack([packed & 15, packed >> 4], -1).reshape(SIDE, SIDE).astype(np.int8) - 8
    weights = steps * scales.repeat(GROUP, 1)  # These are exact in every type below.
    x = aligned(rng.standard_normal((rows, SIDE), np.float32))
    expected = x @ weights.T

    def ours(op, **constants):
        return partial(compiler.build(compiler.best(op)).bind(**constants), x)

    options, model = onnxruntime.SessionOptions(), n_bits_model(rows, packed, scales)
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    bytes_ = {"W": (weights * 8).astype(np.int8), "Scale": np.full(SIDE, 1 / 8, np.float32)}
    calls = {
        "ONNX Runtime": lambda: session.run(None, {"x": x})[0],
        "4 bits": ours(load_operator("dense_w4", shape={"M": rows}), W=packed, Scale=scales),
        "4 bits, any rows": ours(
            load_operator("dense_w4", dynamic={"M": (1, MOST_ROWS)}), W=packed, Scale=scales
        ),
        "4 bits, from ONNX": partial(
            build_network(optimize(import_model(model), compiler.target), compiler), x
        ),
        "8 bits": ours(load_operator("dense_w8", shape={"M": rows}), **bytes_),
    }
    for dtype in ("float16", "bfloat16", "float32"):
        calls[dtype] = ours(plain_product(rows, dtype), W=weights.astype(numpy_dtype(dtype)))
    for name, call in calls.items():
        np.testing.assert_allclose(np.asarray(call()), expected, rtol=1e-4, atol=2e-3, err_msg=name)
    return calls


def milliseconds(calls):
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            with pinned_threads(THREADS):
                times[name].append(time_calls(call, ROUND_SECONDS))
    return {name: 1e3 * statistics.median(seconds) for name, seconds in times.items()}


def main(*row_counts):
    compiler, rng = Compiler(host_target(THREADS)), np.random.default_rng(0)
    for rows in map(int, row_counts or (1, 4, 16, 256)):
        times = milliseconds(contenders(rows, compiler, rng))
        print(f"{rows} rows, ms: " + "; ".join(f"{name} {ms:.2f}" for name, ms in times.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
