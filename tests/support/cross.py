"""Runs exported CPU kernels on other processors, under qemu-user. A test skips without the tools."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pipeline.base.target import Cpu, Target

_CACHES = (32 << 10, 1 << 20, 32 << 20, 64)
_AVX2 = "+sse4.2,+avx,+avx2,+fma,+f16c"
AARCH64 = Target(
    "cpu", "neoverse-n1", 2, Cpu("aarch64-unknown-linux-gnu", "+neon,+fullfp16", 16, 32, *_CACHES)
)
AVX2 = Target("cpu", "haswell", 2, Cpu("x86_64-unknown-linux-gnu", _AVX2, 32, 16, *_CACHES))
AVX512 = Target(
    "cpu",
    "skylake-avx512",
    2,
    Cpu("x86_64-unknown-linux-gnu", f"{_AVX2},+avx512f,+avx512dq,+avx512bw,+avx512vl", 64, 32, *_CACHES),
)

# Reads all the arguments from standard input, runs the kernel, and writes them back.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "kernel.h"

int main(void) {
  size_t sizes[] = {%(sizes)s}, count = sizeof sizes / sizeof *sizes;
  void *data[sizeof sizes / sizeof *sizes];
  char message[TILEWRIGHT_MESSAGE_BYTES];
  for (size_t n = 0; n < count; n++)
    if (!fread(data[n] = malloc(sizes[n]), sizes[n], 1, stdin)) return 100;
  int status = tilewright_%(name)s_arrays(%(pointers)s, message);
  if (status) fputs(message, stderr);
  for (size_t n = 0; n < count; n++) fwrite(data[n], sizes[n], 1, stdout);
  return status;
}
"""


class NativeFailure(Exception):
    """A kernel failed under qemu. The exception holds the exit status and the message."""


def need(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


def run_on_aarch64(module, inputs, folder):
    """Run a module that was built for AArch64 under qemu, and return its outputs."""
    return _run(module, inputs, Path(folder), "aarch64-linux-gnu-gcc", ["qemu-aarch64"])


def run_on_x86(module, inputs, folder, chip):
    """Run a module on one of qemu's x86 chips, such as Nehalem or Haswell, and return its outputs."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 compiler")
    return _run(module, inputs, Path(folder), "gcc", ["qemu-x86_64", "-cpu", chip])


def _run(module, inputs, folder, compiler, emulator):
    need(compiler, emulator[0])
    outputs = [np.zeros(each.shape, each.datatype.numpy) for each in module.arguments[len(inputs) :]]
    arrays = [*inputs, *outputs]
    module.export_library(folder / "kernel.o")
    sizes = ", ".join(str(array.nbytes) for array in arrays)
    pointers = ", ".join(f"data[{n}]" for n in range(len(arrays)))
    (folder / "main.c").write_text(_MAIN % {"sizes": sizes, "name": module.entry_name, "pointers": pointers})
    link = [compiler, "-static", "main.c", "kernel.o", "-o", "main", "-lm", "-pthread"]
    subprocess.run(link, cwd=folder, check=True)
    given = b"".join(array.tobytes() for array in arrays)
    done = subprocess.run([*emulator, folder / "main"], input=given, capture_output=True, timeout=120)
    if done.returncode:
        raise NativeFailure(done.returncode, done.stderr.decode())
    ends = np.cumsum([array.nbytes for array in arrays])[len(inputs) :]
    return [
        np.frombuffer(done.stdout[end - output.nbytes : end], output.dtype).reshape(output.shape)
        for output, end in zip(outputs, ends, strict=True)
    ]
