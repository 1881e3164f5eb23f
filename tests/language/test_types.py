"""The types of weak stages, powers, bits and bools, and the hashes of operators that use them."""

import numpy as np
import pytest

from pipeline.base import affine
from pipeline.base.dtypes import INDEX
from pipeline.base.errors import OperatorError
from pipeline.base.expr import Binary, Var
from pipeline.base.functions import BUILTINS
from pipeline.database import TuningRecord, Workload
from pipeline.language import structural_hash
from pipeline.language.reference import reference
from pipeline.language.reference.rounding import Bounded, bound_operation
from pipeline.language.writer import operator_from_stages
from tests.support.written import written

INPUTS = {"X": [4], "D": ([4], "float64"), "Q": ([4], "int32"), "M": ([4], "bool")}
SUM = "sum(1 / (k + 3) for k in range(9))"


@pytest.mark.parametrize(
    ("compute", "dtype"),
    [
        (f"Y[i:4] = D[i] + {SUM}", "float64"),
        (f"Y[i:4] = float32(D[i] - {SUM} / 3)", "float64"),
        (f"Y[i:4] = Q[i] * {SUM}", "float64"),
        (f"Y[i:4] = int64({SUM} * 1e12) + i", "float64"),
        (f"Y[i:4] = D[i] < {SUM}", "float64"),
        (f"Y[i:4] = float64({SUM})", "float64"),
        (f"Y[i:4] = sum(D[i] * {SUM} for j in range(4) if j < i)", "float64"),
        (f"Y[i:4] = D[i] + sum({SUM} * j for j in range(4) if j < i)", "float64"),
        ("H[i:4] = i / 3\nG[i:4] = H[3 - i]\nY[i:4] = D[i] * G[i]", "float64"),
        ("H[i:4] = 0.1 if i else -inf\nY[i:4] = D[i] + H[i]", "float64"),
        ("H[i:4] = 0.5 if i else -inf\nY[i:4] = D[i] + H[i]", "float32"),
        ("H[i:4] = i / 3\nY[i:4] = X[int32(H[i])]", "float32"),
        (f"Y[i:4] = X[i] + {SUM} / 3", "float32"),
        (f"Y[i:4] = {SUM} * i", "float32"),
    ],
)
def test_a_weak_stage_takes_its_precision_from_its_readers(compute, dtype):
    assert {stage.dtype for stage in written(compute, **INPUTS).stages[:-1]} == {dtype}


def test_a_weak_output_keeps_the_default_type():
    op = written("H[i:4] = i / 3\nY[i:4] = D[i] * H[i]", ["H", "Y"], **INPUTS)
    assert op.tensors["H"].dtype == "float32"


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("2 ** i", "int64", [1, 2, 4, 8]),
        ("2 ** -i", "float32", [1, 0.5, 0.25, 0.125]),
        ("X[i] * 2 ** (30 * i)", "float32", [0, 2.0**30, 2.0**61, 3 * 2.0**90]),
        ("Q[i] ** Q[i]", "int32", [1, 1, 4, 27]),
        ("X[i ^ 1] + X[i >> 1] + X[~i & 3] + X[1 << (i & 1)]", "float32", [5, 4, 6, 5]),
        ("X[Q[i] & 1 | 2]", "float32", [2, 3, 2, 3]),
        ("floor(Q[i]) + ceil(5 / 2) + fmod(-7, 4)", "int32", [0, 1, 2, 3]),
        ("(X[i] + 1) * (1 - M[i])", "float32", [1, 0, 0, 0]),
        ("(i > 0) & (i < 3)", "uint8", [0, 1, 1, 0]),
        ("M[i] and i != 1", "bool", [0, 0, 1, 1]),
        ("isnan(Q[i])", "bool", [0, 0, 0, 0]),
        ("max(M[k] for k in range(4) if k < i)", "bool", [0, 0, 1, 1]),
    ],
)
def test_types_and_values(text, dtype, expected):
    op = written(f"Y[i:4] = {text}", **INPUTS)
    arrays = [np.arange(4).astype(tensor.dtype) for tensor in op.inputs]
    for each in (op, operator_from_stages("again", op.inputs, op.stages, op.outputs)):
        assert (each.stages[-1].dtype, reference(each, arrays)[0].tolist()) == (dtype, expected)


def test_the_name_of_a_function_or_a_type_is_free_for_other_uses():
    op = written("int16[cos:4] = sin[cos] * round + floor(sin[cos] / 2)", shape={"round": 3}, sin=[4])
    assert reference(op, [np.arange(4.0)])[0].tolist() == [0, 3, 7, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X[i] > 0 & X[i] < 1", "parentheses"),
        ("~X[i]", "takes integers"),
        ("Q[i] | uint64(i)", "no integer type"),
        ("fmod(Q[i], 0)", r"divides by zero(.|\n)*fmod\(Q"),
        ("atan2(X[i])", "two arguments"),
        ("X[i] + (1 << 10**9)", "limit on constants"),
        ("X[i | 4]", "can leave"),
    ],
)
def test_errors(text, message):
    with pytest.raises(OperatorError, match=message):
        written(f"Y[i:4] = {text}", **INPUTS)


@pytest.mark.parametrize("name", [name for name, each in BUILTINS.items() if each.interval])
def test_an_interval_holds_every_result(name):
    rng, node = np.random.default_rng(0), Binary(name, Var("a"), Var("b"), INDEX)
    for a, b in np.sort(rng.integers(-9, 19, (200, 2, 2))).tolist():
        results = BUILTINS[name].numpy(np.arange(a[0], a[1] + 1)[:, None], np.arange(b[0], b[1] + 1))
        low, high = affine.bounds(node, {"a": tuple(a), "b": tuple(b)})
        assert low <= results.min() and results.max() <= high, (a, b)


@pytest.mark.parametrize("name", [name for name, each in BUILTINS.items() if each.integers != "only"])
def test_an_error_bound_holds_for_every_operand_within_its_radius(name):
    """This fails if a record calls a function monotonic across a pole or a turning point."""
    builtin, rng = BUILTINS[name], np.random.default_rng(0)
    operands = [Bounded(rng.uniform(-4, 4, 2000), rng.uniform(0, 1, 2000) ** 4) for _ in range(builtin.arity)]
    with np.errstate(all="ignore"):
        value = builtin.numpy(*(x.value for x in operands))
        bound = bound_operation(name, value, tuple(operands), "bool" if value.dtype == bool else "float32")
        moved = builtin.numpy(*(x.value + x.radius * rng.uniform(-1, 1, (50, 2000)) for x in operands))
        close = np.abs(np.subtract(moved, value, dtype=float)) <= bound.error
    assert np.all(close | np.isinf(bound.error) | (np.isnan(moved) & np.isnan(value)))
    assert np.mean(np.isfinite(bound.error)) > 0.4


RELEASED_INPUTS = {name: INPUTS[name] for name in "XDQ"}


@pytest.mark.parametrize(
    ("text", "released"),
    [
        ("X[i] ** -0.5 + D[i] ** -7 + X[i] ** -1 + (i + 1) ** -2", "09563def1f1f98a460e48ee4b38c3bf1"),
        ("float16(X[i]) ** -2 + X[i] ** -9", "4cb575818f85da4be61db01cbb0ff80f"),
        ("bfloat16(Q[i])", "721aba4b945096c1b924dabe9f35b224"),
        ("bfloat16(i) + bfloat16(3 if i else 5) + bfloat16(D[i])", "6924180bbd439b85b27cbe71ae642a05"),
        ("X[i] + sum(1 / (k + 3) for k in range(9))", "6e11cd303f2d596921e16860a76ec33e"),
    ],
)
def test_corrected_results_keep_their_released_hashes(text, released):
    assert structural_hash(written(f"Y[i:4] = {text}", **RELEASED_INPUTS)) == released


@pytest.mark.parametrize(
    ("text", "released"),
    [
        ("D[i] + sum(1 / (k + 3) for k in range(9))", "c3f0891597a9a115fb8a9ac46fe6e4a5"),
        ("bfloat16(bfloat16(Q[i]))", "2896846ea63b16737f7b8942fc9daa79"),
    ],
)
def test_records_open_where_a_corrected_type_changed_the_hash(text, released):
    workload = Workload(written(f"Y[i:4] = {text}", **RELEASED_INPUTS))
    assert workload.shash != released
    stored = Workload.from_json(workload.as_json() | {"shash": released})
    record = TuningRecord((), workload, [1e-3]).as_json() | {"shash": released}
    assert TuningRecord.from_json(record, stored).workload == workload
