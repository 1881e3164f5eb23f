"""Matrix products, batched and broadcast."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pipeline.models.layers.activation import Activation, name_with, output_stages, possible_activations
from pipeline.models.layers.text import Definition, Shape, Values, define, load


@dataclass(frozen=True)
class MatMul:
    """A matrix-product layer: `activation(alpha * A @ B + beta * Bias)`.

    The batch shapes have equal rank and are broadcast.
    """

    m: int
    n: int
    k: int
    a_batch: Shape = ()
    b_batch: Shape = ()
    trans_a: bool = False
    trans_b: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    bias: str | None = None  # the axes along which the bias varies: "j", "i", "ij" or ""
    activation: Activation | None = None

    required_parameters: ClassVar = ("M", "N", "K")
    orders: ClassVar[dict[int, tuple[int, ...]]] = {}

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["MatMul"]:
        sizes = values["M"], values["N"], values["K"]
        scalars = float(values.get("alpha", 1)), float(values.get("beta", 1))
        batch = [values[key] for key in values if key.startswith("batch")]
        for pairs in itertools.product(*(((size, size), (size, 1), (1, size)) for size in batch)):
            a_batch, b_batch = tuple(a for a, _ in pairs), tuple(b for _, b in pairs)
            biases = ("j", "i", "ij", "") if inputs > 2 else (None,)
            choices = itertools.product((False, True), (False, True), biases, possible_activations(values))
            for trans_a, trans_b, bias, activation in choices:
                yield cls(*sizes, a_batch, b_batch, trans_a, trans_b, *scalars, bias, activation)

    @property
    def name(self) -> str:
        return name_with("batch_matmul" if self.batch else "matmul", self.bias is not None, self.activation)

    @property
    def batch(self) -> Shape:
        return tuple(map(max, self.a_batch, self.b_batch))

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of the inputs and then the output, with dimensions of 1 where they broadcast."""
        m, n, k = self.m, self.n, self.k
        bias: dict[str | None, list[Shape]] = {
            None: [],
            "": [(1,)],
            "j": [(n,)],
            "i": [(m, 1)],
            "ij": [(m, n)],
        }
        return [
            self.a_batch + ((k, m) if self.trans_a else (m, k)),
            self.b_batch + ((n, k) if self.trans_b else (k, n)),
            *bias[self.bias],
            (*self.batch, m, n),
        ]

    def definition(self) -> Definition:
        batch = {f"b{number}": f"batch{number}" for number in range(len(self.batch))}
        extents = batch | {"i": "M", "j": "N", "k": "K", "0": "1"}
        indices = {
            "A": self._batch_indices(self.a_batch) + list("ki" if self.trans_a else "ik"),
            "B": self._batch_indices(self.b_batch) + list("jk" if self.trans_b else "kj"),
        }
        shape: dict[str, float] = dict(zip(batch.values(), self.batch, strict=True))
        shape |= {"M": self.m, "N": self.n, "K": self.k}
        body = f"sum({load('A', indices['A'])} * {load('B', indices['B'])} for k in range(K))"
        if self.alpha != 1:
            shape["alpha"], body = self.alpha, f"alpha * {body}"
        if self.bias is not None:
            indices["Bias"] = list(self.bias or "0")
            shape |= {"beta": self.beta} if self.beta != 1 else {}
            factor = "" if self.beta == 1 else "beta * "
            body += f" + {factor}{load('Bias', indices['Bias'])}"
        shape |= self.activation.parameters if self.activation else {}
        inputs = {tensor: [extents[index] for index in used] for tensor, used in indices.items()}
        lines = output_stages([*batch.items(), ("i", "M"), ("j", "N")], body, self.activation)
        return define(f"{self.name}.", shape, inputs, lines)

    def _batch_indices(self, sizes: Shape) -> list[str]:
        """Return an operand's batch indices. The axes along which it is broadcast are left out."""
        return [f"b{number}" for number, size in enumerate(sizes) if size == self.batch[number]]
