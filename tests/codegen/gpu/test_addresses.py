"""CUDA code makes no misaligned or out-of-bounds access. A GPU would fault on one, but a CPU may not."""

import ctypes
import random
import re

import pytest

from pipeline.base.dtypes import itemsize
from pipeline.codegen.emitter.memory import MemoryEmitter
from pipeline.codegen.gpu import cuda, emulate
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.measure.check.checker import Checker
from tests.support.formulas import small_operator
from tests.support.gpus import TILED_GEMM, host, random_schedule, steps_of, valid_point
from tests.support.written import written

DERIVED = re.compile(r"  (%\w+) = (?:getelementptr|select) [^,]+, ptr addrspace\(\d\) ([%@]\w+)")
ACCESS = re.compile(
    r"  (?:%\w+ = load|store) (?:<(\d+) x )?[^,]+, (ptr addrspace\(\d\)) ([%@]\w+), align (\d+)"
)
PROBE = """
@strays = global i64 0
define internal void @probe(i64 %at, i64 %base, i64 %last, i64 %align) {
  %offset = sub i64 %at, %base
  %outside = icmp ugt i64 %offset, %last
  %beyond = zext i1 %outside to i64
  %askew = urem i64 %offset, %align
  %both = or i64 %beyond, %askew
  %earlier = load i64, ptr @strays
  %all = or i64 %earlier, %both
  store i64 %all, ptr @strays
  ret void
}
"""
PADDED = written("Y[i:9, j:16] = X[i - 1, j - 4] if i >= 1 and j >= 4 else 0", X=[8, 12])


def probed(name, kernel, lines):
    """Yield the kernel's LLVM IR with a check before each access of global or shared memory."""
    buffers = {f"%arg{number}": buffer for number, buffer in enumerate(kernel.parameters)}
    buffers |= {cuda.shared_symbol(name, number).text: buffer for number, buffer in enumerate(kernel.shared)}
    bases = {base: base for base in buffers}
    for number, line in enumerate(lines):
        if derived := DERIVED.match(line):
            bases[derived[1]] = bases[derived[2]]
        elif access := ACCESS.match(line):
            lanes, space, pointer, align = access.groups()
            buffer = buffers[bases[pointer]]
            last = buffer.nbytes - int(lanes or 1) * itemsize(buffer.dtype)
            yield f"%at{number} = ptrtoint {space} {pointer} to i64"
            yield f"%base{number} = ptrtoint {space} {bases[pointer]} to i64"
            yield f"call void @probe(i64 %at{number}, i64 %base{number}, i64 {last}, i64 {align})"
        yield line


@pytest.fixture
def strays(monkeypatch):
    """Provide a function that runs a kernel and returns whether it made a misaligned or stray access."""
    emit = cuda.emit_llvm

    def emit_probed(kernels, platform):
        texts = (
            probed(name, each, emit({name: each}, platform).splitlines()) for name, each in kernels.items()
        )
        return "\n".join(line for text in texts for line in text) + PROBE

    def run(op, steps):
        kernel = emulate(lower(op, steps, host()))
        assert Checker(op, 0).check(kernel) is None
        return bool(ctypes.c_int64.from_address(kernel._code._object.address("strays")).value)

    monkeypatch.setattr(cuda, "emit_llvm", emit_probed)
    return run


@pytest.mark.parametrize("draw", [valid_point, random_schedule])
@pytest.mark.parametrize("name", ["gemm", "conv2d", "softmax"])
def test_every_access_is_inside_its_buffer_and_as_aligned_as_it_says(name, draw, strays):
    op = small_operator(name)
    assert not strays(op, draw(op, host(), random.Random(2)))


@pytest.mark.parametrize("pad", [1, 4])
def test_wide_accesses_around_a_double_buffer(pad, strays):
    steps = steps_of(TILED_GEMM.replace("false", "true").replace("pad: 4", f"pad: {pad}"))
    assert not strays(load_operator("gemm", shape={"M": 33, "N": 36, "K": 20}), steps)


def test_a_load_that_ignores_its_guard_is_caught(strays, monkeypatch):
    assert not strays(PADDED, ())
    monkeypatch.setattr(MemoryEmitter, "load", lambda self, place, width, mask: self._read(place, width))
    assert strays(PADDED, ())


def test_an_overstated_alignment_is_caught(strays, monkeypatch):
    place = cuda._CudaEmitter.place
    monkeypatch.setattr(cuda._CudaEmitter, "place", lambda *given: place(*given)._replace(align=8))
    assert strays(PADDED, ())
