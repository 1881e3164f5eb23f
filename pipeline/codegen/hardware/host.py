"""Detects the CPU of this machine."""

import ctypes
import functools
import os
import subprocess
from dataclasses import replace
from pathlib import Path

from llvmlite import binding

from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu, Target
from pipeline.codegen.hardware import isa

_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}  # bytes by level, if the system reports none
_LINE_BYTES = 64
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# LLVM does not report these on AArch64 Linux, so stored records have target keys without them.
_UNKEYED_ON_ARM_LINUX = ("fullfp16", "dotprod", "i8mm", "bf16")


def host_target(threads: int | None = None) -> Target:
    """Return the `Target` of this machine's CPU.

    `threads` defaults to the cores that this process may use.
    """
    return Target("cpu", binding.get_host_cpu_name(), usable_cores() if threads is None else threads, _cpu())


def host_triple() -> str:
    return str(binding.get_process_triple())


def why_not_runnable(triple: str, features: str) -> str:
    """Return the reason why this machine cannot run code compiled for that processor, or "" if it can."""
    if isa.platform_of(triple) != isa.platform_of(host_triple()):
        return f"it was compiled for {triple}, and this machine is {host_triple()}"
    missing = [name for name in isa.enabled(features) if name not in _features()]
    return f"this processor lacks {', '.join(missing)}, which it was compiled for" if missing else ""


def usable_cores() -> int:
    """Return the number of cores in this process's affinity mask, or fewer under a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *filter(None, map(_quota, _cgroup_folders()))])


def _cgroup_folders() -> list[Path]:
    """Return the folders of this process's CPU control group and of its ancestors, whose quotas also apply.

    Each line of /proc/self/cgroup is `ID:CONTROLLERS:PATH`. Version 2 lists no controllers. Inside a
    container the path may not exist, and the root of the mount is then the container's own group.
    """
    folders = [_CGROUP_MOUNT]
    try:
        lines = _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:  # the system has no control groups
        return folders
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mounts = (controllers, "cpu") if controllers else ("",)
            group = Path(path.lstrip("/"))
            folders += [_CGROUP_MOUNT / mount / each for mount in mounts for each in (group, *group.parents)]
    return folders


def _quota(folder: Path) -> int | None:
    """Return a control group's CPU quota in cores, rounded up, or None if it has none."""
    names = ["cpu.max"] if os.path.exists(folder / "cpu.max") else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    try:
        quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
    except (OSError, ValueError):  # there is no such group, or its quota is "max"
        return None
    return ceil_div(quota, period) if quota > 0 else None


@functools.cache
def _features() -> frozenset[str]:
    architecture, system = isa.platform_of(host_triple())
    if (architecture, system) == ("aarch64", "darwin"):  # LLVM reports no features here
        return frozenset({"neon", "fp-armv8", "lse", "fullfp16", "dotprod"})
    features = {name for name, present in binding.get_host_cpu_features().items() if present}
    if architecture == "aarch64":
        probes = isa.EXTENSIONS[architecture].items()
        features |= {name for name, probe in probes if _getauxval(probe.leaf) >> probe.bit & 1}
    return frozenset(features)


def _getauxval(entry: int) -> int:
    """Return an entry of the auxiliary vector, in which Linux reports the features of an Arm processor."""
    function = ctypes.CDLL(None).getauxval
    function.argtypes, function.restype = [ctypes.c_ulong], ctypes.c_ulong
    return int(function(entry))


@functools.cache
def _cpu() -> Cpu:
    architecture, system = isa.platform_of(host_triple())
    features = [name for name in isa.EXTENSIONS[architecture] if name in _features()]
    vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
    registers = 32 if "avx512f" in features or architecture == "aarch64" else 16
    caches = _USUAL_CACHES | (_linux_caches() if system == "linux" else _darwin_caches())
    listed = ",".join(f"+{name}" for name in features)
    cpu = Cpu(host_triple(), listed, vector_bytes, registers, caches[1], caches[2], caches[3], _LINE_BYTES)
    if (architecture, system) != ("aarch64", "linux"):
        return cpu
    unkeyed = ",".join(f"+{name}" for name in features if name in _UNKEYED_ON_ARM_LINUX)
    return replace(cpu, unkeyed_features=unkeyed)


def _linux_caches() -> dict[int, int]:
    """Return the size in bytes of the data cache at each level."""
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
    """Return the size of the data cache at each level on macOS, for the performance cores if it has any."""
    caches = {}
    for level, name in enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), 1):
        if size := _sysctl(f"hw.perflevel0.{name}") or _sysctl(f"hw.{name}"):
            caches[level] = size
    return caches


def _sysctl(name: str) -> int:
    """Return an integer setting of macOS, or 0 if there is no such setting."""
    text = subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()
    return int(text) if text.isdigit() else 0
