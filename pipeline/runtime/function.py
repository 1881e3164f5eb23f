"""Callable kernels. A call passes a kernel's inputs in order, and then optionally its outputs.

A call takes one of two paths. The fast path hands NumPy arrays straight to native code, which checks them and
runs a CPU kernel. If native code refuses them, the general path checks each argument in Python, and either
raises an error that names the argument, or copies what the kernel cannot use in place and runs the kernel.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeline.base.errors import suggestion
from pipeline.runtime import arguments
from pipeline.runtime.conversion import as_numpy, new_outputs
from pipeline.runtime.devices import Device
from pipeline.runtime.errors import REFUSED, ArgumentError, ArgumentTypeError, check_status
from pipeline.runtime.executable import Executable
from pipeline.runtime.ndarray import NDArray, empty
from pipeline.runtime.program import Argument, Program

_Given = list[tuple[Argument, NDArray]]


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
    """A kernel, some of whose inputs may be bound. `arguments` lists the arguments that are not bound."""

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
        self._input_count = len(self.arguments) - len(self._outputs)
        self._shortcut = kernel.shortcut(constants)
        self._bound_arrays = tuple(array.host for array in bound.values())
        # Reorders a call's values, followed by the bound arrays, into the order of the program's arguments.
        names = [each.name for each in self.arguments] + list(bound)
        self._reorder = operator.itemgetter(*(names.index(each.name) for each in program.arguments))

    def __call__(self, *values: Any, stream: Any = None) -> Any:
        """Run the kernel. Fill the outputs if they are given, and otherwise allocate and return them.

        Several outputs are returned as a tuple. `stream` is a CUDA stream, as a handle or as PyTorch's
        object. With a stream, a call whose arguments are all on the device may return before the kernel ends.
        """
        outputs: tuple[Any, ...] = ()
        if len(values) == self._input_count:
            outputs = new_outputs(self._outputs, values)
            values += outputs
        elif len(values) != len(self.arguments):
            raise self._count_error(len(values))
        finished = (
            self._shortcut
            and stream is None
            and (self._try_fast(values) or self._try_fast(tuple(map(as_numpy, self.arguments, values))))
        )
        if not finished:
            self._call_general(values, stream, outputs_are_new=bool(outputs))
        return outputs[0] if len(outputs) == 1 else outputs or None

    def bind(self, /, **inputs: Any) -> "KernelFunction":
        """Return a function of the other arguments. It copies these inputs, and packs constants once."""
        bindable = {each.name: each for each in self.arguments if each.role != "output"}
        for name in inputs.keys() - bindable.keys():
            raise ArgumentTypeError(f"'{self.name}' has no input '{name}'.{suggestion(name, bindable)}")
        for argument in bindable.values():
            if argument.role == "constant" and argument.name not in inputs:
                raise ArgumentTypeError(f"Binding '{self.name}' needs its constant input {argument.label}.")
        given = [(bindable[name], arguments.checked(bindable[name], value)) for name, value in inputs.items()]
        device = self._choose_device(given)
        bound = {**self._bound, **{argument.name: array.copyto(device) for argument, array in given}}
        constants = self._kernel.prepare([bound.get(each.name) for each in self._program.arguments], device)
        return KernelFunction(self._program, self._kernel, bound, constants)

    def stopwatch(self, values: Sequence[Any], device: Device) -> Callable[[int], float]:
        """Return a function that runs the kernel a given number of times, and returns the total seconds.

        Arguments are copied and constants are packed here, so that neither is timed.
        """
        if len(values) not in (self._input_count, len(self.arguments)):
            raise self._count_error(len(values))
        given = self._check(values, stream=0)
        arrays = self._stage(given, self._choose_device(given, device))
        constants = self._kernel.prepare(arrays, arrays[-1].device)
        return lambda number: self._kernel.time(arrays, constants, number)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bound inputs, but not the packed constants, which the copy packs again."""
        return _restore, (self._program, self._kernel, self._bound)

    def _try_fast(self, values: tuple[Any, ...]) -> bool:
        """Offer the values to native code, and return whether it accepted them and ran the kernel."""
        assert self._shortcut
        status = self._shortcut(self._reorder(values + self._bound_arrays) if self._bound_arrays else values)
        if status and status != REFUSED:
            check_status(status, self.name)
        return not status

    def _call_general(self, values: tuple[Any, ...], stream: Any, outputs_are_new: bool) -> None:
        handle = self._stream_handle(stream)
        given = self._check(values, handle)
        device = self._choose_device(given)
        # A new output holds no data, so there is nothing to copy to the kernel's device.
        skipped = self._outputs if outputs_are_new else ()
        kept = [(each, array) for each, array in given if each not in skipped or array.device == device]
        arrays = self._stage(kept, device)
        staged = dict(zip(self._program.arguments, arrays, strict=True))
        copied = [(argument, array) for argument, array in given if staged[argument] is not array]
        wait = stream is None or outputs_are_new or bool(copied)
        self._kernel.run(arrays, self._constants, handle, wait)
        for argument, array in copied:
            if argument.role == "output":
                staged[argument].copyto(array)

    def _count_error(self, count: int) -> ArgumentTypeError:
        names = [each.name for each in self.arguments]
        inputs = names[: self._input_count]
        return ArgumentTypeError(
            f"'{self.name}' takes {len(inputs)} arguments ({', '.join(inputs)}), or "
            f"{len(names)} with its outputs ({', '.join(names)}), but was given {count}."
        )

    def _check(self, values: Sequence[Any], stream: int) -> _Given:
        pairs = zip(self.arguments, values, strict=False)
        given = [(argument, arguments.checked(argument, value, stream)) for argument, value in pairs]
        arguments.check_no_overlap(given)
        return given

    def _stage(self, given: _Given, device: Device) -> list[NDArray]:
        """Return an array on the device for each of the program's arguments, allocating those not given."""
        arrays = {**self._bound, **{each.name: arguments.staged(array, device) for each, array in given}}
        return [
            arrays.get(each.name) or empty(each.shape, each.datatype, device)
            for each in self._program.arguments
        ]

    def _choose_device(self, given: _Given, requested: Device | None = None) -> Device:
        """Return the GPU that the arguments are on, or else the requested GPU, or else the default device."""
        kind = self._program.kind
        bound = [
            (each, self._bound[each.name]) for each in self._program.arguments if each.name in self._bound
        ]
        found = arguments.common_device(kind, bound + given)
        if requested and (requested.kind != kind or found not in (None, requested)):
            raise ArgumentError(f"'{self.name}' runs on {found or kind}, not on the device {requested}.")
        gpu = found or (requested if kind != "cpu" else None)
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


def _restore(program: Program, kernel: Executable, bound: Mapping[str, NDArray]) -> KernelFunction:
    function = KernelFunction(program, kernel)
    return function.bind(**bound) if bound else function
