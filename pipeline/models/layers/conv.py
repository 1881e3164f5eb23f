"""Convolutions and transposed convolutions, in one to three dimensions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pipeline.models.layers.activation import Activation, name_with, output_stages, possible_activations
from pipeline.models.layers.text import Definition, Shape, Values, define, load, reduction, stage
from pipeline.models.layers.window import (
    WindowAxis,
    image,
    image_order,
    names_of,
    read_slides,
    slide_parameters,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Conv:
    """The arguments are X, F, then Scale and Bias where they are used: `activation(conv * Scale + Bias)`."""

    batch: int
    channels: int
    filters: int
    slides: tuple[WindowAxis, ...]
    groups: int = 1
    transposed: bool = False
    scale: bool = False
    bias: bool = False
    activation: Activation | None = None
    channels_last: bool = True

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["Conv"]:
        sizes = values["N"], values["C"], values["K"], read_slides(values), values["groups"]
        choices = itertools.product((True, False), (False, True), possible_activations(values))
        for channels_last, transposed, activation in choices:
            yield cls(*sizes, transposed, inputs > 3, inputs > 2, activation, channels_last)

    @property
    def name(self) -> str:
        kind = "transposed_conv" if self.transposed else "depthwise_conv" if self._depthwise else "conv"
        return name_with(f"{kind}{len(self.slides)}d", self.bias, self.activation)

    @property
    def lengths(self) -> Shape:
        if self.transposed:
            return tuple((s.size - 1) * s.stride + s.span - s.before - s.after for s in self.slides)
        return tuple(slide.length for slide in self.slides)

    @property
    def shapes(self) -> list[Shape]:
        """Of the inputs and then the output, in ONNX's layout."""
        whole, grouped = (self.channels, self.filters) if self.transposed else (self.filters, self.channels)
        return [
            (self.batch, self.channels, *(slide.size for slide in self.slides)),
            (whole, grouped // self.groups, *(slide.kernel for slide in self.slides)),
            *[(self.filters,)] * (self.scale + self.bias),
            (self.batch, self.filters, *self.lengths),
        ]

    @property
    def orders(self) -> dict[int, tuple[int, ...]]:
        """By argument, the transposition from ONNX's layout to the kernel's."""
        rank = len(self.slides)
        pixels, (c, k) = image_order(self.channels_last, rank), (0, 1) if self.transposed else (1, 0)
        return {0: pixels, 1: self._filter(c, k, range(2, rank + 2)), len(self.shapes) - 1: pixels}

    def definition(self) -> Definition:
        names = names_of(self.slides)
        shape: dict[str, float] = {"N": self.batch, "C": self.channels, "K": self.filters}
        shape |= {"groups": self.groups} | slide_parameters(self.slides)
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
        """The input channel that meets output channel `k` in term `c`."""
        return "c" if self.groups == 1 else "k" if self._depthwise else "k // Kg * Cg + c"

    def _image(self, batch: T, channel: T, spatial: Sequence[T]) -> tuple[T, ...]:
        return image(self.channels_last, batch, channel, spatial)

    def _filter(self, channel: T, filter_: T, taps: Sequence[T]) -> tuple[T, ...]:
        if self.channels_last:
            return (*taps, channel, filter_)
        return (channel, filter_, *taps) if self.transposed else (filter_, channel, *taps)

    def _sum(self, pixel: str, channel: str, filter_: str, guards: Sequence[str] = ()) -> str:
        """Of the pixel times the weight at this channel and filter."""
        names = names_of(self.slides)
        taps, channels = [(a.tap, a.kernel) for a in names], [("c", "Cg")] * (not self._depthwise)
        weight = load("F", self._filter(channel, filter_, [a.tap for a in names]))
        axes = taps + channels if self.channels_last else channels + taps
        return reduction("sum", f"{pixel} * {weight}", axes, guards)

    def _forward(self) -> tuple[list[str], str]:
        """The statements before the output's, and the output's sum."""
        names, source = names_of(self.slides), "X"
        lines = [f"{a.length} = ({a.padded_size} - {a.span}) // {a.stride} + 1" for a in names]
        if any(slide.padded for slide in self.slides):
            source = "Padded"
            inner = load("X", self._image("n", "c", [f"{a.pixel} - {a.before}" for a in names]))
            inside = " and ".join(a.inside(a.pixel) for a in names)
            axes = self._image(("n", "N"), ("c", "C"), [(a.pixel, a.padded_size) for a in names])
            lines.append(stage(source, axes, f"(\n    {inner}\n    if {inside} else 0)"))
        pixel = load(source, self._image("n", self._channel, [a.position for a in names]))
        return lines, self._sum(pixel, "0" if self._depthwise else "c", "k")

    def _transposed(self) -> tuple[list[str], str]:
        """As `_forward`. A tap counts only where it meets a pixel."""
        lines, pixels, guards = [], [], []
        for a in names_of(self.slides):
            place = f"{a.out} + {a.before} - {a.tap}*{a.dilation}"
            lines.append(f"{a.length} = ({a.size} - 1)*{a.stride} + {a.span} - {a.before} - {a.after}")
            pixels.append(f"({place}) // {a.stride}")
            guards.append(f"({place}) % {a.stride} == 0 and 0 <= {place} < {a.size}*{a.stride}")
        in_group = "k" if self.groups == 1 else "0" if self._depthwise else "k % Kg"
        pixel = load("X", self._image("n", self._channel, pixels))
        return lines, self._sum(pixel, self._channel, in_group, guards)
