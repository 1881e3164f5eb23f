"""Maximum and average pooling, in one to three dimensions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pipeline.models.layers.text import Definition, Shape, Values, define, load, reduction, stage
from pipeline.models.layers.window import (
    WindowAxis,
    image,
    image_order,
    names_of,
    read_window,
    window_parameters,
)


@dataclass(frozen=True)
class Pool:
    """A pooling layer.

    With `ceil`, the last window may extend past the padded input. With `count_pad`, an average's divisor
    includes the padding, but not that overhang.
    """

    batch: int
    channels: int
    window: tuple[WindowAxis, ...]
    average: bool
    ceil: bool = False
    count_pad: bool = False
    channels_last: bool = True

    required_parameters: ClassVar = ("N", "C")

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["Pool"]:
        if window := read_window(values):
            for flags in itertools.product((False, True), repeat=4):
                yield cls(values["N"], values["C"], window, *flags)

    @property
    def name(self) -> str:
        scope = "global_" if self.is_global else ""
        return f"{scope}{'avg' if self.average else 'max'}_pool{len(self.window)}d"

    @property
    def is_global(self) -> bool:
        """Whether a single window covers the whole image."""
        return all(axis.kernel == axis.size and not axis.padded for axis in self.window)

    @property
    def lengths(self) -> Shape:
        return tuple(axis.length + 1 if self._overhangs(axis) else axis.length for axis in self.window)

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of the input and the output, in ONNX's layout."""
        sizes = [axis.size for axis in self.window]
        return [(self.batch, self.channels, *spatial) for spatial in (sizes, self.lengths)]

    @property
    def orders(self) -> dict[int, tuple[int, ...]]:
        """The axis permutation from ONNX's layout to the kernel's, by argument position."""
        return dict.fromkeys((0, 1), image_order(self.channels_last, len(self.window)))

    def definition(self) -> Definition:
        last, names = self.channels_last, names_of(self.window)
        lines, inside, counted = [], [], []
        for a, axis in zip(names, self.window, strict=True):
            overhangs = self._overhangs(axis)
            lines.append(f"{a.length} = ({a.padded_size} - {a.span}) // {a.stride} + {2 if overhangs else 1}")
            if axis.padded or overhangs:
                inside.append(a.inside(a.position))
            if overhangs:
                counted.append(f"{a.position} < {a.padded_size}")
        taps, outs = [(a.tap, a.kernel) for a in names], [(a.out, a.length) for a in names]
        pixel = load("X", image(last, "n", "c", [f"{a.position} - {a.before}" for a in names]))
        body = reduction("sum" if self.average else "max", pixel, taps, inside)
        if self.average and (guards := counted if self.count_pad else inside):
            lines.append(stage("Count", outs, reduction("sum", "1.0", taps, guards)))
            body += f" / {load('Count', (a.out for a in names))}"
        elif self.average:
            body += f" / ({'*'.join(a.kernel for a in names)})"
        return define(
            f"{self.name}, channels {'last' if last else 'first'}.",
            {"N": self.batch, "C": self.channels} | window_parameters(self.window),
            {"X": image(last, "N", "C", [a.size for a in names])},
            [*lines, stage("Y", image(last, ("n", "N"), ("c", "C"), outs), body)],
        )

    def _overhangs(self, axis: WindowAxis) -> bool:
        """Whether `ceil` adds a last, partial window. A window that would start in the padding is dropped."""
        spare = (axis.size + axis.before + axis.after - axis.span) % axis.stride
        return self.ceil and spare > 0 and axis.length * axis.stride < axis.size + axis.before
