"""Builds the `Target` of a GPU from its settings in `conf/target/` and from the devices of this machine."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from pipeline.base.errors import ConfigError, DeviceError, DeviceUnavailableError
from pipeline.base.gpu_names import is_chip
from pipeline.base.target import STATIC_SHARED_BYTES, Gpu, Target, capability, float32_lanes
from pipeline.runtime.drivers import open_driver

# These limits are common to recent GPUs. They are used where a driver does not report its own.
_REGISTERS_PER_THREAD, _REGISTERS_PER_MULTIPROCESSOR = 255, 1 << 16
_MAX_WORK_GROUPS = (1 << 31) - 1
# How many times faster than its float32 peak a chip multiplies float16 matrices, by compute capability.
# Later chips are taken to be like the last entry before them.
_MATRIX_SPEEDUPS = {50: 0, 70: 8, 80: 16, 86: 2, 90: 14.8, 120: 2}


@dataclass(frozen=True)
class GpuSettings:
    """The config of a GPU target.

    With `detect`, the target is this machine's device, and `chip` and `gpu` apply only if there is none.
    """

    kind: Literal["cuda", "opencl"]
    detect: bool  # Whether to use the GPU that is present. `chip` and `gpu` then apply only if there is none.
    device: str  # Which GPU to use: an index, or part of a device's or a platform's name.
    require_device: bool  # Whether a missing GPU is an error. Otherwise kernels are built for the named chip.
    chip: str | None
    gpu: Gpu | None  # The description of a named GPU.

    def __post_init__(self) -> None:
        if (self.chip is None) != (self.gpu is None) or not (self.detect or self.chip):
            raise ConfigError("target.chip and target.gpu go together. Start from a named one: target=h100.")
        if self.gpu and self.kind == "cuda":
            capability(self.gpu.arch)
            if self.gpu.shared_bytes > STATIC_SHARED_BYTES:
                raise ConfigError(
                    f"target.gpu.shared_bytes must be at most {STATIC_SHARED_BYTES}: on any chip, "
                    "a driver loads no kernel that declares more. "
                    "target.gpu.opt_in_shared_bytes is the larger limit."
                )


def gpu_target(settings: GpuSettings) -> Target:
    assumed = Target(settings.kind, settings.chip, gpu=settings.gpu) if settings.chip else None
    if assumed and not settings.detect:
        return locate(assumed, settings.device, settings.require_device)
    try:
        driver: Any = open_driver(settings.kind, settings.device)
    except DeviceError as error:
        if not assumed or settings.require_device:
            raise
        return _with_device(assumed, settings.device, _reason(error))
    gpu = _cuda_limits(driver) if settings.kind == "cuda" else _opencl_limits(driver.device)
    return _with_device(Target(settings.kind, driver.name, gpu=gpu), str(driver.index), "")


def locate(target: Target, device: str = "", required: bool = False) -> Target:
    """Look for a GPU on this machine that matches the target, and return the target with its device index.

    `device` selects a particular device. If there is no match, the target is marked as absent, or with
    `required`, DeviceError is raised.
    """
    try:
        driver = open_driver(target.kind, device or target.chip)
        if not is_chip(driver.name, target.chip):
            raise DeviceUnavailableError(f"Device {driver.index} is {driver.name}, not {target.chip}.")
    except DeviceError as error:
        if required:
            raise
        return _with_device(target, device, _reason(error))
    return _with_device(target, str(driver.index), "")


def _with_device(target: Target, device: str, absent: str) -> Target:
    assert target.gpu
    return replace(target, gpu=replace(target.gpu, device=device, absent=absent))


def _reason(error: DeviceError) -> str:
    return error.reason if isinstance(error, DeviceUnavailableError) else str(error)


def _cuda_limits(driver: Any) -> Gpu:
    ask = driver.attribute
    major, minor, count = (
        ask("COMPUTE_CAPABILITY_MAJOR"),
        ask("COMPUTE_CAPABILITY_MINOR"),
        ask("MULTIPROCESSOR_COUNT"),
    )
    lanes = float32_lanes(10 * major + minor)
    gflops = 2 * lanes * count * max(ask("CLOCK_RATE"), 1) / 1e6  # clocks are in kHz
    generation = max((known for known in _MATRIX_SPEEDUPS if known <= 10 * major + minor), default=50)
    return Gpu(
        arch=f"sm_{major}{minor}",
        multiprocessors=count,
        warp=ask("WARP_SIZE"),
        threads_per_block=ask("MAX_THREADS_PER_BLOCK"),
        threads_per_multiprocessor=ask("MAX_THREADS_PER_MULTIPROCESSOR"),
        block_dims=(ask("MAX_BLOCK_DIM_X"), ask("MAX_BLOCK_DIM_Y"), ask("MAX_BLOCK_DIM_Z")),
        grid_dims=(ask("MAX_GRID_DIM_X"), ask("MAX_GRID_DIM_Y"), ask("MAX_GRID_DIM_Z")),
        shared_bytes=ask("MAX_SHARED_MEMORY_PER_BLOCK"),
        shared_bytes_per_multiprocessor=ask("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        registers_per_thread=_REGISTERS_PER_THREAD,
        registers_per_multiprocessor=ask("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        gflops=gflops,
        gbytes_per_second=max(2 * ask("MEMORY_CLOCK_RATE") * ask("GLOBAL_MEMORY_BUS_WIDTH") / 8e6, 1.0),
        opt_in_shared_bytes=ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        matrix_gflops=gflops * _MATRIX_SPEEDUPS[generation],
    )


def _opencl_limits(device: Any) -> Gpu:
    """Read a device's limits. OpenCL reports no peak speeds, so those assume a typical CPU or GPU core."""
    import pyopencl as cl

    lanes = 64 if device.type & cl.device_type.GPU else max(device.native_vector_width_float, 1)
    gflops = 2 * lanes * device.max_compute_units * (device.max_clock_frequency or 1000) / 1e3
    x, y, z = (*device.max_work_item_sizes, 1, 1)[:3]
    return Gpu(
        arch=" ".join(device.opencl_c_version.split()[:3]),
        multiprocessors=device.max_compute_units,
        warp=min(lanes, 32),
        threads_per_block=device.max_work_group_size,
        threads_per_multiprocessor=max(device.max_work_group_size, 2048),
        block_dims=(x, y, z),
        grid_dims=(_MAX_WORK_GROUPS, 65535, 65535),
        shared_bytes=device.local_mem_size,
        shared_bytes_per_multiprocessor=device.local_mem_size,
        registers_per_thread=_REGISTERS_PER_THREAD,
        registers_per_multiprocessor=_REGISTERS_PER_MULTIPROCESSOR,
        gflops=gflops,
        gbytes_per_second=gflops / 16,
    )
