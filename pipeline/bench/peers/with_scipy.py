"""The SciPy implementations to benchmark against. Sparse matrices are made in advance."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from pipeline.bench.calls import Array, Plain, Sparse
from pipeline.bench.peers import Form, Forms, Problem, aligned


def forms(problem: Problem) -> Forms:
    return {name: partial(Form, run, run) for name, run in _runs(problem).items()}


def _runs(problem: Problem) -> dict[str, Callable[[], Array]]:
    inputs = [aligned(array) for array in problem.inputs]
    match problem.call:
        case Sparse("csr_dense", shape):
            return {"csr @ x": partial(sparse.csr_array(tuple(inputs[:3]), shape).dot, inputs[3])}
        case Sparse("dense_csr" | "dense_bsr" as name, shape):
            # SciPy is fastest as `W @ X.T`. It is given `X.T`, and need not transpose its result.
            weights = (sparse.csr_array if name == "dense_csr" else sparse.bsr_array)(
                tuple(inputs[1:]), shape
            )
            x = aligned(inputs[0].T)
            return {"w @ x.T": lambda: (weights @ x).T}
        case Sparse("embedding_bag", shape):
            table, ids, offsets = inputs
            bags = sparse.csr_array((np.ones(len(ids), table.dtype), ids, offsets), shape)
            return {"csr @ table": partial(bags.dot, table)}
        case Sparse("csr_transpose", shape):
            matrix = sparse.csr_array(tuple(inputs), shape)
            return {"tocsc": lambda: matrix.tocsc().data}
        case Plain("scatter_add"):
            x, ids = inputs
            arrays = np.ones(len(ids), x.dtype), ids, np.arange(len(ids) + 1, dtype=ids.dtype)
            one_hot = sparse.csc_array(arrays, (len(problem.expected), len(ids)))
            return {"one-hot product": partial(one_hot.dot, x)}
    return {}
