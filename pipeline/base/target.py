"""The description of a target: everything that the compiler and the search may know about a chip."""

import re
from dataclasses import dataclass
from typing import Literal

from pipeline.base.dtypes import itemsize
from pipeline.base.errors import ConfigError

Math = Literal["strict", "fast"]
FAST_SUFFIX = "+fast"  # ends the key of a target with fast math
STATIC_SHARED_BYTES = 48 << 10  # On any chip, CUDA loads no kernel that declares more shared memory.


def capability(arch: str) -> int:
    """Return the compute capability of a CUDA architecture: 90 for `sm_90`."""
    number = re.fullmatch(r"sm_([0-9]{2,3})[a-z]?", arch)
    if not number or int(number[1]) < 50:
        raise ConfigError(f"target.gpu.arch must be sm_50 or later, as in sm_90, not {arch!r}.")
    return int(number[1])


def float32_lanes(chip: int) -> int:
    """Return the multiply-adds that a multiprocessor of this compute capability starts in each cycle."""
    return 64 if chip in (60, 70, 72, 75, 80) else 128


@dataclass(frozen=True)
class CpuTiming:
    """Latencies and throughputs of one CPU core. Only the cost model reads them, so `Target.key` omits them.

    The defaults are round figures for recent server cores. They apply to a detected CPU, and wherever a
    target file or a stored record gives none.
    """

    clock_ghz: float = 3.0  # The clock rate, which converts cycles to seconds.
    arithmetic_per_cycle: float = 2.0  # Vector additions or multiply-adds that can start in one cycle.
    loads_per_cycle: float = 2.0  # Vector loads from L1 that can start in one cycle.
    add_latency: float = 4.0  # The cycles between two additions to one accumulator.
    l1_fill_bytes: float = 48.0  # The bytes that one core can bring into L1 in a cycle.
    l2_fill_bytes: float = 24.0  # The same for L2.
    l3_fill_bytes: float = 8.0  # The same for L3.
    way_bytes: int = 4096  # Addresses this far apart map to the same set of the L1 cache.
    fork_cycles: float = 2500.0  # The cycles to start a parallel loop and wait for its end.
    task_cycles: float = 40.0  # The cycles for a thread to claim one iteration of a parallel loop.


@dataclass(frozen=True)
class Cpu:
    """A CPU: its instruction set, registers and caches."""

    triple: str  # LLVM's target triple.
    features: str  # LLVM's list of features, as in `+avx2,+fma`.
    vector_bytes: int  # The width of a vector register.
    registers: int  # The number of vector registers.
    l1_bytes: int  # The size of one core's L1 data cache.
    l2_bytes: int  # The size of the L2 cache.
    l3_bytes: int  # The size of the L3 cache.
    line_bytes: int  # The size of a cache line.
    # Set by detection: features that a record's key leaves out, so that older records are still found.
    unkeyed_features: str = ""
    timing: CpuTiming = CpuTiming()  # The core's speeds, for the analytic cost model.

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // itemsize(dtype)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@dataclass(frozen=True)
class Gpu:
    """A GPU: its architecture, limits and nominal speeds."""

    arch: str  # `sm_90` or the like for CUDA, and the device's OpenCL C version for OpenCL.
    multiprocessors: int  # The number of multiprocessors, or compute units.
    warp: int  # The threads in a warp.
    threads_per_block: int  # The most threads in a block.
    threads_per_multiprocessor: int  # The most threads on a multiprocessor.
    block_dims: tuple[int, int, int]  # The largest block along x, y and z.
    grid_dims: tuple[int, int, int]  # The largest grid along x, y and z.
    shared_bytes: int  # The shared memory that one block may declare.
    shared_bytes_per_multiprocessor: int  # The shared memory of a multiprocessor.
    registers_per_thread: int  # The most registers that a thread may use.
    registers_per_multiprocessor: int  # The registers of a multiprocessor.
    gflops: float  # The nominal `float32` peak, for the analytic cost model.
    gbytes_per_second: float  # The nominal memory bandwidth, for the analytic cost model.
    device: str = ""  # Set by detection: which of this machine's devices this is.
    absent: str = ""  # Set by detection: why no device was found, if none was.
    opt_in_shared_bytes: int = 0  # The shared memory that a CUDA launch may ask for, if that is more.
    matrix_gflops: float = 0  # The tensor cores' nominal `float16` peak, for the analytic cost model.

    @property
    def reserved_shared_bytes(self) -> int:
        """The shared memory that CUDA itself takes for each block."""
        return 1024 if self.arch.startswith("sm_") and capability(self.arch) >= 80 else 0

    @property
    def most_shared_bytes(self) -> int:
        """The shared memory that one block may use.

        A target file may inherit `opt_in_shared_bytes` from a larger chip, so the other limits also apply.
        """
        if (
            not self.opt_in_shared_bytes
            or self.shared_bytes < STATIC_SHARED_BYTES
            or capability(self.arch) < 70
        ):
            return self.shared_bytes
        available = self.shared_bytes_per_multiprocessor - self.reserved_shared_bytes
        return max(self.shared_bytes, min(self.opt_in_shared_bytes, available))


@dataclass(frozen=True)
class Target:
    """A chip to compile for. `cpu` is set for the kind "cpu", and `gpu` for "cuda" and "opencl".

    A rule or a step that trades accuracy for speed is legal only if `math` is "fast".
    """

    kind: str
    chip: str  # LLVM's name for a CPU, the product's name for a GPU
    threads: int = 1
    cpu: Cpu | None = None
    gpu: Gpu | None = None
    math: Math = "strict"

    @property
    def key(self) -> str:
        """The string that identifies this target in tuning records.

        It covers what a timing depends on: the back end, chip, instruction set, threads and math mode.
        """
        ending = f"{self.threads}{FAST_SUFFIX if self.math == 'fast' else ''}"
        if self.cpu:
            unkeyed = self.cpu.unkeyed_features.split(",")
            keyed = [name for name in self.cpu.features.split(",") if name not in unkeyed]
            features = ",".join(sorted(name[1:] for name in keyed if name[:1] == "+"))
            arch = self.cpu.triple.split("-")[0]
            return f"cpu/{self.chip}/{arch}:{features}/{ending}"
        assert self.gpu
        return f"{self.kind}/{self.chip}/{self.gpu.arch}/{ending}"

    def __str__(self) -> str:
        math = ", fast math" if self.math == "fast" else ""
        if self.cpu:
            threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
            return f"cpu ({self.chip}, {threads}{math})"
        return f"{self.kind} ({self.chip}{math})"
