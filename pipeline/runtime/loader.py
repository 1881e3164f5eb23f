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
from pipeline.runtime.gpu_network import GpuRunner
from pipeline.runtime.launcher import GpuKernel
from pipeline.runtime.linker import link_in_memory
from pipeline.runtime.module import Module
from pipeline.runtime.native import SET_NUM_THREADS, NativeKernel, NativeRuntime
from pipeline.runtime.network import CpuRunner, Network
from pipeline.runtime.program import Program, check_format
from pipeline.runtime.weights import map_weights

_MANIFEST = f"{PREFIX}manifest"
_MESSAGE_BYTES = 256  # TILEWRIGHT_MESSAGE_BYTES in header.h
# From an ELF header: the magic number, and the offset, entry size and entry count of the section table.
_ELF = struct.Struct("<4s36xQ10xHH")


def load_module(path: str | os.PathLike[str]) -> Module:
    """Load an exported `.so`, `.o` or `.tar`. The last two need a linker. Loading runs the file's code."""
    path = Path(path)
    library = _PrivateLibrary(_read_shared_library(path), path)
    manifest = _read_json(library, _MANIFEST)
    check_format(manifest, str(path))
    modules: list[Module] = []
    for symbol in manifest["symbols"]:
        program = _read_program(library, symbol, str(path))
        native = _LoadedKernel(program, library, symbol) if program.cpu else None
        if program.network:
            weights = map_weights(program.network, path)
            runner = CpuRunner(native, weights) if native else GpuRunner(program, weights)
            modules.append(Network(program, runner, None, weights))
        else:
            modules.append(Module(program, native or GpuKernel(program)))
    for module, imports in zip(modules, manifest["imports"], strict=True):
        for position in imports:
            module.import_module(modules[position])
    return modules[0]


class SystemLibrary:
    """The exported kernels that are linked into this program, or into a library that it has loaded."""

    type_key = "system"

    def get_function(self, name: str, query_imports: bool = False) -> KernelFunction:
        symbol = f"{PREFIX}{name}"
        program = _read_program(_find_linked(symbol), symbol, f"The linked '{name}'")
        if program.network and not program.cpu:
            raise LoadError(f"The linked '{name}' is a network for a GPU. Open its library with load_module.")
        return KernelFunction(program, _LinkedKernel(program, symbol) if program.cpu else GpuKernel(program))

    def __getitem__(self, name: str) -> KernelFunction:
        return self.get_function(name)


def system_lib() -> SystemLibrary:
    return SystemLibrary()


class _Library:
    """A dlopen handle that is closed when this object is freed. A plain ctypes.CDLL is never closed."""

    def __init__(self, path: str | None, mode: int = os.RTLD_LOCAL) -> None:
        self._symbols = ctypes.CDLL(path, mode)
        weakref.finalize(self, _ctypes.dlclose, self._symbols._handle).atexit = False

    def address(self, symbol: str) -> int | None:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._symbols, symbol))
        except ValueError:
            return None


class _PrivateLibrary(_Library):
    """A shared library that is loaded from bytes in memory. `path` is used only in messages.

    The bytes are loaded from a new temporary file, because dlopen returns the old code for a path that it has
    already opened. They are kept for pickling, because the original file may change or be deleted.
    """

    def __init__(self, code: bytes, path: Path) -> None:
        self._code, self._path = code, path
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "library.so")
            try:
                copy.write_bytes(code)
                super().__init__(str(copy))
            except OSError as error:
                reason = str(error).replace(f"{copy}: ", "")
                raise LoadError(
                    f"Cannot load {path}, which may be for another processor: {reason}."
                ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _PrivateLibrary, (self._code, self._path)


def _read_shared_library(path: Path) -> bytes:
    """Return the exported file as a shared library. An object file or an archive is linked first."""
    code = _read_code(path)
    if path.suffix not in (".o", ".tar"):
        return code
    try:
        return link_in_memory(code)
    except (LinkError, OSError) as error:
        raise LinkError(f"Cannot load {path}. {error}") from None


def _read_code(path: Path) -> bytes:
    """Return the file's machine code. An archive is read in memory, so its members' paths are never used."""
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
        raise LoadError(f"{path} is damaged, or is not a tar archive.") from None
    if _MANIFEST.encode() not in code:
        raise LoadError(f"{path} is not a library that Tilewright exported.")
    magic, table, entry_bytes, entries = _ELF.unpack_from(code.ljust(_ELF.size))
    if magic == b"\x7fELF" and table + entry_bytes * entries > len(code):  # dlopen would crash.
        raise LoadError(f"{path} is truncated. Export or copy it again.")
    return code


def _find_linked(symbol: str) -> _Library:
    for library in _loaded_libraries():
        if library.address(f"{symbol}_description"):
            return library
    raise UnknownNameError(f"No kernel '{symbol.removeprefix(PREFIX)}' is linked into this process.")


def _loaded_libraries() -> Iterator[_Library]:
    """Yield a handle for this process's global symbols, and then, on Linux, one for each loaded library."""
    yield _Library(None)
    with contextlib.suppress(FileNotFoundError):
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
        paths = (line[line.index("/") :] for line in lines if " r-xp " in line and "/" in line)
        for path in dict.fromkeys(paths):
            with contextlib.suppress(OSError):  # The file has been deleted, or is not a library.
                yield _Library(path, os.RTLD_NOLOAD)


def _address(library: _Library, symbol: str) -> int:
    if address := library.address(symbol):
        return address
    raise LoadError(f"The library does not export the symbol {symbol}. Link it without hiding symbols.")


def _read_json(library: _Library, symbol: str) -> Any:
    return json.loads(ctypes.string_at(_address(library, symbol)))


def _read_program(library: _Library, symbol: str, where: str) -> Program:
    return Program.from_json(_read_json(library, f"{symbol}_description"), where)


def _kernel_record(library: _Library, symbol: str) -> tuple[int, NativeRuntime]:
    """Return the address of an exported kernel's C `Kernel` struct, and the native runtime that it uses."""
    address = _address(library, f"{symbol}_kernel")
    table = ctypes.c_uint64.from_address(address).value
    return address, NativeRuntime(table, library, library.address(SET_NUM_THREADS))


class _LoadedKernel(NativeKernel):
    """A CPU kernel in a library that `load_module` opened. It is pickled with the whole library."""

    def __init__(self, program: Program, library: _PrivateLibrary, symbol: str) -> None:
        address, runtime = _kernel_record(library, symbol)
        runtime.share_pool()
        super().__init__(program, address, runtime)
        self._library, self._symbol = library, symbol

    def __reduce__(self) -> tuple[Any, ...]:
        return _LoadedKernel, (self._program, self._library, self._symbol)


class _LinkedKernel(NativeKernel):
    """A CPU kernel that `system_lib` found. It is pickled by name, so the receiver must link it too."""

    def __init__(self, program: Program, symbol: str) -> None:
        super().__init__(program, *_kernel_record(_find_linked(symbol), symbol))
        self._symbol = symbol
        message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        if program.network and self._runtime.table.map_weights(self._address, None, message):
            raise LoadError(f"The linked '{program.name}' {message.value.decode(errors='replace')}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_linked, (self._program, self._symbol)


def _restore_linked(program: Program, symbol: str) -> _LinkedKernel:
    if _read_program(_find_linked(symbol), symbol, f"The linked '{program.name}'") != program:
        raise LoadError(f"The '{program.name}' that is linked into this process is not the pickled kernel.")
    return _LinkedKernel(program, symbol)
