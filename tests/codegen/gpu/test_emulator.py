"""The emulator runs warp-wide instructions as the hardware does, and refuses what might go wrong there."""

import numpy as np
import pytest
from tensor_layouts import atoms_nv

from pipeline.base.errors import KernelError
from pipeline.codegen.gpu import cuda
from pipeline.codegen.gpu.emulator import HostCode
from pipeline.lowering import ir
from pipeline.lowering.ir.traversal import map_blocks
from pipeline.lowering.ir.warps import MATRIX_INTRINSICS
from tests.support.warp_kernels import (
    HALF_MMA,
    arrays_for,
    element,
    emulated,
    kernel_of,
    lane,
    less,
    load,
    loop,
    one_multiply,
    pipelined_gemm,
    r,
    store,
    tid,
)

ATOM_TYPES = {"float16": "F32F16F16F32", "bfloat16": "F32BF16BF16F32", "float32": "F32TF32TF32F32"}


def run(kernel, arrays=None):
    arrays = arrays or arrays_for(kernel)
    emulated(kernel)(*arrays)
    return arrays


def as_matrix(fragments, layout, rows):
    """Gather the lanes' fragments. CuTe's layouts map (lane, element) to a column-major position."""
    flat = np.zeros(fragments.size)
    for position in np.ndindex(fragments.shape):
        flat[layout(position)] = fragments[position]
    return flat.reshape(-1, rows).T


def replaced(kernel, kind, change):
    def visit(block):
        return tuple(y for x in block for y in (change(x) if isinstance(x, kind) else [map_blocks(x, visit)]))

    return kernel.with_body(visit(kernel.body))


@pytest.mark.parametrize("intrinsic", MATRIX_INTRINSICS)
def test_mma_has_the_layouts_that_cute_states(intrinsic):
    m, n, k, dtype, *_, capability = MATRIX_INTRINSICS[intrinsic]
    atom = getattr(atoms_nv, f"SM{capability}_{m}x{n}x{k}_{ATOM_TYPES.get(dtype, 'S32S8S8S32')}_TN")
    a, b, c, d = run(one_multiply(intrinsic))
    product = as_matrix(a, atom.a_layout, m) @ as_matrix(b, atom.b_layout, n).T
    np.testing.assert_array_equal(as_matrix(d, atom.c_layout, m), product + as_matrix(c, atom.c_layout, m))


@pytest.mark.parametrize(
    ("suffix", "a", "b", "c", "expected"),
    [
        ("m16n8k8.row.col.tf32", 1 + 2**-11, 1, 0, 8 + 2**-7),  # The operand is rounded, and not truncated.
        ("m16n8k8.row.col.f32.f32", 2**-24, 1, 0, 2**-21),  # Subnormal numbers count.
        ("m16n8k8.row.col.f32.f32", 3 * 2**-14, 2**-14, 1, 1),  # The sum is truncated.
        ("m16n8k8.row.col.f32.f32", -np.inf, 2, 0, -np.inf),
        ("m16n8k8.row.col.bf16", np.inf, 0, 0, np.nan),
        ("m8n8k16.row.col.s8", 1, 1, 2**31 - 1, 15 - 2**31),
    ],
)
def test_the_arithmetic_of_mma(suffix, a, b, c, expected):
    arrays = arrays_for(kernel := one_multiply(f"llvm.nvvm.mma.{suffix}"))
    arrays[0][...], arrays[1][...], arrays[2][...] = a, b, c
    np.testing.assert_array_equal(run(kernel, arrays)[3], expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_has_the_layouts_that_cute_states(count, transposed):
    atom = getattr(atoms_nv, f"SM75_U16x{2 * count}_LDSM_T" if transposed else f"SM75_U32x{count}_LDSM_N")
    source, result = (
        ir.Buffer("X", (32, 8), "int16", "input"),
        ir.Buffer("Y", (32, 2 * count), "int16", "output"),
    )
    tile, fragment = (
        ir.Buffer("tile", (32, 8), "int16", "shared"),
        ir.Buffer("f", (2 * count,), "int16", "local"),
    )
    kernel = kernel_of(
        [source, result],
        ir.Allocate(tile),
        ir.Allocate(fragment),
        loop("r", 8, store(tile, [tid, r], load(source, tid, r))),
        ir.Barrier(),
        ir.LoadMatrix(element(fragment, 0), load(tile, tid, 0), count, transposed),
        loop("r", 2 * count, store(result, [tid, r], load(fragment, r))),
    )
    x, y = arrays = arrays_for(kernel)
    x.flat = range(x.size)
    run(kernel, arrays)
    assert all(16 * y[at] == atom.dst_layout_bits((at[0], 16 * at[1])) for at in np.ndindex(y.shape))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint16", "int64", "float16", "bool"])
def test_a_shuffle_moves_any_type(dtype):
    source, result = ir.Buffer("X", (64,), dtype, "input"), ir.Buffer("Y", (64,), dtype, "output")
    kernel = kernel_of([source, result], ir.Shuffle(element(result, tid), load(source, tid), 5), threads=64)
    x, y = arrays = arrays_for(kernel)
    x[::3] = 0
    run(kernel, arrays)
    np.testing.assert_array_equal(y, x[np.arange(64) ^ 5])


@pytest.mark.parametrize(("stages", "swizzled"), [(2, True), (3, False), (4, True)])
def test_a_pipelined_product_is_right(stages, swizzled):
    a, b, c = run(pipelined_gemm(stages=stages, swizzled=swizzled))
    np.testing.assert_array_equal(c, a.astype("f4") @ b.astype("f4"))


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (ir.WaitCopies, lambda wait: [], "read of A.shared meets an asynchronous copy"),
        (ir.WaitCopies, lambda wait: [ir.WaitCopies(wait.pending + 1)], "meets an asynchronous copy"),
        (ir.CommitCopies, lambda commit: [], "meets an asynchronous copy"),
        (ir.Barrier, lambda barrier: [], "no barrier separates them"),
        (ir.LoadMatrix, lambda stmt: [ir.If(less(lane, 16), (stmt,))], "only some lanes of a warp"),
        (
            ir.AsyncCopy,
            lambda copy: [ir.AsyncCopy(copy.destination, copy.source, 16)],
            "read of A is outside",
        ),
    ],
)
def test_a_spoilt_pipeline_is_caught(kind, change, message):
    with pytest.raises(KernelError, match=message):
        run(replaced(pipelined_gemm(), kind, change))
    test_a_shuffle_moves_any_type("int8")  # The emulator still works.


def test_a_copy_over_a_tile_that_another_warp_still_reads_is_caught():
    def fetch_before_the_barrier(stmt):
        if stmt.kind != ir.SERIAL:
            return [stmt]
        wait, barrier, fetch, commit, compute = stmt.body
        return [loop("k", stmt.extent, wait, fetch, commit, barrier, compute, kind=ir.SERIAL)]

    with pytest.raises(KernelError, match=r"write of [AB]\.shared races"):
        run(replaced(pipelined_gemm(), ir.For, fetch_before_the_barrier))


def test_without_probes_a_missing_wait_is_still_a_wrong_result():
    tile = ir.Buffer("tile", (32, 2), "int32", "shared")
    source, result = ir.Buffer("X", (32, 2), "int32", "input"), ir.Buffer("Y", (2, 32), "int32", "output")
    kernel = kernel_of(
        [source, result],
        ir.Allocate(tile),
        ir.AsyncCopy(element(tile, tid, 0), load(source, tid, 0), 8, less(tid, 20)),
        ir.CommitCopies(),
        store(result, [0, tid], load(tile, tid, 1)),
        ir.WaitCopies(0),
        store(result, [1, tid], load(tile, tid, 1)),
    )
    x, y = arrays_for(kernel)
    HostCode(cuda.emit_llvm({"k": kernel})).launch(
        "k", (1, 1, 1), (32, 1, 1), 0, [x.ctypes.data, y.ctypes.data]
    )
    np.testing.assert_array_equal(y, [np.full(32, -1), x[:, 1] * (np.arange(32) < 20)])
    with pytest.raises(KernelError, match="ended without waiting"):
        run(kernel.with_body((*kernel.body[:3], store(result, [0, tid], load(source, 0, 0)))))


def test_a_partial_warp_cannot_run_a_warp_wide_instruction():
    kernel = one_multiply(HALF_MMA)
    with pytest.raises(KernelError, match="only some lanes"):
        run(kernel_of(kernel.parameters, *kernel.body, threads=24))


def counts_of(kernel):
    (emulator := emulated(kernel))(*arrays_for(kernel))
    return emulator.counts


@pytest.mark.parametrize(("swizzled", "ways"), [(True, 1), (False, 8)])
def test_a_swizzle_removes_the_bank_conflicts_of_ldmatrix(swizzled, ways):
    main_loop = [count for count in counts_of(pipelined_gemm(swizzled=swizzled)) if count.depth]
    loads = [count for count in main_loop if count.kind == "ldmatrix"]
    assert len(loads) == 24 and {(x.requests, x.ideal, x.transactions) for x in loads} == {
        (20, 80, 80 * ways)
    }
    assert [count.excess for count in main_loop if count.kind == "copy"] == [0] * 24


@pytest.mark.parametrize(
    ("stride", "width", "wavefronts", "sectors"),
    [
        (1, 1, 1, 4),
        (2, 1, 2, 8),
        (3, 1, 1, 12),
        (32, 1, 32, 32),
        (33, 1, 1, 32),
        (4, 4, 4, 16),
        (8, 4, 8, 32),
        (2, 2, 2, 8),
    ],
)
def test_the_counts_of_strided_accesses(stride, width, wavefronts, sectors):
    """Each thread moves `width` adjacent floats. The compiler merges them into one access."""
    source, result, tile = (
        ir.Buffer(name, (1100,), "float32", name) for name in ("input", "output", "shared")
    )
    at = tid * stride + r
    kernel = kernel_of(
        [source, result],
        ir.Allocate(tile),
        loop("r", width, store(tile, [at], load(source, at))),
        ir.Barrier(),
        loop("r", width, store(result, [at], load(tile, at))),
    )
    found = [(x.nbytes, x.requests, x.transactions, x.ideal) for x in counts_of(kernel)]
    in_global, in_shared = (4 * width, 1, sectors, 4 * width), (4 * width, 1, wavefronts, width)
    assert found == [in_global, in_shared, in_shared, in_global]
