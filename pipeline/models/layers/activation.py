"""The activation functions that can be fused into a convolution or a matrix product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.models.layers.text import Values, load, stage

# Each formula, and the parameters that it reads.
_FORMULAS: dict[str, tuple[str, tuple[str, ...]]] = {
    "relu": ("max({z}, 0)", ()),
    "gelu": ("0.5 * {z} * (1 + erf({z} * sqrt(0.5)))", ()),
    "gelu_tanh": ("0.5 * {z} * (1 + tanh(0.7978845608028654 * ({z} + 0.044715 * {z}**3)))", ()),
    "sigmoid": ("1 / (1 + exp(-{z}))", ()),
    "silu": ("{z} / (1 + exp(-{z}))", ()),
    "tanh": ("tanh({z})", ()),
    "hard_swish": ("{z} * min(max({z} / 6 + 0.5, 0), 1)", ()),
    "hard_sigmoid": ("min(max(slope * {z} + offset, 0), 1)", ("slope", "offset")),
    "leaky_relu": ("max({z}, 0) + slope * min({z}, 0)", ("slope",)),
    "elu": ("max({z}, 0) + slope * (exp(min({z}, 0)) - 1)", ("slope",)),
    "clip": ("min(max({z}, low), high)", ("low", "high")),
}


@dataclass(frozen=True)
class Activation:
    name: str
    arguments: tuple[float, ...] = ()

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(_FORMULAS[self.name][1], self.arguments, strict=True))


def possible_activations(values: Values) -> Iterator[Activation | None]:
    yield None
    for name, (_, keys) in _FORMULAS.items():
        if all(key in values for key in keys):
            yield Activation(name, tuple(values[key] for key in keys))


def output_stages(axes: Sequence[tuple[str, str]], body: str, activation: Activation | None) -> list[str]:
    """Return the operator-language statements that compute `Y = activation(body)` over `axes`."""
    if activation is None:
        return [stage("Y", axes, body)]
    formula = _FORMULAS[activation.name][0].format(z=load("Z", (index for index, _ in axes)))
    return [stage("Z", axes, body), stage("Y", axes, formula)]


def name_with(base: str, bias: bool, activation: Activation | None) -> str:
    return base + ("_bias" if bias else "") + (f"_{activation.name}" if activation else "")
