import random
import tracemalloc

import numpy as np
import pytest

from pipeline.base.errors import KernelError
from pipeline.base.notation import format_expr
from pipeline.language import load_operator, reference
from pipeline.language.reference import stages
from tests.support.formulas import sample_inputs, small_operator
from tests.support.random_operators import random_operator
from tests.support.written import written


def test_neither_tiles_nor_blas_change_a_result(monkeypatch):
    for seed in range(60):
        op = random_operator(random.Random(seed))
        inputs = sample_inputs(op)
        with monkeypatch.context() as patch:
            patch.setattr(stages, "contraction", lambda stage: None)
            expected = reference(op, inputs)
        with monkeypatch.context() as patch:
            patch.setattr(stages, "_POINTS", 200)
            patch.setattr(stages, "_MATRIX_POINTS", 40)
            for found, wanted in zip(reference(op, inputs), expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9, err_msg=str(op.definition))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_products_are_exact_and_wrap(dtype):
    op = load_operator("gemm", shape={"M": 5, "N": 7, "K": 300}, dtype=dtype)
    rng, ends = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (rng.integers(ends.min, ends.max, tensor.shape, dtype, endpoint=True) for tensor in op.inputs)
    np.testing.assert_array_equal(reference(op, [a, b])[0], a @ b, strict=True)


@pytest.mark.parametrize("name", ["conv2d", "conv3d", "capsule_conv2d", "transposed_conv2d", "gemm_int8"])
def test_contractions_go_through_blas(name, monkeypatch):
    monkeypatch.delattr(stages, "add_terms")
    op = small_operator(name)
    reference(op, sample_inputs(op))


def test_a_masked_product_goes_through_blas_with_its_mask_outside():
    text = "Y[i:4, j:4] = sum(A[i, k] * A[j, k] / 8 for k in range(9) if j <= i)"
    op = written(text, A=[4, 9])
    product = stages.contraction(op.stages[0])
    assert [format_expr(product.left), format_expr(product.right)] == ["A[i, k]", "A[j, k]"]
    (a,) = sample_inputs(op)
    np.testing.assert_allclose(reference(op, [a])[0], np.tril(a @ a.T / 8), atol=1e-7)


def test_a_condition_hides_the_nan_or_failure_of_a_product():
    text = "Y[i:3] = sum(A[Ids[k]] * B[k] for k in range(3) if k < i)"
    op = written(text, A=[2], B=[3], Ids=([3], "int32"))
    for b, ids in [([2, 3, np.nan], [1, 0, 0]), ([2, 3, 4], [1, 0, 7])]:
        assert reference(op, [np.array([5, 7]), np.array(b), np.array(ids)])[0].tolist() == [0, 14, 29]


@pytest.mark.parametrize(
    ("text", "message"), [("Q[Q[i] + 2]", "outside 0 to 1"), ("4 % Q[i]", "divided by zero")]
)
def test_a_failure_is_raised_as_a_kernel_would(text, message):
    with pytest.raises(KernelError, match=message):
        reference(written(f"Y[i:2] = {text}", Q=([2], "int32")), [np.array([0, -1])])


@pytest.mark.parametrize("term", ["X[i + k] * X[k]", "abs(X[i + k] - X[k])"])
def test_memory_does_not_grow_with_the_iterations(term):
    op = written(f"Y[i:4000] = sum({term} for k in range(5000))", X=[9000])
    tracemalloc.start()
    reference(op, sample_inputs(op))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4000 * 5000
