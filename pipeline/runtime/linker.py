"""Makes a shared library of object files, with the system's C compiler as the linker."""

import shutil
import subprocess
from collections.abc import Sequence

from pipeline.runtime.errors import LinkError


def link_shared(output: str, objects: Sequence[str]) -> None:
    linker = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if linker is None:
        raise LinkError(
            "Making a shared library needs a linker, and none of cc, gcc and clang is on the PATH. "
            "Install gcc (`apt install gcc`, `dnf install gcc`, or `xcode-select --install` on macOS). "
            "Exporting a .o or .tar needs no linker; nor does loading a .so."
        )
    command = [linker, "-shared", "-o", output, *objects, "-pthread", "-lm"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise LinkError(
            f"{linker} could not link the library. Code for another processor needs that processor's linker: "
            f"pass it as `fcompile`, or export a .o or .tar and link it there.\n{done.stderr.strip()}"
        )
