"""The sliding window of a convolution or a pooling, over up to three spatial axes."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TypeVar

from pipeline.models.layers.text import Values

T = TypeVar("T")

MAX_RANK = 3


@dataclass(frozen=True)
class WindowAxis:
    """The geometry of a convolution's or a pooling's window along one spatial axis.

    `before` and `after` pad the input, or crop a transposed convolution's output.
    """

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
        """The length of the output, which is the number of whole windows."""
        return (self.size + self.before + self.after - self.span) // self.stride + 1


@dataclass(frozen=True)
class AxisNames:
    """The names of one spatial axis's shape parameters in a generated operator, such as its input size.

    Their lower-case forms name the indices.
    """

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
        """The names of the shape parameters for this axis, in the order of `WindowAxis`'s fields."""
        return self.size, self.kernel, self.stride, self.dilation, self.before, self.after

    @property
    def span(self) -> str:
        return f"({self.dilation}*({self.kernel} - 1) + 1)"

    @property
    def padded_size(self) -> str:
        return f"{self.size} + {self.before} + {self.after}"

    @property
    def position(self) -> str:
        """The text of the index into the padded input: output index * stride + tap * dilation."""
        return f"{self.out}*{self.stride} + {self.tap}*{self.dilation}"

    def inside(self, position: str) -> str:
        return f"{self.before} <= {position} < {self.size} + {self.before}"


_NAMES = AxisNames("D", "T", "O"), AxisNames("H", "R", "P"), AxisNames("W", "S", "Q")


def names_of(window: Sequence[WindowAxis]) -> tuple[AxisNames, ...]:
    return _NAMES[-len(window) :]


def window_parameters(window: Sequence[WindowAxis]) -> dict[str, int]:
    pairs = zip(names_of(window), window, strict=True)
    return {key: value for names, axis in pairs for key, value in zip(names.keys, astuple(axis), strict=True)}


def read_window(values: Values) -> tuple[WindowAxis, ...]:
    """Read a convolution's or a pooling's window from an operator's shape parameters, or return ()."""
    present = [names for names in _NAMES if names.stride in values]
    if not all(key in values for names in present for key in names.keys):
        return ()
    return tuple(WindowAxis(*(values[key] for key in names.keys)) for names in present)


def image(channels_last: bool, batch: T, channel: T, spatial: Sequence[T]) -> tuple[T, ...]:
    """Order an image's batch, channel and spatial items as NHWC if `channels_last`, and else as NCHW."""
    return (batch, *spatial, channel) if channels_last else (batch, channel, *spatial)


def image_order(channels_last: bool, rank: int) -> tuple[int, ...]:
    """Return the permutation from NCHW to NHWC, or the identity. `rank` counts the spatial axes."""
    return image(channels_last, 0, 1, range(2, rank + 2))
