"""Loads exported libraries, and finds the kernels that are linked into the process."""

import _ctypes
import contextlib
import ctypes
import io
import json
import os
import struct
import tarfile
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.runtime.errors import LinkError, LoadError, UnknownNameError
from pipeline.runtime.export import ARCHIVED_OBJECT, PREFIX
from pipeline.runtime.function import KernelFunction
from pipeline.runtime.launcher import GpuKernel
from pipeline.runtime.linker import link_shared
from pipeline.runtime.module import Module
from pipeline.runtime.native import NativeKernel, NativeRuntime
from pipeline.runtime.program import Program, check_format

_MANIFEST = f"{PREFIX}manifest"
_ELF = struct.Struct("<4s36xQ10xHH")  # magic, and the offset, entry size and length of the section table


def load_module(path: str | os.PathLike[str]) -> Module:
    """Loads an exported `.so`, or with a linker a `.o` or `.tar`. Loading runs the file's code."""
    path = Path(path)
    library = _open(path)
    manifest = _read_json(library, _MANIFEST)
    check_format(manifest, str(path))
    support = None
    modules = []
    for symbol in manifest["symbols"]:
        program = _program(library, symbol, str(path))
        if program.cpu and support is None:
            support = _support(library, symbol)
            support.share_pool()
        modules.append(_module(program, library, symbol, support))
    for module, imports in zip(modules, manifest["imports"], strict=True):
        for position in imports:
            module.import_module(modules[position])
    return modules[0]


class SystemLibrary:
    """The exported kernels that are linked into this program, or into a library that it has loaded."""

    type_key = "system"

    def get_function(self, name: str, query_imports: bool = False) -> KernelFunction:
        symbol = f"{PREFIX}{name}"
        for library in _loaded_libraries():
            if library.address(f"{symbol}_description"):
                program = _program(library, symbol, f"The linked '{name}'")
                support = _support(library, symbol) if program.cpu else None
                return _module(program, library, symbol, support).entry_func
        raise UnknownNameError(f"No kernel '{name}' is linked into this process.")

    def __getitem__(self, name: str) -> KernelFunction:
        return self.get_function(name)


def system_lib() -> SystemLibrary:
    return SystemLibrary()


class _Library:
    """A handle of dlopen's, closed when this value dies. A plain CDLL is never closed."""

    def __init__(self, path: str | None, mode: int = os.RTLD_LOCAL) -> None:
        self._symbols = ctypes.CDLL(path, mode)
        weakref.finalize(self, _ctypes.dlclose, self._symbols._handle).atexit = False

    def address(self, symbol: str) -> int | None:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._symbols, symbol))
        except ValueError:
            return None


def _open(path: Path) -> _Library:
    """Opens a private copy, since the system would answer a path that it knows with the old code."""
    code = _read_code(path)
    with tempfile.TemporaryDirectory() as folder:
        shared, unlinked = Path(folder, "library.so"), Path(folder, ARCHIVED_OBJECT)
        try:
            if path.suffix in (".o", ".tar"):
                unlinked.write_bytes(code)
                link_shared(str(shared), [str(unlinked)])
            else:
                shared.write_bytes(code)
            return _Library(str(shared))
        except LinkError as error:
            raise LinkError(f"Cannot load {path}. {error}") from None
        except OSError as error:
            reason = str(error).replace(f"{shared}: ", "")
            raise LoadError(f"Cannot load {path}, which may be for another processor: {reason}.") from None


def _read_code(path: Path) -> bytes:
    """An archive is read in memory: nothing in it is ever unpacked under a name of its own choosing."""
    try:
        code = path.read_bytes()
        if path.suffix == ".tar":
            with tarfile.open(fileobj=io.BytesIO(code)) as archive:
                members = [m for m in archive if m.isfile() and Path(m.name) == Path(ARCHIVED_OBJECT)]
                member = archive.extractfile(members[0]) if members else None
                code = member.read() if member else b""
    except OSError as error:
        raise LoadError(f"Cannot read {path}: {error.strerror}.") from None
    except (tarfile.TarError, EOFError):
        raise LoadError(f"{path} is damaged, or is no tar archive.") from None
    if _MANIFEST.encode() not in code:
        raise LoadError(f"{path} is not a library that Tilewright exported.")
    magic, table, entry_bytes, entries = _ELF.unpack_from(code.ljust(_ELF.size))
    if magic == b"\x7fELF" and table + entry_bytes * entries > len(code):  # dlopen would crash on it
        raise LoadError(f"{path} is cut short. Export or copy it again.")
    return code


def _loaded_libraries() -> Iterator[_Library]:
    """The program with its global libraries, then on Linux each library that was loaded privately."""
    yield _Library(None)
    with contextlib.suppress(FileNotFoundError):
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
        paths = (line[line.index("/") :] for line in lines if " r-xp " in line and "/" in line)
        for path in dict.fromkeys(paths):
            with contextlib.suppress(OSError):  # deleted since, or no library
                yield _Library(path, os.RTLD_NOLOAD)


def _address(library: _Library, symbol: str) -> int:
    if address := library.address(symbol):
        return address
    raise LoadError(f"The library does not export the symbol {symbol}. Link it without hiding symbols.")


def _read_json(library: _Library, symbol: str) -> Any:
    return json.loads(ctypes.string_at(_address(library, symbol)))


def _program(library: _Library, symbol: str, where: str) -> Program:
    return Program.from_json(_read_json(library, f"{symbol}_description"), where)


def _support(library: _Library, symbol: str) -> NativeRuntime:
    """A kernel's description starts with the address of its support table."""
    return NativeRuntime(ctypes.c_uint64.from_address(_address(library, f"{symbol}_kernel")).value, library)


def _module(program: Program, library: _Library, symbol: str, support: NativeRuntime | None) -> Module:
    if program.cpu and support:
        return Module(program, NativeKernel(program, _address(library, f"{symbol}_kernel"), support))
    return Module(program, GpuKernel(program))
