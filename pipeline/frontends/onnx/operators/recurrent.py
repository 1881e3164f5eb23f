"""Converters of ONNX's recurrent layers, which are unrolled over a fixed number of time steps."""

from collections.abc import Callable, Sequence
from functools import partial

from pipeline.frontends.library import elementwise, indexing, movement, products
from pipeline.frontends.library.elementwise import FORMULAS
from pipeline.frontends.library.shapes import fixed, require
from pipeline.frontends.onnx.table import CONVERTERS, Context
from pipeline.graph import Value
from pipeline.language.builder import call

_MOST_STEPS = 1024
_sigmoid, _tanh = FORMULAS["sigmoid"], partial(call, "tanh")


class _Cell:
    """The weights of one direction of a recurrent layer, and the operations that its time steps share."""

    def __init__(
        self, g: Context, weights: Value, bias: Value | None, peepholes: Value | None, option: object
    ) -> None:
        self.g, self.weights, self.bias, self.peepholes, self.option = g, weights, bias, peepholes, option
        self.width = weights.shape[-1]

    def gates(self, x: Value) -> list[Value]:
        return movement.split(self.g, x, -1, [self.width] * fixed(x.shape[-1] // self.width, "a width"))

    def recurrent(self, h: Value) -> list[Value]:
        return self.gates(_dense(self.g, h, self.weights, self.bias))

    def compute(self, formula: elementwise.Formula, *operands: Value | float) -> Value:
        return elementwise.compute(self.g, "recurrent_step", formula, operands)


def _dense(g: Context, x: Value, weights: Value, bias: Value | None) -> Value:
    return elementwise.add_all(g, products.matmul(g, x, weights, transpose_b=True), bias)


def _rnn_step(cell: _Cell, x: Sequence[Value], h: Value) -> list[Value]:
    return [cell.compute(lambda x, r: FORMULAS[str(cell.option)](x + r), x[0], cell.recurrent(h)[0])]


def _gru_step(cell: _Cell, x: Sequence[Value], h: Value) -> list[Value]:
    r = cell.recurrent(h)
    update, reset = (cell.compute(lambda x, r: _sigmoid(x + r), x[k], r[k]) for k in (0, 1))
    if cell.option:  # linear_before_reset
        hidden = cell.compute(FORMULAS["mul"], reset, r[2])
    else:
        hidden = cell.recurrent(cell.compute(FORMULAS["mul"], reset, h))[2]
    return [cell.compute(lambda z, x, r, h: (1 - z) * _tanh(x + r) + z * h, update, x[2], hidden, h)]


def _lstm_step(cell: _Cell, x: Sequence[Value], h: Value, c: Value) -> list[Value]:
    sums = [cell.compute(FORMULAS["add"], *pair) for pair in zip(x, cell.recurrent(h), strict=True)]

    def gate(position: int, c: Value) -> Value:
        if cell.peepholes is None:
            return cell.compute(_sigmoid, sums[position])
        return cell.compute(
            lambda s, p, c: _sigmoid(s + p * c), sums[position], cell.gates(cell.peepholes)[position], c
        )

    c = cell.compute(lambda f, c, i, s: f * c + i * _tanh(s), gate(2, c), c, gate(0, c), sums[3])
    return [cell.compute(lambda o, c: o * _tanh(c), gate(1, c), c), c]


# The step of each operator, and its activations for one direction.
_KINDS: dict[str, tuple[Callable[..., list[Value]], list[str]]] = {
    "RNN": (_rnn_step, ["Tanh"]),
    "GRU": (_gru_step, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm_step, ["Sigmoid", "Tanh", "Tanh"]),
}


def _layer(
    kind: str,
    g: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    (step, usual), orders = _KINDS[kind], {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
    require(
        x.rank == w.rank == r.rank == 3 and direction in orders, "its inputs or its direction are invalid"
    )
    is_relu = kind == "RNN" and set(activations) == {"Relu"}
    require(
        is_relu or list(activations) in ([], usual, usual * 2),
        f"the activations {activations} are not supported",
    )
    require(not input_forget, "coupled gates are not supported")
    swap = partial(movement.transpose, g, order=(1, 0, 2) if layout else (0, 1, 2))
    x, starts = swap(x), [start and swap(start) for start in (h, c)[: 1 + (kind == "LSTM")]]
    steps, zero = fixed(x.shape[0], "the number of steps"), g.constant(0, x.dtype)
    require(0 < steps <= _MOST_STEPS, f"it has {steps} steps, and from 1 to {_MOST_STEPS} can be unrolled")
    if lengths and (known := g.known(lengths)) is not None and (known == steps).all():
        lengths = None

    def item(value: Value, position: int) -> Value:
        return indexing.gather(g, value, g.constant(position, "int64"), 0)

    sequences, finals = [], []
    for d, order in enumerate(orders[direction]):
        input_bias, bias = movement.split(g, item(b, d), 0, [w.shape[1]] * 2) if b else (None, None)
        option = ("relu" if is_relu else "tanh") if kind == "RNN" else linear_before_reset
        cell = _Cell(g, item(r, d), bias, peepholes and item(peepholes, d), option)
        projected, outputs = _dense(g, x, item(w, d), input_bias), {}
        state = [
            item(start, d) if start else movement.full(g, (x.shape[1], cell.width), zero) for start in starts
        ]
        for t in range(steps)[::order]:
            new = step(cell, cell.gates(item(projected, t)), *state)
            outputs[t] = new[0]
            if lengths:
                live = elementwise.apply(g, "gt", movement.along(g, lengths, 0, 2), t)
                outputs[t] = elementwise.select(g, live, new[0], 0)
                new = [elementwise.select(g, live, *pair) for pair in zip(new, state, strict=True)]
            state = new
        sequences.append(movement.stack(g, [outputs[t] for t in range(steps)], 0))
        finals.append(state)
    y = movement.transpose(g, movement.stack(g, sequences, 1), (2, 0, 1, 3) if layout else range(4))
    return [y, *(swap(movement.stack(g, states, 0)) for states in zip(*finals, strict=True))]


CONVERTERS |= {kind: partial(_layer, kind) for kind in _KINDS}
