"""Lets the tests use the PoCL 3.0 from PyPI on processors that are newer than it, such as Zen 5.

That PoCL calls such a processor "generic", and its compiler rejects the name in every build
(https://github.com/pocl/pocl/issues/1049). It has no setting for the name, so this module overwrites the
name in PoCL's private device structure, where it follows the target triple. Users install a newer PoCL.
"""

import contextlib
import ctypes
from pathlib import Path

_STRUCTURE_BYTES = 2048
_PROCESSORS = {"avx512vl": b"skylake-avx512", "avx2": b"haswell"}  # These match PoCL's built-in libraries.


def install(pyopencl):
    """Patch the devices that have the fault whenever the platforms are listed."""
    list_platforms = pyopencl.get_platforms

    def get_platforms():
        platforms = list_platforms()
        for platform in platforms:
            for device in platform.get_devices() if "pocl" in platform.version.lower() else ():
                if device.version.endswith("linux-gnu-generic"):
                    rename_processor(device, b"generic", known_processor())
        return platforms

    pyopencl.get_platforms = get_platforms


def known_processor():
    flags = Path("/proc/cpuinfo").read_text().split()
    return next((name for flag, name in _PROCESSORS.items() if flag in flags), b"x86-64")


def rename_processor(device, old, new):
    """Replace the processor's name. Nothing changes unless the structure looks as expected."""
    strdup = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("strdup", ctypes.CDLL(None)))
    # A read through this file fails cleanly where a field is not a pointer.
    with contextlib.suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
        for field in range(device.int_ptr, device.int_ptr + _STRUCTURE_BYTES, 8):
            if _string(memory, field).startswith(b"x86_64-") and _string(memory, field + 8) == old:
                ctypes.c_void_p.from_address(field + 8).value = strdup(new)  # PoCL frees the name.
                return


def _string(memory, field):
    """Return the start of the string that a field points to, or nothing if the field is not a pointer."""
    try:
        memory.seek(field)
        memory.seek(int.from_bytes(memory.read(8), "little"))
        return memory.read(16).partition(b"\0")[0]
    except (OSError, OverflowError, ValueError):
        return b""
