"""The libraries. Each module has `forms(problem)`: its ways of doing the work, each yet to be set up."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from pipeline.bench.counterparts import Array, Call
from pipeline.runtime.ndarray import aligned_empty


@dataclass(frozen=True)
class PeerLibrary:
    name: str
    module: str  # of this package
    needs: tuple[str, ...]  # the first is the library itself

    @property
    def installed(self) -> bool:
        return all(map(find_spec, self.needs))

    @property
    def version(self) -> str:
        try:
            return metadata.version(self.needs[0])
        except metadata.PackageNotFoundError:  # it came under another name, as onnxruntime-gpu does
            return "of unknown version"


NUMPY = PeerLibrary("NumPy", "with_numpy", ("numpy",))
LIBRARIES = (
    NUMPY,
    PeerLibrary("PyTorch", "with_torch", ("torch",)),
    PeerLibrary("ONNX Runtime", "with_onnxruntime", ("onnxruntime", "onnx")),
)


@dataclass(frozen=True)
class Problem:
    """The arrays are in the call's layout. A form may prepare the `constant` inputs before it is timed."""

    call: Call
    inputs: list[Array]
    expected: Array
    constant: tuple[bool, ...]
    threads: int

    @property
    def weights_constant(self) -> bool:
        return len(self.constant) > 1 and all(self.constant[1:])


@dataclass(frozen=True)
class Form:
    """`run` is what is timed. `result` runs once and gives the output."""

    run: Callable[[], object]
    result: Callable[[], Array]


Forms = dict[str, Callable[[], Form]]


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as our own kernel's arguments do."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
