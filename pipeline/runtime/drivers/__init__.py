"""GPU drivers. Each driver's Python package is imported only when its first device is opened."""

from pipeline.runtime.drivers.interface import DeviceMemory, Driver, Launches, find_device

__all__ = ["DeviceMemory", "Driver", "Launches", "find_device", "open_driver"]


def open_driver(kind: str, choice: str) -> Driver:
    """Open a GPU. `choice` is its index, part of its name, or empty for the default device."""
    if kind == "cuda":
        from pipeline.runtime.drivers import cuda

        return cuda.open_device(choice)
    from pipeline.runtime.drivers import opencl

    return opencl.open_device(choice)
