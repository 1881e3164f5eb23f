"""A cache of pickled values on disk, which any number of processes may share.

Each entry is one file that is replaced atomically and ends with a checksum, so a reader sees a whole entry or
none. Arrays are stored outside the pickle, and come back as read-only views of the mapped file. Every key
also covers the package's own files, so a change to the compiler never meets an entry from before it.

Entries hold machine code, so the folder must be as trusted as the installation itself.
"""

import contextlib
import hashlib
import importlib.metadata
import io
import logging
import mmap
import os
import pickle
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipeline.base.atomic import write_atomic
from pipeline.base.files import data_folder
from pipeline.base.integers import round_up

T = TypeVar("T")

_SUFFIX = ".entry"
_SOURCE_SUFFIXES = (".py", ".ll", ".yaml")
_ALIGNMENT = 64
_logger = logging.getLogger("pipeline")


@dataclass(frozen=True)
class Cache:
    """A cache of pickled values in `folder`, from which `trim` evicts the least recently used.

    A key may be any value whose `repr` is the same in every process. It must include everything that the
    cached value depends on.
    """

    folder: Path
    max_bytes: int

    def fetch(self, key: object, make: Callable[[], T]) -> T:
        """Return the value cached under `key`. On a miss, call `make` and cache its result."""
        value: T | None = self.get(key)
        if value is None:
            value = make()
            self.put(key, value)
            self.trim()
        return value

    def get(self, key: object) -> Any:
        """Return the value cached under `key`, or None if its file is missing or damaged."""
        path = self._path(key)
        try:
            with path.open("rb") as file:
                parts = _decode(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        except (OSError, ValueError, struct.error):
            return None
        with contextlib.suppress(OSError):  # A read-only cache still serves.
            path.touch()
        return pickle.loads(parts[0], buffers=parts[1:])

    def put(self, key: object, value: object) -> None:
        """Cache `value` under `key`. If the folder cannot be written, log one warning and continue."""
        buffers: list[pickle.PickleBuffer] = []
        text = io.BytesIO()
        _Pickler(text, protocol=5, buffer_callback=buffers.append).dump(value)
        parts = [text.getbuffer(), *(buffer.raw() for buffer in buffers)]
        if sum(map(len, parts)) > self.max_bytes:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(self._path(key), _encode(parts))
        except OSError as error:
            _log_unwritable(self.folder, error.strerror)

    def trim(self) -> None:
        """Delete the entries that were used longest ago, until the rest fit in `max_bytes`."""
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                entries.append((path.stat(), path))
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > self.max_bytes:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((_installation_digest(), key)).encode()).hexdigest()
        return self.folder / f"{digest[:40]}{_SUFFIX}"


def file_digest(path: str | os.PathLike[str]) -> str:
    """Return a digest of the file's contents, for use in a key."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Pickler(pickle.Pickler):
    """A pickler that stores all arrays out of band.

    NumPy alone does so only for dense arrays of its types.
    """

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return np.ndarray, (value.shape, value.dtype, pickle.PickleBuffer(data.data))


def _encode(parts: list[memoryview]) -> Iterator[bytes | memoryview]:
    """Yield a cache file's bytes: the part count, the parts' lengths, the aligned parts, and a checksum."""
    header = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    checksum = 0
    for part in (memoryview(header), *parts):
        for piece in (part, memoryview(bytes(-len(part) % _ALIGNMENT))):
            checksum = zlib.crc32(piece, checksum)
            yield piece
    yield struct.pack("<I", checksum)


def _decode(data: memoryview) -> list[memoryview]:
    if struct.pack("<I", zlib.crc32(data[:-4])) != data[-4:]:
        raise ValueError("The entry is damaged.")
    (count,) = struct.unpack_from("<Q", data)
    parts, start = [], round_up(8 * (count + 1), _ALIGNMENT)
    for length in struct.unpack_from(f"<{count}Q", data, 8):
        parts.append(data[start : start + length])
        start += round_up(length, _ALIGNMENT)
    return parts


@cache
def _installation_digest() -> str:
    versions = [sys.version, *map(importlib.metadata.version, ("llvmlite", "numpy"))]
    digest = hashlib.sha256(repr(versions).encode())
    for folder in (Path(__file__).parents[1], data_folder("instructions"), data_folder("conf")):
        for path in sorted(folder.rglob("[!.]*")):
            if path.suffix in _SOURCE_SUFFIXES:
                digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


@cache
def _log_unwritable(folder: Path, reason: str) -> None:
    _logger.warning("Cannot write to the cache in %s: %s. Set cache.dir to another folder.", folder, reason)
