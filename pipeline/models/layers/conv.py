"""Convolutions and transposed convolutions, in one to three dimensions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pipeline.models.layers.activation import Activation, name_with, output_stages, possible_activations
from pipeline.models.layers.text import Definition, Shape, Values, define, load, reduction, stage
from pipeline.models.layers.window import Slide, image, image_order, names_of, read_slides, slide_parameters

T = TypeVar("T")


@dataclass(frozen=True)
class Conv:
    """The arguments are X, F, then Scale and Bias where they are used: `activation(conv * Scale + Bias)`."""

    batch: int
    channels: int
    filters: int
    slides: tuple[Slide, ...]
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
        lines, body = self._phases() if self.transposed else self._windows()
        for wanted, tensor, sign in ((self.scale, "Scale", "*"), (self.bias, "Bias", "+")):
            if wanted:
                inputs[tensor], body = ("K",), f"{body} {sign} {tensor}[k]"
        axes = self._image(("n", "N"), ("k", "K"), [(axis.out, axis.length) for axis in names])
        lines = ["Cg = C // groups", "Kg = K // groups", *lines, *output_stages(axes, body, self.activation)]
        return define(
            f"{self.name}, channels {'last' if self.channels_last else 'first'}.", shape, inputs, lines
        )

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

    def _padded(self, extents: Sequence[str], offsets: Sequence[str]) -> str:
        names = names_of(self.slides)
        pixels = [f"{axis.pixel} - {offset}" for axis, offset in zip(names, offsets, strict=True)]
        inside = " and ".join(
            f"0 <= {pixel} < {axis.size}" for axis, pixel in zip(names, pixels, strict=True)
        )
        spatial = [(axis.pixel, extent) for axis, extent in zip(names, extents, strict=True)]
        body = f"(\n    {load('X', self._image('n', 'c', pixels))}\n    if {inside} else 0)"
        return stage("Padded", self._image(("n", "N"), ("c", "C"), spatial), body)

    def _sum(self, pixel: str, weight: str, taps: list[tuple[str, str]], guards: Sequence[str] = ()) -> str:
        channel = [("c", "Cg")] * (not self._depthwise)
        axes = taps + channel if self.channels_last else channel + taps
        return reduction("sum", f"{pixel} * {weight}", axes, guards)

    def _windows(self) -> tuple[list[str], str]:
        """The statements before the output's, and the output's sum."""
        names, source = names_of(self.slides), "X"
        lines = [f"{a.length} = ({a.padded_size} - {a.span}) // {a.stride} + 1" for a in names]
        if any(slide.padded for slide in self.slides):
            source = "Padded"
            lines.append(self._padded([axis.padded_size for axis in names], [axis.before for axis in names]))
        pixel = load(source, self._image("n", self._channel, [axis.position for axis in names]))
        weight = load("F", self._filter("0" if self._depthwise else "c", "k", [axis.tap for axis in names]))
        return lines, self._sum(pixel, weight, [(axis.tap, axis.kernel) for axis in names])

    def _phases(self) -> tuple[list[str], str]:
        """As `_windows`. Only every stride-th tap meets a pixel, so each phase is a dense sum."""
        names, lines, guards = names_of(self.slides), [], []
        for a, slide in zip(names, self.slides, strict=True):
            lines += [
                f"{a.length} = ({a.size} - 1)*{a.stride} + {a.span} - {a.before} - {a.after}",
                f"taps_{a.pixel} = ({a.span} + {a.stride} - 1) // {a.stride}",
                f"steps_{a.pixel} = ({a.length} + {a.before} - 1) // {a.stride} + 1",
            ]
            guards += [f"{a.tap}*{a.stride} + a{a.pixel} < {a.span}"] * bool(slide.span % slide.stride)
            guards += [f"({a.tap}*{a.stride} + a{a.pixel}) % {a.dilation} == 0"] * (slide.dilation > 1)
        halos = [f"(taps_{a.pixel} - 1)" for a in names]
        lines.append(self._padded([f"steps_{a.pixel} + taps_{a.pixel} - 1" for a in names], halos))
        pixels = [f"{a.pixel} - {a.tap} + taps_{a.pixel} - 1" for a in names]
        taps = [f"({a.tap}*{a.stride} + a{a.pixel}) // {a.dilation}" for a in names]
        in_group = "k" if self.groups == 1 else "0" if self._depthwise else "k % Kg"
        total = self._sum(
            load("Padded", self._image("n", self._channel, pixels)),
            load("F", self._filter(self._channel, in_group, taps)),
            [(a.tap, f"taps_{a.pixel}") for a in names],
            guards,
        )
        spatial = [(f"a{a.pixel}", a.stride) for a in names] + [(a.pixel, f"steps_{a.pixel}") for a in names]
        lines.append(stage("Phase", self._image(("n", "N"), ("k", "K"), spatial), total))
        places = [f"({a.out} + {a.before}) {sign} {a.stride}" for sign in ("%", "//") for a in names]
        return lines, load("Phase", self._image("n", "k", places))
