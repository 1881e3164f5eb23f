"""Maximum and average pooling, in one to three dimensions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.models.layers.text import Definition, Shape, Values, define, load, reduction, stage
from pipeline.models.layers.window import (
    WindowAxis,
    image,
    image_order,
    names_of,
    read_slides,
    slide_parameters,
)


@dataclass(frozen=True)
class Pool:
    """With `ceil`, a last window may overhang. With `count_pad`, averages count padding, but no overhang."""

    batch: int
    channels: int
    slides: tuple[WindowAxis, ...]
    average: bool
    ceil: bool = False
    count_pad: bool = False
    channels_last: bool = True

    @classmethod
    def guesses(cls, values: Values, inputs: int) -> Iterator["Pool"]:
        for flags in itertools.product((False, True), repeat=4):
            yield cls(values["N"], values["C"], read_slides(values), *flags)

    @property
    def name(self) -> str:
        return f"{'global_' * self.whole}{'avg' if self.average else 'max'}_pool{len(self.slides)}d"

    @property
    def whole(self) -> bool:
        """Whether the one window is the image."""
        return all(slide.kernel == slide.size and not slide.padded for slide in self.slides)

    @property
    def lengths(self) -> Shape:
        return tuple(slide.length + self._overhangs(slide) for slide in self.slides)

    @property
    def shapes(self) -> list[Shape]:
        """Of the input and the output, in ONNX's layout."""
        sizes = [slide.size for slide in self.slides]
        return [(self.batch, self.channels, *spatial) for spatial in (sizes, self.lengths)]

    @property
    def orders(self) -> dict[int, tuple[int, ...]]:
        """By argument, the transposition from ONNX's layout to the kernel's."""
        return dict.fromkeys((0, 1), image_order(self.channels_last, len(self.slides)))

    def definition(self) -> Definition:
        last, names = self.channels_last, names_of(self.slides)
        lines, inside, counted = [], [], []
        for a, slide in zip(names, self.slides, strict=True):
            overhangs = self._overhangs(slide)
            lines.append(f"{a.length} = ({a.padded_size} - {a.span}) // {a.stride} + {1 + overhangs}")
            inside += [a.inside(a.position)] * (slide.padded or overhangs)
            counted += [f"{a.position} < {a.padded_size}"] * overhangs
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
            {"N": self.batch, "C": self.channels} | slide_parameters(self.slides),
            {"X": image(last, "N", "C", [a.size for a in names])},
            [*lines, stage("Y", image(last, ("n", "N"), ("c", "C"), outs), body)],
        )

    def _overhangs(self, slide: WindowAxis) -> bool:
        """Whether there is one more window than fits. One that would start in the padding is left out."""
        spare = (slide.size + slide.before + slide.after - slide.span) % slide.stride
        return self.ceil and spare > 0 and slide.length * slide.stride < slide.size + slide.before
