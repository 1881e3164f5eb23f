"""Convolutions and transposed convolutions, in one to three dimensions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from pipeline.models.layers.activation import Activation, name_with, output_stages, possible_activations
from pipeline.models.layers.text import Definition, Shape, Values, define, load, reduction, stage
from pipeline.models.layers.window import (
    WindowAxis,
    image,
    image_order,
    names_of,
    read_window,
    window_parameters,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Conv:
    """A convolution layer: `activation(conv(X, F) * Scale + Bias)`. Scale and Bias are optional arguments."""

    batch: int
    channels: int
    filters: int
    window: tuple[WindowAxis, ...]
    groups: int = 1
    transposed: bool = False
    scale: bool = False
    bias: bool = False
    activation: Activation | None = None
    channels_last: bool = True

    required_parameters: ClassVar = ("N", "C", "K", "groups")

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["Conv"]:
        if not (window := read_window(values)):
            return
        sizes = values["N"], values["C"], values["K"], window, values["groups"]
        choices = itertools.product((True, False), (False, True), possible_activations(values))
        for channels_last, transposed, activation in choices:
            yield cls(*sizes, transposed, inputs > 3, inputs > 2, activation, channels_last)

    @property
    def name(self) -> str:
        kind = "transposed_conv" if self.transposed else "depthwise_conv" if self._depthwise else "conv"
        return name_with(f"{kind}{len(self.window)}d", self.bias, self.activation)

    @property
    def lengths(self) -> Shape:
        if self.transposed:
            return tuple((s.size - 1) * s.stride + s.span - s.before - s.after for s in self.window)
        return tuple(axis.length for axis in self.window)

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of the inputs and then the output, in ONNX's layout."""
        whole, grouped = (self.channels, self.filters) if self.transposed else (self.filters, self.channels)
        return [
            (self.batch, self.channels, *(axis.size for axis in self.window)),
            (whole, grouped // self.groups, *(axis.kernel for axis in self.window)),
            *[(self.filters,) for used in (self.scale, self.bias) if used],
            (self.batch, self.filters, *self.lengths),
        ]

    @property
    def orders(self) -> dict[int, tuple[int, ...]]:
        """The axis permutation from ONNX's layout to the kernel's, by argument position."""
        rank = len(self.window)
        pixels, (c, k) = image_order(self.channels_last, rank), (0, 1) if self.transposed else (1, 0)
        return {0: pixels, 1: self._filter(c, k, range(2, rank + 2)), len(self.shapes) - 1: pixels}

    def definition(self) -> Definition:
        names = names_of(self.window)
        shape: dict[str, float] = {"N": self.batch, "C": self.channels, "K": self.filters}
        shape |= {"groups": self.groups} | window_parameters(self.window)
        shape |= self.activation.parameters if self.activation else {}
        channels = ("C", "K // groups") if self.transposed else ("C // groups", "K")
        inputs = {
            "X": self._image("N", "C", [axis.size for axis in names]),
            "F": self._filter(*channels, [axis.kernel for axis in names]),
        }
        lines, body = self._transposed() if self.transposed else self._forward()
        for wanted, tensor, sign in ((self.scale, "Scale", "*"), (self.bias, "Bias", "+")):
            if wanted:
                inputs[tensor], body = ("K",), f"{body} {sign} {tensor}[k]"
        axes = self._image(("n", "N"), ("k", "K"), [(axis.out, axis.length) for axis in names])
        lines = ["Cg = C // groups", "Kg = K // groups", *lines, *output_stages(axes, body, self.activation)]
        layout = "last" if self.channels_last else "first"
        return define(f"{self.name}, channels {layout}.", shape, inputs, lines)

    @property
    def _depthwise(self) -> bool:
        return self.groups == self.channels == self.filters > 1

    @property
    def _channel(self) -> str:
        """The index of the input channel for output channel `k` and reduction index `c`."""
        return "c" if self.groups == 1 else "k" if self._depthwise else "k // Kg * Cg + c"

    def _image(self, batch: T, channel: T, spatial: Sequence[T]) -> tuple[T, ...]:
        return image(self.channels_last, batch, channel, spatial)

    def _filter(self, channel: T, filter_: T, taps: Sequence[T]) -> tuple[T, ...]:
        if self.channels_last:
            return (*taps, channel, filter_)
        return (channel, filter_, *taps) if self.transposed else (filter_, channel, *taps)

    def _sum(self, pixel: str, channel: str, filter_: str, guards: Sequence[str] = ()) -> str:
        """Return the formula of the convolution's sum. `pixel` is the text of the load from the image."""
        names = names_of(self.window)
        taps, channels = [(a.tap, a.kernel) for a in names], [] if self._depthwise else [("c", "Cg")]
        weight = load("F", self._filter(channel, filter_, [a.tap for a in names]))
        axes = taps + channels if self.channels_last else channels + taps
        return reduction("sum", f"{pixel} * {weight}", axes, guards)

    def _forward(self) -> tuple[list[str], str]:
        """Generate an ordinary convolution's text: the statements for extents and padding, and the sum."""
        names, source = names_of(self.window), "X"
        lines = [f"{a.length} = ({a.padded_size} - {a.span}) // {a.stride} + 1" for a in names]
        if any(axis.padded for axis in self.window):
            source = "Padded"
            inner = load("X", self._image("n", "c", [f"{a.pixel} - {a.before}" for a in names]))
            inside = " and ".join(a.inside(a.pixel) for a in names)
            axes = self._image(("n", "N"), ("c", "C"), [(a.pixel, a.padded_size) for a in names])
            lines.append(stage(source, axes, f"(\n    {inner}\n    if {inside} else 0)"))
        pixel = load(source, self._image("n", self._channel, [a.position for a in names]))
        return lines, self._sum(pixel, "0" if self._depthwise else "c", "k")

    def _transposed(self) -> tuple[list[str], str]:
        """Generate a transposed convolution's text: the statements for its extents, and the sum.

        Guards in the sum skip the filter taps that fall between input pixels.
        """
        lines, pixels, guards = [], [], []
        for a in names_of(self.window):
            position = f"{a.out} + {a.before} - {a.tap}*{a.dilation}"
            lines.append(f"{a.length} = ({a.size} - 1)*{a.stride} + {a.span} - {a.before} - {a.after}")
            pixels.append(f"({position}) // {a.stride}")
            guards.append(f"({position}) % {a.stride} == 0 and 0 <= {position} < {a.size}*{a.stride}")
        in_group = "k" if self.groups == 1 else "0" if self._depthwise else "k % Kg"
        pixel = load("X", self._image("n", self._channel, pixels))
        return lines, self._sum(pixel, self._channel, in_group, guards)
