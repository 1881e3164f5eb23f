"""Calls of kernels whose sizes vary at run time, or whose extents are empty."""

import functools
import pickle
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.codegen.gpu import emulate
from pipeline.codegen.gpu.plan import plan_launches
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.measure.check.checker import Checker
from pipeline.runtime import ArgumentError, ArgumentTypeError, KernelError
from pipeline.runtime.ndarray import aligned_empty
from tests.support import gpus
from tests.support.cross import need
from tests.support.kernels import HOST, auto_steps, kernel

GEMM = load_operator("gemm", shape={"M": 8, "N": 5, "K": 8}, dynamic={"M": (0, 300), "K": (0, 20)})
DENSE = load_operator("gemm", shape={"M": 8, "N": 5, "K": 3}, dynamic={"M": (1, 40)}, constants=["B"])


def operator(ranges, inputs, compute, **keys):
    sizes = {"shape": {name: high for name, (_, high) in ranges.items()}, "dynamic": ranges}
    return parse_operator({**sizes, "inputs": inputs, "compute": compute, "outputs": ["Y"], **keys}, "op")


DIFFERENCES = operator({"M": [0, 9]}, {"X": ["M + 1"]}, "Y[i:M] = X[i + 1] - X[i]")
TAIL = operator({"past": [0, 9], "S": [1, 4]}, {"X": ["past + S"], "Z": ["S"]}, "Y[i:S] = X[past + i] + Z[i]")
APPEND = operator(
    {"T": [0, 50], "S": [0, 8], "Pos": [0, 60]},
    {"Cache": ["T", 3], "New": ["S", 3]},
    "Y[t:T, d:3] = New[t - Pos, d] if Pos <= t < Pos + S else Cache[t, d]",
    inplace={"Y": "Cache"},
)
GATHER = operator(
    {"V": [0, 9], "N": [0, 9]},
    {"Table": ["V", 3], "Ids": {"shape": ["N"], "dtype": "int32"}},
    "Y[i:N, d:3] = Table[Ids[i], d]",
)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape) % 7


@functools.cache
def built(op, kind="cpu"):
    return kernel(op, target=HOST if kind == "cpu" else gpus.named(kind) if kind == "cuda" else gpus.opencl())


class TestAnyDevice:
    """`cuda_cases.py` runs these on the stand-in for NVIDIA's driver."""

    @pytest.fixture(params=["cpu", "opencl"])
    def kind(self, request):
        return request.param

    @pytest.mark.parametrize(("m", "k"), [(1, 1), (7, 20), (300, 3), (0, 4), (4, 0), (0, 0)])
    def test_product(self, kind, m, k):
        gemm, a, b = built(GEMM, kind), numbers(m, k), numbers(k, 5)
        assert_array_equal(gemm(a, b), a @ b, strict=True)
        c = runtime.array(np.full((m, 5), np.nan, "float32"), kind)
        gemm(runtime.array(a, kind), runtime.array(b, kind), c)
        assert_array_equal(c.numpy(), a @ b, strict=True)
        assert gemm.time_evaluator("gemm", runtime.device(kind), min_repeat_ms=0.01)(a, b).mean > 0

    def test_a_static_empty_extent(self, kind):
        for m, k in [(0, 4), (4, 0)]:
            gemm = built(load_operator("gemm", shape={"M": m, "N": 5, "K": k}, constants=["B"]), kind)
            a, b = numbers(m, k), numbers(k, 5)
            for result in (gemm(a, b), gemm.bind(B=b)(a)):
                assert_array_equal(result, a @ b, strict=True)

    def test_bound_pickled_and_loaded(self, kind, tmp_path):
        dense, b = built(DENSE, kind), numbers(3, 5)
        dense.export_library(tmp_path / "dense.so")
        loaded = runtime.load_module(tmp_path / "dense.so")
        assert [(size.name, size.low, size.high) for size in loaded.sizes] == [("M", 1, 40)]
        for layer in (pickle.loads(pickle.dumps(dense.bind(B=b))), loaded.bind(B=b)):
            for rows in (1, 13, 40):
                assert_array_equal(layer(numbers(rows, 3)), numbers(rows, 3) @ b, strict=True)

    @pytest.mark.parametrize(
        ("rows", "new", "position"), [(9, 2, 3), (9, 8, 5), (3, 8, 0), (9, 0, 1), (0, 2, 0)]
    )
    def test_appending_at_a_stated_size(self, kind, rows, new, position):
        append, old, added = built(APPEND, kind), numbers(rows, 3), numbers(new, 3) + 10
        expected = old.copy()
        expected[position : position + new] = added[: max(rows - position, 0)]
        assert_array_equal(append(old, added, sizes={"Pos": position}), expected, strict=True)
        cache = runtime.array(old, kind)
        append(cache, added, cache, sizes={"Pos": position})
        assert_array_equal(cache.numpy(), expected)

    def test_a_gather_is_checked_against_the_actual_extent(self, kind):
        gather, ids = built(GATHER, kind), np.array([3, 0], "int32")
        assert_array_equal(gather(numbers(4, 3), ids), numbers(4, 3)[ids])
        assert gather(numbers(0, 3), ids[:0]).shape == (0, 3)
        for rows in (3, 0):
            with pytest.raises(KernelError):
                gather(numbers(rows, 3), ids)


def test_the_checker_takes_empty_extents():
    for shape in ({"M": 0, "N": 5, "K": 4}, {"M": 4, "N": 5, "K": 0}):
        op = load_operator("gemm", shape=shape)
        checker = Checker(op, 0)
        assert checker.check(kernel(op)) is None
    assert "was not written" in checker.check(lambda *arrays: None)


def test_sizes_are_solved_from_derived_extents():
    for count in (1, 4, 10):
        assert_array_equal(built(DIFFERENCES)(numbers(count)), np.diff(numbers(count)), strict=True)
    assert_array_equal(built(TAIL)(numbers(7), numbers(2)), numbers(7)[5:] + numbers(2))


def test_a_tensor_needs_no_shape_attribute():
    for count in (3, 5):
        array = numbers(count)
        tensor = SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)
        assert_array_equal(built(DIFFERENCES)(tensor), np.diff(array), strict=True)


def test_a_call_with_arrays_stays_in_native_code(monkeypatch):
    monkeypatch.setattr(runtime.function.KernelFunction, "_call_general", None)
    built(TAIL)(numbers(7), numbers(2))
    built(GEMM)(numbers(0, 2), numbers(2, 5), numbers(0, 5))


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (GEMM, [(301, 2), (2, 5)], r"'A' .* extent 301 in dimension 0, .* M from 0 to 300"),
        (GEMM, [(3, 2), (4, 5)], r"'B' .* extent 4 in dimension 0, .* K = 2 from argument 'A'"),
        (GEMM, [(3, 2), (2, 5), (4, 5)], r"'C' .* extent 4 in dimension 0, .* M = 3 from argument 'A'"),
        (GEMM, [(3,), (2, 5)], r"'A' \(float32\[M, K\]\) was given the wrong shape"),
        (DIFFERENCES, [(0,)], r"'X' .* M \+ 1 is not 0 for any M from 0 to 9"),
        (TAIL, [(2,), (3,)], r"'X' .* any past from 0 to 9, with S = 3 from argument 'Z'"),
    ],
)
def test_errors_name_the_size_and_the_arguments(op, shapes, message):
    with pytest.raises(ArgumentError, match=message):
        built(op)(*(numbers(*shape) for shape in shapes))


def test_a_size_that_no_shape_shows_must_be_stated():
    append, cache, new = built(APPEND), numbers(9, 3), numbers(2, 3)
    for arrays in ((cache, new), (cache, new, cache)):
        with pytest.raises(ArgumentTypeError, match="Pos"):
            append(*arrays)
    for sizes, message in [
        ({"Pos": 61}, "from 0 to 60"),
        ({"pos": 1}, "'pos'"),
        ({"Pos": 1, "T": 8}, "T = 8"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            append(cache, new, cache, sizes=sizes)


def test_grids_follow_the_sizes():
    op = load_operator("add", shape={"N": 100}, dynamic={"M": (0, 4096)})
    func = lower(op, auto_steps(op, gpus.host()), gpus.host())
    plan, run = plan_launches(func)[1], emulate(func)
    (one,), (half,), (full,) = (plan.launches_at({"M": rows}) for rows in (1, 2048, 4096))
    assert (np.prod(one.blocks), 2 * np.prod(half.blocks)) == (1, np.prod(full.blocks))
    assert plan.launches_at({"M": 0}) == ()
    for rows in (0, 1, 37):
        x, y = (aligned_empty((rows, 100), np.dtype("float32")) for _ in range(2))
        x[:] = numbers(rows, 100)
        run(x, x, y)
        assert_array_equal(y, 2 * x)


C_PROGRAM = r"""
#include <stdio.h>
#include "kernels.h"

int main(void) {
  float a[6] = {1, 2, 3, 4, 5, 6}, b[15], c[10], cache[9] = {0};
  char message[TILEWRIGHT_MESSAGE_BYTES];
  for (int i = 0; i < 15; i++) b[i] = 1;
  if (tilewright_gemm_arrays(a, b, c, 2, 3, message)) return 1;
  printf("%g %g\n", c[0], c[9]);
  if (tilewright_gemm_arrays(NULL, NULL, c, 2, 0, message)) return 2;
  printf("%g\n", c[9]);
  if (tilewright_gemm_arrays(a, b, c, 301, 3, message)) puts(message);

  int64_t shapes[] = {3, 2, 2, 5, 2, 5};
  DLTensor tensors[] = {{a, {kDLCPU, 0}, 2, {2, 32, 1}, shapes, NULL, 0},
                        {b, {kDLCPU, 0}, 2, {2, 32, 1}, shapes + 2, NULL, 0},
                        {c, {kDLCPU, 0}, 2, {2, 32, 1}, shapes + 4, NULL, 0}};
  if (tilewright_gemm(tensors, 3, message)) puts(message);
  shapes[0] = 2;
  if (tilewright_gemm(tensors, 3, message)) return 3;
  printf("%g\n", c[9]);

  if (tilewright_op_arrays(cache, a, cache, 3, 1, 2, message)) return 4;
  printf("%g %g\n", cache[5], cache[8]);
  shapes[1] = shapes[3] = shapes[5] = 3;
  if (tilewright_op(tensors, 3, message)) puts(message);
  return 0;
}
"""


def test_from_c(tmp_path):
    need("cc")
    library = pickle.loads(pickle.dumps(built(GEMM)))
    library.import_module(built(APPEND))
    library.export_library(tmp_path / "kernels.so")
    (tmp_path / "main.c").write_text(C_PROGRAM)
    subprocess.run(
        ["cc", "-Wall", "-Werror", "main.c", "./kernels.so", "-o", "main"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output(["./main"], cwd=tmp_path, text=True).splitlines() == [
        "6 15",
        "0",
        "the size M is 301, but the kernel was built for M from 0 to 300",
        "argument 'C' (float32[M, 5]) has extent 2 in dimension 0, but should have 3, "
        "with M = 3 from argument 'A' (float32[M, K])",
        "7",
        "0 3",
        "no shape shows the size Pos, so call the function that ends in _sized or _arrays",
    ]
