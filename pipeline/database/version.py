"""The compiler version that is stored in every record, such as `0.1.0+3f2a9c41d07e`.

The part before the plus sign is the release. The rest is a digest of everything that decides which code a
schedule becomes, so it changes with the compiler and nobody has to remember to raise it.
"""

import hashlib
from pathlib import Path

import llvmlite

from pipeline.base.files import data_folder

RELEASE = "0.1.0"

_COMPILER_PACKAGES = ("base", "language", "schedule", "lowering", "codegen", "runtime")
_SOURCE_SUFFIXES = (".py", ".ll", ".yaml")


def source_digest(package: Path, instructions: Path) -> str:
    """Hash the compiler's sources under `package`, its instruction files, and the version of llvmlite."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for folder in (*(package / name for name in _COMPILER_PACKAGES), instructions):
        for path in sorted(folder.rglob("[!.]*")):
            if path.suffix in _SOURCE_SUFFIXES:
                digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def is_this_release(version: str) -> bool:
    """Return whether a compiler version, such as `0.1.0+3f2a9c41d07e`, has this release's number."""
    return version.partition("+")[0] == RELEASE


COMPILER_VERSION = f"{RELEASE}+{source_digest(Path(__file__).parents[1], data_folder('instructions'))}"
