"""Products on tensor cores are right in the emulator, assemble, and have the form known to be fast."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from tensor_layouts import atoms_nv

from pipeline import codegen
from pipeline.base import affine
from pipeline.base.errors import ConfigError, KernelError, ScheduleError
from pipeline.base.files import data_folder
from pipeline.codegen.gpu import emulate
from pipeline.codegen.gpu.plan import plan_launches
from pipeline.language import load_operator
from pipeline.lowering import ir, lower
from pipeline.lowering.gpu.tensor_cores import legality
from pipeline.lowering.instructions.matrices import matrix_instructions, read_matrix_instruction
from pipeline.lowering.ir.traversal import map_blocks
from pipeline.lowering.ir.warps import MATRIX_INTRINSICS
from pipeline.measure.check.checker import Checker
from pipeline.schedule.steps import SplitReduction, Tensorize
from pipeline.search import first_pick, load_space
from tests.support import tensor_cores
from tests.support.gpus import needs_ptxas, steps_of
from tests.support.kernels import HOST, auto_steps
from tests.support.random_schedules import default_point
from tests.support.tensor_cores import chip, describe, emulated_problem, formula

GEMM = """
- split: {stage: C, loop: i, factors: [2, 1, 16], into: [i0, iw, i1, i2]}
- split: {stage: C, loop: j, factors: [1, 4, 8], into: [j0, jw, j1, j2]}
- split: {stage: C, loop: k, factors: [2, 16], into: [k0, k1, k2]}
- reorder: {stage: C, loops: [i0, j0, iw, jw, k0, k1, i1, j1, k2, i2, j2]}
- bind: {stage: C, loop: i0, to: blockIdx.y}
- bind: {stage: C, loop: j0, to: blockIdx.x}
- bind: {stage: C, loop: iw, to: warp}
- bind: {stage: C, loop: jw, to: warp}
- tensorize: {stage: C, loop: k2, instruction: mma_f16}
- cache_read: {stage: C, tensor: A, at: k0, scope: shared, vector: 8, stages: 3, swizzle: true}
- cache_read: {stage: C, tensor: B, at: k0, scope: shared, vector: 8, stages: 3, pad: 8}
"""


def gemm(dtype="float16", **shape):
    return load_operator("gemm", shape={"M": 37, "N": 40, "K": 136, **shape}, dtype=dtype)


def instructions_in(steps):
    return [step.instruction for step in steps if isinstance(step, Tensorize)]


def run(op, steps, target, *inputs):
    kernel = emulate(lower(op, steps, target))
    return tensor_cores.run(kernel, op, *inputs), kernel


@pytest.mark.parametrize("name", matrix_instructions())
def test_an_instruction_file_has_the_layouts_that_cute_states(name):
    instruction = matrix_instructions()[name]
    m, n, k = instruction.rows, instruction.columns, instruction.terms
    types = instruction.a.dtype, instruction.b.dtype, instruction.c.dtype
    assert MATRIX_INTRINSICS[instruction.intrinsic] == (m, n, k, *types, instruction.capability)
    floats = {"float16": "F32F16F16F32", "bfloat16": "F32BF16BF16F32", "float32": "F32TF32TF32F32"}
    atom = getattr(
        atoms_nv, f"SM{instruction.capability}_{m}x{n}x{k}_{floats.get(types[0], 'S32S8S8S32')}_TN"
    )
    pairs = (instruction.a, atom.a_layout), (instruction.b, atom.b_layout), (instruction.c, atom.c_layout)
    for ours, theirs in pairs:
        for lane, element in np.ndindex(32, ours.count):
            first, second = ours.position(affine.constant(lane), affine.constant(element), {})
            assert first.offset + ours.shape[0] * second.offset == theirs((lane, element))


def edited_instruction(folder, old, new):
    text = (data_folder("instructions") / "cuda" / "mma_f16.yaml").read_text()
    assert old in text
    (folder / "mma_f16.yaml").write_text(text.replace(old, new))
    return read_matrix_instruction(folder / "mma_f16.yaml")


def test_an_instruction_must_mean_a_matrix_product(tmp_path):
    with pytest.raises(ConfigError, match="must be a matrix product"):
        edited_instruction(tmp_path, "A[i, k]", "A[k, i]")


@pytest.mark.parametrize(
    ("family", "name", "dtype"),
    [
        (tensor_cores.plain, "t4", "float16"),
        (tensor_cores.plain, "a100", "float32"),
        (tensor_cores.integers, "t4", None),
        (tensor_cores.integers, "l4", None),
        (tensor_cores.batched_with_epilogue, "h100", "bfloat16"),
        (tensor_cores.run_time_sizes, "a100", "float16"),
        (tensor_cores.conditional, "l4", "float16"),
        (tensor_cores.gathered, "h100", "float16"),
        (tensor_cores.convolution, "h100", "float16"),
        (tensor_cores.narrow_weights, "a100", "bfloat16"),
    ],
)
def test_a_random_point_is_right_and_assembles(family, name, dtype):
    op, steps, target = case = tensor_cores.random_case(random.Random(name), family, name, dtype)
    assert emulated_problem(*case) is None, describe(*case)
    # Where ptxas is installed, building runs it.
    assert "mma.sync" in codegen.build(lower(op, steps, target), target).get_source("ptx")


@pytest.mark.parametrize("stages", ["stages: 3", "stages: 1", "double_buffer: true"])
def test_a_written_schedule_is_right(stages):
    assert emulated_problem(gemm(), steps_of(GEMM.replace("stages: 3", stages)), chip("a100")) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "(e // 2 % 2), 2 * (lane % 4) + e % 2 + 8 * (e // 4)",
            "(e // 4), 2 * (lane % 4) + e % 2 + 8 * (e // 2 % 2)",
        ),
        ("B[2 * (lane % 4) + e % 2 + 8 * (e // 2),", "B[4 * (lane % 4) + e,"),
        ("C[lane // 4 + 8 * (e // 2),", "C[2 * (lane // 4) + e // 2,"),
    ],
)
def test_a_wrong_fragment_layout_is_caught(old, new, tmp_path, monkeypatch):
    wrong = edited_instruction(tmp_path, old, new)
    monkeypatch.setattr(legality, "matrix_instructions", lambda: {"mma_f16": wrong})
    assert emulated_problem(gemm(), steps_of(GEMM), chip("a100"))


@pytest.mark.parametrize(
    "change",
    [lambda wait: (), lambda wait: (replace(wait, pending=wait.pending + 1),)],
    ids=["removed", "too lax"],
)
def test_a_missing_wait_is_caught(change):
    def visit(block):
        changed = (change(x) if isinstance(x, ir.WaitCopies) else [map_blocks(x, visit)] for x in block)
        return tuple(stmt for group in changed for stmt in group)

    func = lower(gemm(), steps_of(GEMM), chip("a100"))
    assert "copy" in Checker(gemm(), 0).check(emulate(replace(func, body=visit(func.body))))


@needs_ptxas
@pytest.mark.parametrize("name", ["a100", "h100"])
def test_the_untuned_pick_for_a_large_gemm_has_the_known_good_form(name):
    op, target = gemm(M=4096, N=4096, K=4096), chip(name)
    knobs, steps = first_pick(load_space("auto", op, target), op, target)
    module = codegen.build(lower(op, steps, target), target)
    ptx = module.get_source("ptx")
    assert "mma.sync.aligned.m16n8k16" in ptx and "ldmatrix" in ptx and "ld.shared" not in ptx
    assert set(re.findall(r"cp\.async\.c[ag]\S* .*, (\d+);", ptx)) == {"16"} and "ld.global" not in ptx
    assert set(re.findall(r"st\.global\S*", ptx)) == {"st.global.v4.b32"}
    sides = sorted([knobs["C.warp_rows"], knobs["C.warp_columns"]])
    assert knobs["C.stages"] >= 2 and sides[0] >= 32 and sides[1] >= 64
    assert module.notes["spill_bytes"] == 0
    # One block, with enough terms to go round the pipeline, makes the same accesses as each of the others.
    rows, columns = knobs["C.warp_rows"] * knobs["C.warps_y"], knobs["C.warp_columns"] * knobs["C.warps_x"]
    _, kernel = run(gemm(M=rows, N=columns, K=320), steps, target, 1, 1)
    assert {site.kind for site in kernel.counts if site.is_shared and site.depth} == {"copy", "ldmatrix"}
    assert [site for site in kernel.counts if site.excess] == []


@pytest.mark.parametrize(
    ("name", "math", "operator", "dtype", "expected"),
    [
        ("a100", "strict", "gemm_nt", "bfloat16", ["mma_bf16"]),
        ("t4", "strict", "gemm", "float16", ["mma_f16_k8"]),
        ("t4", "fast", "gemm", "bfloat16", []),
        ("t4", "strict", "gemm_int8", "uint8", ["mma_u8u8_k16"]),
        ("l4", "strict", "gemm_int8", "int8", ["mma_s8s8"]),
        ("h100", "strict", "gemm", "float32", []),
        ("h100", "fast", "gemm", "float32", ["mma_tf32"]),
        ("h100", "fast", "gemm", "float64", []),
        ("h100", "strict", "swiglu", "float16", ["mma_f16", "mma_f16"]),
        ("h100", "strict", "conv2d_bn_relu", "float16", ["mma_f16"]),
        ("h100", "strict", "depthwise_conv2d", "float16", []),
    ],
)
def test_the_instruction_follows_the_types_and_the_chip(name, math, operator, dtype, expected):
    op, target = load_operator(operator, dtype=dtype), chip(name, math)
    steps = auto_steps(op, target)
    assert instructions_in(steps) == expected
    lower(op, steps, target)


def test_scaled_weights_are_rounded_only_under_fast_math():
    op = load_operator("dense_w4", shape={"M": 24, "N": 40, "K": 128}, dtype="float16")
    for math, bits in (("strict", 0), ("fast", 11)):
        steps = auto_steps(op, target := chip("a100", math))
        assert [step.operand_bits for step in steps if isinstance(step, Tensorize)] == [bits]
        assert emulated_problem(op, steps, target) is None


def test_bytes_with_zero_points_stay_exact_past_the_precision_of_floats():
    compute = "Y[i:16, j:8] = sum((int32(A[i, k]) - Z[0]) * (int32(B[j, k]) - Z[j]) for k in range(777))"
    op = formula(compute, {}, "uint8", A=[16, 777], B=[8, 777], Z=[8])
    steps = auto_steps(op, target := chip("a100"), **{"Y.split_k": 1})
    assert instructions_in(steps)
    assert (run(op, steps, target, 0, 0, 255)[0] == 777 * 255 * 255).all()


@pytest.mark.parametrize(("name", "dtype"), [("gemm", "float16"), ("gemm_int8", "int8")])
def test_constant_weights_are_repacked_once_for_wide_copies(name, dtype):
    op = load_operator(name, shape={"M": 20, "N": 21, "K": 96}, dtype=dtype, constants=["B"])
    steps = auto_steps(op, target := chip("a100"))
    kernels, plan = plan_launches(lower(op, steps, target))
    (_,), (launch,) = plan.setup, plan.launches
    copies = [x for x in ir.statements(kernels[launch.kernel].body) if isinstance(x, ir.AsyncCopy)]
    assert {(copy.source.tensor, copy.nbytes) for copy in copies} == {("A", 16), ("C.weights", 16)}
    assert emulated_problem(op, steps, target) is None


def test_variants_for_run_time_sizes_each_use_tensor_cores():
    op = load_operator("gemm", shape={"M": 20, "N": 16, "K": 40}, dynamic={"M": [1, 40]}, dtype="float16")
    steps = steps_of(GEMM + "- variant: {M: [1, 8]}" + GEMM.replace("[2, 1, 16]", "[1, 1, 16]"))
    assert emulated_problem(op, steps, chip("a100")) is None


def test_neighbouring_terms_may_share_an_element_of_an_axis_that_another_operand_divides():
    compute = "Y[i:16, j:8] = sum(A[i, k // 2] * B[(k + 3) % 5, j] for k in range(32))"
    op = formula(compute, {}, "float16", A=[16, 32], B=[5, 8])
    assert emulated_problem(op, auto_steps(op, target := chip("a100")), target) is None


def test_few_outputs_split_the_sum_among_blocks():
    op, target = gemm(M=16, N=24, K=8200), chip("a100")
    steps = auto_steps(op, target)
    assert any(isinstance(step, SplitReduction) for step in steps) and instructions_in(steps)
    assert emulated_problem(op, steps, target) is None


def test_a_long_sum_over_short_axes_is_split_too():
    compute = "Y[c:16, o:8] = sum(X[y, x, c] * G[y, x, o] for y in range(37) for x in range(40))"
    op, target = formula(compute, {}, "float16", X=[37, 40, 16], G=[37, 40, 8]), chip("a100")
    steps = default_point(load_space("auto", op, target), **{"Y.split_k": 4})
    assert any(isinstance(step, SplitReduction) for step in steps) and instructions_in(steps)
    assert emulated_problem(op, steps, target) is None


def test_a_row_that_is_divided_by_its_norm_stays_exact():
    compute = """
Unit[i:M, k:K] = A[i, k] / sqrt(sum(A[i, r] * A[i, r] for r in range(K)))
Y[i:M, j:M] = sum(Unit[i, k] * Unit[j, k] for k in range(K))"""
    op, target = formula(compute, {"M": 19, "K": 40}, "float16", A=["M", "K"]), chip("a100")
    assert instructions_in(steps := auto_steps(op, target))
    assert emulated_problem(op, steps, target) is None


def test_padding_adds_nothing_beside_an_infinite_weight():
    op = load_operator("conv2d", shape={"H": 4, "W": 4, "C": 8, "K": 8}, dtype="float16")
    weights = np.ones((3, 3, 8, 8))
    weights[0, 0, 0] = np.inf
    result, _ = run(op, auto_steps(op, target := chip("a100")), target, 1, weights)
    assert np.isposinf(result[0, 1:, 1:]).all() and (result[0, 0, 1:3] == 48).all()


def test_a_bad_row_index_is_reported_only_if_the_sum_uses_it():
    ids = {"shape": [24], "dtype": "int32", "range": [0, 8]}
    compute = "Y[i:20, j:8] = sum(T[Ids[i], k] * W[j, k] for k in range(16))"
    op = formula(compute, {}, "float16", T=[8, 16], Ids=ids, W=[8, 16])
    steps = auto_steps(op, target := chip("a100"))
    assert instructions_in(steps)
    assert (run(op, steps, target, 1, [0] * 20 + [99] * 4, 1)[0] == 16).all()
    with pytest.raises(KernelError, match="index"):
        run(op, steps, target, 1, [0] * 19 + [99] * 5, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mma_f16", "mma_f61", "no instruction 'mma_f61'"),
        ("mma_f16", "mma_bf16", "may not fit bfloat16"),
        ("mma_f16", "mma_s8s8", "the sum is of float32"),
        ("mma_f16", "mma_tf32", "rounds its operands"),
        ("mma_f16", "mma_f16, operand_bits: 11", "needs math=fast"),
        ("[1, 4, 8]", "[1, 2, 16]", "'j2' has 16 iterations, and the instruction 8 columns"),
        ("k2, i2, j2", "i2, k2, j2", "must enclose just two loops"),
        ("loop: iw, to: warp", "loop: iw, to: threadIdx.y", "must be bound to blocks or warps"),
        ("loop: jw, to: warp", "loop: k1, to: warp", "is a reduction loop"),
        ("jw, k0", "k0, jw", "is inside 'k0', so it cannot be marked warp"),
        ("tensor: A, at: k0", "tensor: A, at: k1", "needs `scope: shared` and `at: k0`"),
        ("- cache_read: {stage: C, tensor: B", "#", "Add a cache_read of 'B'"),
        ("stages: 3, pad", "stages: 2, pad", "same number of `stages`"),
        ("stages: 3", "stages: 5", "from 1 to 4"),
        ("pad: 8", "pad: 4", "multiple of 8"),
        ("pad: 8", "pad: 8, swizzle: true", "only one of them"),
        ("pad: 8", "pad: 8000", "bytes of shared memory"),
        ("- tensorize", "- cache_write: {stage: C, at: k0}\n- tensorize", "one set of accumulators"),
        ("- tensorize", "#", "binding to warps is only for"),
    ],
)
def test_an_illegal_schedule_is_refused_with_its_reason(old, new, message):
    assert old in GEMM
    with pytest.raises(ScheduleError, match=re.escape(message)):
        lower(gemm(), steps_of(GEMM.replace(old, new)), chip("a100"))


def test_other_targets_and_other_sums_are_refused():
    steps = steps_of(GEMM)
    both = "C[i:32, j:32] = sum(A[i, k] * B[k, j] for k in range(64) if k < i + j)\nY[i:32] = C[i, i]"
    for op, target, message in [
        (gemm(), chip("t4"), "needs sm_80"),
        (gemm(), HOST, "has no blockIdx"),
        (gemm(), replace(chip("a100"), kind="opencl"), "has no instructions"),
        (gemm("float32"), chip("a100"), "may not fit float16"),
        (gemm(K=1 << 18), chip("a100"), "Use split_reduction"),
        (formula(both, {}, "float16", A=[32, 64], B=[64, 32]), chip("a100"), "both the row and the column"),
    ]:
        with pytest.raises(ScheduleError, match=message):
            lower(op, steps, target)
