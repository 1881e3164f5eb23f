"""Times untuned products with quantised weights, cold, beside ONNX Runtime's MatMulNBits.

    python -m tests.benchmarks.narrow_weights [ROWS ...]

Strict math is compared with `accuracy_level=1`, which keeps the activations in float32. Fast math is compared
with `accuracy_level=4`, which rounds them to 8 bits. Each contender goes round many copies of the weights, so
that every product reads its weights from memory, as in decoding. ONNX Runtime runs all its copies in one
call. A time is the median of alternating rounds, and a ratio above 1 means that we are faster.
"""

import os
import statistics
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnxruntime

from pipeline.base.integers import ceil_div
from pipeline.bench.clock import pinned_threads, time_calls, time_interleaved
from pipeline.bench.machine import bandwidth
from pipeline.bench.peers import aligned
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.language import load_operator
from tests.support.onnx_models import make_model
from tests.support.written import written

THREADS = len(os.sched_getaffinity(0))
TARGET = host_target(THREADS)
COLD_BYTES = max(128 << 20, 4 * TARGET.cpu.l3_bytes)
ROUNDS, ROUND_SECONDS = 11, 0.02
LEVELS = {"strict": 1, "fast": 4}
MOST_ROWS = 512


@dataclass(frozen=True)
class Case:
    spelling: str
    columns: int
    depth: int
    group: int
    bits: int = 4

    def operator(self, rows):
        shape = {"M": rows, "N": self.columns, "K": self.depth}
        match self.spelling:
            case "dense_w4":
                return load_operator("dense_w4", shape=shape | {"group": self.group})
            case "dense_w4, any rows":
                return load_operator(
                    "dense_w4", shape=shape | {"group": self.group}, dynamic={"M": (1, MOST_ROWS)}
                )
            case "dense_w8":
                return load_operator("dense_w8", shape=shape)
        n, k = self.columns, self.depth
        code = "W[j, k // 2] % 16 if k % 2 == 0 else W[j, k // 2] // 16"
        return written(
            f"D[j:{n}, k:{k}] = (float32({code}) - 8) * Scale[j, k // {self.group}]\n"
            f"Y[i:{rows}, j:{n}] = sum(X[i, k] * D[j, k] for k in range({k}))",
            X=[rows, k],
            W={"shape": [n, k // 2], "dtype": "uint8", "constant": True},
            Scale={"shape": [n, k // self.group], "constant": True},
        )


CASES = (
    Case("dense_w4", 4096, 4096, 32),
    Case("nibbles by % and //", 4096, 4096, 32),
    Case("dense_w4", 8960, 1536, 128),
    Case("dense_w4, any rows", 1000, 4864, 64),
    Case("dense_w8", 4096, 4096, 128, bits=8),  # ONNX Runtime repeats each column's scale in every group.
)


def n_bits_call(case, level, copies, x, packed, scales):
    attributes = f"K = {case.depth}, N = {case.columns}, bits = {case.bits}, block_size = {case.group}"
    node = f"com.microsoft.MatMulNBits <{attributes}, accuracy_level = {level}>"
    weights = {}
    for n in range(copies):
        weights[f"w{n}"] = np.roll(packed, n, 0).reshape(case.columns, case.depth // case.group, -1)
        weights[f"s{n}"] = np.roll(scales, n, 0)
    model = make_model(
        f"float[{len(x)}, {case.depth}] x",
        "\n".join(f"y{n} = {node} (x, w{n}, s{n})" for n in range(copies)),
        weights,
        outputs=", ".join(f"float[{len(x)}, {case.columns}] y{n}" for n in range(copies)),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return partial(session.run, None, {"x": x})


def our_call(op, math, copies, x, constants):
    compiler = Compiler(replace(TARGET, math=math))
    module = compiler.build(compiler.best(op))
    kernels = [module.bind(**constants) for _ in range(copies)]
    return lambda: [kernel(x) for kernel in kernels]


def contenders(case, rows, rng):
    """Return the calls after checking their results, the number of copies, and the bytes of one copy."""
    packed = rng.integers(0, 256, (case.columns, case.depth * case.bits // 8), np.uint8)
    scales = rng.uniform(0.01, 0.02, (case.columns, case.depth // case.group)).astype(np.float32)
    if case.bits == 8:
        scales[:] = scales[:, :1]
        codes = (packed ^ 128).view(np.int8)
        constants = {"W": codes, "Scale": scales[:, 0].copy()}
    else:
        codes = np.stack([packed & 15, packed >> 4], -1).reshape(case.columns, -1).astype(np.int8) - 8
        constants = {"W": packed, "Scale": scales}
    x = aligned(rng.standard_normal((rows, case.depth), np.float32))
    expected = x @ (codes * scales.repeat(case.group, 1)).T
    nbytes = sum(array.nbytes for array in constants.values())
    copies = ceil_div(
        COLD_BYTES // nbytes, ceil_div(rows, 8)
    )  # Many rows wait for arithmetic, not for memory.
    calls = {}
    for math, level in LEVELS.items():
        calls[math, "ours"] = our_call(case.operator(rows), math, copies, x, constants)
        calls[math, "theirs"] = n_bits_call(case, level, copies, x, packed, scales)
    for name, call in calls.items():
        error = np.abs(np.asarray(call()[0]) - expected).max() / np.abs(expected).max()
        assert error < (1e-5 if name[0] == "strict" else 2e-2), (name, error)
    return calls, copies, nbytes


def pinned(call, seconds):
    with pinned_threads(THREADS):
        return time_calls(call, seconds)


def report(case, rows, calls, copies, nbytes):
    timers = {name: partial(pinned, call) for name, call in calls.items()}
    if rows == 1:  # A shared machine's bandwidth drifts, so its measurement takes part in the rounds.
        timers["memory"] = lambda _: copies * nbytes / bandwidth.__wrapped__(TARGET, 2 * COLD_BYTES) / 1e9
    times = time_interleaved(timers, ROUND_SECONDS * ROUNDS * len(timers), ROUNDS)
    seconds = {name: statistics.median(samples) / copies for name, samples in times.items()}
    parts = []
    for math in LEVELS:
        ours, theirs = seconds[math, "ours"], seconds[math, "theirs"]
        parts.append(f"{math} {1e3 * ours:.3f} ms, ratio {theirs / ours:.2f}")
    if rows == 1:
        rate, peak = (nbytes / seconds[name] / 1e9 for name in (("fast", "ours"), "memory"))
        parts.append(f"{rate:.1f} GB/s, {rate / peak:.0%} of the memory's {peak:.1f}")
    sizes = f"{rows} x {case.columns} x {case.depth}" + (
        f", groups of {case.group}" if case.bits == 4 else ""
    )
    print(f"{case.spelling}, {sizes}: {'; '.join(parts)}", flush=True)


def main(*row_counts):
    for rows in map(int, row_counts or (1, 32)):
        for case in CASES:
            report(case, rows, *contenders(case, rows, np.random.default_rng(0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
