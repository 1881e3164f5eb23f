"""Runs a launch plan on a GPU, through either driver."""

import threading
from collections.abc import Sequence

import numpy as np

from pipeline.runtime.devices import Device
from pipeline.runtime.drivers import DeviceMemory, Launches, open_driver
from pipeline.runtime.errors import check_status
from pipeline.runtime.ndarray import NDArray
from pipeline.runtime.program import Launch, Program

Buffers = dict[str, DeviceMemory]


class _Resident:
    """A program's code and temporaries on one device. They serve one call at a time."""

    def __init__(self, program: Program, device: Device) -> None:
        assert program.plan
        self._program, self.plan, self.driver = program, program.plan, device.driver
        kernels = {launch.kernel for launch in self.plan.setup + self.plan.launches}
        self.code = self.driver.load(program.sources[self.driver.source_format], kernels)
        self._buffers = {each.name: self.driver.allocate(each.nbytes) for each in self.plan.temporaries}
        self._stream: int | None = None
        if self.plan.fault:
            self._buffers[self.plan.fault] = self.driver.allocate(4)
            self.driver.write(self._buffers[self.plan.fault], np.zeros(1, np.int32))

    def begin(
        self,
        launches: Sequence[Launch],
        arrays: Sequence[NDArray | None],
        constants: Buffers,
        stream: int = 0,
    ) -> Launches:
        """Gives each launch its memory, once no other stream can be using the temporaries."""
        if self._stream not in (None, stream):
            self.driver.synchronize()
        self._stream = stream
        pairs = zip(self._program.arguments, arrays, strict=True)
        given = {argument.name: array.memory for argument, array in pairs if array and array.memory}
        buffers = self._buffers | constants | given
        return [(launch, [buffers[name] for name in launch.buffers]) for launch in launches]

    def finish(self) -> None:
        """Waits for the launches, and raises the fault that they met, if any."""
        self.driver.synchronize(self._stream)
        self._stream = None
        if self.plan.fault:
            flag = np.empty(1, np.int32)
            self.driver.read(flag, self._buffers[self.plan.fault])
            if flag[0]:
                self.driver.write(self._buffers[self.plan.fault], np.zeros(1, np.int32))
            check_status(int(flag[0]), self._program.name)


class GpuKernel:
    """Its code is loaded on a device when it first runs there. `choice` names the default device."""

    def __init__(self, program: Program, choice: str = "") -> None:
        self._program, self._choice = program, choice
        self._residents: dict[Device, _Resident] = {}
        self._lock = threading.Lock()

    def default_device(self) -> Device:
        return Device(self._program.kind, open_driver(self._program.kind, self._choice).index)

    def shortcut(self, constants: object) -> None:
        return None

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> Buffers:
        with self._lock:
            gpu = self._on(device)
            constant = (each for each in gpu.plan.temporaries if each.constant)
            kept = {each.name: gpu.driver.allocate(each.nbytes) for each in constant}
            gpu.driver.launch(gpu.code, gpu.begin(gpu.plan.setup, arrays, kept), 0)
            gpu.finish()
            return kept

    def run(self, arrays: Sequence[NDArray], constants: Buffers | None, stream: int, wait: bool) -> None:
        with self._lock:
            gpu = self._on(arrays[-1].device)
            launches = gpu.plan.launches if constants else gpu.plan.setup + gpu.plan.launches
            gpu.driver.launch(gpu.code, gpu.begin(launches, arrays, constants or {}, stream), stream)
            if wait or gpu.plan.fault:
                gpu.finish()

    def time(self, arrays: Sequence[NDArray], constants: Buffers, number: int) -> float:
        with self._lock:
            gpu = self._on(arrays[-1].device)
            seconds = gpu.driver.time(gpu.code, gpu.begin(gpu.plan.launches, arrays, constants), number)
            gpu.finish()
            return seconds

    def _on(self, device: Device) -> _Resident:
        if device not in self._residents:
            self._residents[device] = _Resident(self._program, device)
        return self._residents[device]

    def __reduce__(self) -> tuple[type, tuple[Program, str]]:
        return GpuKernel, (self._program, self._choice)
