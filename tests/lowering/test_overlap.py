"""Scatters and scans that run side by side, and a counting sort whose totals begin at its offsets."""

import random

import numpy as np
import pytest

from pipeline.base.errors import KernelError, ScheduleError
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.schedule.steps import Linearize, Overlap
from tests.support import gpus
from tests.support.kernels import HOST, assert_right, auto_steps, kernel, steps
from tests.support.random_schedules import random_schedule
from tests.support.written import written

TERMS = "for e in range(E) if Ids[e] == v"
SWEEPS = f"""A[v:V] = sum(X[e] {TERMS})
Half[v:V] = A[v] / 2
B[i:E] = max(X[e] for e in range(i + 1))
C[v:V] = sum(Half[v] * X[e] {TERMS})
D[v:V] = sum(int32(1) {TERMS})
Y[v:V] = C[v] / max(float32(D[v]), 1)"""
LINEAR = tuple(map(Linearize, "ABCD"))


def sweeps(terms=70):
    ids = {"shape": ["E"], "dtype": "int32", "range": [0, "V"]}
    return written(SWEEPS, ["B", "Y"], shape={"E": terms, "V": 9}, X=["E"], Ids=ids)


@pytest.mark.parametrize(
    "lines",
    [
        ["overlap: {stage: D, beside: B}"],
        ["overlap: {stage: D, beside: C}", "inline: {stage: Half}", "overlap: {stage: B, beside: A}"],
        ["fuse_epilogue: {stage: Half, producer: A}", "overlap: {stage: B, beside: A}"],
    ],
)
def test_overlapped_stages_are_right(lines):
    op, schedule = sweeps(), (*LINEAR, *steps(*lines))
    assert "in parallel(2)" in str(lower(op, schedule, HOST))
    assert_right(op, schedule)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["overlap: {stage: B, beside: A}"], "'Half' reads it"),
        (["inline: {stage: Half}", "overlap: {stage: C, beside: A}"], "'C' reads it"),
        (["fuse_epilogue: {stage: Y, producer: D}", "overlap: {stage: D, beside: C}"], "'Y' reads it"),
        (["overlap: {stage: B, beside: D}"], "an earlier stage"),
        (["overlap: {stage: B, beside: B}"], "an earlier stage"),
        (["overlap: {stage: B, beside: Half}"], "must be linearized"),
        (["overlap: {stage: B, beside: Z}"], "no stage 'Z'"),
        (["overlap: {stage: C, beside: B}", "overlap: {stage: D, beside: B}"], "only one other"),
        (["overlap: {stage: C, beside: B}", "overlap: {stage: D, beside: C}"], "only one other"),
        (
            [
                "split_reduction: {stage: D, loop: e, factor: 8, into: p}",
                "parallel: {stage: D.partial, loop: p}",
                "overlap: {stage: D.partial, beside: B}",
            ],
            "a parallel loop",
        ),
    ],
)
def test_an_overlap_that_would_race_is_refused(lines, reason):
    with pytest.raises(ScheduleError, match=reason):
        lower(sweeps(), (*LINEAR, *steps(*lines)), HOST)


def test_an_overlap_is_refused_on_a_gpu():
    with pytest.raises(ScheduleError, match="for CPUs"):
        lower(sweeps(), (*LINEAR, Overlap("D", "B")), gpus.host())


def test_an_overlap_is_refused_beside_an_update_in_place():
    definition = {
        "inputs": {"T": [9], "X": [70], "Ids": {"shape": [70], "dtype": "int32"}},
        "compute": f"A[v:9] = sum(X[e] * T[v] {TERMS})\nB[v:9] = sum(X[e] {TERMS})\nY[v:9] = T[v] + B[v]",
        "shape": {"E": 70},
        "outputs": ["A", "Y"],
        "inplace": {"Y": "T"},
    }
    with pytest.raises(ScheduleError, match="in-place"):
        lower(parse_operator(definition, "update"), (*LINEAR[:2], Overlap("B", "A")), HOST)


@pytest.mark.parametrize("seed", range(8))
def test_an_overlap_is_right_under_any_other_steps(seed):
    op, rng = sweeps(), random.Random(seed)
    assert_right(op, random_schedule(op, HOST, rng, start=(*LINEAR, Overlap("D", rng.choice("BC")))))


@pytest.mark.parametrize(("entries", "pairs"), [(1000, 0), (40_000, 2)])
def test_the_automatic_space_overlaps_only_long_sweeps(entries, pairs):
    op = load_operator("csr_transpose", shape={"M": 3000, "N": 500, "NNZ": entries})
    assert sum(isinstance(step, Overlap) for step in auto_steps(op)) == pairs
    assert_right(op)


def places(formula, dtype="int32"):
    rank = "sum(int32(1) for k in range(e) if Ids[k] == Ids[e])"
    return written(f"Y[e:200] = {formula.format(rank)}", Ids=([200], "int32"), Start=([7], dtype))


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(
    ("formula", "dtype", "sign", "is_folded"),
    [
        ("Start[Ids[e]] + {}", "int32", 1, True),
        ("{} + Start[Ids[e]]", "int32", 1, True),
        ("Start[Ids[e]] - {}", "int32", -1, False),
        ("Start[Ids[e]] + {}", "int64", 1, False),
    ],
)
def test_a_counting_sort_begins_its_totals_at_the_offsets(formula, dtype, sign, is_folded, parts):
    op, rng = places(formula, dtype), np.random.default_rng(0)
    split = ["split_reduction: {stage: Y.sum, loop: e, factor: 64, into: p}"] * (parts - 1)
    schedule = steps("linearize: {stage: Y.sum}", *split, "fuse_epilogue: {stage: Y, producer: Y.sum}")
    assert ("Start[key]" in str(lower(op, schedule, HOST))) == is_folded
    ids, start = rng.integers(0, 7, 200, np.int32), rng.integers(-99, 99, 7).astype(dtype)
    ranks = np.tril(ids[:, None] == ids, -1).sum(1)
    module = kernel(op, schedule)
    np.testing.assert_array_equal(module(ids, start), start[ids] + sign * ranks)
    ids[150] = 7
    with pytest.raises(KernelError):
        module(ids, start)
