"""Writes programs as one library: an object file, an archive or a shared library, with a C header."""

import io
import itertools
import json
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.base.atomic import write_atomic
from pipeline.runtime.errors import ExportError
from pipeline.runtime.header import format_header
from pipeline.runtime.linker import link_in_memory
from pipeline.runtime.program import Program, Toolchain
from pipeline.runtime.weights import SUFFIX, Weights

Linker = Callable[[str, list[str]], object]
PREFIX = "tilewright_"
SHARED_SUFFIXES = (".so", ".dylib")
ARCHIVED_OBJECT = "library.o"
_SYMBOL_SUFFIXES = ("", "_bind", "_bound", "_arrays", "_kernel", "_description")


class Library:
    """The compiled programs to export as one library file. `load_module` returns the first of them.

    `imports[n]` lists the positions of the programs that program `n` imports, and `weights[n]` is set if
    program `n` is a network.
    """

    def __init__(
        self,
        programs: Sequence[Program],
        imports: list[list[int]],
        weights: Sequence[Weights | None],
        path: Path,
    ) -> None:
        self._programs, self._imports, self._path = _by_symbol(programs), imports, path
        self._weights_files: dict[Path, list[bytes | memoryview]] = {}
        for symbol, each in zip(list(self._programs), weights, strict=True):
            if each:
                self._add_weights(symbol, each)

    def _add_weights(self, symbol: str, weights: Weights) -> None:
        """Choose the file for a network's weights, and record its name and its header in the plan."""
        program = self._programs[symbol]
        assert program.network
        if weights.block.size:
            qualifier = f".{symbol.removeprefix(PREFIX)}" if self._weights_files else ""
            path, header = self._path.with_name(f"{self._path.stem}{qualifier}{SUFFIX}"), weights.header()
            self._weights_files[path] = [header.encode(), weights.block.data]
            plan = replace(program.network, weights_file=path.name, weights_header=header)
            self._programs[symbol] = replace(program, network=plan)

    def save_object(self, toolchain: Toolchain) -> None:
        write(self._path, self._object(toolchain))
        self._write_weights()

    def _write_weights(self) -> None:
        for path, parts in self._weights_files.items():
            write(path, parts)

    def _object(self, toolchain: Toolchain) -> bytes:
        version = max(program.format for program in self._programs.values())
        manifest = {"format": version, "symbols": list(self._programs), "imports": self._imports}
        return toolchain.library(self._programs, json.dumps(manifest))

    def export(self, toolchain: Toolchain, fcompile: Linker | None) -> None:
        path = self._path
        if path.suffix not in (".o", ".tar", *SHARED_SUFFIXES) and (
            fcompile is None or path.suffix in (".h", SUFFIX)
        ):
            raise ExportError(f"Cannot export to {path}: its name must end in .so, .o or .tar.")
        code, header = self._object(toolchain), format_header(self._programs).encode()
        header_path = path.with_suffix(".h")
        if path.suffix == ".o":
            write(path, code)
        elif path.suffix == ".tar":
            write(path, _archive({ARCHIVED_OBJECT: code, header_path.name: header}))
        elif fcompile:
            _link_with(fcompile, path, code)
        else:
            write(path, link_in_memory(code))
        write(header_path, header)
        self._write_weights()


def write(path: Path, data: bytes | Sequence[bytes | memoryview]) -> None:
    """Replace the file atomically, so that a process that has loaded the old file is not disturbed."""
    try:
        write_atomic(path, data)
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror}.") from error


def _by_symbol(programs: Sequence[Program]) -> dict[str, Program]:
    """Map each program's C symbol to the program. A name that would clash gets a number: `gemm_2`."""
    taken = {f"{PREFIX}manifest", f"{PREFIX}free", f"{PREFIX}set_num_threads"}
    named = {}
    for program in programs:
        for number in itertools.count(1):
            symbol = PREFIX + program.name + (f"_{number}" if number > 1 else "")
            symbols = {symbol + suffix for suffix in _SYMBOL_SUFFIXES}
            symbols |= {f"{symbol}_sized"} if program.sizes else set()
            symbols |= {f"{symbol}_load"} if program.network else set()
            if taken.isdisjoint(symbols):
                break
        taken |= symbols
        named[symbol] = program
    return named


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _link_with(fcompile: Linker, path: Path, code: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, ARCHIVED_OBJECT)
        source.write_bytes(code)
        path.parent.mkdir(parents=True, exist_ok=True)
        fcompile(str(path), [str(source)])
