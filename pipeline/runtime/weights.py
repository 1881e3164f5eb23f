"""A network's weights as one block of bytes, and the file that holds them beside an exported library.

The file is a header of 64 bytes, followed by the block. The header has a digest of the block, and the library
has a copy of the header, so a file from another export is refused without being read. The block is mapped, so
processes share it. codegen/native/c/weights.c does the same for C programs.
"""

import ctypes
import hashlib
import mmap
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline.runtime.errors import LoadError
from pipeline.runtime.ndarray import aligned_empty
from pipeline.runtime.plan import Plan

SUFFIX = ".weights"
_HEADER_BYTES = 64


class Weights:
    """A network's weights as one block of bytes, aligned to a cache line and fixed once it is in use."""

    def __init__(self, block: HostArray[np.uint8]) -> None:
        self.block = block
        self._as_parameter_ = ctypes.c_void_p(block.ctypes.data)

    @staticmethod
    def zeros(nbytes: int) -> "Weights":
        block = aligned_empty((nbytes,), np.dtype(np.uint8))
        block.fill(0)  # Packing leaves gaps, and an exported file must not show what the memory held before.
        return Weights(block)

    def header(self) -> str:
        digest = hashlib.sha256(self.block.data).hexdigest()
        return f"Tilewright weights {digest}"[: _HEADER_BYTES - 1] + "\n"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.block,)


def _restore(block: HostArray[np.uint8]) -> Weights:
    weights = Weights(aligned_empty(block.shape, block.dtype))
    weights.block[...] = block
    return weights


def map_weights(plan: Plan, library: Path) -> Weights:
    """Memory-map the weights file of an exported `library`. It lies beside the library or a link to it."""
    if not plan.weights_file:
        return Weights.zeros(0)
    path = library.with_name(plan.weights_file)
    if library.is_symlink() and not path.exists():
        path = library.resolve().with_name(plan.weights_file)
    try:
        with path.open("rb") as file:
            if file.read(_HEADER_BYTES) != plan.weights_header.encode():
                raise LoadError(f"{path} is not the weights file that was exported with {library}.")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise LoadError(
            f"Cannot read {path}, which holds the weights of {library}: {error.strerror}. "
            "Keep the two files in one folder."
        ) from None
    if len(mapping) != _HEADER_BYTES + plan.weights_bytes:
        raise LoadError(f"The weights file {path} is truncated or damaged. Export or copy it again.")
    return Weights(np.frombuffer(mapping, np.uint8, offset=_HEADER_BYTES))
