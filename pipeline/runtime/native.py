"""Runs a CPU kernel through its native support, be it compiled in this process or in a loaded library.

The two structures mirror codegen/native/python.ll. A CFUNCTYPE releases the GIL; a PYFUNCTYPE keeps it.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_char_p, c_int32, c_int64, c_void_p, py_object
from typing import Any, ClassVar

import numpy as np

from pipeline.base.errors import DeviceError
from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.errors import check_status
from pipeline.runtime.ndarray import NDArray
from pipeline.runtime.program import Program

_CPYTHON = ("PyTuple_Size", "PyTuple_GetItem", "PyEval_SaveThread", "PyEval_RestoreThread")


class _Table(ctypes.Structure):
    _fields_ = (
        ("call_with_arrays", PYFUNCTYPE(c_int32, c_void_p, py_object)),
        ("prepare", CFUNCTYPE(c_int32, c_void_p, c_void_p, POINTER(c_void_p))),
        ("time_runs", CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_int64, POINTER(c_int64))),
        ("missing_feature", PYFUNCTYPE(c_char_p, c_void_p)),
        ("free", PYFUNCTYPE(None, c_void_p)),
        ("free_workspaces", PYFUNCTYPE(None, c_void_p)),
        ("own_pool", c_void_p),
        ("pool_in_use", POINTER(c_void_p)),
    )


class _Caller(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("constants", c_void_p),
        ("scalar_types", POINTER(py_object)),
        ("ndarray", py_object),
        ("object_header", c_int64),
        ("cpython", c_void_p * len(_CPYTHON)),
    )


class NativeRuntime:
    """One copy of the native support, whose code `owner` keeps in memory."""

    _lender: ClassVar[Callable[[], "NativeRuntime | None"]] = staticmethod(lambda: None)

    def __init__(self, address: int, owner: object) -> None:
        self.table = _Table.from_address(address)
        self._owners = [owner]

    def share_pool(self) -> None:
        """Keeps the process to one set of workers: the first copy's, kept loaded while others use it."""
        if lender := NativeRuntime._lender():
            self._owners.append(lender)
            self.table.pool_in_use[0] = lender.table.own_pool
        else:
            NativeRuntime._lender = weakref.ref(self)


class _Constants:
    """A block of prepared constants."""

    def __init__(self, address: c_void_p, support: NativeRuntime) -> None:
        self._as_parameter_ = address
        weakref.finalize(self, lambda: support.table.free(address)).atexit = False


class NativeKernel:
    def __init__(self, program: Program, address: int, support: NativeRuntime, owner: object = None) -> None:
        """`address` is that of the kernel's description, which `owner` or the support keeps in memory."""
        self._program, self._address, self._support = program, address, support
        weakref.finalize(self, _release, address, support, owner).atexit = False

    def default_device(self) -> Device:
        if feature := self._support.table.missing_feature(self._address):
            raise DeviceError(
                f"Cannot run '{self._program.name}' here: this processor lacks {feature.decode()}, "
                "which it was compiled for."
            )
        return CPU

    def shortcut(self, constants: _Constants | None) -> Callable[[tuple[Any, ...]], int]:
        """The result is valid while this kernel and the constants live."""
        types: list[Any] = [argument.datatype.numpy.type for argument in self._program.arguments]
        caller = _Caller(
            self._address,
            constants and constants._as_parameter_,
            (py_object * len(types))(*types),
            np.ndarray,
            object.__basicsize__,
            tuple(ctypes.cast(getattr(ctypes.pythonapi, name), c_void_p) for name in _CPYTHON),
        )
        return functools.partial(self._support.table.call_with_arrays, ctypes.byref(caller))

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> _Constants:
        block = c_void_p()
        check_status(self._support.table.prepare(self._address, _pointers(arrays), block), self._program.name)
        return _Constants(block, self._support)

    def run(self, arrays: Sequence[NDArray], constants: _Constants | None, stream: int, wait: bool) -> None:
        self.time(arrays, constants, 1)

    def time(self, arrays: Sequence[NDArray], constants: _Constants | None, number: int) -> float:
        nanoseconds = c_int64()
        pointers = _pointers(arrays)
        status = self._support.table.time_runs(self._address, pointers, constants, number, nanoseconds)
        check_status(status, self._program.name)
        return nanoseconds.value / 1e9


def _pointers(arrays: Sequence[NDArray | None]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(arrays))(*(array.address if array else None for array in arrays))


def _release(address: int, support: NativeRuntime, _owner_kept_until_now: object) -> None:
    support.table.free_workspaces(address)
