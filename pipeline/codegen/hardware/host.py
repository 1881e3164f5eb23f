"""Detects the CPU of this machine."""

import functools
import math
import os
import subprocess
from pathlib import Path

from llvmlite import binding

from pipeline.base.target import Cpu, Target
from pipeline.codegen.hardware import isa

_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}  # where the system does not tell
_LINE_BYTES = 64


def host_target(threads: int | None = None) -> Target:
    """This machine's CPU, by default with a thread for each core that this process may use."""
    return Target("cpu", binding.get_host_cpu_name(), usable_cores() if threads is None else threads, _cpu())


def host_triple() -> str:
    return str(binding.get_process_triple())


def why_not_runnable(triple: str, features: str) -> str:
    """What keeps this machine from running code made for that processor; empty if nothing does."""
    if isa.platform_of(triple) != isa.platform_of(host_triple()):
        return f"it was compiled for {triple}, and this machine is {host_triple()}"
    missing = [name for name in isa.enabled(features) if name not in _features()]
    return f"this processor lacks {', '.join(missing)}, which it was compiled for" if missing else ""


def usable_cores() -> int:
    """The cores of this process's affinity mask, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no control group, or a quota of "max"
        return cores


@functools.cache
def _features() -> frozenset[str]:
    architecture, system = isa.platform_of(host_triple())
    if (architecture, system) == ("aarch64", "darwin"):  # where LLVM lists none
        return frozenset({"neon", "fp-armv8", "lse", "fullfp16", "dotprod"})
    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)


@functools.cache
def _cpu() -> Cpu:
    architecture, system = isa.platform_of(host_triple())
    features = [name for name in isa.EXTENSIONS[architecture] if name in _features()]
    vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
    registers = 32 if "avx512f" in features or architecture == "aarch64" else 16
    caches = _USUAL_CACHES | (_linux_caches() if system == "linux" else _darwin_caches())
    listed = ",".join(f"+{name}" for name in features)
    return Cpu(host_triple(), listed, vector_bytes, registers, caches[1], caches[2], caches[3], _LINE_BYTES)


def _linux_caches() -> dict[int, int]:
    """Bytes of data cache by level."""
    caches = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((cache / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                caches[int(level)] = kibibytes << 10
        except (OSError, ValueError):  # virtual machines leave some of these out
            continue
    return caches


def _darwin_caches() -> dict[int, int]:
    caches = {}
    for level, name in enumerate(("hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"), 1):
        size = subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()
        if size.isdigit() and int(size):
            caches[level] = int(size)
    return caches
