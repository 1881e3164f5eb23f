"""Numbers for scalar inputs, bool masks, and the kind of array that a call allocates."""

import functools
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.runtime import ArgumentError, ArgumentTypeError, DataType
from pipeline.runtime.conversion import new_outputs
from pipeline.runtime.function import KernelFunction
from tests.support.native import parallel_module, scale_by_square


@functools.cache
def identity(dtype, shape=()):
    task = """
      %from = getelementptr i8, ptr %p0, i64 %i
      %to = getelementptr i8, ptr %p1, i64 %i
      %byte = load i8, ptr %from
      store i8 %byte, ptr %to
      ret i32 0"""
    arguments = [("X", shape, dtype, "input"), ("Y", shape, dtype, "output")]
    return parallel_module(
        "identity", arguments, task, math.prod(shape) * DataType(dtype).itemsize, threads=1
    )


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        ("float32", 0.1, float(np.float32(0.1))),
        ("float32", 3, 3.0),
        ("float32", np.float64(2.5), 2.5),
        ("float32", np.int8(-3), -3.0),
        ("float32", -math.inf, -math.inf),
        ("float64", 0.1, 0.1),
        ("float16", 65504, 65504.0),
        ("bfloat16", -0.4443359308759862, -0.443359375),  # Rounding to float32 first would give -0.4453125.
        ("bfloat16", 2.0**-133, 2.0**-133),
        ("uint8", 255, 255),
        ("uint8", True, 1),
        ("uint8", np.True_, 1),
        ("int32", 7.0, 7),
        ("int32", np.int64(-(2**31)), -(2**31)),
        ("int64", 2**63 - 1, 2**63 - 1),
    ],
)
def test_a_number_is_accepted_for_a_scalar_input(dtype, number, expected):
    kernel = identity(dtype)
    for result in (kernel(number), kernel.bind(X=number)()):
        assert (result.dtype.name, result.item()) == (dtype, expected)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("uint8", 256),
        ("uint8", -1),
        ("uint8", np.int64(300)),
        ("int32", 2.5),
        ("int32", math.nan),
        ("int32", np.float32("inf")),
        ("int64", 2**63),
        ("int64", 2.0**63),
        ("float16", 70000),
        ("float32", 1e39),
        ("bfloat16", 1e39),
        ("float64", 10**400),
    ],
)
def test_a_number_that_does_not_fit_is_refused(dtype, number):
    with pytest.raises(ArgumentError, match=r"'X'.*(whole number|too large)"):
        identity(dtype)(number)


def test_only_a_real_number_is_converted_and_only_for_a_scalar_input():
    for value in ("2", 2j, np.complex64(2), np.timedelta64(2), np.array(2.0), None):
        with pytest.raises(ArgumentTypeError, match="'X'"):
            identity("float32")(value)
    with pytest.raises(ArgumentTypeError, match=r"'Y'.*not float"):
        identity("float32")(1.0, 2.0)
    with pytest.raises(ArgumentTypeError, match=r"'X'.*not int"):
        identity("uint8", (4,))(1)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_bool_array_is_accepted_for_a_mask(dtype):
    kernel, mask = identity(dtype, (4,)), np.array([True, False, False, True])
    for value in (mask, np.repeat(mask, 2)[::2], runtime.array(mask)):
        assert_array_equal(np.asarray(kernel(value)), np.array([1, 0, 0, 1], dtype), strict=True)
    assert_array_equal(kernel.bind(X=mask)(), [1, 0, 0, 1])


def test_a_bool_array_is_no_output_and_no_wider_integer():
    mask = np.ones(4, bool)
    with pytest.raises(ArgumentTypeError, match=r"'Y'.*bool"):
        identity("uint8", (4,))(mask, mask.copy())
    with pytest.raises(ArgumentTypeError, match=r"'X'.*bool"):
        identity("int32", (4,))(mask)


def test_tensors_masks_and_numbers_take_the_fast_path(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.delattr(KernelFunction, "_call_general")
    x = torch.arange(8.0)
    with torch.device("meta"):  # The default device must not decide where the output is.
        result = scale_by_square()(3, x)
    assert torch.equal(result, 9 * x)
    assert result.data_ptr() % 64 == 0
    assert identity("uint8", (4,))(x[:4] > 1).tolist() == [0, 0, 1, 1]


def test_tensors_that_numpy_cannot_view_give_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(4.0, dtype=torch.bfloat16, requires_grad=True)
    result = identity("bfloat16", (4,))(x)
    assert torch.equal(result, x) and not result.requires_grad
    assert identity("int8", (4,))((torch.arange(8) > 3)[::2]).tolist() == [0, 0, 1, 1]


def test_pytorch_allocates_the_outputs_on_the_first_tensors_device(monkeypatch):
    class Tensor:
        device = "cuda:1"

    torch = SimpleNamespace(Tensor=Tensor, int8="torch.int8", empty=lambda size, **options: (size, options))
    monkeypatch.setitem(sys.modules, "torch", torch)
    outputs = new_outputs([(identity("int8", (4,)).arguments[1], (4,))], (2.0, Tensor()))
    assert outputs == (((4,), {"dtype": "torch.int8", "device": "cuda:1"}),)
