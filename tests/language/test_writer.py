import random

import numpy as np
import pytest

import pipeline
from pipeline.base.errors import OperatorError
from pipeline.base.expr import Binary, Const, Load, Var
from pipeline.language import (
    Axis,
    Input,
    Stage,
    load_operator,
    operator_from_stages,
    operator_yaml,
    reference,
    structural_hash,
)
from pipeline.language.builder import OperatorBuilder, all_of, call, reduce, where
from pipeline.measure.check.data import random_values
from tests.digest import OPERATORS
from tests.support.random_operators import random_operator


def rewritten(op):
    return operator_from_stages(op.name, op.inputs, op.stages, op.outputs, op.sizes, op.inplace)


@pytest.mark.parametrize("dtype", [None, "float16", "float64"])
def test_shipped_operators_are_written_back_with_the_same_hash(dtype):
    for name in OPERATORS:
        op = load_operator(name, dtype=None if "int8" in name else dtype)
        assert structural_hash(rewritten(op)) == structural_hash(op), name


def test_random_operators_are_written_back_with_the_same_meaning():
    same_hash = 0
    for seed in range(150):
        op = random_operator(random.Random(seed))
        again = rewritten(op)
        assert [(t.shape, t.dtype) for t in again.arguments] == [(t.shape, t.dtype) for t in op.arguments]
        if structural_hash(again) == structural_hash(op):
            same_hash += 1
            continue
        rng = np.random.default_rng(seed)
        inputs = [random_values(tensor, rng, True) for tensor in op.inputs]
        for old, new in zip(reference(op, inputs), reference(again, inputs), strict=True):
            np.testing.assert_allclose(new.astype("float64"), old.astype("float64"), rtol=1e-2, atol=1e-6)
    assert same_hash > 120


def test_stages_made_in_python_are_checked():
    def shifted(offset):
        body = Load("x/0", (Binary("add", Var("i"), Const(offset, "int64"), "int64"),), "float32")
        stage = Stage("y:0", (Axis("i", 4),), body, "float32")
        return operator_from_stages("shift", [Input("x/0", (6,), "float32")], [stage], ["y:0"])

    assert shifted(2).definition["compute"] == "y_0[i:4] = x_0[i + 2]\n"
    with pytest.raises(OperatorError, match="can leave"):
        shifted(3)


def test_a_built_gemm_is_the_shipped_one():
    builder = OperatorBuilder("gemm")
    a, b = builder.input("A", (8, 4)), builder.input("B", (4, 6))
    c = builder.stage(
        "C", {"i": 8, "j": 6}, lambda i, j: reduce("sum", {"k": 4}, lambda k: a[i, k] * b[k, j])
    )
    shipped = load_operator("gemm", shape={"M": 8, "N": 6, "K": 4})
    assert structural_hash(builder.build(c)) == structural_hash(shipped)


def test_a_built_operator_runs_from_its_yaml(folder):
    builder = OperatorBuilder("padded")
    x, scale = builder.input("X", (5,), constant=True), builder.input("S", (), dtype="int32")
    padded = builder.stage("P", {"i": 7}, lambda i: where(all_of(i >= 1, i < 6), x[i - 1], -np.inf))
    y = builder.stage(
        "Y", {"i": 7}, lambda i: (-2) ** 2 - call("max", padded[i], -1) * call("float32", scale[()])
    )
    (folder / "padded.yaml").write_text(operator_yaml(builder.build(y)))
    kernel = pipeline.build("op=./padded.yaml", "schedule=naive")
    result = kernel(np.arange(5, dtype="float32"), np.array(2, "int32"))
    assert result.tolist() == [6, 4, 2, 0, -2, -4, 6]


def test_a_term_refuses_to_be_a_python_condition():
    with pytest.raises(TypeError, match="where"):
        OperatorBuilder("op").stage("Y", {"i": 3}, lambda i: 1 if i < 2 else 0)
