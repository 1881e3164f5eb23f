"""What convolutions and poolings share: a window that slides along up to three axes of an image."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TypeVar

from pipeline.models.layers.text import Values

T = TypeVar("T")

MAX_RANK = 3


@dataclass(frozen=True)
class WindowAxis:
    """One spatial axis. `before` and `after` pad the input, or crop a transposed convolution's output."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def length(self) -> int:
        """Of the output: the number of whole windows."""
        return (self.size + self.before + self.after - self.span) // self.stride + 1


@dataclass(frozen=True)
class AxisNames:
    """What a definition calls one spatial axis. In lower case, the first three are indices."""

    size: str
    kernel: str
    length: str

    @property
    def pixel(self) -> str:
        return self.size.lower()

    @property
    def tap(self) -> str:
        return self.kernel.lower()

    @property
    def out(self) -> str:
        return self.length.lower()

    @property
    def stride(self) -> str:
        return f"stride_{self.pixel}"

    @property
    def dilation(self) -> str:
        return f"dilation_{self.pixel}"

    @property
    def before(self) -> str:
        return f"pad_{self.pixel}"

    @property
    def after(self) -> str:
        return f"pad_{self.pixel}_end"

    @property
    def keys(self) -> tuple[str, ...]:
        """The parameters that hold a `WindowAxis`, in the order of its fields."""
        return self.size, self.kernel, self.stride, self.dilation, self.before, self.after

    @property
    def span(self) -> str:
        return f"({self.dilation}*({self.kernel} - 1) + 1)"

    @property
    def padded_size(self) -> str:
        return f"{self.size} + {self.before} + {self.after}"

    @property
    def position(self) -> str:
        """Of a tap in the padded input."""
        return f"{self.out}*{self.stride} + {self.tap}*{self.dilation}"

    def inside(self, position: str) -> str:
        return f"{self.before} <= {position} < {self.size} + {self.before}"


_NAMES = AxisNames("D", "T", "O"), AxisNames("H", "R", "P"), AxisNames("W", "S", "Q")


def names_of(slides: Sequence[WindowAxis]) -> tuple[AxisNames, ...]:
    return _NAMES[-len(slides) :]


def slide_parameters(slides: Sequence[WindowAxis]) -> dict[str, int]:
    pairs = zip(names_of(slides), slides, strict=True)
    return {
        key: value for names, slide in pairs for key, value in zip(names.keys, astuple(slide), strict=True)
    }


def read_slides(values: Values) -> tuple[WindowAxis, ...]:
    """The reverse of `slide_parameters`. Raises KeyError if there are none."""
    present = [names for names in _NAMES if names.stride in values] or _NAMES
    return tuple(WindowAxis(*(values[key] for key in names.keys)) for names in present)


def image(channels_last: bool, batch: T, channel: T, spatial: Sequence[T]) -> tuple[T, ...]:
    """An image's extents, indices or axis numbers in the order of its layout."""
    return (batch, *spatial, channel) if channels_last else (batch, channel, *spatial)


def image_order(channels_last: bool, rank: int) -> tuple[int, ...]:
    """The transposition from ONNX's layout to this one."""
    return image(channels_last, 0, 1, range(2, rank + 2))
