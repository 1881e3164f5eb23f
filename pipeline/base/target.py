"""The description of a target: everything that the compiler and the search may know about a chip."""

from dataclasses import dataclass
from typing import Literal

from pipeline.base.dtypes import itemsize

Math = Literal["strict", "fast"]
FAST_SUFFIX = "+fast"  # ends the key of a target with fast math


@dataclass(frozen=True)
class CpuTiming:
    """Latencies and throughputs of one CPU core. Only the cost model reads them, so `Target.key` omits them.

    The defaults are round figures for recent server cores. They apply to a detected CPU, and wherever a
    target file or a stored record gives none.
    """

    clock_ghz: float = 3.0
    arithmetic_per_cycle: float = 2.0  # vector additions or multiply-adds that can start in one cycle
    loads_per_cycle: float = 2.0  # vector loads from L1
    add_latency: float = 4.0  # the cycles between two additions to one accumulator
    # The bytes that one core can bring into each cache in a cycle, from the level beyond it.
    l1_fill_bytes: float = 48.0
    l2_fill_bytes: float = 24.0
    l3_fill_bytes: float = 8.0
    way_bytes: int = 4096  # addresses this far apart map to the same set of the L1 cache
    fork_cycles: float = 2500.0  # to start a parallel loop and wait for its end
    task_cycles: float = 40.0  # for a thread to claim one iteration of a parallel loop


@dataclass(frozen=True)
class Cpu:
    triple: str
    features: str  # LLVM's list, as in "+avx2,+fma"
    vector_bytes: int
    registers: int  # the number of vector registers
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    line_bytes: int
    # Features that `Target.key` leaves out, so that records stored before they were detected are still found.
    unkeyed_features: str = ""
    timing: CpuTiming = CpuTiming()

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // itemsize(dtype)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@dataclass(frozen=True)
class Gpu:
    arch: str  # "sm_90" for CUDA; the device's OpenCL C version for OpenCL
    multiprocessors: int
    warp: int
    threads_per_block: int
    threads_per_multiprocessor: int
    block_dims: tuple[int, int, int]
    grid_dims: tuple[int, int, int]
    shared_bytes: int  # the shared memory that one block may use
    shared_bytes_per_multiprocessor: int
    registers_per_thread: int
    registers_per_multiprocessor: int
    gflops: float  # nominal float32 peak and memory bandwidth, for the analytic model only
    gbytes_per_second: float
    device: str = ""  # selects one of this machine's devices; not in the key
    absent: str = ""  # the reason why no device was found, if none was; not in the key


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
