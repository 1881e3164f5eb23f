"""Runs a CPU kernel through the native runtime, whether that was compiled in this process or is in a library.

The two structures mirror codegen/native/c/python.c. CFUNCTYPE releases the GIL; PYFUNCTYPE keeps it.
"""

import ctypes
import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_char_p, c_int32, c_int64, c_void_p, py_object
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.base.errors import DeviceError
from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.errors import ArgumentError, check_status
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.ndarray import NDArray
from pipeline.runtime.program import Program
from pipeline.runtime.weights import Weights

SET_NUM_THREADS = "tilewright_set_num_threads"
_CPYTHON_FUNCTIONS = ("PyTuple_Size", "PyTuple_GetItem", "PyEval_SaveThread", "PyEval_RestoreThread")


class _PythonTable(ctypes.Structure):
    _fields_ = (
        ("call_with_arrays", PYFUNCTYPE(c_int32, c_void_p, py_object)),
        ("pack_constants", CFUNCTYPE(c_int32, c_void_p, c_void_p, POINTER(c_void_p))),
        ("time_runs", CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_int64, POINTER(c_int64))),
        ("missing_feature", PYFUNCTYPE(c_char_p, c_void_p)),
        ("free", PYFUNCTYPE(None, c_void_p)),
        ("free_workspaces", PYFUNCTYPE(None, c_void_p)),
        ("own_pool", c_void_p),
        ("pool_in_use", POINTER(c_void_p)),
        ("pack_into", CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p)),
        ("time_steps", CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, POINTER(c_int64))),
        ("map_weights", CFUNCTYPE(c_int32, c_void_p, c_char_p, c_char_p)),
    )


class _PythonCaller(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("constants", c_void_p),
        ("scalar_types", POINTER(py_object)),
        ("ndarray_type", py_object),
        ("object_header_bytes", c_int64),
        ("cpython_functions", c_void_p * len(_CPYTHON_FUNCTIONS)),
    )


class NativeRuntime:
    """A handle on one loaded copy of the C runtime. Each exported library contains its own copy.

    `address` points to its `PythonTable` of functions, and `owner` keeps its code loaded.
    """

    # A weak reference to the copy whose thread pool the process uses.
    _pool_provider: ClassVar[Callable[[], "NativeRuntime | None"]] = staticmethod(lambda: None)

    _copies: ClassVar["weakref.WeakSet[NativeRuntime]"] = weakref.WeakSet()
    _thread_limit: ClassVar[int] = 0

    def __init__(self, address: int, owner: object, thread_setter: int | None) -> None:
        """Wrap the C runtime's table of functions at `address`, and apply the process's thread limit.

        `thread_setter` is the address of SET_NUM_THREADS, which older libraries lack.
        """
        self.table = _PythonTable.from_address(address)
        self._kept_alive = [owner]
        if thread_setter:
            self._set_num_threads = CFUNCTYPE(None, c_int32)(thread_setter)
            NativeRuntime._copies.add(self)
            if NativeRuntime._thread_limit:
                self._set_num_threads(NativeRuntime._thread_limit)

    def share_pool(self) -> None:
        """Make this copy of the C runtime use the first copy's thread pool, so the process has only one."""
        if provider := NativeRuntime._pool_provider():
            self._kept_alive.append(provider)
            self.table.pool_in_use[0] = provider.table.own_pool
        else:
            NativeRuntime._pool_provider = weakref.ref(self)


def set_num_threads(threads: int | None) -> None:
    """Limit the threads of all CPU kernels in this process, including those that are loaded later.

    A kernel never uses more threads than it was compiled for. None removes the limit.
    """
    if threads is not None and not 0 < operator.index(threads) < 1 << 31:
        raise ArgumentError(f"The number of threads must be positive or None, not {threads}.")
    NativeRuntime._thread_limit = int(threads or 0)
    for copy in list(NativeRuntime._copies):
        copy._set_num_threads(NativeRuntime._thread_limit)


class _Constants:
    """A native block of packed constants, which is freed with this object."""

    def __init__(self, address: c_void_p, runtime: NativeRuntime) -> None:
        self._as_parameter_, self.address = address, address.value
        weakref.finalize(self, lambda: runtime.table.free(address)).atexit = False


_Bound = _Constants | Weights | None


class NativeKernel:
    """Runs a compiled CPU kernel through the C runtime. Each subclass pickles the code in its own way."""

    def __init__(self, program: Program, address: int, runtime: NativeRuntime, owner: object = None) -> None:
        """Wrap the native Kernel record at `address`, which either `owner` or the runtime keeps loaded."""
        self._program, self._address, self._runtime = program, address, runtime
        weakref.finalize(self, _free_workspaces, address, runtime, owner).atexit = False

    @property
    def address(self) -> int:
        return self._address

    def default_device(self) -> Device:
        if feature := self._runtime.table.missing_feature(self._address):
            raise DeviceError(
                f"Cannot run '{self._program.name}' here: this processor lacks {feature.decode()}, "
                "which the kernel was compiled for."
            )
        return CPU

    def shortcut(self, constants: _Bound) -> Callable[[tuple[Any, ...]], int]:
        """Return a function that passes NumPy arrays straight to the C runtime, and returns a status.

        The caller must keep this kernel and the constants alive.
        """
        types: list[Any] = [argument.datatype.numpy.type for argument in self._program.arguments]
        caller = _PythonCaller(
            self._address,
            constants and constants._as_parameter_,
            (py_object * len(types))(*types),
            np.ndarray,
            object.__basicsize__,
            tuple(ctypes.cast(getattr(ctypes.pythonapi, name), c_void_p) for name in _CPYTHON_FUNCTIONS),
        )
        return functools.partial(self._runtime.table.call_with_arrays, ctypes.byref(caller))

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> _Constants | None:
        if self._program.network:
            return None  # Its weights are packed already.
        block = c_void_p()
        status = self._runtime.table.pack_constants(self._address, _pointers(arrays), block)
        check_status(status, self._program.name)
        return _Constants(block, self._runtime)

    def pack_into(self, arrays: Sequence[NDArray | None], destination: int) -> None:
        """Pack the constant inputs among `arrays` into the caller's memory at the address `destination`."""
        status = self._runtime.table.pack_into(self._address, _pointers(arrays), destination)
        self._runtime.table.free_workspaces(self._address)
        check_status(status, self._program.name)

    def run(
        self,
        arrays: Sequence[NDArray],
        constants: _Bound,
        stream: int,
        wait: bool,
        sizes: SizeValues,
    ) -> None:
        self.time(arrays, constants, 1, sizes)

    def time(self, arrays: Sequence[NDArray], constants: _Bound, number: int, sizes: SizeValues) -> float:
        nanoseconds = c_int64()
        values = self._size_values(sizes)
        pointers = _pointers(arrays, ctypes.addressof(values))
        status = self._runtime.table.time_runs(self._address, pointers, constants, number, nanoseconds)
        check_status(status, self._program.name, self._program.step_labels)
        return nanoseconds.value / 1e9

    def profile(self, arrays: Sequence[NDArray], weights: Weights, sizes: SizeValues) -> list[float]:
        """Run a network once, and return the seconds of each step."""
        labels, values = self._program.step_labels, self._size_values(sizes)
        nanoseconds, pointers = (c_int64 * len(labels))(), _pointers(arrays, ctypes.addressof(values))
        status = self._runtime.table.time_steps(self._address, pointers, weights, nanoseconds)
        check_status(status, self._program.name, labels)
        return [each / 1e9 for each in nanoseconds]

    def _size_values(self, sizes: SizeValues) -> ctypes.Array[c_int64]:
        return (c_int64 * len(sizes))(*(sizes[size.name] for size in self._program.sizes))

    def __deepcopy__(self, memo: object) -> Self:
        """Return this kernel itself, since its loaded code never changes and allows concurrent calls."""
        return self


def _pointers(arrays: Sequence[NDArray | None], sizes: int | None = None) -> ctypes.Array[c_void_p]:
    """Build the C array of pointers for a kernel call: each array's data, and then the address `sizes`.

    An empty or absent array gives NULL.
    """
    data = (array.address if array and array.nbytes else None for array in arrays)
    return (c_void_p * (len(arrays) + 1))(*data, sizes)


def _free_workspaces(address: int, runtime: NativeRuntime, _owner: object) -> None:
    """Free a kernel's workspaces. `_owner` is passed only to keep the kernel's code loaded until then."""
    runtime.table.free_workspaces(address)
