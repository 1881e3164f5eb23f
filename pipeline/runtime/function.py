"""Functions with one calling convention: a kernel's inputs in order, then optionally its outputs."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeline.base.errors import suggestion
from pipeline.runtime import arguments
from pipeline.runtime.devices import Device
from pipeline.runtime.errors import REFUSED, ArgumentError, ArgumentTypeError, check_status
from pipeline.runtime.executable import Executable
from pipeline.runtime.ndarray import NDArray, aligned_empty, empty
from pipeline.runtime.program import Argument, Program


class PackedFunc:
    """A callable with a name: a kernel, or a Python function that was registered."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self._function = function

    def __call__(self, *values: Any, **options: Any) -> Any:
        return self._function(*values, **options)

    def __repr__(self) -> str:
        return f"<PackedFunc {self.name}>"


class KernelFunction(PackedFunc):
    """A kernel, perhaps with some inputs bound. `arguments` are the ones that a call still takes."""

    def __init__(
        self,
        program: Program,
        kernel: Executable,
        bound: Mapping[str, NDArray] = {},
        constants: object = None,
    ) -> None:
        self.name = program.name
        self.arguments = tuple(each for each in program.arguments if each.name not in bound)
        self._program, self._kernel, self._bound, self._constants = program, kernel, bound, constants
        self._outputs = tuple(each for each in self.arguments if each.role == "output")
        self._inputs = len(self.arguments) - len(self._outputs)
        self._shortcut = kernel.shortcut(constants)
        self._held = tuple(array.host for array in bound.values())
        names = [each.name for each in self.arguments] + list(bound)
        self._interleave = operator.itemgetter(*(names.index(each.name) for each in program.arguments))

    def __call__(self, *values: Any, stream: Any = None) -> Any:
        """Given the inputs, returns the output or a tuple of several. Given the outputs too, fills them.

        On a CUDA `stream` (a handle, or PyTorch's object), a call on device arrays may return early.
        """
        if self._shortcut and stream is None:
            if len(values) == len(self.arguments):
                if self._ran(values) or self._ran(tuple(map(arguments.as_numpy, values))):
                    return None
            elif len(values) == self._inputs:
                new = tuple([aligned_empty(each.shape, each.datatype.numpy) for each in self._outputs])
                if self._ran(values + new):
                    return new[0] if len(new) == 1 else new
        return self._call_in_general(values, stream)

    def bind(self, /, **inputs: Any) -> "KernelFunction":
        """A function of the other arguments. It keeps a copy of these, and packs constant ones once."""
        bindable = {each.name: each for each in self.arguments if each.role != "output"}
        for name in inputs.keys() - bindable.keys():
            raise ArgumentTypeError(f"'{self.name}' has no input '{name}'.{suggestion(name, bindable)}")
        for argument in bindable.values():
            if argument.role == "constant" and argument.name not in inputs:
                raise ArgumentTypeError(f"Binding '{self.name}' needs its constant input {argument.label}.")
        given = [(bindable[name], arguments.checked(bindable[name], value)) for name, value in inputs.items()]
        device = self._device(given)
        bound = {**self._bound, **{argument.name: array.copyto(device) for argument, array in given}}
        constants = self._kernel.prepare([bound.get(each.name) for each in self._program.arguments], device)
        return KernelFunction(self._program, self._kernel, bound, constants)

    def stopwatch(self, values: Sequence[Any], device: Device) -> Callable[[int], float]:
        """A function from a number of runs to their seconds. Copying and packing are done here, once."""
        arrays = self._stage(self._checked(values, 0), device)
        constants = self._kernel.prepare(arrays, arrays[-1].device)
        return lambda number: self._kernel.time(arrays, constants, number)

    def _ran(self, values: tuple[Any, ...]) -> bool:
        assert self._shortcut
        status = self._shortcut(self._interleave(values + self._held) if self._held else values)
        if status and status != REFUSED:
            check_status(status, self.name)
        return not status

    def _call_in_general(self, values: tuple[Any, ...], stream: Any) -> Any:
        handle = self._stream_handle(stream)
        given = self._checked(values, handle)
        arrays = self._stage(given)
        placed = dict(zip(self._program.arguments, arrays, strict=True))
        allocates = len(values) == self._inputs
        copied = [(argument, array) for argument, array in given if placed[argument] is not array]
        self._kernel.run(arrays, self._constants, handle, wait=stream is None or allocates or bool(copied))
        for argument, array in copied:
            if argument.role == "output":
                placed[argument].copyto(array)
        if not allocates:
            return None
        model = values[0] if values else None
        outputs = tuple(arguments.returned_like(placed[each], model) for each in self._outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _checked(self, values: Sequence[Any], stream: int) -> list[tuple[Argument, NDArray]]:
        if len(values) not in (self._inputs, len(self.arguments)):
            names = [each.name for each in self.arguments]
            raise ArgumentTypeError(
                f"'{self.name}' takes {self._inputs} arguments ({', '.join(names[: self._inputs])}), or "
                f"{len(names)} with its outputs ({', '.join(names)}), but was given {len(values)}."
            )
        pairs = zip(self.arguments, values, strict=False)
        given = [(argument, arguments.checked(argument, value, stream)) for argument, value in pairs]
        arguments.check_apart(given)
        return given

    def _stage(self, given: list[tuple[Argument, NDArray]], wanted: Device | None = None) -> list[NDArray]:
        """An array for each of the program's arguments, ready for the kernel."""
        device = self._device(given, wanted)
        arrays = {**self._bound, **{each.name: arguments.staged(array, device) for each, array in given}}
        every = self._program.arguments
        return [arrays.get(each.name) or empty(each.shape, each.datatype, device) for each in every]

    def _device(self, given: list[tuple[Argument, NDArray]], wanted: Device | None = None) -> Device:
        kind, bound = self._program.kind, self._bound
        held = [(each, bound[each.name]) for each in self._program.arguments if each.name in bound]
        found = arguments.common_device(kind, held + given)
        if wanted and (wanted.kind != kind or found not in (None, wanted)):
            raise ArgumentError(f"'{self.name}' runs on {found or kind}, not on the device {wanted}.")
        gpu = found or (wanted if kind != "cpu" else None)
        return gpu or self._kernel.default_device()

    def _stream_handle(self, stream: Any) -> int:
        if stream is None:
            return 0
        if self._program.kind != "cuda":
            raise ArgumentError(f"'{self.name}' runs on {self._program.kind}, and only CUDA has a stream.")
        handle = getattr(stream, "cuda_stream", stream)
        if isinstance(handle, str | float) or not hasattr(handle, "__int__") or int(handle) < 0:
            raise ArgumentTypeError(f"A stream is a torch.cuda.Stream or a CUDA handle, not {stream!r:.60}.")
        return int(handle)
