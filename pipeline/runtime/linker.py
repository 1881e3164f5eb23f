"""Links object files into a shared library, using the system's C compiler as the linker."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pipeline.runtime.errors import LinkError


def link_in_memory(object_code: bytes) -> bytes:
    """Return the contents of the shared library that is made from one object file."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "library.o"), Path(folder, "library.so")
        source.write_bytes(object_code)
        link_shared(str(output), [str(source)])
        return output.read_bytes()


def link_shared(output: str, objects: Sequence[str]) -> None:
    linker = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if linker is None:
        raise LinkError(
            "Making a shared library needs a linker, and none of cc, gcc and clang is on the PATH. "
            "Install gcc (`apt install gcc`, `dnf install gcc`, or `xcode-select --install` on macOS). "
            "No linker is needed to export a .o or .tar, or to load a .so."
        )
    command = [linker, "-shared", "-o", output, *objects, "-pthread", "-lm"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise LinkError(
            f"{linker} could not link the library. Code for another processor needs that processor's linker: "
            f"pass it as `fcompile`, or export a .o or .tar and link it there.\n{result.stderr.strip()}"
        )
