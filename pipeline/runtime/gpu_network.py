"""Runs a compiled network on a GPU, through CUDA or OpenCL.

The weights are uploaded and packed when the network first runs on a device. Queueing hundreds of launches
from Python takes longer than running them, so a call that has the sizes and the addresses of a recent call
is recorded, and from then on is replayed as one CUDA graph.
"""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from pipeline.runtime.devices import Device
from pipeline.runtime.drivers import DeviceMemory, Launches, open_driver
from pipeline.runtime.drivers.interface import Copy
from pipeline.runtime.errors import ArgumentError, at_step, check_status
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.launcher import Buffers, with_parameters
from pipeline.runtime.ndarray import NDArray
from pipeline.runtime.plan import ARENA, ARGUMENT, GPU_ALIGNMENT, WEIGHTS, Place, Step
from pipeline.runtime.program import LaunchPlan, Program
from pipeline.runtime.weights import Weights

_RECENT_CALLS = 32
_FLAG_BYTES = 4


class _LoadedPlan:
    """A network's code, weights and arena on one device.

    Calls share the arena, so a call waits on the device for the previous call. A graph that the caller
    captures is replayed at times that we cannot see, so each capturing stream gets an arena of its own.
    """

    def __init__(self, program: Program, weights: Weights, device: Device) -> None:
        assert program.network
        self._program, self._plan, self._driver = program, program.network, device.driver
        self._code = [self._load_code(kernel) for kernel in program.kernels]
        self._spare = self._driver.allocate(program.spare_bytes) if program.spare_bytes else None
        self._faulting = [n for n, step in enumerate(self._plan.steps) if self._launch_plan(step).fault]
        self._flags = self._driver.allocate(GPU_ALIGNMENT * len(self._faulting))
        self._clear_flags()
        self._constants = self._upload_and_pack(weights)
        self._buffers = self._allocate_arena()
        self._captured_buffers: dict[int, list[Buffers]] = {}
        self._recent: dict[Hashable, Callable[[int], None] | None] = {}  # the latest call comes last
        self._last_use: Any = None  # the event of the last call that may still be using the arena

    def run(self, arrays: Sequence[NDArray], stream: int, wait: bool, sizes: SizeValues) -> None:
        if self._driver.is_capturing(stream):
            self._join_capture(arrays, stream, wait, sizes)
            return
        self._wait_for_arena(stream)
        self._enqueue(arrays, stream, sizes)
        if wait or self._faulting:
            self._finish(stream)
        else:
            self._last_use = self._driver.record(stream)

    def time(self, arrays: Sequence[NDArray], number: int, sizes: SizeValues) -> float:
        self.run(arrays, 0, True, sizes)  # This may be the call that records the graph.
        start = time.perf_counter()
        for _ in range(number):
            self._enqueue(arrays, 0, sizes)
        self._finish(0)
        return time.perf_counter() - start

    def profile(self, arrays: Sequence[NDArray], sizes: SizeValues) -> list[float]:
        self._wait_for_arena(0)
        copies, *steps = self._calls(arrays, self._buffers, sizes)
        self._driver.launch(*copies, 0)
        seconds = [self._driver.time(code, launches, 1) if launches else 0.0 for code, launches in steps]
        self._finish(0)
        return seconds

    def _launch_plan(self, step: Step) -> LaunchPlan:
        plan = self._program.kernels[step.kernel].plan
        assert plan
        return plan

    def _operands(self, step: Step, space: str) -> dict[str, Place]:
        pairs = zip(self._program.kernels[step.kernel].arguments, step.operands, strict=True)
        return {argument.name: place for argument, place in pairs if place.space == space}

    def _load_code(self, kernel: Program) -> Any:
        assert kernel.plan
        return self._driver.load(kernel.sources[self._driver.source_format], kernel.plan.kernels)

    def _upload_and_pack(self, weights: Weights) -> dict[int, Buffers]:
        """Upload and pack the weights, and return the buffers for each value of `Step.constants`.

        An unpacked weight is freed if only the packing reads it.
        """
        kept: dict[Place, DeviceMemory] = {}
        constants: dict[int, Buffers] = {}
        for step in self._plan.steps:
            if step.constants in constants:
                continue
            plan, places = self._launch_plan(step), self._operands(step, WEIGHTS)
            buffers = {name: kept.get(at) or self._upload(weights, at) for name, at in places.items()}
            buffers |= {
                each.name: self._driver.allocate(each.nbytes) for each in plan.temporaries if each.constant
            }
            if plan.setup:
                flag = self._flag(self._plan.steps.index(step))
                self._driver.launch(
                    self._code[step.kernel], with_parameters(plan.setup, buffers | flag, {}), 0
                )
                self._finish(0)
            read = {name for each in plan.all_launches if each not in plan.setup for name in each.buffers}
            constants[step.constants] = {name: buffers[name] for name in read & buffers.keys()}
            kept |= {places[name]: buffers[name] for name in read & places.keys()}
        return constants

    def _upload(self, weights: Weights, place: Place) -> DeviceMemory:
        memory = self._driver.allocate(place.nbytes)
        self._driver.write(memory, weights.block[place.offset : place.offset + place.nbytes])
        return memory

    def _flag(self, number: int) -> Buffers:
        """Return the error-flag buffer of the step `number`, by name, or `{}` if the step cannot fail."""
        name = self._launch_plan(self._plan.steps[number]).fault
        if name is None:
            return {}
        return {
            name: self._driver.view(self._flags, GPU_ALIGNMENT * self._faulting.index(number), _FLAG_BYTES)
        }

    def _allocate_arena(self) -> list[Buffers]:
        """Allocate a new arena, and return each step's buffers, except for the network's own arguments."""
        arena, steps = self._driver.allocate(self._plan.arena_bytes), []
        for number, step in enumerate(self._plan.steps):
            places = self._operands(step, ARENA) | self._launch_plan(step).workspace(step.workspace)
            views = {name: self._driver.view(arena, at.offset, at.nbytes) for name, at in places.items()}
            steps.append(views | self._constants[step.constants] | self._flag(number))
        return steps

    def _calls(
        self, arrays: Sequence[NDArray], buffers: list[Buffers], sizes: SizeValues
    ) -> list[tuple[Any, Launches]]:
        """Return the GPU work of one run of the network, as a (code, launches) pair for each step.

        The first pair holds the copies that initialise in-place outputs from their inputs.
        """
        memories: list[Any] = [array.memory if array.nbytes else self._spare for array in arrays]
        positions = {each.name: position for position, each in enumerate(self._program.arguments)}
        updates = [
            (n, positions[each.updates]) for n, each in enumerate(self._program.arguments) if each.updates
        ]
        copies = [
            Copy(memories[new], memories[old], arrays[new].nbytes)
            for new, old in updates
            if memories[new].handle != memories[old].handle
        ]
        calls: list[tuple[Any, Launches]] = [(None, copies)]
        for step, fixed in zip(self._plan.steps, buffers, strict=True):
            given = {name: memories[at.offset] for name, at in self._operands(step, ARGUMENT).items()}
            names = (size.name for size in self._program.kernels[step.kernel].sizes)
            own = {name: sizes[source] for name, source in zip(names, step.sizes, strict=True)}
            launches = self._launch_plan(step).launches_at(own)
            calls.append((self._code[step.kernel], with_parameters(launches, fixed | given, own)))
        return calls

    def _wait_for_arena(self, stream: int) -> None:
        if self._last_use is not None:
            self._driver.wait_for(stream, self._last_use)

    def _enqueue(self, arrays: Sequence[NDArray], stream: int, sizes: SizeValues) -> None:
        key = (tuple(array.address for array in arrays), tuple(sizes.items()))
        repeated, replay = key in self._recent, self._recent.pop(key, None)
        if replay is None:
            calls = self._calls(arrays, self._buffers, sizes)
            replay = self._driver.record_graph(calls) if repeated else None
        self._recent[key] = replay
        if len(self._recent) > _RECENT_CALLS:
            del self._recent[next(iter(self._recent))]
        if replay:
            replay(stream)
        else:
            for call in calls:
                self._driver.launch(*call, stream)

    def _join_capture(self, arrays: Sequence[NDArray], stream: int, wait: bool, sizes: SizeValues) -> None:
        if wait:
            raise ArgumentError(
                f"This call of '{self._program.name}' cannot be captured into a CUDA graph, because it has "
                "to wait for its result. Pass the inputs and the outputs as arrays on the GPU."
            )
        if stream not in self._captured_buffers:
            self._captured_buffers[stream] = self._allocate_arena()
        for call in self._calls(arrays, self._captured_buffers[stream], sizes):
            self._driver.launch(*call, stream)

    def _finish(self, stream: int) -> None:
        """Wait for the stream, and raise KernelError for the first step that has set its fault flag."""
        self._driver.synchronize(stream)
        if not self._faulting:
            return
        flags = self._host_flags()
        self._driver.read(flags, self._flags)
        for number, status in zip(self._faulting, flags[:, 0].tolist(), strict=True):
            if status:
                self._clear_flags()
                check_status(at_step(status, number), self._program.name, self._program.step_labels)

    def _host_flags(self) -> Any:
        return np.zeros((len(self._faulting), GPU_ALIGNMENT // _FLAG_BYTES), np.int32)

    def _clear_flags(self) -> None:
        if self._faulting:
            self._driver.write(self._flags, self._host_flags())


class GpuRunner:
    """Runs a network on a GPU. `choice` is the default device's index or a part of its name."""

    def __init__(self, program: Program, weights: Weights, choice: str = "") -> None:
        self._program, self._weights, self._choice = program, weights, choice
        self._loaded: dict[Device, _LoadedPlan] = {}
        self._lock = threading.Lock()

    def default_device(self) -> Device:
        return Device(self._program.kind, open_driver(self._program.kind, self._choice).index)

    def shortcut(self, constants: None) -> None:
        return None

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> None:
        return None

    def run(
        self, arrays: Sequence[NDArray], constants: None, stream: int, wait: bool, sizes: SizeValues
    ) -> None:
        with self._lock:
            self._load(arrays[-1].device).run(arrays, stream, wait, sizes)

    def time(self, arrays: Sequence[NDArray], constants: None, number: int, sizes: SizeValues) -> float:
        with self._lock:
            return self._load(arrays[-1].device).time(arrays, number, sizes)

    def profile(self, arrays: Sequence[NDArray], sizes: SizeValues) -> list[float]:
        with self._lock:
            return self._load(arrays[-1].device).profile(arrays, sizes)

    def _load(self, device: Device) -> _LoadedPlan:
        if device not in self._loaded:
            self._loaded[device] = _LoadedPlan(self._program, self._weights, device)
        return self._loaded[device]

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuRunner, (self._program, self._weights, self._choice)
