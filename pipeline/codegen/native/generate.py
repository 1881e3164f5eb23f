"""Compile the runtime's C code to the LLVM IR files in generated/, and the GPU emulator's likewise.

    python -m pipeline.codegen.native.generate [--check]

The compiler is the Clang inside the `ziglang` package, which also carries the C headers of every supported
platform. The `dev` extra pins its version, so the output is the same on every machine.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pipeline.codegen.native import FOLDER, generated_path

# Zig's name for each platform. The headers of an old glibc refer to no symbol that a newer C library lacks.
_ZIG_TARGETS = {
    ("x86_64", "linux"): "x86_64-linux-gnu.2.17",
    ("aarch64", "linux"): "aarch64-linux-gnu.2.17",
    ("x86_64", "darwin"): "x86_64-macos",
    ("aarch64", "darwin"): "aarch64-macos",
}
# Every process that builds a kernel compiles this IR to machine code, so the IR is optimised for size.
_FLAGS = (
    *("-std=c11", "-Os", "-g0", "-fPIC", "-mcpu=baseline", "-fno-ident", "-fno-strict-aliasing"),
    *("-fno-stack-protector", "-fno-vectorize", "-fno-slp-vectorize"),
    *("-Wall", "-Werror", "-Wno-unused-command-line-argument"),
)
# The emulator's C code is portable, so one file serves all hosts. It does the arithmetic of tensor cores.
_EMULATOR = FOLDER.parent / "gpu" / "emulator"
_EMULATOR_FLAGS = ("-O2", "-ffreestanding", "-fno-unroll-loops")
_NOTICE = "; Generated from {} by `make native`. Do not edit.\n"

# ChipCompiler supplies the triple, the data layout and the processor, so Clang's are removed. Clang's lists
# of processor features also name some features that llvmlite's version of LLVM does not know.
_TARGET_LINES = re.compile(r"^(; ModuleID|source_filename|target) .*\n", re.MULTILINE)
_TARGET_ATTRIBUTES = re.compile(r' "(target-cpu|tune-cpu|target-features)"="[^"]*"')


def _compile(source: Path, zig_target: str, *flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "runtime.ll")
        command = [sys.executable, "-m", "ziglang", "cc", "-target", zig_target, *_FLAGS, *flags]
        environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
        if subprocess.run(
            [*command, "-S", "-emit-llvm", source.name, "-o", output], cwd=source.parent, env=environment
        ).returncode:
            sys.exit(f"Could not compile {source.name} for {zig_target}.")
        return _TARGET_ATTRIBUTES.sub("", _TARGET_LINES.sub("", output.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile the native runtime's C code to LLVM IR.")
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and fail if a file is out of date"
    )
    check = parser.parse_args().check
    texts = {
        generated_path(*platform): _NOTICE.format("../c/runtime.c")
        + _compile(FOLDER / "c" / "runtime.c", zig_target)
        for platform, zig_target in _ZIG_TARGETS.items()
    }
    machine = _compile(_EMULATOR / "c" / "machine.c", _ZIG_TARGETS["x86_64", "linux"], *_EMULATOR_FLAGS)
    texts[_EMULATOR / "machine.ll"] = _NOTICE.format("c/machine.c") + machine
    for path, text in texts.items():
        if not check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is out of date. Run `make native` and commit the result.")


if __name__ == "__main__":
    main()
