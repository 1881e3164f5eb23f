"""Functions, powers, bits and narrow types give the same right values on every back end."""

import functools
import itertools
import math
import re
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf

from pipeline import codegen, runtime
from pipeline.base.dtypes import integer_range, is_float, numpy_dtype
from pipeline.base.functions import BUILTINS
from pipeline.codegen.gpu import emulate
from pipeline.language import load_operator
from pipeline.language.reference import reference
from pipeline.lowering import lower
from pipeline.runtime.ndarray import aligned_empty
from tests.support import cross, gpus
from tests.support.kernels import WIDTHS, auto_steps, kernel
from tests.support.written import written

everywhere = pytest.mark.parametrize("where", ["cpu", "cuda", "opencl", "reference"])
in_both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])
APPROXIMATED = [name for name, each in BUILTINS.items() if not each.exact and each.arity == 1]
SPECIAL = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 1e-30, 1e30, np.inf, np.nan]


def run(where, formulas, **arrays):
    """Return the values of formulas in `i` over arrays of one length."""
    size = len(next(iter(arrays.values())))
    compute = "\n".join(f"Out{number}[i:{size}] = {text}" for number, text in enumerate(formulas))
    inputs = {name: ([size], array.dtype.name) for name, array in arrays.items()}
    op = written(compute, [f"Out{number}" for number in range(len(formulas))], **inputs)
    return run_operator(where, op, list(arrays.values()))


def run_operator(where, op, inputs):
    outputs = [
        aligned_empty(op.tensors[name].shape, numpy_dtype(op.tensors[name].dtype)) for name in op.outputs
    ]
    if where == "reference":
        with np.errstate(all="ignore"):
            return [
                value.astype(out.dtype) for value, out in zip(reference(op, inputs), outputs, strict=True)
            ]
    copies = [aligned_empty(array.shape, array.dtype) for array in inputs]
    for copy, array in zip(copies, inputs, strict=True):
        copy[...] = array
    if where in ("cuda", "opencl"):
        target = gpus.host() if where == "cuda" else gpus.opencl()
        func = lower(op, auto_steps(op, target), target)
        module = emulate(func) if where == "cuda" else codegen.build(func, target)
    else:
        module = kernel(op, target=WIDTHS[2] if where == "wide" else WIDTHS[1])
    module(*copies, *outputs)
    return outputs


def assert_same(got, expected, label=""):
    """Require equal types and values, and equal signs of zeros."""
    assert got.dtype == expected.dtype, label
    if is_float(got.dtype.name):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]), label)
    assert_array_equal(got, expected, label)


def assert_within(got, exact, ulps, label):
    rounded = exact.astype(got.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(got[special], rounded[special], label)
    spacing = np.spacing(np.minimum(np.abs(rounded[~special]), np.finfo(got.dtype).max / 1.5))
    assert np.max(np.abs(got[~special] - exact[~special]) / spacing, initial=0) <= ulps, label


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@functools.cache
def arguments(dtype):
    """Special values, every magnitude, and the floats that are nearest to multiples of pi / 2."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edge = math.log(info.max)
    values = [
        [*SPECIAL, info.max, info.tiny, info.smallest_subnormal, 0.625, edge - 1e-3, edge + 0.69, 39800],
        [6381956970095103 * 2.0**797, 16367173 * 2.0**72],  # the hardest arguments to reduce
        np.exp(rng.uniform(math.log(info.smallest_subnormal), edge, 3000)),
        np.exp(rng.uniform(-3, 16, 2000)),
        1 + rng.uniform(-1, 1, 1000) ** 9,
        rng.uniform(0, 2, 3000),
        rng.uniform(0, edge * 1.2, 2000),
        np.concatenate([np.arange(1, 6000), rng.integers(1, 1 << 21, 1000)]) * np.arcsin(np.longdouble(1)),
    ]
    values = np.concatenate(values).astype(dtype)
    return np.concatenate([values, -values])


def pairs(values, dtype):
    a, b = zip(*itertools.product(values, repeat=2), strict=True)
    return np.array(a, dtype), np.array(b, dtype)


def float_pairs(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(1)
    special = [*SPECIAL, info.max, info.tiny, info.smallest_subnormal * 3]
    a, b = pairs(special + [-value for value in special], dtype)
    x = arguments(dtype)
    near = rng.uniform(-30, 30, (2, 4000)) * 10.0 ** rng.integers(0, 17, (2, 4000))
    return np.concatenate([a, x, near[0]], dtype=dtype), np.concatenate(
        [b, rng.permutation(x), near[1]], dtype=dtype
    )


@pytest.mark.parametrize(
    ("where", "dtype"),
    [*itertools.product(["cpu", "cuda", "opencl"], ["float32", "float64"]), ("wide", "float32")],
)
def test_functions_are_within_a_few_ulp(where, dtype):
    x = arguments(dtype)
    for name, got in zip(
        APPROXIMATED, run(where, [f"{name}(X[i])" for name in APPROXIMATED], X=x), strict=True
    ):
        exact = erf(x.astype(np.float64)) if name == "erf" else getattr(np, name)(x.astype(np.longdouble))
        # OpenCL's own functions are held to the loosest limit that its standard gives them.
        assert_within(
            got, exact, 16 if where == "opencl" else 3 if name in ("exp", "log", "tanh", "erf") else 4, name
        )


@everywhere
@in_both_floats
def test_exact_functions_match_numpy_bit_for_bit(where, dtype):
    a, b = float_pairs(dtype)
    names = ["floor", "ceil", "trunc", "round", "sign", "isnan", "isinf", "sqrt"]
    expected = {f"{name}(A[i])": getattr(np, name)(a) for name in names}
    expected |= {"fmod(A[i], B[i])": np.fmod(a, b), "A[i] % B[i]": a % b}
    if (where, dtype) != ("reference", "float32"):  # which has the digits of a huge quotient that NumPy loses
        expected["A[i] // B[i]"] = a // b
    for (text, values), got in zip(expected.items(), run(where, expected, A=a, B=b), strict=True):
        assert_same(got, values, text)


@everywhere
@in_both_floats
def test_powers_and_angles_are_within_a_few_ulp(where, dtype):
    a, b = float_pairs(dtype)
    rng = np.random.default_rng(2)
    bases = np.abs(arguments(dtype))
    finite = rng.uniform(-1.1, 1, bases.size) * math.log(np.finfo(dtype).max) / np.log(bases)
    a, b = np.concatenate([a, bases]), np.concatenate([b, finite], dtype=dtype)
    wide_a, wide_b = a.astype(np.longdouble), b.astype(np.longdouble)
    expected = {"A[i] ** B[i]": (wide_a**wide_b, 1.5), "atan2(A[i], B[i])": (np.arctan2(wide_a, wide_b), 3)}
    for exponent, ulps in {1.5: 1, -0.75: 1, 101: 1, -100: 1, -0.5: 2, -2: 2, -3: 3, -8: 8}.items():
        expected[f"A[i] ** {exponent}"] = wide_a ** np.full_like(wide_a, exponent), ulps
    for (text, (exact, ulps)), got in zip(expected.items(), run(where, expected, A=a, B=b), strict=True):
        assert_within(got, exact, 16 if where == "opencl" else ulps, text)


@everywhere
def test_a_power_of_a_constant(where):
    bases = [2, 0.25, math.e, 0.97, 1.0000001, 3e30, 10, (4095 / 2048) ** 2]
    spread = np.random.default_rng(3).uniform(-110, 95, 2000)
    y = [
        *SPECIAL,
        *np.negative(SPECIAL),
        *range(-160, 140),
        *spread,
        *spread / 70,
        *spread * 33,
        *spread * 8e6,
    ]
    y = np.array(y, np.float32)
    for base, got in zip(bases, run(where, [f"{base!r} ** Y[i]" for base in bases], Y=y), strict=True):
        exact = np.longdouble(np.float32(base)) ** y.astype(np.longdouble)
        assert_within(got, exact, 16 if where == "opencl" else 3, str(base))
        representable = exact.astype(np.float32) == exact
        assert_same(got[representable], exact[representable].astype(np.float32))


@functools.cache
def representable_powers(dtype):
    roots = [math.ldexp(odd, shift) for odd in (1, 3, 5, 7, 11, 37, 255, 4095) for shift in (-9, -1, 0, 4)]
    cases = [
        (Fraction(root) ** degree, count / degree, Fraction(root) ** count)
        for root, degree, count in itertools.product(roots, (1, 2, 8), range(-3, 34))
    ]
    cases += [(2, count, 2.0**count) for count in range(-1074, 1024)]
    cases += [(-3, count, (-3) ** count) for count in range(34)]
    return np.array([case for case in cases if tuple(np.array(case, dtype).tolist()) == case], dtype).T


@everywhere
@in_both_floats
def test_a_representable_power_is_exact(where, dtype):
    a, b, expected = representable_powers(dtype)
    assert_same(run(where, ["A[i] ** B[i]"], A=a, B=b)[0], expected)


@everywhere
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_integer_functions_match_numpy(where, dtype):
    low, high = integer_range(dtype)
    values = [low, high, 0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100] + ([-1, -2, -7] if low else [])
    a, b = pairs(values, dtype)
    expected = {
        "(A[i] & B[i]) - (A[i] | B[i]) * (A[i] ^ ~B[i])": (a & b) - (a | b) * (a ^ ~b),
        f"max(A[i] << B[i], {low})": a << b,
        "A[i] >> B[i]": a >> b,
        "A[i] ** B[i]": [
            pow(x, y, 1 << 64) if y >= 0 or abs(x) == 1 else 0
            for x, y in zip(a.tolist(), b.tolist(), strict=True)
        ],
        "fmod(A[i], B[i] | 1) + sign(A[i]) * round(B[i])": np.fmod(a, b | 1) + np.sign(a) * b,
    }
    expected["A[i] ** B[i]"] = np.array(expected["A[i] ** B[i]"], np.uint64).astype(dtype)
    for (text, values), got in zip(expected.items(), run(where, expected, A=a, B=b), strict=True):
        assert_same(got, values, text)


@everywhere
def test_bool_tensors_match_numpy(where):
    rng = np.random.default_rng(0)
    a, b, x = rng.random(77) < 0.5, rng.random(77) < 0.5, rng.integers(-2, 3, 77).astype(np.float32)
    expected = {
        "A[i] & ~B[i] | (X[i] > 1) ^ B[76 - i]": a & ~b | (x > 1) ^ b[::-1],
        "A[i] + B[i]": a + b,
        "A[i] == B[i]": a == b,
        "bool(X[i])": x.astype(bool),
        "X[i] * A[i] if B[i] else 9": np.where(b, x * a, 9),
        "sum(A[k] for k in range(77) if k <= i)": a.cumsum(),
        "min(A[k] | B[k] for k in range(77) if i <= k < i + 3)": np.array(
            [(a | b)[i : i + 3].all() for i in range(77)]
        ),
    }
    for (text, values), got in zip(expected.items(), run(where, expected, A=a, B=b, X=x), strict=True):
        assert_same(got, values, text)


def nearest(value, digits):
    unit = Fraction(2) ** (math.frexp(value)[1] - digits)
    return float(round(Fraction(value) / unit) * unit)


@everywhere
def test_narrowing_casts_round_once(where):
    """Each value lies just beside the midpoint of two halves, and float32 would round it to that midpoint."""
    steps = list(itertools.product(range(257, 280, 2), (-1, 0, 1), (1, -1)))
    arrays = {
        "F": np.array([sign * (tie + side * 2.0**-30) for tie, side, sign in steps]),
        "H": np.array([sign * (tie + 1792 + side * 2.0**-30) for tie, side, sign in steps]),
        "I": np.array([sign * ((tie << 22) + side) for tie, side, sign in steps], np.int32),
        "L": np.array([sign * ((tie << 54) + side) for tie, side, sign in steps], np.int64),
        "U": np.array([(tie << 55) + side for tie, side, _ in steps], np.uint64),
    }
    formulas = [f"{'float16' if name == 'H' else 'bfloat16'}({name}[i])" for name in arrays]
    for (name, values), got in zip(arrays.items(), run(where, formulas, **arrays), strict=True):
        assert got.astype(float).tolist() == [
            nearest(x, 11 if name == "H" else 8) for x in values.tolist()
        ], name


@everywhere
def test_float16_rounds_to_nearest_even_at_every_midpoint(where):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    midpoints = (halves + np.append(halves[1:], np.float32(65536))) / 2
    beside = [np.nextafter(midpoints, np.float32(end)) for end in (0, np.inf)]
    sizes = np.concatenate([halves, midpoints, *beside, np.float32([1e-40, 1e30, np.inf, np.nan])])
    values = np.concatenate([sizes, -sizes])
    [got] = run(where, ["float16(X[i])"], X=values)
    with np.errstate(over="ignore"):
        assert_array_equal(got, values.astype(np.float16))
    assert_array_equal(np.signbit(got[~np.isnan(got)]), np.signbit(values[~np.isnan(values)]))


def test_opencl_stores_float16_after_a_barrier():
    op, target = load_operator("softmax", shape={"M": 9, "N": 50}, dtype="float16"), gpus.opencl()
    assert gpus.problem(op, auto_steps(op, target), target) is None


HARD_CASES = [
    ("int64(X[i] ** 10)", "float64", [2], [1024]),
    ("int32(X[i] ** 1.5)", "float64", [4], [8]),
    ("X[i] ** -2", "float32", [2.0**70], [2.0**-140]),
    ("X[i] ** -0.5", "float32", [-np.inf, -0.0], [0, np.inf]),
    ("X[i] // -21.756365", "float32", [-179717872.0], [8260473]),
    ("bfloat16(X[i])", "float64", [-0.4443359308759862], [-0.443359375]),
    ("X[i] + bfloat16(-0.4443359308759862)", "float32", [0], [-0.443359375]),
    ("X[i] + sum(1 / (k + 1) for k in range(100))", "float64", [0], [5.187377517639621]),
    ("sin(X[i])", "float32", [0, 1, 39800], [0, 0.84147098, 0.7428572]),
    ("int8(round(X[i]))", "float32", [0.5, 1.5, 2.5, -2.6], [0, 2, 2, -3]),
    ("max(X[i], 0) + log1p(exp(-abs(X[i])))", "float32", [-20], [2.0611536e-9]),
    ("(X[i // 2] >> 4 * (i % 2)) & 15", "uint8", [0x21, 0xF0], [1, 2, 0, 15]),
    ("(X[i] + X[i + 1] + X[i + 2]) // 3", "uint16", [300, 600, 900, 1200], [600, 900]),
]


@everywhere
def test_hard_cases(where):
    lines, inputs, arrays = [], {}, []
    for number, (text, dtype, values, expected) in enumerate(HARD_CASES):
        lines.append(f"Y{number}[i:{len(expected)}] = {text.replace('X', f'X{number}')}")
        inputs[f"X{number}"] = [len(values)], dtype
        arrays.append(np.array(values, dtype))
    op = written("\n".join(lines), [f"Y{number}" for number in range(len(lines))], **inputs)
    for (text, *_, expected), got in zip(HARD_CASES, run_operator(where, op, arrays), strict=True):
        tolerance = {"float32": 3e-7, "float64": 1e-15}.get(got.dtype.name, 0) if "(" in text else 0
        assert_allclose(got.astype(float), expected, rtol=tolerance, err_msg=text)


@in_both_floats
def test_functions_call_no_library_on_any_target(dtype):
    calls = [
        f"{name}({', '.join(['X[i]', 'Z[i]'][: each.arity])})"
        for name, each in BUILTINS.items()
        if not each.symbol
    ]
    op = written(f"Y[i:64] = {' + '.join(calls)} + X[i] ** Z[i] + X[i] // Z[i]", dtype=dtype, X=[64], Z=[64])
    for name in ("haswell", "neoverse_n1", "h100"):
        target = gpus.named(name)
        source = kernel(op, target=target).get_source("asm" if target.cpu else "ptx")
        assert not re.search(rf"\b(call\S*|bl|jmp)\s+({'|'.join(BUILTINS)}|rint|fma)f?\b|\.extern", source), (
            name
        )


def test_new_types_pass_through_numpy_torch_and_the_c_header(tmp_path):
    torch = pytest.importorskip("torch")
    cross.need("cc")
    compute = "Y[i:3] = S[i] if M[i] else int16(U[i] >> 1)\nZ[i:3] = ~M[i]\nW[i:3] = U[i] + 1"
    module = kernel(written(compute, list("YZW"), M=([3], "bool"), S=([3], "int16"), U=([3], "uint16")))
    arrays = np.array([True, False, True]), np.array([-5, 6, 7], np.int16), np.array([1, 65535, 2], np.uint16)
    expected = np.array([-5, 32767, 7], np.int16), ~arrays[0], arrays[2] + 1
    for convert in (np.asarray, torch.from_numpy, runtime.array):
        for got, wanted in zip(module(*map(convert, arrays)), expected, strict=True):
            assert_same(np.from_dlpack(got), wanted)
    module.export_library(tmp_path / "types.so")
    assert "const bool *arg0_M, const int16_t *arg1_S" in (tmp_path / "types.h").read_text()
    subprocess.run(["cc", "-fsyntax-only", "-x", "c", tmp_path / "types.h"], check=True, capture_output=True)
