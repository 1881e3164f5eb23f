"""Callable kernels. A call passes a kernel's inputs in order, and then optionally its outputs.

A call takes one of two paths. The fast path hands NumPy arrays straight to native code, which checks them and
runs a CPU kernel. If native code refuses them, the general path checks each argument in Python, and either
raises an error that names the argument, or copies what the kernel cannot use in place and runs the kernel.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from pipeline.base.errors import suggestion
from pipeline.runtime import arguments
from pipeline.runtime.conversion import ShapedOutputs, as_numpy, new_outputs
from pipeline.runtime.devices import Device
from pipeline.runtime.errors import REFUSED, ArgumentError, ArgumentTypeError, check_status
from pipeline.runtime.executable import Executable
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.ndarray import NDArray, empty
from pipeline.runtime.program import Argument, Program
from pipeline.runtime.sizes import SizeReader

_Given = list[tuple[Argument, NDArray]]
_Sizes = Mapping[str, int] | None  # the `sizes` keyword of a call
_NO_SIZES: SizeValues = {}
_MOST_RECENT_SHAPES = 4096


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
    """A callable compiled kernel. Some inputs may be fixed by `bind`, and `arguments` lists the rest."""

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
        self._static_outputs = [(each, each.shape) for each in self._outputs]
        self._recent_outputs: dict[tuple[Any, ...], ShapedOutputs] = {}  # by the shapes of the inputs
        self._input_count = len(self.arguments) - len(self._outputs)
        self._shortcut = kernel.shortcut(constants)
        self._bound_arrays = tuple(array.host for array in bound.values())
        self._bound_values = tuple(bound.values())
        self._size_readers: dict[tuple[Any, ...], SizeReader] = {}
        # Reorders a call's values, followed by the bound arrays, into the order of the program's arguments.
        names = [each.name for each in self.arguments] + list(bound)
        self._reorder = operator.itemgetter(*(names.index(each.name) for each in program.arguments))

    def __call__(self, *values: Any, stream: Any = None, sizes: _Sizes = None) -> Any:
        """Run the kernel. Fill the outputs if they are given, and otherwise allocate and return them.

        Several outputs are returned as a tuple. `stream` is a CUDA stream, as a handle or as PyTorch's
        object. With a stream, a call whose arguments are all on the device may return before the kernel ends.
        `sizes` gives the values of run-time sizes that the arguments do not show.
        """
        outputs: tuple[Any, ...] = ()
        if len(values) == self._input_count:
            is_static = not self._program.sizes and sizes is None
            shaped = self._static_outputs if is_static else self._shaped_outputs(values, sizes, stream)
            outputs = new_outputs(shaped, values)
            values += outputs
        elif len(values) != len(self.arguments):
            raise self._count_error(len(values))
        elif sizes is not None:
            self._solve_sizes(values, sizes, stream)
        finished = (
            self._shortcut
            and stream is None
            and (self._try_fast(values) or self._try_fast(tuple(map(as_numpy, self.arguments, values))))
        )
        if not finished:
            self._call_general(values, stream, sizes, outputs_are_new=bool(outputs))
        return outputs[0] if len(outputs) == 1 else outputs or None

    def bind(self, /, **inputs: Any) -> "KernelFunction":
        """Fix some inputs, such as weights, and return a function of the remaining arguments.

        The inputs are copied, and constants are packed once, here.
        """
        bindable = {each.name: each for each in self.arguments if each.role != "output"}
        for name in inputs.keys() - bindable.keys():
            raise ArgumentTypeError(f"'{self.name}' has no input '{name}'.{suggestion(name, bindable)}")
        for argument in bindable.values():
            if argument.role == "constant" and argument.name not in inputs:
                raise ArgumentTypeError(f"Binding '{self.name}' needs its constant input {argument.label}.")
        given = [(bindable[name], arguments.checked(bindable[name], value)) for name, value in inputs.items()]
        if self._program.sizes:
            present = self._bound_pairs() + given
            SizeReader(self._program.sizes, [each for each, _ in present]).read(
                [array for _, array in present]
            )
        device = self._choose_device(given)
        bound = {**self._bound, **{argument.name: array.copyto(device) for argument, array in given}}
        constants = self._kernel.prepare([bound.get(each.name) for each in self._program.arguments], device)
        return KernelFunction(self._program, self._kernel, bound, constants)

    def _output_shapes(self, shapes: Sequence[Sequence[int]]) -> list[Any]:
        """Return the shapes of the outputs for inputs of these shapes."""
        inputs = tuple(SimpleNamespace(shape=tuple(shape)) for shape in shapes)
        return [shape for _, shape in self._shaped_outputs(inputs, None, None)]

    def to_torch(self) -> Any:
        """Return a `torch.nn.Module` that runs this function. This imports PyTorch."""
        from pipeline.runtime.torch_module import KernelModule

        return KernelModule(self)

    def stopwatch(
        self, values: Sequence[Any], device: Device, sizes: _Sizes = None
    ) -> Callable[[int], float]:
        """Return a function that runs the kernel a given number of times, and returns the total seconds.

        Arguments are copied and constants are packed here, so that neither is timed.
        """
        arrays, known = self.stage_for_timing(values, device, sizes)
        constants = self._kernel.prepare(arrays, arrays[-1].device)
        return lambda number: self._kernel.time(arrays, constants, number, known)

    def stage_for_timing(
        self, values: Sequence[Any], device: Device | None, sizes: _Sizes
    ) -> tuple[list[NDArray], SizeValues]:
        """Copy or allocate all the kernel's arguments on `device`. Return them, and the run-time sizes.

        An in-place output that is not given is updated in place, in a copy of its input.
        """
        if len(values) not in (self._input_count, len(self.arguments)):
            raise self._count_error(len(values))
        given, known = self._check(values, sizes, stream=0)
        device = self._choose_device(given, device)
        arrays = self._stage(given, device, known)
        names = [each.name for each in self._program.arguments]
        for output in self.arguments[len(values) :]:
            if output.updates:
                source = names.index(output.updates)
                arrays[source] = arrays[source].copyto(arrays[names.index(output.name)])
        return arrays, known

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the bound inputs, but not the packed constants, which the copy packs again."""
        return _restore, (self._program, self._kernel, self._bound)

    def _try_fast(self, values: tuple[Any, ...]) -> bool:
        """Try to run the kernel on the native fast path. Return False if that path refuses the arguments."""
        assert self._shortcut
        status = self._shortcut(self._reorder(values + self._bound_arrays) if self._bound_arrays else values)
        if status and status != REFUSED:
            check_status(status, self.name, self._program.step_labels)
        return not status

    def _call_general(
        self, values: tuple[Any, ...], stream: Any, sizes: _Sizes, outputs_are_new: bool
    ) -> None:
        handle = self._stream_handle(stream)
        given, known = self._check(values, sizes, handle)
        device = self._choose_device(given)
        # A new output holds no data, so there is nothing to copy to the kernel's device.
        skipped = self._outputs if outputs_are_new else ()
        kept = [(each, array) for each, array in given if each not in skipped or array.device == device]
        arrays = self._stage(kept, device, known)
        staged = dict(zip(self._program.arguments, arrays, strict=True))
        copied = [
            (argument, array) for argument, array in given if not arguments.is_same(staged[argument], array)
        ]
        wait = stream is None or outputs_are_new or bool(copied)
        self._kernel.run(arrays, self._constants, handle, wait, known)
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

    def _check(self, values: Sequence[Any], sizes: _Sizes, stream: int) -> tuple[_Given, SizeValues]:
        """Validate a call's arguments. Return them as (argument, array) pairs, and the run-time sizes."""
        pairs = zip(self.arguments, values, strict=False)
        given = [(argument, arguments.checked(argument, value, stream)) for argument, value in pairs]
        known = _NO_SIZES
        if self._program.sizes or sizes is not None:
            arrays = (*self._bound_values, *(array for _, array in given))
            known = self._size_reader(len(values), sizes).read(arrays, sizes)
        arguments.check_no_overlap(given)
        return given, known

    def _shaped_outputs(self, inputs: tuple[Any, ...], sizes: _Sizes, stream: Any) -> ShapedOutputs:
        """Return each output argument with the shape that it has for these inputs.

        The results are cached, because solving for the sizes takes as long as calling a small kernel.
        """
        key = tuple([tuple(getattr(each, "shape", ())) for each in inputs])
        if sizes is None and (recent := self._recent_outputs.get(key)):
            return recent
        known = self._solve_sizes(inputs, sizes, stream)
        shaped = [(each, each.shape_at(known)) for each in self._outputs]
        if sizes is None and all(
            shape or not each.shape for shape, each in zip(key, self.arguments, strict=False)
        ):
            if len(self._recent_outputs) >= _MOST_RECENT_SHAPES:
                self._recent_outputs.clear()
            self._recent_outputs[key] = shaped
        return shaped

    def _solve_sizes(self, values: tuple[Any, ...], sizes: _Sizes, stream: Any) -> SizeValues:
        """Infer the run-time sizes from the arguments' shapes, leaving the full validation for later."""
        reader = self._size_reader(len(values), sizes)
        try:
            return reader.solve(self._bound_values + values, sizes)
        except (AttributeError, IndexError, TypeError, ArgumentError):
            pass  # Either a value has no `shape` attribute, or the full check explains what is wrong.
        return self._check(values, sizes, self._stream_handle(stream))[1]

    def _size_reader(self, count: int, sizes: _Sizes) -> SizeReader:
        """Return the `SizeReader` that infers the sizes from the bound inputs and `count` arguments."""
        if sizes is not None and type(sizes) is not dict and not isinstance(sizes, Mapping):
            raise ArgumentTypeError(f"`sizes` maps names to values, as in {{'M': 8}}, but is {sizes!r:.60}.")
        key = (count, *sizes) if sizes else (count,)
        if reader := self._size_readers.get(key):
            return reader
        present = [each for each, _ in self._bound_pairs()] + list(self.arguments[:count])
        reader = SizeReader(self._program.sizes, present, frozenset(sizes or ()))
        if reader.missing:
            raise ArgumentTypeError(
                f"The inputs of '{self.name}' do not show the size {' or '.join(reader.missing)}. "
                f"Pass the outputs, or sizes={{'{reader.missing[0]}': ...}}."
            )
        return self._size_readers.setdefault(key, reader)

    def _bound_pairs(self) -> _Given:
        by_name = {each.name: each for each in self._program.arguments}
        return [(by_name[name], array) for name, array in self._bound.items()]

    def _stage(self, given: _Given, device: Device, sizes: SizeValues) -> list[NDArray]:
        """Return an array on the device for each of the program's arguments, allocating those not given."""
        originals = {each.name: array for each, array in given}
        arrays = dict(self._bound)
        for each, array in given:
            if each.updates in originals and arguments.is_same(array, originals[each.updates]):
                arrays[each.name] = arrays[each.updates]
            else:
                arrays[each.name] = arguments.staged(array, device)
        return [
            arrays.get(each.name) or empty(each.shape_at(sizes), each.datatype, device)
            for each in self._program.arguments
        ]

    def _choose_device(self, given: _Given, requested: Device | None = None) -> Device:
        """Return the GPU that the arguments are on, or else the requested GPU, or else the default device."""
        kind = self._program.kind
        found = arguments.common_device(kind, self._bound_pairs() + given)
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
