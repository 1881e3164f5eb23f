"""Sums of narrow products on each dot-product instruction, and the `tensorize` step."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from pipeline.base.errors import ConfigError, ScheduleError
from pipeline.base.files import data_folder
from pipeline.codegen.hardware.isa import EXTENSIONS
from pipeline.lowering import lower, specialize
from pipeline.lowering.instructions.catalog import read_instruction, shipped_instructions
from pipeline.lowering.ir import Call, statements
from pipeline.measure.check.checker import Checker
from pipeline.schedule.steps import Tensorize, Unroll
from pipeline.search import load_space
from tests.support.command import command
from tests.support.cross import AARCH64, AVX2, AVX512, run_on_aarch64
from tests.support.emulated_instructions import emulate
from tests.support.kernels import HOST, assert_right, auto_steps, kernel, steps
from tests.support.random_schedules import random_point, random_schedule
from tests.support.written import written

SIGNS = list(itertools.product(["int8", "uint8"], repeat=2))


def extended(target, features):
    return replace(target, cpu=replace(target.cpu, features=f"{target.cpu.features},{features}"))


ARM_DOTS = extended(AARCH64, "+dotprod")
RUNNABLE = [HOST, *([AVX2] if HOST.cpu.has("avx2") else [])]


def product(signs, m=13, n=37, k=50, b="k, j"):
    sides = {"k": k, "j": n}
    return written(
        f"C[i:{m}, j:{n}] = sum(int32(A[i, k]) * int32(B[{b}]) for k in range({k}))",
        A=([m, k], signs[0]),
        B=([sides[name] for name in b.split(", ")], signs[1]),
    )


def convolution(signs, channels=22, filters=19, wide="int32"):
    return written(
        f"P[h:9, w:11, c:{channels}] = X[h - 1, w - 1, c] if 1 <= h < 8 and 1 <= w < 10 else 0\n"
        f"Y[p:7, q:9, k:{filters}] = sum({wide}(P[p + r, q + s, c]) * {wide}(F[r, s, c, k])"
        f" for r in range(3) for s in range(3) for c in range({channels}))",
        X=([7, 9, channels], signs[0]),
        F=([3, 3, channels, filters], signs[1]),
    )


@pytest.mark.parametrize("signs", SIGNS)
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (AVX2, "vpmaddwd"),
        (extended(AVX2, "+avxvnni"), "vpdpbusd"),
        (extended(AVX512, "+avx512vnni"), "vpdpbusd"),
        (ARM_DOTS, "dot\t"),
    ],
)
def test_the_automatic_space_uses_the_instruction(signs, target, instruction):
    operators = product(signs), convolution(signs), product(signs, m=1, k=200, b="j, k")
    assert all(calls(op, auto_steps(op, target), target) for op in operators)
    # Machine code is slow to generate, so each pair of signs follows one operator that far.
    assert instruction in kernel(operators[SIGNS.index(signs) % 3], target=target).get_source("asm")


@pytest.mark.parametrize("signs", SIGNS)
@pytest.mark.parametrize("target", RUNNABLE, ids=str)
def test_random_points_are_right(signs, target):
    rng = random.Random(str(signs))
    for op in (product(signs), product(signs, m=3, k=203, b="j, k"), convolution(signs)):
        space, checker = load_space("auto", op, target), Checker(op, 0)
        for schedule in (None, random_point(space, rng), random_point(space, rng)):
            assert_right(op, schedule, target, checker)


@pytest.mark.parametrize("signs", SIGNS)
@pytest.mark.parametrize("target", RUNNABLE, ids=str)
def test_extreme_bytes_do_not_saturate(signs, target):
    module = kernel(product(signs, k=64), target=target)
    for x, y in itertools.product(*((np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in signs)):
        assert (module(np.full((13, 64), x, signs[0]), np.full((64, 37), y, signs[1])) == 64 * x * y).all()


@pytest.mark.parametrize("signs", [*SIGNS, "zero points"])
def test_aarch64_is_right(signs, tmp_path):
    op = quantised("tensor zero points") if signs == "zero points" else convolution(signs)
    module = kernel(op, target=ARM_DOTS)

    def run(*arrays):
        arrays[-1][...] = run_on_aarch64(module, arrays[:-1], tmp_path)[0]

    assert Checker(op, 0).check(run) is None


def test_an_operand_that_is_read_once_is_not_packed_into_groups():
    assert not tensorize_steps(auto_steps(product(SIGNS[0], m=1), AVX2))
    assert tensorize_steps(auto_steps(product(SIGNS[0], m=8), AVX2))


QUANTISED = {
    "constant zero points": (
        "C[i:13, j:37] = sum((int32(A[i, k]) - 3) * (7 + int32(B[k, j])) for k in range(50))"
    ),
    "tensor zero points": (
        "C[i:13, j:37] = sum((int32(A[i, k]) - int32(U[i])) * (int32(B[k, j]) - V[j]) for k in range(50))"
    ),
    "a zero point for each block of terms": (
        "C[i:13, j:37] = sum(int32(A[i, k]) * (int32(B[k, j]) - int32(B[k // 16, j])) for k in range(50))"
    ),
    "inlined casts": (
        "P[i:13, k:50] = int32(A[i, k]) - int32(U[0])\nQ[k:50, j:37] = int32(B[k, j])\n"
        "C[i:13, j:37] = sum(P[i, k] * Q[k, j] for k in range(50))"
    ),
    "padding after the zero point": (
        "P[h:15, k:50] = int32(A[h - 1, k]) - 9 if 1 <= h < 14 else 0\n"
        "C[i:13, j:9] = sum(P[i + r, k] * (int32(B[k, 9 * r + j]) - V[j])"
        " for r in range(3) for k in range(50))"
    ),
    "padding before the zero point": (
        "P[h:15, k:50] = A[h - 1, k] if 1 <= h < 14 else 0\n"
        "C[i:13, j:9] = sum((int32(P[i + r, k]) - 9) * int32(B[k, 9 * r + j])"
        " for r in range(3) for k in range(50))"
    ),
    "one tensor twice": "C[i:13, j:13] = sum(int32(A[i, k]) * (int32(A[j, k]) - 1) for k in range(50))",
}


def quantised(name, signs=("uint8", "int8")):
    inputs = {
        "A": ([13, 50], signs[0]),
        "B": ([50, 37], signs[1]),
        "U": ([13], signs[0]),
        "V": ([37], "int32"),
    }
    text = QUANTISED[name]
    return written(text, **{tensor: entry for tensor, entry in inputs.items() if f"{tensor}[" in text})


def bfloat16_product(k=51):
    return written(
        f"C[i:13, j:37] = sum(A[i, k] * B[k, j] for k in range({k}))",
        A=([13, k], "bfloat16"),
        B=([k, 37], "bfloat16"),
    )


def tensorize_steps(schedule):
    return [step for step in schedule if isinstance(step, Tensorize)]


def calls(op, schedule, target):
    func = specialize(lower(op, schedule, target), target)
    return {stmt.function for stmt in statements(func.body) if isinstance(stmt, Call)}


@pytest.mark.parametrize("name", QUANTISED)
def test_zero_points_and_inlined_casts_keep_the_instruction(name):
    op, rng = quantised(name), random.Random(name)
    assert calls(op, auto_steps(op, ARM_DOTS), ARM_DOTS) & {"sdot", "udot"}
    for target in RUNNABLE[1:]:
        assert calls(op, auto_steps(op, target), target)
        space, checker = load_space("auto", op, target), Checker(op, 0)
        for schedule in (None, random_point(space, rng)):
            assert_right(op, schedule, target, checker)


@pytest.mark.parametrize("name", ["vpdpbusd", "sdot", "udot", "vdpbf16ps"])
def test_lowering_is_right_with_the_meaning_in_place_of_the_code(name, monkeypatch):
    target, rng = emulate(name, monkeypatch), random.Random(name)
    if name == "vdpbf16ps":
        operators = [bfloat16_product(), convolution(("bfloat16", "bfloat16"), 7, 9, "float32")]
    else:
        operators = [
            convolution(SIGNS[0], channels=9, filters=4),
            product(SIGNS[3], m=8, n=9, k=22),
            quantised("tensor zero points", rng.choice(SIGNS)),
        ]
    for op in operators:
        assert calls(op, auto_steps(op, target), target) == {name}
        checker = Checker(op, 0)
        for schedule in (None, random_point(load_space("auto", op, target), rng)):
            assert_right(op, schedule, target, checker)


@pytest.mark.parametrize("name", ["pmaddwd_u8s8", "udot"])
def test_random_schedules_with_tensorize_are_right(name, monkeypatch):
    target, rng, tensorized = emulate(name, monkeypatch), random.Random(name), 0
    for kind in QUANTISED:
        op = quantised(kind, rng.choice(SIGNS))
        schedules = (random_schedule(op, target, rng) for _ in range(3))
        if schedule := next((each for each in schedules if calls(op, each, target)), None):
            assert_right(op, schedule, target)
            tensorized += 1
    assert tensorized >= 2


def test_every_form_compiles_to_its_instruction():
    for name, instruction in shipped_instructions().items():
        first, second = instruction.operands.values()
        wide, group = instruction.meaning.dtype, instruction.group
        mask = "".join(f" & {largest}" for largest in instruction.largest.values())
        for form in instruction.forms:
            on_arm = all(feature in EXTENSIONS["aarch64"] for feature in form.features)
            assert on_arm or all(feature in EXTENSIONS["x86_64"] for feature in form.features)
            base = AARCH64 if on_arm else AVX512 if "avx512" in form.features[0] else AVX2
            op = written(
                f"C[j:{form.lanes}] = sum({wide}(A[k]{mask}) * {wide}(B[j, k]) for k in range({group}))",
                A=([group], first),
                B=([form.lanes, group], second),
            )
            schedule = steps(
                "reorder: {stage: C, loops: [k, j]}",
                "vectorize: {stage: C, loop: j}",
                f"tensorize: {{stage: C, loop: k, instruction: {name}}}",
            )
            target = extended(base, ",".join(f"+{feature}" for feature in form.features))
            assert name.partition("_")[0] + "\t" in kernel(op, schedule, target).get_source("asm"), form


def test_bfloat16_uses_its_instruction_only_when_a_step_asks():
    op, target = bfloat16_product(64), extended(AVX512, "+avx512bf16")
    schedule = auto_steps(op, target)
    assert "vdpbf16ps" in kernel(op, schedule, target).get_source("asm")
    assert not calls(op, without_tensorize(schedule), target)
    assert not tensorize_steps(auto_steps(op, AVX512))


def without_tensorize(schedule):
    return [Unroll(step.stage, step.loop) if isinstance(step, Tensorize) else step for step in schedule]


@pytest.mark.parametrize("target", [AVX2, extended(AVX512, "+avx512vnni"), ARM_DOTS], ids=str)
def test_an_unrolled_group_of_bytes_needs_no_step(target):
    for op in (product(SIGNS[0], k=48), convolution(SIGNS[2], channels=8)):
        schedule = auto_steps(op, target)
        marked, plain = (
            str(specialize(lower(op, each, target), target)).count(" <- ")
            for each in (schedule, without_tensorize(schedule))
        )
        assert marked == plain > 0


def test_the_nest_shows_the_call_and_its_sign_correction():
    op, target = product(SIGNS[0], m=8, n=16, k=64), extended(AVX512, "+avx512vnni")
    func = lower(op, auto_steps(op, target), target)
    assert "for k.lo in tensorize(4, vpdpbusd):" in str(func)
    nest = str(specialize(func, target))
    assert "<- vpdpbusd(uint8(A[" in nest and "<- vpdpbusd(1, B.packed[" in nest
    assert "+= -128 * C.acc.correction1[" in nest


@pytest.mark.parametrize("signs", [("int16", "int8"), ("int16", "uint8"), ("int8", "uint16")])
@pytest.mark.parametrize("target", RUNNABLE[1:], ids=str)
def test_bytes_are_widened_for_a_factor_of_16_bits(signs, target):
    for op in (product(signs, k=51), convolution(signs)):
        assert calls(op, auto_steps(op, target), target) in ({"pmaddwd_s16s8"}, {"pmaddwd_s16u8"})
        assert_right(op, target=target)


def test_show_prints_the_calls(folder):
    shown = command("op=gemm_int8", "target=neoverse_n1", "mode=show", "database=none").out
    assert "instruction: sdot" in shown
    assert "<- sdot(" in shown.partition("# Loop nest with instructions")[2]


@pytest.mark.parametrize("signs", [("int16", "int16"), ("uint16", "int16")])
@pytest.mark.parametrize("target", RUNNABLE[1:], ids=str)
def test_products_of_16_bits_wrap_like_the_formula(signs, target):
    op = product(signs, k=51)
    assert calls(op, auto_steps(op, target), target) == {"pmaddwd"}
    assert_right(op, target=target)
    a, b = np.full((13, 51), np.iinfo(signs[0]).min, signs[0]), np.full((51, 37), -32768, signs[1])
    assert np.array_equal(kernel(op, target=target)(a, b), a.astype(np.int32) @ b.astype(np.int32))


def test_booleans_are_not_taken_for_bytes():
    op = product(("bool", "int8"))
    assert not calls(op, auto_steps(op, ARM_DOTS), ARM_DOTS)


BY_HAND = {
    "split": "split: {stage: C, loop: k, factors: [4], into: [k0, k1]}",
    "reorder": "reorder: {stage: C, loops: [k0, k1, j]}",
    "pack": "cache_read: {stage: C, tensor: B, layout: [k1]}",
    "vectorize": "vectorize: {stage: C, loop: j}",
    "tensorize": "tensorize: {stage: C, loop: k1, instruction: pmaddwd_s8s8}",
}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pmaddwd_s8s8", "pmadwd_s8s8", "no instruction 'pmadwd_s8s8'.*pmaddwd_s8s8"),
        ("pmaddwd_s8s8", "vpdpbusd", "needs avx512vnni and avx512vl, or avxvnni, which the target lacks"),
        ("pmaddwd_s8s8", "sdot", "has 4 lanes, and the loop's vectors have 8"),
        ("factors: [4]", "factors: [8]", "has 8 iterations, and needs 4"),
        ("layout: [k1]", "layout: [j]", "must be contiguous along 'k1'"),
        ("vectorize", "unroll", "must be vectorised"),
        ("loop: k1, inst", "loop: i, inst", "not a reduction loop"),
        ("layout: [k1]", "at: k1", "only the update of a sum"),
    ],
)
def test_a_step_that_does_not_match_is_refused(old, new, message):
    assert calls(product(SIGNS[0]), steps(*BY_HAND.values()), AVX2) == {"pmaddwd_s8s8"}
    with pytest.raises(ScheduleError, match=f"The step `tensorize: .*{message}"):
        lower(product(SIGNS[0]), steps(*(line.replace(old, new) for line in BY_HAND.values())), AVX2)


@pytest.mark.parametrize(
    ("term", "dtype", "message"),
    [
        ("int32(A[i, k]) + int32(B[k, j])", "int8", "not a product of two widened loads"),
        ("(int32(A[i, k]) - int32(A[0, k])) * int32(B[k, j])", "int8", "not a product"),
        (
            "A[i, k] * B[k, j]",
            "bfloat16",
            "sums bfloat16 . bfloat16 in float32, but the instruction sums int8",
        ),
    ],
)
def test_a_stage_that_does_not_match_is_refused(term, dtype, message):
    op = written(f"C[i:4, j:8] = sum({term} for k in range(8))", A=([4, 8], dtype), B=([8, 8], dtype))
    with pytest.raises(ScheduleError, match=message):
        lower(op, steps(*BY_HAND.values()), AVX2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("B[l, r])", "B[l, 3 - r])", "must be a dot product in each lane"),
        ("C: lanes", "C: fragment", "`layouts` must give"),
        ("cost:", "price:", "unknown key 'price'"),
    ],
)
def test_a_wrong_instruction_file_is_refused(old, new, message, tmp_path):
    text = (data_folder("instructions") / "sdot.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text.replace(old, new))
    with pytest.raises(ConfigError, match=message):
        read_instruction(tmp_path / "mine.yaml")


def bit_fields(mask, k):
    return written(
        f"C[i:5, j:19] = sum(int32(B[k, j] >> 4 * h & {mask}) * int32(A[i, h, k])"
        f" for h in range(2) for k in range({k}))",
        A=([5, 2, k], "int8"),
        B=([k, 19], "uint8"),
    )


@pytest.mark.parametrize(
    ("mask", "instruction", "widenings"),
    [(15, "pmaddubsw", 2), (127, "pmaddubsw", 0), (255, "pmaddwd_u8s8", 0)],
)
@pytest.mark.parametrize("target", RUNNABLE[1:], ids=str)
def test_bit_fields_share_a_widening_only_while_no_sum_can_saturate(mask, instruction, widenings, target):
    op = bit_fields(mask, 32)
    schedule = steps(
        "split: {stage: C, loop: k, factors: [4, 4], into: [k0, k1, k2]}",
        "split: {stage: C, loop: j, factors: [16], into: [j0, j1]}",
        "reorder: {stage: C, loops: [i, j0, k0, k1, h, k2, j1]}",
        "cache_read: {stage: C, tensor: B, layout: [j1, k2]}",
        "cache_write: {stage: C, at: j0}",
        *(f"unroll: {{stage: C, loop: {loop}}}" for loop in ("k0", "k1", "h")),
        "vectorize: {stage: C, loop: j1}",
        f"tensorize: {{stage: C, loop: k2, instruction: {instruction}}}",
    )
    found = [
        x for x in statements(specialize(lower(op, schedule, target), target).body) if isinstance(x, Call)
    ]
    assert sum(not call.axes for call in found) == widenings  # for the full tile and the edge tile
    assert_right(op, schedule, target)
    for extreme in (-128, 127):
        result = kernel(op, schedule, target)(
            np.full((5, 2, 32), extreme, np.int8), np.full((32, 19), 255, np.uint8)
        )
        assert (result == 32 * extreme * (mask + (15 & mask))).all()


def test_a_whole_byte_is_refused_by_an_instruction_that_could_saturate():
    schedule = steps(*(line.replace("pmaddwd_s8s8", "pmaddubsw") for line in BY_HAND.values()))
    with pytest.raises(ScheduleError, match="a bit field of at most 127"):
        lower(product(SIGNS[2]), schedule, AVX2)
