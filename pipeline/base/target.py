"""A target is data: everything that the compiler and the search may know about a chip."""

from dataclasses import dataclass

from pipeline.base.dtypes import itemsize

WAY_BYTES = 4096  # on every CPU, addresses this far apart compete for few cache sets


@dataclass(frozen=True)
class Cpu:
    triple: str
    features: str  # LLVM's list, as in "+avx2,+fma"
    vector_bytes: int
    registers: int  # vector registers
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    line_bytes: int
    # Features that `Target.key` leaves out, so that records stored before they were detected are still found.
    unkeyed_features: str = ""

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
    shared_bytes: int  # that one block may use
    shared_bytes_per_multiprocessor: int
    registers_per_thread: int
    registers_per_multiprocessor: int
    gflops: float  # nominal float32 peak and memory bandwidth, for the analytic model only
    gbytes_per_second: float
    device: str = ""  # which of the machine's devices; no part of the key
    absent: str = ""  # why there is no device, where there is none; no part of the key


@dataclass(frozen=True)
class Target:
    """`cpu` is set for the kind "cpu", `gpu` for "cuda" and "opencl"."""

    kind: str
    chip: str  # LLVM's name for a CPU, the product's name for a GPU
    threads: int = 1
    cpu: Cpu | None = None
    gpu: Gpu | None = None

    @property
    def key(self) -> str:
        """What a measurement is valid for: back end, chip, instruction set and thread count."""
        if self.cpu:
            unkeyed = self.cpu.unkeyed_features.split(",")
            keyed = [name for name in self.cpu.features.split(",") if name not in unkeyed]
            features = ",".join(sorted(name[1:] for name in keyed if name[:1] == "+"))
            arch = self.cpu.triple.split("-")[0]
            return f"cpu/{self.chip}/{arch}:{features}/{self.threads}"
        assert self.gpu
        return f"{self.kind}/{self.chip}/{self.gpu.arch}/{self.threads}"

    def __str__(self) -> str:
        if self.cpu:
            return f"cpu ({self.chip}, {self.threads} thread{'s' * (self.threads != 1)})"
        return f"{self.kind} ({self.chip})"
