"""PyTorch implementations of the sparse operators, for benchmarks. Sparse tensors are made in advance."""

import warnings
from functools import partial

import torch
from torch.nn import functional

from pipeline.bench.calls import Sparse
from pipeline.bench.peers.torch_decoders import Runs, Tensor


def sparse_runs(call: Sparse, inputs: list[Tensor], out: Tensor) -> Runs:
    match call.name:
        case "csr_dense":
            *matrix, x = inputs
            return {"csr mm": partial(torch.mm, _compressed(call.shape, *matrix), x, out=out)}
        case "dense_csr" | "dense_bsr":
            # PyTorch is fastest as `W @ X.T`. It is given `X.T`, and need not transpose its result.
            x, result, weights = (
                inputs[0].T.contiguous(),
                out.T.contiguous(),
                _compressed(call.shape, *inputs[1:]),
            )
            is_square = len(set(inputs[1].shape[1:])) <= 1  # MKL has no other blocks.
            layouts = {"mm": weights} if is_square else {}
            if call.name == "dense_bsr":
                layouts["csr mm"] = _blocks_as_csr(call.shape, *inputs[1:])
            return {name: partial(_transposed_product, each, x, result) for name, each in layouts.items()}
        case "embedding_bag":
            table, ids, offsets = inputs
            bag = partial(functional.embedding_bag, ids, table, offsets, mode="sum", include_last_offset=True)
            return {"embedding_bag": bag}
        case "csr_transpose":  # `to_sparse_csc` merges repeated entries, so its result differs.
            return {}


def _compressed(shape: tuple[int, int], data: Tensor, indices: Tensor, pointers: Tensor) -> Tensor:
    make = torch.sparse_csr_tensor if data.ndim == 1 else torch.sparse_bsr_tensor
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls these layouts a beta.
        return make(pointers, indices, data, shape, check_invariants=False)


def _blocks_as_csr(shape: tuple[int, int], data: Tensor, indices: Tensor, pointers: Tensor) -> Tensor:
    rows, columns = data.shape[1:]
    block_rows = torch.repeat_interleave(pointers.diff().long())
    dense = data.new_zeros(shape[0] // rows, shape[1] // columns, rows, columns)
    dense.index_put_((block_rows, indices.long()), data, accumulate=True)
    csr = dense.transpose(1, 2).reshape(shape).to_sparse_csr()
    return _compressed(shape, csr.values(), csr.col_indices().int(), csr.crow_indices().int())


def _transposed_product(weights: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return torch.mm(weights, x, out=out).T
