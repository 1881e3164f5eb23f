"""Runs the kernel launches of one compiled operator on a GPU, through CUDA or OpenCL."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.runtime.devices import Device
from pipeline.runtime.drivers import DeviceMemory, Launches, open_driver
from pipeline.runtime.drivers.interface import Copy
from pipeline.runtime.errors import ArgumentError, check_status
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.ndarray import NDArray
from pipeline.runtime.program import Launch, Program

Buffers = dict[str, DeviceMemory]
_SNAPSHOT = "#snapshot of "  # No tensor's name can start like this.
_EMPTY_CALL_SECONDS = 1e-9  # for a call that launches nothing. A timer would repeat a time of 0 for ever.


class _LoadedProgram:
    """A program's code and temporary buffers on one device.

    Calls share one set of temporaries, so a call waits on the device for the previous call that used them.
    A CUDA graph is replayed at times that we cannot see, so each capturing stream gets a set of its own.
    """

    def __init__(self, program: Program, device: Device) -> None:
        assert program.plan
        self._program, self._plan, self._driver = program, program.plan, device.driver
        self._code = self._driver.load(program.sources[self._driver.source_format], self._plan.kernels)
        self._temporaries = self._allocate_temporaries()
        self._spare = self._driver.allocate(program.spare_bytes) if program.spare_bytes else None
        self._captured_temporaries: dict[int, Buffers] = {}
        self._last_use: Any = None  # the event of the last call that may still be using the temporaries
        self._fault_flag: Buffers = {}
        if self._plan.fault:
            self._fault_flag[self._plan.fault] = flag = self._driver.allocate(4)
            self._driver.write(flag, np.zeros(1, np.int32))

    def prepare(self, arrays: Sequence[NDArray | None]) -> Buffers:
        constant = (each for each in self._plan.temporaries if each.constant)
        constants = {each.name: self._driver.allocate(each.nbytes) for each in constant}
        self._wait_for_temporaries(0)
        buffers = self._with_arguments(self._temporaries | constants, arrays)
        self._driver.launch(self._code, with_parameters(self._plan.setup, buffers, {}), 0)
        self._finish(0)
        return constants

    def run(
        self, arrays: Sequence[NDArray], constants: Buffers, stream: int, wait: bool, sizes: SizeValues
    ) -> None:
        setup = () if constants else self._plan.setup
        if self._driver.is_capturing(stream):
            buffers = self._temporaries_for_capture(stream, wait) | constants
            self._driver.launch(self._code, self._call(setup, arrays, buffers, sizes), stream)
            return
        uses_temporaries = len(constants) < len(self._temporaries)
        if uses_temporaries:
            self._wait_for_temporaries(stream)
        buffers = self._temporaries | constants
        self._driver.launch(self._code, self._call(setup, arrays, buffers, sizes), stream)
        event = None
        if wait or self._plan.fault:
            self._finish(stream)
        else:
            event = self._driver.record(stream)
        if uses_temporaries:
            self._last_use = event

    def time(self, arrays: Sequence[NDArray], constants: Buffers, number: int, sizes: SizeValues) -> float:
        self._wait_for_temporaries(0)
        launches = self._call((), arrays, self._temporaries | constants, sizes)
        if not launches:
            return number * _EMPTY_CALL_SECONDS
        seconds = self._driver.time(self._code, launches, number)
        self._finish(0)
        return seconds

    def _allocate_temporaries(self) -> Buffers:
        sizes = {each.name: each.nbytes for each in self._plan.temporaries}
        sizes |= {_SNAPSHOT + each.name: each.nbytes for each in self._program.arguments if each.snapshot}
        return {name: self._driver.allocate(nbytes) for name, nbytes in sizes.items()}

    def _temporaries_for_capture(self, stream: int, wait: bool) -> Buffers:
        if wait:
            raise ArgumentError(
                f"This call of '{self._program.name}' cannot be captured into a CUDA graph, because it has "
                "to wait for its result. Pass the inputs and the outputs as arrays on the GPU."
            )
        if stream not in self._captured_temporaries:
            self._captured_temporaries[stream] = self._allocate_temporaries()
        return self._captured_temporaries[stream]

    def _wait_for_temporaries(self, stream: int) -> None:
        if self._last_use is not None:
            self._driver.wait_for(stream, self._last_use)

    def _with_arguments(self, temporaries: Buffers, arrays: Sequence[NDArray | None]) -> Buffers:
        """Return a call's GPU buffers by name: the temporaries, the error flag and the arguments.

        An empty array is replaced by a spare buffer, since a kernel may still read from it.
        """
        buffers = temporaries | self._fault_flag
        for argument, array in zip(self._program.arguments, arrays, strict=True):
            if array and array.memory:
                buffers[argument.name] = self._spare if self._spare and 0 in array.shape else array.memory
        return buffers

    def _call(
        self, setup: tuple[Launch, ...], arrays: Sequence[NDArray], temporaries: Buffers, sizes: SizeValues
    ) -> Launches:
        """Return the copies and launches of one call. The copies initialise in-place outputs."""
        buffers, copies = self._with_arguments(temporaries, arrays), []
        for output in self._program.arguments:
            if output.updates and (nbytes := output.nbytes_at(sizes)):
                new, old = buffers[output.name], buffers[output.updates]
                if new.handle != old.handle:
                    copies.append(Copy(new, old, nbytes))
                elif output.snapshot:
                    buffers[output.updates] = buffers[_SNAPSHOT + output.name]
                    copies.append(Copy(buffers[output.updates], old, nbytes))
        return [*copies, *with_parameters(setup + self._plan.launches_at(sizes), buffers, sizes)]

    def _finish(self, stream: int) -> None:
        """Wait for the stream, and raise KernelError if a kernel has set the fault flag."""
        self._driver.synchronize(stream)
        for flag in self._fault_flag.values():
            status = np.empty(1, np.int32)
            self._driver.read(status, flag)
            if status[0]:
                self._driver.write(flag, np.zeros(1, np.int32))
            check_status(int(status[0]), self._program.name)


def with_parameters(launches: Sequence[Launch], buffers: Buffers, sizes: SizeValues) -> Launches:
    return [
        (launch, [*(buffers[name] for name in launch.buffers), *(sizes[name] for name in launch.sizes)])
        for launch in launches
    ]


class GpuKernel:
    """The `Executable` of a GPU program. It loads its code on a device when it first runs there.

    `choice` selects the default device, as for `open_driver`.
    """

    def __init__(self, program: Program, choice: str = "") -> None:
        self._program, self._choice = program, choice
        self._loaded: dict[Device, _LoadedProgram] = {}
        self._lock = threading.Lock()

    def default_device(self) -> Device:
        return Device(self._program.kind, open_driver(self._program.kind, self._choice).index)

    def shortcut(self, constants: object) -> None:
        return None

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> Buffers:
        with self._lock:
            return self._load(device).prepare(arrays)

    def run(
        self, arrays: Sequence[NDArray], constants: Buffers | None, stream: int, wait: bool, sizes: SizeValues
    ) -> None:
        with self._lock:
            self._load(arrays[-1].device).run(arrays, constants or {}, stream, wait, sizes)

    def time(self, arrays: Sequence[NDArray], constants: Buffers, number: int, sizes: SizeValues) -> float:
        with self._lock:
            return self._load(arrays[-1].device).time(arrays, constants, number, sizes)

    def _load(self, device: Device) -> _LoadedProgram:
        if device not in self._loaded:
            self._loaded[device] = _LoadedProgram(self._program, device)
        return self._loaded[device]

    def __reduce__(self) -> tuple[type, tuple[Program, str]]:
        return GpuKernel, (self._program, self._choice)
