"""Times the untuned kernels of the irregular operators beside PyTorch, SciPy and NumPy.

python -m tests.benchmarks.irregular [NAME ...]

Each row runs at its base size, and with ten times the entries. Contenders take turns, and each has its best
form and its median round. The peers' inputs are converted beforehand, to the index types that suit them.
"""

import statistics
import sys
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse
import torch

from pipeline.bench.clock import pinned_threads, time_calls
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.language import load_operator
from pipeline.runtime.ndarray import aligned_empty

ROUNDS, ROUND_SECONDS = 5, 0.03
SCALES = (1, 10)


@dataclass
class Case:
    """`forms` has each peer's calls by name. The first one returns what our outputs must equal."""

    operator: str
    shape: dict
    inputs: list
    forms: dict


def scatter_add(rng, scale):
    e, v, d = 8192 * scale, 2048, 32
    x, ids = rng.standard_normal((e, d), np.float32), rng.integers(0, v, e, np.int32)
    rows, keys, out = torch.from_numpy(x), torch.from_numpy(ids).long(), torch.empty(v, d)
    spread = keys[:, None].expand(e, d)
    ones, starts = np.ones(e, np.float32), np.arange(e + 1, dtype=np.int32)
    forms = {
        "PyTorch index_add_": lambda: out.zero_().index_add_(0, keys, rows),
        "PyTorch scatter_add_": lambda: out.zero_().scatter_add_(0, spread, rows),
        "SciPy one-hot product": partial(scipy.sparse.csc_array((ones, ids, starts), (v, e)).dot, x),
    }
    return Case("scatter_add", {"E": e, "V": v, "D": d}, [x, ids], forms)


def histogram(rng, scale):
    x = rng.integers(0, 256, 2_000_000 * scale, np.uint8)
    forms = {
        "PyTorch bincount": partial(torch.bincount, torch.from_numpy(x), minlength=256),
        "NumPy bincount": partial(np.bincount, x.astype(np.intp), minlength=256),
    }
    return Case("histogram", {"N": len(x), "Bins": 256}, [x], forms)


def running_sum(rng, scale):
    x = rng.random((64, 4096 * scale), np.float32)
    forms = {
        "PyTorch cumsum": partial(torch.cumsum, torch.from_numpy(x), 1, out=torch.empty(x.shape)),
        "NumPy cumsum": partial(np.cumsum, x, 1, out=np.empty_like(x)),
    }
    return Case("cumsum", dict(zip("MN", x.shape, strict=True)), [x], forms)


def csr_transposition(rng, scale):
    side, entries = 4096, 131072 * scale
    matrix = scipy.sparse.random_array(
        (side, side), density=entries / side**2, format="csr", dtype=np.float32, rng=rng
    )
    arrays = [matrix.data, matrix.indices, matrix.indptr]
    tensor = torch.sparse_csr_tensor(
        *map(torch.from_numpy, arrays[::-1]), matrix.shape, check_invariants=True
    )

    def with_scipy():
        result = matrix.tocsc()
        return result.data, result.indices, result.indptr

    forms = {"SciPy tocsc": with_scipy, "PyTorch to_sparse_csc": tensor.to_sparse_csc}
    return Case("csr_transpose", {"M": side, "N": side, "NNZ": matrix.nnz}, arrays, forms)


def sparse_matrix(rng, shape, entries, skewed=False):
    """A skewed matrix has its longest rows first, as a graph has whose nodes are sorted by degree."""
    rows, columns = shape
    weights = np.arange(1, rows + 1) ** -0.7 if skewed else np.ones(rows)
    lengths = np.minimum(rng.multinomial(entries, weights / weights.sum()), columns)
    indices = np.concatenate([np.sort(rng.choice(columns, length, replace=False)) for length in lengths])
    arrays = (
        rng.standard_normal(len(indices), np.float32),
        indices.astype(np.int32),
        np.cumsum([0, *lengths], dtype=np.int32),
    )
    return scipy.sparse.csr_array(arrays, shape)


def sparse_tensor(matrix):
    make = torch.sparse_csr_tensor if matrix.format == "csr" else torch.sparse_bsr_tensor
    arrays = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return make(*arrays, matrix.shape, check_invariants=True)


def csr_uniform(rng, scale, skewed=False):
    a, x = (
        sparse_matrix(rng, (4096, 4096), 131072 * scale, skewed),
        rng.standard_normal((4096, 64), np.float32),
    )
    forms = {
        "SciPy csr @ x": partial(a.dot, x),
        "PyTorch mm": partial(torch.mm, sparse_tensor(a), torch.from_numpy(x), out=torch.empty(4096, 64)),
    }
    return Case("csr_dense", {"NNZ": a.nnz}, [a.data, a.indices, a.indptr, x], forms)


def csr_skewed(rng, scale):
    return csr_uniform(rng, scale, skewed=True)


def sparse_layer(operator, shape, w, rng):
    """The peers are fastest as `W @ X.T`. They are given `X.T` ready, and need not transpose their result."""
    x = rng.standard_normal((64, w.shape[1]), np.float32)
    transposed, out = x.T.copy(), torch.empty(w.shape[0], 64)
    forms = {"SciPy w @ x.T": lambda: (w @ transposed).T}
    for matrix in {w.format: w, "csr": w.tocsr()}.values():
        call = partial(torch.mm, sparse_tensor(matrix), torch.from_numpy(transposed), out=out)
        forms[f"PyTorch {matrix.format} mm"] = call
    return Case(operator, shape, [x, w.data, w.indices, w.indptr], forms)


def dense_csr(rng, scale):
    w = sparse_matrix(rng, (2048, 2048), 131072 * scale)
    return sparse_layer("dense_csr", {"NNZ": w.nnz}, w, rng)


def dense_bsr(rng, scale):
    pattern = sparse_matrix(rng, (128, 128), 1024 * scale)
    blocks = rng.standard_normal((pattern.nnz, 16, 16), np.float32) / 4
    w = scipy.sparse.bsr_array((blocks, pattern.indices, pattern.indptr), (2048, 2048))
    return sparse_layer("dense_bsr", {"Blocks": pattern.nnz}, w, rng)


def embedding_bag(rng, scale):
    table, bags = (
        rng.standard_normal((100000, 64), np.float32),
        sparse_matrix(rng, (1024, 100000), 32768 * scale),
    )
    bags.data[:] = 1
    ids, offsets, weight = map(torch.from_numpy, (bags.indices, bags.indptr, aligned(table)))
    forms = {
        "SciPy csr @ table": partial(bags.dot, table),
        "PyTorch embedding_bag": partial(
            torch.nn.functional.embedding_bag, ids, weight, offsets, mode="sum", include_last_offset=True
        ),
    }
    return Case("embedding_bag", {"N": bags.nnz}, [table, bags.indices, bags.indptr], forms)


ROWS = {
    row.__name__: row
    for row in (
        csr_uniform,
        csr_skewed,
        dense_csr,
        dense_bsr,
        embedding_bag,
        scatter_add,
        histogram,
        running_sum,
        csr_transposition,
    )
}


def aligned(array):
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def our_call(case, compiler):
    """Build the untuned pick, compare its outputs with the first peer's, and return its call."""
    op = load_operator(case.operator, shape=case.shape)
    module = compiler.build(compiler.best(op))
    outputs = [
        aligned_empty(tensor.shape, np.dtype(tensor.dtype)) for tensor in op.arguments[len(op.inputs) :]
    ]
    call = partial(module, *map(aligned, case.inputs), *outputs)
    call()
    expected = next(iter(case.forms.values()))()
    for ours, theirs in zip(outputs, expected if len(outputs) > 1 else [expected], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    return call


def median_seconds(calls, threads):
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            with pinned_threads(threads):
                times[name].append(time_calls(call, ROUND_SECONDS))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main(*names):
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    threads = torch.get_num_threads()
    compiler, ratios = Compiler(host_target(threads)), []
    print(f"{'':20}{'entries':>8}{'ours, us':>10}{'growth':>8}{'peer, us':>10}{'ratio':>7}  fastest peer")
    for name in names or ROWS:
        base = None
        for scale in SCALES:
            case = ROWS[name](np.random.default_rng(0), scale)
            seconds = median_seconds({"ours": our_call(case, compiler), **case.forms}, threads)
            ours, peer = seconds.pop("ours"), min(seconds, key=seconds.get)
            base = base or ours
            ratios.append(seconds[peer] / ours)
            figures = f"{ours * 1e6:10.1f}{ours / base:8.1f}{seconds[peer] * 1e6:10.1f}{ratios[-1]:7.2f}"
            print(f"{name:20}{scale:7}x{figures}  {peer}", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
