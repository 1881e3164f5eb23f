"""The runtime: devices, arrays, and the modules that run kernels. It never imports the compiler."""

from pipeline.base.errors import DeviceError, KernelError, TilewrightError
from pipeline.runtime.datatype import DataType
from pipeline.runtime.devices import Device, cpu, cuda, device, enabled, opencl
from pipeline.runtime.errors import (
    ArgumentError,
    ArgumentTypeError,
    ExportError,
    LinkError,
    LoadError,
    UnknownNameError,
)
from pipeline.runtime.function import PackedFunc
from pipeline.runtime.loader import load_module, system_lib
from pipeline.runtime.module import Module
from pipeline.runtime.native import set_num_threads
from pipeline.runtime.ndarray import NDArray, array, empty, from_dlpack
from pipeline.runtime.network import Network
from pipeline.runtime.registry import get_global_func, register_func
from pipeline.runtime.timer import ProfileResult

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "DataType",
    "Device",
    "DeviceError",
    "ExportError",
    "KernelError",
    "LinkError",
    "LoadError",
    "Module",
    "NDArray",
    "Network",
    "PackedFunc",
    "ProfileResult",
    "TilewrightError",
    "UnknownNameError",
    "array",
    "cpu",
    "cuda",
    "device",
    "empty",
    "enabled",
    "from_dlpack",
    "get_global_func",
    "load_module",
    "opencl",
    "register_func",
    "set_num_threads",
    "system_lib",
]
