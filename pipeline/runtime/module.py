"""Module, which holds one kernel, its generated sources, and the modules that it imports."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.base.errors import suggestion
from pipeline.runtime import devices, export, timer
from pipeline.runtime.devices import Device
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError, ExportError, UnknownNameError
from pipeline.runtime.executable import Executable
from pipeline.runtime.function import KernelFunction
from pipeline.runtime.program import Argument, Program, Size, Toolchain
from pipeline.runtime.weights import Weights

_FORMAT_ALIASES = {"s": "asm", "llvm": "ll", "opencl": "cl"}
_OPTIONS = ("stream", "sizes")


class Module:
    """A compiled kernel, from `pipeline.build`, `pipeline.tune` or `load_module`. Call it to run it."""

    def __init__(self, program: Program, kernel: Executable, toolchain: Toolchain | None = None) -> None:
        self.entry_name = program.name
        self.entry_func = KernelFunction(program, kernel)
        self.notes: dict[str, Any] = {}  # facts from the compiler, such as register and spill counts
        self._program, self._kernel, self._toolchain = program, kernel, toolchain
        self._imports: list[Module] = []
        self._weights: Weights | None = None  # of a network
        self._input_names = [each.name for each in program.arguments if each.role != "output"]

    @property
    def type_key(self) -> str:
        """The module's kind: `cuda`, `opencl`, `llvm` (built for a CPU) or `library` (loaded for a CPU)."""
        if self._program.kind != "cpu":
            return self._program.kind
        return "llvm" if self._toolchain else "library"

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The entry function's inputs, then its outputs. Each has a name, shape, dtype and role."""
        return self._program.arguments

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The run-time sizes, which each call infers from its arrays. Each has a name, `low` and `high`."""
        return self._program.sizes

    @property
    def program(self) -> Program:
        return self._program

    @property
    def executable(self) -> Executable:
        return self._kernel

    @property
    def imported_modules(self) -> list[Module]:
        return list(self._imports)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Run the kernel. Inputs come in order or by name. `stream=` and `sizes=` go to `entry_func`."""
        if not named:
            return self.entry_func(*values)
        remaining = self._input_names[len(values) :]
        options = {key: named.pop(key) for key in _OPTIONS if key in named and key not in remaining}
        return self.entry_func(*self._in_order(values, named), **options)

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if not named:
            return values
        remaining = self._input_names[len(values) :]
        for name in named:
            if name not in self._input_names:
                hint = suggestion(name, self._input_names)
                raise ArgumentTypeError(f"'{self.entry_name}' has no input '{name}'.{hint}")
            if name not in remaining:
                raise ArgumentTypeError(f"The input '{name}' was given both by position and by name.")
        if missing := [f"'{name}'" for name in remaining if name not in named]:
            raise ArgumentTypeError(f"'{self.entry_name}' also needs the input {' and '.join(missing)}.")
        return (*values, *(named[name] for name in remaining))

    def __getitem__(self, name: str) -> KernelFunction:
        return self.get_function(name, query_imports=True)

    def get_function(self, name: str, query_imports: bool = False) -> KernelFunction:
        modules = list(self._walk()) if query_imports else [self]
        for module in modules:
            if module.entry_name == name:
                return module.entry_func
        known = [module.entry_name for module in modules]
        raise UnknownNameError(f"The module has no function '{name}'.{suggestion(name, known)}")

    def bind(self, /, **inputs: Any) -> KernelFunction:
        """Fix some inputs, such as weights, and return a function of the remaining arguments.

        The inputs are copied, and constants are packed once, here.
        """
        return self.entry_func.bind(**inputs)

    def to_torch(self, /, **inputs: Any) -> Any:
        """Return a `torch.nn.Module` that runs the kernel, with these inputs bound. This imports PyTorch."""
        return (self.bind(**inputs) if inputs else self.entry_func).to_torch()

    def time_evaluator(
        self, name: str, device: Device | str, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., timer.ProfileResult]:
        """Return a function that takes the kernel's arguments and times the kernel.

        After one warm-up run, the function takes `repeat` averages of `number` runs each. It increases
        `number` until one repeat lasts `min_repeat_ms`. A CPU kernel is timed in native code, and a GPU
        kernel by its device. Copies to the device and the packing of constants are not timed.
        """
        return timer.time_evaluator(self[name], devices.device(device), number, repeat, min_repeat_ms)

    def import_module(self, module: Module) -> None:
        """Make the other module's functions reachable from this module, and export them with it."""
        if not isinstance(module, Module):
            raise ArgumentTypeError(f"Only a Module can be imported, not {type(module).__name__}.")
        if self in module._walk():
            raise ArgumentError(
                f"Importing '{module.entry_name}' would make '{self.entry_name}' import itself."
            )
        if module not in self._imports:
            self._imports.append(module)

    def get_source(self, format: str = "") -> str:
        """Return the generated code as `ll`, `asm`, `ptx` or `cl`. The default is the most readable one."""
        sources = self._program.sources
        assembler = self._toolchain if self._program.cpu else None
        wanted = _FORMAT_ALIASES.get(format, format) or next(iter(sources))
        if wanted in sources:
            return sources[wanted]
        if wanted == "asm" and assembler:
            return assembler.assembly(self._program)
        known = ", ".join([*sources, "asm"] if assembler else sources)
        raise ArgumentError(f"This module has no source in the format '{format}'. Choose from: {known}.")

    def save(self, path: str | os.PathLike[str], format: str = "") -> None:
        """Write this module, without its imports, as source code or as an object file (`o`).

        The format defaults to the path's suffix.
        """
        path = Path(path)
        format = format or path.suffix[1:]
        if format in ("o", "obj"):
            export.Library([self._program], [[]], [self._weights], path).save_object(
                self._find_toolchain([self])
            )
        else:
            export.write(path, self.get_source(format).encode())

    def export_library(self, path: str | os.PathLike[str], fcompile: export.Linker | None = None) -> None:
        """Write this module and its imports as one `.so`, `.o` or `.tar` file, with a C header beside it.

        A network's weights go in a third file, NAME.weights, which must stay beside the library.
        If `fcompile` is given, `fcompile(output, objects)` is called in place of the system's linker.
        """
        modules = list(dict.fromkeys(self._walk()))
        imports = [[modules.index(each) for each in module._imports] for module in modules]
        programs, weights = [each._program for each in modules], [each._weights for each in modules]
        export.Library(programs, imports, weights, Path(path)).export(self._find_toolchain(modules), fcompile)

    def _renamed(self, name: str) -> Module:
        """Return a module that shares this one's code, and is found and exported under another name."""
        other = object.__new__(type(self))
        vars(other).update(
            vars(self), entry_name=name, _program=replace(self._program, name=name), _imports=[]
        )
        return other

    def _find_toolchain(self, modules: list[Module]) -> Toolchain:
        for module in modules:
            if module._toolchain:
                return module._toolchain
        raise ExportError(
            f"Cannot export '{self.entry_name}', which was loaded from a file: "
            "copy that file, or build the kernel again."
        )

    def _walk(self) -> Iterator[Module]:
        yield self
        for module in self._imports:
            yield from module._walk()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the module with its machine code, so that another process need not compile it."""
        state = {"notes": self.notes, "_imports": self._imports}
        return Module, (self._program, self._kernel, self._toolchain), state

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self.arguments)
        return f"<Module {self.type_key} {self.entry_name}({names})>"
