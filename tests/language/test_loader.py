import json
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from pipeline.base.errors import UserError
from pipeline.base.files import data_folder
from pipeline.base.yaml_text import dump_yaml
from pipeline.language import canonical, flops, load_operator, parameters, parse_operator, structural_hash
from tests.support.written import written

GEMM = (data_folder("operators") / "gemm.yaml").read_text()


@pytest.fixture
def load(folder):
    def load(text, **overrides):
        (folder / "my op.yml").write_text(text, encoding="utf-8")
        return load_operator("my op.yml", **overrides)

    return load


def test_overrides_are_applied_and_kept_in_the_definition(load):
    op = load_operator(
        "layer_norm", shape={"M": "5", "N": 7.0, "eps": 1}, dtype="float64", constants=["Beta"]
    )
    assert [(t.shape, t.dtype, t.constant) for t in op.inputs] == [
        ((5, 7), "float64", False), ((7,), "float64", False), ((7,), "float64", True),
    ]  # fmt: skip
    assert repr(parameters(op)) == "{'M': 5, 'N': 7, 'eps': 1.0}"
    assert parse_operator(json.loads(json.dumps(op.definition, allow_nan=False)), op.name) == op
    assert load(dump_yaml(op.definition)).tensors == op.tensors


def test_the_constants_override_replaces_the_files_marks(load):
    text = GEMM.replace("B: [K, N]", "B: {shape: [K, N], constant: true}")
    assert [tensor.constant for tensor in load(text).inputs] == [False, True]
    assert [tensor.constant for tensor in load(text, constants=["A"]).inputs] == [True, False]


def test_other_spellings_give_the_same_operator(load):
    text = GEMM.replace("M: 1024", "M: '1024'").replace("[K, N]", "['1024', max(N, 1)]").replace("[C]", "C")
    assert load(text).tensors == load_operator("gemm").tensors


def test_names_may_be_any_identifiers():
    op = written("float[exp:3] = größe[exp] + kernel[exp] * µ", größe=[3], kernel=[3], µ=[])
    assert [tensor.name for tensor in op.arguments] == [
        "größe",
        "kernel",
        "\N{GREEK SMALL LETTER MU}",
        "float",
    ]


def test_a_tensor_may_share_a_parameters_name():
    assert written("C[i:C] = K[i] * K", shape={"C": 3, "K": 2}, K=["C"]).stages[0].shape == (3,)


def test_an_error_points_at_its_place(load):
    with pytest.raises(UserError) as caught:
        load(GEMM.replace("A", "Ä").replace("B[k, j]", "B[k, jj]"))
    assert str(caught.value).splitlines() == [
        "my op.yml, line 8: Unknown name 'jj'. Did you mean 'j'? Choose from: i, j, k, M, N, K.",
        "    C[i:M, j:N] = sum(Ä[i, k] * B[k, jj] for k in range(K))",
        "                                     ^^",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("outputs", "output", "Did you mean 'outputs'"),
        ("float32", "flaot32", "line 2, dtype.*Did you mean 'float32'"),
        ("M: 1024", "M: many", r"line 3, shape\.M: expected a number"),
        ("M: 1024", "M: -1", r"line 5, inputs\.A: An extent cannot be negative"),
        ("M: 1024", "M: 2.5", "whole number"),
        ("M: 1024", "M: 1000000000000", "limit on a tensor's memory"),
        ("A: [M, K]", "A: M", "Expected a list"),
        ("A: [M, K]", "in: [M, K]", "'in' cannot be a name"),
        ("A: [M, K]", "A: [M, KK]", "Did you mean 'K'"),
        ("A: [M, K]", "A: {shape: [M, K], type: int8}", "Did you mean 'dtype'"),
        ("A: [M, K]", "A: {shape: [M, K], range: [2, 1]}", "low < high"),
        ("A: [M, K]", "A: {shape: [M, K], dtype: int8, range: [0, 300]}", "does not fit int8"),
        ("[C]", "[c]", "line 9, outputs.*Did you mean 'C'"),
        ("[C]", "[A]", "'A' is an input"),
        ("[C]", "[C, C]", "named twice"),
        ("[C]", "[]", "at least one"),
        ("range(K))", "range(K)", "line 8: Syntax error"),
    ],
)
def test_a_fault_in_the_file_is_named(load, old, new, message):
    with pytest.raises(UserError, match=f"my op.yml.*{message}"):
        load(GEMM.replace(old, new))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"shape": {"m": 3}}, r"op\.shape\.m.*Did you mean 'M'"),
        ({"shape": {"M": "x"}}, r"op\.shape\.M"),
        ({"dtype": "double"}, r"op\.dtype.*float64"),
        ({"constants": ["C"]}, r"op\.constants: 'C' is no input"),
    ],
)
def test_a_fault_in_an_override_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load_operator("gemm", **overrides)


def test_the_hash_ignores_names_comments_and_key_order(load):
    text = GEMM.replace("A", "Left").replace("k", "r").replace("M: 1024, N: 1024", "N: 1024, M: 1024")
    other = load(f"# comment\noutputs: [C]\n{text.replace('outputs: [C]', '')}")
    assert canonical(other) == canonical(load_operator("gemm"))
    script = "from pipeline.language import *; print(structural_hash(load_operator('gemm')))"
    root = data_folder("operators").parent
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, env={"PYTHONHASHSEED": "7"})
    assert printed.decode().strip() == structural_hash(other)


def test_the_hash_tells_structures_apart():
    ops = [
        written("Y[()] = 1", A=[2, 3], B=[4]),
        written("Y[()] = 1", A=[2], B=[3, 4]),
        written("Y[()] = 2", A=[2], B=[3, 4]),
        written("Y[()] = int8(2)", A=[2], B=[3, 4]),
        *(load_operator(name) for name in ("gemm", "gemm_nt", "gemm_int8")),
        load_operator("gemm", constants=["B"]),
    ]
    assert len(set(map(structural_hash, ops))) == len(ops)


def test_flops_count_arithmetic_on_data():
    assert flops(load_operator("gemm_int8", shape={"M": 2, "N": 3, "K": 5})) == 2 * 2 * 3 * 5
    assert flops(load_operator("conv2d")) == 2 * 56 * 56 * 64 * 64 * 9


def test_flops_leave_out_the_terms_that_a_condition_on_axes_drops():
    text = "Y[i:4, j:6] = sum(X[k] * X[i] for k in range(4) if k <= i and j % 3 == 0 and X[k] > 0)"
    assert flops(written(text, X=[4])) == 2 * (1 + 2 + 3 + 4) * 2


PIECES = [
    *"()[]{}:,-*/%=<#'\"\n\t&!|0é\x00", "**", "//", " if ", " else ", " for ", " and ", " not ",
    "inf", "1e999", "-1", "0.5", "9" * 30, "sum(", "max", "int8(", "uint64(", "range(", "[()]", "null",
    "true", "lambda: ", "i", "X",
]  # fmt: skip


def mutated(text, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(text.index("dtype") if "dtype" in text else 0, len(text))
        source = rng.randrange(len(text))
        piece = rng.choice(
            [rng.choice(PIECES), rng.choice(PIECES), "", text[source : source + rng.randrange(12)]]
        )
        text = text[:start] + piece + text[start + rng.choice([0, 1, 1, 3]) :]
    return text


def test_a_damaged_file_gives_an_operator_or_a_user_error(load):
    rng = random.Random(0)
    texts = [path.read_text() for path in sorted(data_folder("operators").glob("*.yaml"))]
    loaded = 0
    for _ in range(1000):
        with suppress(UserError):
            loaded += bool(load(mutated(rng.choice(texts), rng)))
    assert 20 < loaded < 500
