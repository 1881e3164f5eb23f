"""Compile LLVM IR to PTX, and assemble the PTX with `ptxas` to learn what resources it takes."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from pipeline.base.errors import TilewrightError
from pipeline.base.target import capability
from pipeline.codegen import llvm

_ARCHITECTURES = (50, 60, 70, 75, 80, 86, 89, 90)  # PTX for one of these also runs on later chips
_TOOLKIT = "/usr/local/cuda/bin"  # NVIDIA's installers put ptxas here, and do not add it to PATH
_PTXAS_SECONDS = 8


def compile_ptx(text: str, arch: str) -> str:
    # LLVM would choose the oldest PTX for the chip, which before sm_80 lacks the warp-wide instructions.
    features = "+ptx65" if capability(arch) < 80 else ""
    return llvm.compiler("nvptx64-nvidia-cuda", _baseline(arch), features).assembly(text)


def resource_notes(ptx: str, arch: str) -> dict[str, int]:
    """Assemble the PTX, and return the largest register count of any kernel and the total bytes spilled.

    The result is empty without a `ptxas` that supports the chip. Invalid PTX raises an error.
    """
    if not (ptxas := find_ptxas()):
        return {}
    try:
        done = _assemble(ptxas, ptx, arch)
        # If the directives alone also fail, then this ptxas does not support the chip or the PTX version.
        directives = "\n".join(re.findall(r"^\.(?:version|target|address_size) .*", ptx, re.MULTILINE))
        if done.returncode and _assemble(ptxas, directives, arch).returncode:
            return {}
    except (OSError, subprocess.TimeoutExpired):
        return {}
    if done.returncode:
        raise TilewrightError(f"ptxas rejected the generated PTX for {arch}: {done.stderr.strip()}")
    registers, spills = (
        [int(count) for count in re.findall(rf"(\d+) {unit}", done.stderr)]
        for unit in ("registers", "bytes spill stores")
    )
    return {"registers": max(registers), "spill_bytes": sum(spills)} if registers else {}


def _assemble(ptxas: str, ptx: str, arch: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "--verbose", "--gpu-name", arch, "kernel.ptx"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_PTXAS_SECONDS)


def find_ptxas() -> str | None:
    return shutil.which("ptxas") or shutil.which("ptxas", path=_TOOLKIT)


def _baseline(arch: str) -> str:
    return f"sm_{max(known for known in _ARCHITECTURES if known <= capability(arch))}"
