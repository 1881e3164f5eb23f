"""Descriptions of library calls, apart from any one library. `models.layers` describes the others."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pipeline.models.layers import Layer

Array = NDArray[Any]
Order = tuple[int, ...]


@dataclass(frozen=True)
class Plain:
    """A library call that has no parameters other than its tensor arguments."""

    name: Literal[
        "add", "attention", "embedding", "norm", "transpose", "argmax", "cumsum", "histogram", "scatter_add",
        "matrix_chain",
    ]  # fmt: skip


@dataclass(frozen=True)
class DecoderPart:
    """A library call for one layer of a transformer decoder, such as an RMS norm.

    `parameter` is a norm's epsilon, or a rotary embedding's base.
    """

    name: Literal[
        "rms_norm", "rotary_embedding", "swiglu", "causal_attention", "decode_step", "dense_w8", "dense_w4"
    ]
    parameter: float = 0


@dataclass(frozen=True)
class Sparse:
    """A library call on a sparse matrix of `shape`, which the operator takes in SciPy's CSR or BSR arrays.

    An embedding bag is a product with a matrix of ones, which has a row for each bag.
    """

    name: Literal["csr_dense", "dense_csr", "dense_bsr", "embedding_bag", "csr_transpose"]
    shape: tuple[int, int]


@dataclass(frozen=True)
class Image:
    """A library call on an image. The blur's image is channels last, and the others' are channels first."""

    name: Literal["blur", "resize_bilinear", "grid_sample"]


def rotary_tables(base: float, positions: Array, size: int) -> tuple[Array, Array]:
    """Return a rotary embedding's cosine and sine tables for head `size`, up to the largest position."""
    angles = np.outer(np.arange(positions.max() + 1), base ** (-np.arange(0, size, 2) / size))
    return np.cos(angles), np.sin(angles)


@dataclass(frozen=True)
class Einsum:
    """A sum of products of two tensors, in the subscripts of `einsum`."""

    a: str
    b: str
    out: str

    def __str__(self) -> str:
        return f"{self.a},{self.b}->{self.out}"

    def matmul_orders(self) -> tuple[Order, Order, Order] | None:
        """Return the axis permutations of the three tensors that make this a batched matmul, or None."""
        batch = [index for index in self.out if index in self.a and index in self.b]
        i, j = ([index for index in self.out if index not in other] for other in (self.b, self.a))
        k = [index for index in self.a if index not in self.out]
        if not len(i) == len(j) == len(k) == 1 or sorted(self.b) != sorted(batch + k + j):
            return None
        if sorted(self.a) != sorted(batch + i + k):
            return None
        wanted = (self.a, i + k), (self.b, k + j), (self.out, i + j)
        a, b, out = (tuple(map(given.index, batch + matrix)) for given, matrix in wanted)
        return a, b, out


Call = Layer | Plain | DecoderPart | Sparse | Image | Einsum
