"""Contractions get their cheapest order however they are written, and stay right."""

import numpy as np
import pytest

from pipeline.base.errors import ScheduleError
from pipeline.database.names import Names
from pipeline.language import parse_operator
from pipeline.language.reference import reference
from pipeline.language.work import flops
from pipeline.lowering import lower
from pipeline.schedule.rewrites import apply_rewrites
from pipeline.schedule.steps import Contract, MergeSums, Unroll
from tests.support.cross import AVX2
from tests.support.kernels import assert_right, auto_steps

INPUTS = {"A": [30, 20], "B": [20, 40], "C": [40, 2]}
ONE_SUM = "Y[i:30, j:2] = sum(A[i, k] * B[k, l] * C[l, j] for k in range(20) for l in range(40))"
CHAIN = """
T[i:30, l:40] = sum(A[i, k] * B[k, l] for k in range(20))
Y[i:30, j:2] = sum(T[i, l] * C[l, j] for l in range(40))
"""


def operator(compute, inputs=INPUTS, outputs=("Y",), **keys):
    return parse_operator({"inputs": inputs, "compute": compute, "outputs": list(outputs), **keys}, "op")


def iterations(op):
    return [stage.iterations for stage in apply_rewrites(op, auto_steps(op))[0].stages]


@pytest.mark.parametrize("compute", [ONE_SUM, CHAIN])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_every_spelling_gets_the_cheapest_order(compute, dtype):
    op = operator(compute, dtype=dtype)
    assert iterations(op) == [20 * 40 * 2, 30 * 20 * 2]
    assert_right(op, auto_steps(op))


def test_a_chain_of_five_matrices_gets_the_textbook_order():
    sizes = [30, 35, 15, 5, 10, 20]
    term = " * ".join(f"M{n}[a{n}, a{n + 1}]" for n in range(5))
    loops = " ".join(f"for a{n} in range({sizes[n]})" for n in range(1, 5))
    op = operator(f"Y[a0:30, a5:20] = sum({term} {loops})", {f"M{n}": sizes[n : n + 2] for n in range(5)})
    assert sum(iterations(op)) == 11875


def test_a_large_contraction_is_checked_and_counted_in_its_cheapest_order():
    term = " * ".join(f"M{n}[a{n}, a{n + 1}]" for n in range(5))
    loops = " ".join(f"for a{n} in range(128)" for n in range(1, 5))
    op = operator(f"Y[a0:128, a5:128] = sum({term} {loops})", {f"M{n}": [128, 128] for n in range(5)})
    matrices = np.random.default_rng(0).standard_normal((5, 128, 128))
    np.testing.assert_allclose(reference(op, matrices)[0], np.linalg.multi_dot(matrices), atol=1e-6)
    assert flops(op) == 4 * 2 * 128**3
    assert_right(op, auto_steps(op))


def test_constants_are_multiplied_first():
    inputs = {"A": [30, 20], "B": [20, 40], "C": [40, 50]}
    op = operator(CHAIN.replace("j:2", "j:50"), inputs, constants=["B", "C"])
    assert apply_rewrites(op, auto_steps(op))[0].stages[0].reads == {"B", "C"}
    assert_right(op, auto_steps(op))


def test_a_product_that_is_also_an_output_is_not_computed_twice():
    assert iterations(operator(CHAIN, outputs=("T", "Y"))) == [30 * 40 * 20, 30 * 2 * 40]


def test_a_condition_on_other_axes_still_masks_its_terms():
    op = operator(ONE_SUM.replace("range(40))", "range(40) if k <= i)"))
    assert iterations(op)[0] == 20 * 40 * 2
    assert_right(op, auto_steps(op))


def test_a_stored_order_serves_a_renamed_operator():
    op = operator(CHAIN)
    other = operator(CHAIN.replace("T[", "U[").replace("l", "m").replace("k", "l"))
    assert_right(other, Names(other).from_canonical(Names(op).to_canonical(auto_steps(op))))


@pytest.mark.parametrize(
    ("compute", "steps", "reason"),
    [
        (ONE_SUM, [Contract("Y", ("k", "l"))], "but not all"),
        (ONE_SUM, [Contract("Y", ("i",))], "reduction loops"),
        (ONE_SUM, [Contract("Z", ("k",))], "no stage 'Z'"),
        (ONE_SUM, [Unroll("Y", "j"), Contract("Y", ("k",))], "must come before"),
        (ONE_SUM.replace("(40))", "(40) if k < l)"), [Contract("Y", ("k",))], "a condition"),
        (ONE_SUM.replace("A[i, k]", "A[i + 1, k]").replace("(40))", "(40) if i + j < 29)"),
         [Contract("Y", ("k",))], "in bounds"),
        (CHAIN.replace("T[i, l] *", "abs(T[i, l]) *"), [MergeSums("Y", "T")], "exactly one factor"),
        (CHAIN.replace("sum(A", "max(A"), [MergeSums("Y", "T")], "not a sum"),
    ],
)  # fmt: skip
def test_an_illegal_regrouping_is_refused(compute, steps, reason):
    with pytest.raises(ScheduleError, match=reason):
        lower(operator(compute), steps, AVX2)
