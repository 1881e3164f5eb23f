"""Run-time sizes, empty extents and ranges that vary, as far as the language and the reference go."""

import numpy as np
import pytest
import yaml

from pipeline.base.errors import KernelError, OperatorError
from pipeline.language import (
    Size,
    at_sizes,
    flops,
    load_operator,
    narrowed,
    operator_from_stages,
    parameters,
    parse_operator,
    reference,
    structural_hash,
)
from pipeline.language.builder import OperatorBuilder, reduce
from pipeline.language.operator import array_shape


def operator(inputs, compute, **ranges):
    shape = {name: high for name, (_, high) in ranges.items()}
    definition = {"shape": shape, "dynamic": ranges, "inputs": yaml.safe_load(inputs), "compute": compute}
    return parse_operator(definition | {"outputs": ["Y"]}, "test")


def random_inputs(op):
    rng = np.random.default_rng(0)
    return [rng.uniform(*(t.range or (-1, 1)), array_shape(t)).astype(t.dtype) for t in op.inputs]


@pytest.mark.parametrize(
    ("name", "ranges", "values"),
    [
        ("gemm", {"M": (1, 40), "N": (1, 9), "K": (1, 30)}, {"M": 7, "N": 3, "K": 5}),
        ("softmax", {"M": (1, 4), "N": (1, 50)}, {"M": 2, "N": 9}),
        ("layer_norm", {"M": (1, 4), "N": (1, 50)}, {"M": 2, "N": 9}),
        ("conv2d", {"H": (3, 64), "W": (3, 64)}, {"H": 6, "W": 5}),
        ("max_pool2d", {"H": (3, 64), "W": (3, 64)}, {"H": 7, "W": 4}),
    ],
)
def test_an_operator_at_given_sizes_computes_what_the_static_one_does(name, ranges, values):
    specialised = at_sizes(load_operator(name, dynamic=ranges), values)
    static = load_operator(name, shape=values)
    assert [t.shape for t in specialised.arguments] == [t.shape for t in static.arguments]
    inputs = random_inputs(static)
    np.testing.assert_allclose(reference(specialised, inputs)[0], reference(static, inputs)[0], atol=1e-6)
    assert flops(specialised) == flops(static)


def test_a_derived_extent_has_a_bound_and_follows_its_size():
    op = operator("{X: [N]}", "P = (N - 1) // 2\nY[i:P] = X[2 * i + 1]", N=(1, 100))
    assert op.stages[0].shape == (49,)
    assert parameters(op, {"N": 9}) == {"N": 9, "P": 4}
    assert narrowed(op, {"N": (3, 11)}).stages[0].shape == (5,)
    assert array_shape(at_sizes(op, {"N": 2}).stages[0]) == (0,)


@pytest.mark.parametrize(
    ("inputs", "compute"),
    [
        ("{X: [A * B]}", "Y[a:A, b:B] = X[a * B + b]"),
        ("{X: [A, B]}", "Y[i:A * B] = X[i // B, i % B]"),
        ("{X: [A * B * C]}", "Y[a:A, b:B, c:C] = X[(a * B + b) * C + c]"),
        ("{X: [A, B, C]}", "Y[i:A * B * C] = X[i // (B * C), i // C % B, i % C]"),
        ("{X: [A, B, 12]}", "Y[i:A * 12, b:B] = X[i // 12, b, i % 12]"),
        ("{X: [A * B, 64]}", "Y[a:A, h:4, b:B, d:16] = X[a * B + b, h * 16 + d]"),
        ("{X: [A], Z: [B]}", "Y[i:A + B] = X[i] if i < A else Z[i - A]"),
        ("{X: [A]}", "Y[i:A] = X[A - 1 - i] + X[min(i + 1, A - 1)]"),
        ("{X: [A // 2 * (B // 2)]}", "Y[a:A // 2, b:B // 2] = X[a * (B // 2) + b]"),
    ],
)
def test_accesses_are_proved_for_ranges_too_large_to_enumerate(inputs, compute):
    assert operator(inputs, compute, A=(1, 3000), B=(1, 3000), C=(1, 1000)).sizes


@pytest.mark.parametrize(
    ("inputs", "compute", "message"),
    [
        ("{X: [A]}", "Y[i:B] = X[i]", "must stay below A at every size"),
        ("{X: [A]}", "Y[i:2] = X[i]", "must stay below A"),
        ("{X: [A * B]}", "Y[a:A, b:B] = X[a * A + b]", "can leave 'X'"),
        ("{X: [A, B]}", "Y[i:A * B] = X[i // A, i % B]", "can leave 'X'"),
        ("{X: [A]}", "Y[i:A - 3] = X[i]", "negative where A = 1"),
        ("{X: [A]}", "assert A % 2 == 0\nY[i:A] = X[i]", "does not meet this condition where A = 1"),
        ("{X: [A / 2]}", "Y[()] = 1", "An extent that varies is an integer"),
        ("{X: [A // (B - 1)]}", "Y[()] = 1", "divides by zero where B = 1"),
    ],
)
def test_what_fails_at_some_size_is_refused(inputs, compute, message):
    with pytest.raises(OperatorError, match=message):
        operator(inputs, compute, A=(1, 30), B=(1, 30))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dynamic": {"Q": [1, 2]}}, "op.dynamic.Q: 'shape' has no parameter 'Q'"),
        ({"dynamic": {"M": 8}}, "Expected the least and the greatest size"),
        ({"dynamic": {"M": [8, 1]}}, "the smaller one first"),
        ({"dynamic": {"M": [1.5, 8]}}, "whole numbers"),
        ({"dynamic": {"M": [1, 8]}, "shape": {"M": 9}}, "typical size 9 is outside"),
    ],
)
def test_a_bad_range_is_named(changes, message):
    with pytest.raises(OperatorError, match=message):
        load_operator("gemm", **changes)


def test_the_hash_has_the_ranges_but_not_the_names_or_the_typical_size():
    def hashed(a, b, high, typical):
        op = operator(f"{{X: [{a}], Z: [{b}]}}", f"Y[i:{a} + {b}] = 1", **{b: (0, 4), a: (1, high)})
        return structural_hash(parse_operator(op.definition, "x", shape={a: typical}))

    assert hashed("A", "B", 8, 2) == hashed("Q", "P", 8, 5) != hashed("A", "B", 9, 2)
    dynamic = load_operator("gemm", dynamic={"M": (1, 1024)})
    static = parse_operator(dynamic.definition, "gemm", dynamic={"M": None})
    assert structural_hash(dynamic) != structural_hash(static) == structural_hash(load_operator("gemm"))


def test_the_writer_and_the_builder_keep_sizes():
    op = load_operator("conv2d", dynamic={"H": (3, 64), "N": (1, 4)})
    again = operator_from_stages("again", op.inputs, op.stages, op.outputs, op.sizes)
    assert structural_hash(again) == structural_hash(op)
    builder = OperatorBuilder("total")
    n = builder.size("N", 0, 9, 4)
    x = builder.input("X", [n + 1])
    built = builder.build(builder.stage("Y", {}, lambda: reduce("sum", {"k": n}, lambda k: x[k + 1])))
    assert built.sizes == (Size("N", 0, 9, 4),)
    assert flops(built) == 4


def test_empty_extents_give_what_numpy_gives():
    for shape in ({"M": 3, "N": 2, "K": 0}, {"M": 0, "N": 2, "K": 3}):
        op = load_operator("gemm", shape=shape)
        a, b = random_inputs(op)
        np.testing.assert_array_equal(reference(op, [a, b])[0], a @ b, strict=False)
        assert reference(op, [a, b])[0].shape == (a @ b).shape
        assert flops(op) == 0


def test_a_gather_from_an_empty_table_fails_in_the_reference_as_in_a_kernel():
    op = load_operator("embedding", shape={"V": 0, "D": 2, "N": 1})
    with pytest.raises(KernelError):
        reference(op, [np.zeros((0, 2), np.float32), np.zeros(1, np.int32)])


@pytest.mark.parametrize(
    "ends",
    [
        "i + 1", "i", "i, N", "i + 1, N", "i, min(i + 3, N)", "max(0, i - 2), i + 1", "i, -1, -1",
        "i // 2, i", "i % 2, N, 2", "i, 0, -3", "N - i", "i // 4 * 4, i + 1", "2, N", "N - 1, i, -1",
    ],
)  # fmt: skip
@pytest.mark.parametrize("size", [1, 2, 13])
def test_a_range_that_varies_has_pythons_meaning(ends, size):
    op = operator("{X: [N]}", f"Y[i:N] = sum(X[k] * (k + 1) for k in range({ends}))", N=(1, 40))
    (x,) = random_inputs(static := at_sizes(op, {"N": size}))
    expected = [
        sum(x[k] * (k + 1.0) for k in eval(f"range({ends})", {"i": i, "N": size})) for i in range(size)
    ]
    np.testing.assert_allclose(reference(static, [x])[0], expected, atol=1e-4)


def test_a_window_is_as_long_as_its_width_and_a_prefix_equals_its_condition():
    window = operator("{X: [N]}", "Y[i:N] = sum(X[k] for k in range(max(0, i - 7), i + 1))", N=(1, 999))
    assert window.stages[0].reduce_axes[0].extent == 8
    first, second = (
        operator("{X: [N]}", f"Y[i:N] = sum(X[k] for k in {terms})", N=(1, 999))
        for terms in ("range(i + 1)", "range(N) if k <= i")
    )
    assert structural_hash(first) == structural_hash(second)
