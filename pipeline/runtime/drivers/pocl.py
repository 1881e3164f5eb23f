"""Lets the PoCL that pip installs compile on processors that are newer than it is.

Its LLVM calls such a processor (Zen 5, for one) "generic", a name that its own Clang then refuses, so
every build fails (https://github.com/pocl/pocl/issues/1049). That version has no setting for the name, so it
is replaced where PoCL keeps it: in the device's record, in the field that follows the target triple.
"""

import contextlib
import ctypes
from pathlib import Path
from typing import Any, BinaryIO

_RECORD_WORDS = 256
_CHIPS = {"avx512vl": b"skylake-avx512", "avx2": b"haswell"}  # as PoCL chooses its built-in library


def name_unknown_processor(device: Any) -> None:
    """Does nothing unless the device has that fault and its record looks as expected."""
    if "pocl" not in device.version.lower() or not device.version.endswith("linux-gnu-generic"):
        return
    # Reading through this file fails cleanly where a word is no address.
    with contextlib.suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
        for place in range(device.int_ptr, device.int_ptr + 8 * _RECORD_WORDS, 8):
            if _text(memory, place).startswith(b"x86_64-") and _text(memory, place + 8) == b"generic":
                ctypes.c_void_p.from_address(place + 8).value = _owned_copy(_known_chip())
                return


def _text(memory: BinaryIO, place: int) -> bytes:
    """The start of the string that the word at this place points to, if it points to any."""
    try:
        memory.seek(place)
        memory.seek(int.from_bytes(memory.read(8), "little"))
        return memory.read(16).partition(b"\0")[0]
    except (OSError, OverflowError, ValueError):
        return b""


def _known_chip() -> bytes:
    flags = Path("/proc/cpuinfo").read_text().split()
    return next((chip for flag, chip in _CHIPS.items() if flag in flags), b"x86-64")


def _owned_copy(text: bytes) -> int:
    """A copy that PoCL may free."""
    strdup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("strdup", ctypes.CDLL(None)))
    return int(strdup(text))
