"""The warp-wide statements are printed, verified, and emitted as PTX that assembles."""

import re
from dataclasses import replace

import pytest

from pipeline.lowering import ir
from pipeline.lowering.ir.verify import verify
from pipeline.lowering.ir.warps import MATRIX_INTRINSICS
from tests.support.gpus import named, needs_ptxas
from tests.support.warp_kernels import (
    HALF_MMA,
    built,
    element,
    kernel_of,
    less,
    load,
    one_multiply,
    pipelined_gemm,
    tid,
)

SOURCE = ir.Buffer("X", (32, 12), "float16", "input")
TILE = ir.Buffer("tile", (32, 16), "float16", "shared")
HALVES, FLOATS = ir.Buffer("h", (16,), "float16", "local"), ir.Buffer("f", (4,), "float32", "local")


def test_the_printer_shows_every_statement():
    text = str(pipelined_gemm().as_function())
    assert "shared A.shared: float16[3, 64, 64]  # swizzled in rows of 128 bytes" in text
    assert "C.acc[i, j, 0] += mma.m16n8k16.row.col.f32.f32(a[i, 0], b[j, 0])" in text
    assert re.search(r"A\.shared\[.*\] <- copy_async\(A\[.*\], bytes=16\) if .* else 0", text)
    for part in ("b[j * 2, 0] <- ldmatrix.x4.trans(B.shared[", "commit_copies()", "wait_copies(pending=1)"):
        assert part in text


@pytest.mark.parametrize(
    ("stmt", "message"),
    [
        (ir.AsyncCopy(element(TILE, tid, 0), load(SOURCE, tid, 0), 16), "X may not be aligned to 16"),
        (ir.AsyncCopy(element(TILE, tid, 0), load(SOURCE, tid, 0), 2), "no asynchronous copy moves 2"),
        (ir.AsyncCopy(element(HALVES, 0), load(SOURCE, tid, 0), 8), "h is no shared buffer"),
        (ir.LoadMatrix(element(HALVES, 0), load(TILE, tid, 4), 4), "tile may not be aligned to 16"),
        (ir.LoadMatrix(element(HALVES, 1), load(TILE, tid, 0), 4), "h may not be aligned to 4"),
        (ir.LoadMatrix(element(FLOATS, 0), load(TILE, tid, 0), 4), "differ in type"),
        (ir.MatrixMultiply(HALF_MMA, element(HALVES, 0), load(HALVES, 0), load(HALVES, 8)), "does not take"),
        (
            ir.MatrixMultiply("mma", element(FLOATS, 0), load(HALVES, 0), load(HALVES, 8)),
            "no matrix intrinsic",
        ),
        (ir.Shuffle(element(FLOATS, 0), load(FLOATS, 0), 32), "leaves the warp"),
        (ir.Allocate(replace(TILE, name="odd", swizzle=48)), "cannot be swizzled"),
    ],
)
def test_the_verifier_rejects(stmt, message):
    with pytest.raises(AssertionError, match=message):
        verify(kernel_of([SOURCE], *map(ir.Allocate, (TILE, HALVES, FLOATS)), stmt).as_function())


@needs_ptxas
@pytest.mark.parametrize("intrinsic", MATRIX_INTRINSICS)
def test_each_matrix_instruction_assembles_for_its_oldest_chip(intrinsic):
    module = built(
        one_multiply(intrinsic), named({75: "t4", 80: "a100"}[MATRIX_INTRINSICS[intrinsic].capability])
    )
    assert "mma.sync.aligned" in module.get_source("ptx") and module.notes["spill_bytes"] == 0


@needs_ptxas
@pytest.mark.parametrize(
    ("chip", "dtype", "suffix"), [("a100", "float16", "f32.f32"), ("h100", "bfloat16", "bf16")]
)
def test_fragments_stay_packed_in_registers(chip, dtype, suffix):
    module = built(pipelined_gemm(dtype=dtype, intrinsic=HALF_MMA.replace("f32.f32", suffix)), named(chip))
    ptx = module.get_source("ptx")
    assert (ptx.count("mma.sync"), ptx.count("ldmatrix")) == (64, 24)
    assert not re.search(r"prmt|\.local|\.reg \.b16", ptx) and module.notes["spill_bytes"] == 0


def test_a_matrix_instruction_is_not_sunk_into_the_guard_of_its_results():
    *start, results = (kernel := one_multiply(HALF_MMA)).body
    ptx = built(kernel.with_body((*start, ir.If(less(tid, 7), (results,)))), named("a100")).get_source("ptx")
    assert ptx.index("mma.sync") < ptx.index(" bra")


@pytest.mark.parametrize(("stages", "dynamic", "version"), [(2, 0, 1), (3, 72 << 10, 2)])
def test_shared_memory_beyond_48_kib_is_dynamic(stages, dynamic, version):
    module = built(pipelined_gemm(stages=stages), named("a100"))
    assert [launch.shared_bytes for launch in module.program.plan.launches] == [dynamic]
    assert (".extern .shared" in module.get_source("ptx")) == bool(dynamic)
    stored = module.program.as_json()
    assert stored["format"] == version and ("shared_bytes" in stored["plan"]["launches"][0]) == bool(dynamic)
    assert type(module.program).from_json(stored, "a file").plan == module.program.plan
