"""Layers that normalise rows: softmax and layer normalisation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pipeline.models.layers.text import Definition, Shape, Values, define


@dataclass(frozen=True)
class Softmax:
    """Softmax along the middle axis of a tensor of shape `[m, n, inner]`."""

    m: int
    n: int
    inner: int = 1

    name: ClassVar[str] = "softmax"
    required_parameters: ClassVar = ("M", "N")
    orders: ClassVar[dict[int, tuple[int, ...]]] = {}

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["Softmax"]:
        yield cls(values["M"], values["N"], values.get("inner", 1))

    @property
    def shapes(self) -> list[Shape]:
        return [(self.m, self.n, self.inner) if self.inner > 1 else (self.m, self.n)] * 2

    def definition(self) -> Definition:
        shape = dict(zip(("M", "N", "inner"), self.shapes[0], strict=False))
        axis, k = (", k:inner", ", k") if self.inner > 1 else ("", "")
        lines = [
            f"Max[i:M{axis}] = max(X[i, j{k}] for j in range(N))",
            f"Exp[i:M, j:N{axis}] = exp(X[i, j{k}] - Max[i{k}])",
            f"Sum[i:M{axis}] = sum(Exp[i, j{k}] for j in range(N))",
            f"Y[i:M, j:N{axis}] = Exp[i, j{k}] / Sum[i{k}]",
        ]
        return define("softmax along N.", shape, {"X": list(shape)}, lines)


@dataclass(frozen=True)
class LayerNorm:
    """Layer normalisation of each row. The arguments are X, then Gamma and Beta if used."""

    m: int
    n: int
    eps: float
    gamma: bool = True
    beta: bool = True

    name: ClassVar[str] = "layer_norm"
    required_parameters: ClassVar = ("M", "N", "eps")
    orders: ClassVar[dict[int, tuple[int, ...]]] = {}

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["LayerNorm"]:
        yield cls(values["M"], values["N"], values["eps"], inputs > 1, inputs > 2)

    @property
    def shapes(self) -> list[Shape]:
        return [(self.m, self.n), *[(self.n,) for used in (self.gamma, self.beta) if used], (self.m, self.n)]

    def definition(self) -> Definition:
        inputs, affine = {"X": ["M", "N"]}, ""
        for used, tensor, sign in ((self.gamma, "Gamma", "*"), (self.beta, "Beta", "+")):
            if used:
                inputs[tensor] = ["N"]
                affine += f" {sign} {tensor}[j]"
        lines = [
            "Mean[i:M] = sum(X[i, j] for j in range(N)) / N",
            "Scale[i:M] = 1 / sqrt(sum((X[i, j] - Mean[i])**2 for j in range(N)) / N + eps)",
            f"Y[i:M, j:N] = (X[i, j] - Mean[i]) * Scale[i]{affine}",
        ]
        return define("layer_norm of each row.", {"M": self.m, "N": self.n, "eps": self.eps}, inputs, lines)
