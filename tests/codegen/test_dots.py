"""Sums of products of bytes, on each kind of dot-product instruction."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from pipeline.measure.check.checker import Checker
from pipeline.search import load_space
from tests.support.cross import AARCH64, AVX2, AVX512, run_on_aarch64
from tests.support.kernels import HOST, assert_right, auto_steps, kernel
from tests.support.random_schedules import random_point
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


def convolution(signs, channels=22, filters=19):
    return written(
        f"P[h:9, w:11, c:{channels}] = X[h - 1, w - 1, c] if 1 <= h < 8 and 1 <= w < 10 else 0\n"
        f"Y[p:7, q:9, k:{filters}] = sum(int32(P[p + r, q + s, c]) * int32(F[r, s, c, k])"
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
    for op in (product(signs), convolution(signs), product(signs, m=1, k=200, b="j, k")):
        assert instruction in kernel(op, target=target).get_source("asm")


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


@pytest.mark.parametrize("signs", SIGNS)
def test_aarch64_is_right(signs, tmp_path):
    op = convolution(signs)
    module = kernel(op, target=ARM_DOTS)

    def run(x, f, y):
        y[...] = run_on_aarch64(module, [x, f], tmp_path)[0]

    assert Checker(op, 0).check(run) is None


def test_an_operand_that_is_read_once_is_not_packed_into_words():
    assert "k.lo" not in repr(auto_steps(product(SIGNS[0], m=1), AVX2))
    assert "k.lo" in repr(auto_steps(product(SIGNS[0], m=8), AVX2))
