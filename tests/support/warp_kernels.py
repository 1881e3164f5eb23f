"""Kernels that use the warp-wide statements, written by hand so that they do not depend on any schedule."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np

from pipeline import codegen
from pipeline.base import affine
from pipeline.base.dtypes import is_float, itemsize, numpy_dtype
from pipeline.base.expr import Const, Index, Load
from pipeline.codegen.gpu import emulate, plan
from pipeline.lowering import ir
from pipeline.lowering.gpu.kernel import AXES, Kernel, hardware
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.warps import MATRIX_INTRINSICS
from pipeline.runtime.ndarray import aligned_empty

HALF_MMA = "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"


@dataclass(frozen=True)
class X:
    """An index that can be written with Python's operators."""

    index: Index

    def __add__(self, other):
        return X(affine.add(self.index, as_index(other)))

    def __mul__(self, factor):
        return X(affine.add(affine.ZERO, self.index, factor))

    def __floordiv__(self, divisor):
        return X(affine.divide(self.index, divisor, _RANGES)[0])

    def __mod__(self, divisor):
        return X(affine.divide(self.index, divisor, _RANGES)[1])

    __radd__ = __add__


_RANGES = dict.fromkeys([*map(hardware, AXES), *"ijkrsc"], (0, 1023))
tid, block_index = (X(affine.variable(hardware(axis))) for axis in ("threadIdx.x", "blockIdx.x"))
i, j, k, r, s, c = (X(affine.variable(name)) for name in "ijkrsc")
lane, warp = tid % 32, tid // 32


def as_index(value):
    return value.index if isinstance(value, X) else affine.constant(value)


def load(buffer, *indices):
    return Load(buffer.name, tuple(map(as_index, indices)), buffer.dtype)


def element(buffer, *indices):
    return ir.Element(buffer.name, tuple(map(as_index, indices)))


def store(buffer, indices, value):
    return ir.Store(buffer.name, tuple(map(as_index, indices)), value)


def loop(var, extent, *body, kind=ir.UNROLL):
    return ir.For(var, extent, kind, body)


def less(value, bound):
    return below(as_index(value), bound, _RANGES)


def kernel_of(parameters, *body, threads=32, blocks=1):
    extents = dict.fromkeys(AXES, 1) | {"threadIdx.x": threads, "blockIdx.x": blocks}
    return Kernel(tuple(parameters), extents, body)


@contextmanager
def function_of(kernel):
    """Provide a function that the back end takes to consist of this kernel."""
    with mock.patch.object(plan, "split_kernels", lambda func: (kernel,)):
        yield ir.PrimFunc("by_hand", kernel.parameters, ())


def built(kernel, target):
    with function_of(kernel) as func:
        return codegen.build(func, target)


def emulated(kernel):
    with function_of(kernel) as func:
        return emulate(func)


def arrays_for(kernel):
    """Return an array of small random integers for each parameter. Their products and sums are exact."""
    rng, arrays = np.random.default_rng(0), []
    for buffer in kernel.parameters:
        low, high = (-8, 8) if is_float(buffer.dtype) else (0, 256) if buffer.dtype[0] == "u" else (-128, 128)
        arrays.append(aligned_empty(buffer.shape, numpy_dtype(buffer.dtype)))
        arrays[-1][...] = rng.integers(low, high, buffer.shape)
    return arrays


def one_multiply(intrinsic):
    """Return a kernel that runs one matrix instruction. Each parameter has a row for each lane's fragment."""
    shape = MATRIX_INTRINSICS[intrinsic]
    operands = list(zip("ABC", shape.counts, (shape.a, shape.b, shape.accumulator), strict=True))
    inputs = [ir.Buffer(name, (32, count), dtype, "input") for name, count, dtype in operands]
    a, b, total = fragments = [
        ir.Buffer(name.lower(), (count,), dtype, "local") for name, count, dtype in operands
    ]
    result = ir.Buffer("D", inputs[2].shape, total.dtype, "output")
    return kernel_of(
        [*inputs, result],
        *map(ir.Allocate, fragments),
        *(
            loop("r", x.size, store(x, [r], load(source, tid, r)))
            for x, source in zip(fragments, inputs, strict=True)
        ),
        ir.MatrixMultiply(intrinsic, element(total, 0), load(a, 0), load(b, 0)),
        loop("r", total.size, store(result, [tid, r], load(total, r))),
    )


def pipelined_gemm(rows=100, depth=320, stages=3, swizzled=True, dtype="float16", intrinsic=HALF_MMA):
    """Return the kernel of `C[rows, 128] = A @ B` in the usual form for tensor cores.

    A block of four warps computes 64 x 128 outputs, 64 terms at a time, from a ring of `stages` tiles.
    """
    assert itemsize(dtype) == 2
    a_in, b_in = ir.Buffer("A", (rows, depth), dtype, "input"), ir.Buffer("B", (depth, 128), dtype, "input")
    out = ir.Buffer("C", (rows, 128), "float32", "output")
    a_tile = ir.Buffer("A.shared", (stages, 64, 64), dtype, "shared", swizzle=128 * swizzled)
    b_tile = ir.Buffer("B.shared", (stages, 64, 128), dtype, "shared", swizzle=256 * swizzled)
    a, b = ir.Buffer("a", (4, 8), dtype, "local"), ir.Buffer("b", (4, 4), dtype, "local")
    total = ir.Buffer("C.acc", (4, 4, 4), "float32", "register")

    def fetch(step):
        a_row, a_column, b_row, b_column = c * 16 + tid // 8, tid % 8 * 8, c * 8 + tid // 16, tid % 16 * 8
        row = block_index * 64 + a_row
        a_source, b_source = load(a_in, row, step * 64 + a_column), load(b_in, step * 64 + b_row, b_column)
        copies = (
            loop(
                "c",
                4,
                ir.AsyncCopy(element(a_tile, step % stages, a_row, a_column), a_source, 16, less(row, rows)),
            ),
            loop("c", 8, ir.AsyncCopy(element(b_tile, step % stages, b_row, b_column), b_source, 16)),
        )
        return ir.If(less(step, depth // 64), copies), ir.CommitCopies()

    a_rows = load(a_tile, k % stages, i * 16 + lane % 16, s * 16 + lane // 16 * 8)
    b_rows = load(b_tile, k % stages, s * 16 + lane % 16, warp * 32 + j * 16 + lane // 16 * 8)
    compute = loop(
        "s",
        4,
        loop("i", 4, ir.LoadMatrix(element(a, i, 0), a_rows, 4)),
        loop("j", 2, ir.LoadMatrix(element(b, j * 2, 0), b_rows, 4, transposed=True)),
        loop(
            "i",
            4,
            loop("j", 4, ir.MatrixMultiply(intrinsic, element(total, i, j, 0), load(a, i, 0), load(b, j, 0))),
        ),
    )
    row, column = block_index * 64 + i * 16 + lane // 4 + r // 2 * 8, warp * 32 + j * 8 + lane % 4 * 2 + r % 2

    def each_total(stmt):
        return loop("i", 4, loop("j", 4, loop("r", 4, stmt)))

    return kernel_of(
        [a_in, b_in, out],
        *map(ir.Allocate, (a_tile, b_tile, a, b, total)),
        each_total(store(total, [i, j, r], Const(0, "float32"))),
        loop("s", stages - 1, *fetch(s)),
        loop(
            "k",
            depth // 64,
            ir.WaitCopies(stages - 2),
            ir.Barrier(),
            *fetch(k + (stages - 1)),
            compute,
            kind=ir.SERIAL,
        ),
        each_total(ir.If(less(row, rows), (store(out, [row, column], load(total, i, j, r)),))),
        threads=128,
        blocks=-(-rows // 64),
    )
