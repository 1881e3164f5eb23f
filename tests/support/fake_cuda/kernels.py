"""Checks PTX as the driver's compiler would, and runs its kernels on the host.

The stand-in does not interpret PTX. For a generated module it finds the `Program` in this process that has
the same PTX, and runs that program's LLVM IR in the emulator. `HAND_WRITTEN_PTX` has kernels in Python.
"""

import ctypes
import functools
import gc
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.runtime.program import Program
from tests.support.fake_cuda.machine import Context, Failure

HAND_WRITTEN_PTX = """
.version 6.3
.target sm_75
.address_size 64
.visible .entry multiply(.param .u64 x, .param .u64 y, .param .u64 z) .maxntid 4 { ret; }
.visible .entry gather(.param .u64 x, .param .u64 index, .param .u64 z, .param .u64 fault) .maxntid 4 { ret; }
"""
# The first PTX version that has each target, and the last PTX version that each driver reads.
_FIRST_VERSION = {50: 40, 60: 50, 70: 60, 75: 63, 80: 70, 86: 71, 89: 78, 90: 78, 100: 86, 120: 87}
_LAST_VERSION = {11080: 78, 12000: 80, 12040: 84, 12060: 85, 12080: 87, 13000: 90}


@dataclass(eq=False)
class Function:
    context: Context
    parameters: int
    max_threads: int
    written: set[int]  # the positions of the parameters that the kernel writes through
    run: Callable  # takes the grid, the block, the bytes of dynamic shared memory and the parameters
    scalars: tuple[int, ...] = ()  # the positions of the parameters that are not pointers
    most_dynamic_bytes: int = 48 << 10  # of shared memory, until cuFuncSetAttribute raises the limit


@dataclass(eq=False)
class Module:
    context: Context
    functions: dict[str, Function]


def load(ptx, context, driver_version):
    """Return the module, or raise a Failure whose second argument is the compiler's log."""
    header = re.search(r"^\.version (\d)\.(\d)\n\.target sm_(\d+)\n\.address_size 64$", ptx, re.MULTILINE)
    if not header:
        raise Failure("INVALID_PTX", f"line 1; fatal: Missing .version directive at start of '{ptx[:40]}'")
    version, target = int(header[1] + header[2]), int(header[3])
    if version > _LAST_VERSION[driver_version]:
        raise Failure("UNSUPPORTED_PTX_VERSION", "fatal: Unsupported .version")
    if version < _FIRST_VERSION[target]:
        raise Failure("INVALID_PTX", f"error: This PTX .version does not support .target sm_{target}")
    if target > context.capability:
        raise Failure("INVALID_PTX", "fatal: SM version specified by .target is higher than the device's")
    entries = dict(re.findall(r"\.entry (\w+)(.*?)(?=\.entry|\Z)", ptx, re.DOTALL))
    for name, text in entries.items():
        shared = sum(map(int, re.findall(r"\.shared [^;]*\.b8 \w+\[(\d+)\]", text)))
        if shared > context.attributes["MAX_SHARED_MEMORY_PER_BLOCK"]:
            raise Failure("INVALID_PTX", f"error: Entry function '{name}' uses too much shared data")
    kernels = _HAND_WRITTEN if ptx == HAND_WRITTEN_PTX else _emulated(ptx, entries)
    functions = {
        name: Function(
            context, _parameters(text), int(re.search(r"\.maxntid (\d+)", text)[1]), *kernels[name]
        )
        for name, text in entries.items()
    }
    return Module(context, functions)


def _parameters(entry):
    return entry.partition(")")[0].count(".param")


def _emulated(ptx, entries):
    from pipeline.codegen.gpu.emulator import HostCode

    programs = (each for each in gc.get_objects() if type(each) is Program)
    text = next(each.sources["ll"] for each in programs if each.sources.get("ptx") == ptx)
    written, scalars = {}, {}
    for name in entries:
        parameters = re.search(rf"define ptx_kernel void @{name}\((.*)", text)[1].split(",")
        written[name] = {position for position, each in enumerate(parameters) if "noalias align" in each}
        scalars[name] = tuple(position for position, each in enumerate(parameters) if "%size" in each)
    code = HostCode(text)
    return {name: (written[name], functools.partial(code.launch, name), scalars[name]) for name in entries}


def _array(address, element=ctypes.c_float, size=8):
    return np.ctypeslib.as_array((element * size).from_address(address))


def _multiply(grid, block, shared_bytes, parameters):
    x, y, z = map(_array, parameters)
    z[:] = x * y


def _gather(grid, block, shared_bytes, parameters):
    x, index, z = _array(parameters[0]), _array(parameters[1], ctypes.c_uint32), _array(parameters[2])
    valid = index < 8
    z[valid] = x[index[valid]]
    if not valid.all():
        _array(parameters[3], ctypes.c_int32, 1)[0] |= 1


_HAND_WRITTEN = {"multiply": ({2}, _multiply), "gather": ({2}, _gather)}
