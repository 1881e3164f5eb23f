"""Random products and random points of the tensor-core space, for the tests and for a longer script."""

import functools
from dataclasses import replace

import pipeline
from pipeline.base.dtypes import numpy_dtype
from pipeline.base.errors import ScheduleError
from pipeline.codegen.gpu import emulate
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.measure.check.sizes import RangeChecker
from pipeline.runtime.ndarray import aligned_empty
from pipeline.schedule import format_step
from pipeline.schedule.steps import CacheRead, Tensorize
from pipeline.search import load_space

FLOATS = ("float16", "bfloat16", "float32")
BYTES = ("int8", "uint8")


@functools.cache
def chip(name, math="strict"):
    return pipeline.target(f"target={name}", f"math={math}")


def formula(compute, shape, dtype, dynamic=None, **inputs):
    inputs = {
        name: {"shape": entry[0], "dtype": entry[1]} if isinstance(entry, tuple) else entry
        for name, entry in inputs.items()
    }
    definition = {"dtype": dtype, "shape": shape, "inputs": inputs, "compute": compute, "outputs": ["Y"]}
    return parse_operator(definition, "product", dynamic=dynamic)


def _extent(rng, most):
    """Draw an extent that allows copies of 2, 4, 8 or 16 bytes, and that no tile need divide."""
    unit = rng.choice([1, 1, 2, 4, 8, 16])
    return max(rng.randint(3, most) // unit * unit, unit, 3)


def _sizes(rng):
    return {"M": _extent(rng, 100), "N": _extent(rng, 100), "K": _extent(rng, 300)}


def _layouts(rng):
    """Draw the shapes of two operands, and how they are indexed."""
    a, b = (rng.choice([1, -1]) for _ in range(2))
    return ["M", "K"][::a], ", ".join("ik"[::a]), ["K", "N"][::b], ", ".join("kj"[::b])


def _dynamic(rng, shape):
    return {name: [1, shape[name] + 9] for name in rng.sample(sorted(shape), rng.randint(1, 2))}


def plain(rng, dtype):
    a_shape, a, b_shape, b = _layouts(rng)
    compute = f"Y[i:M, j:N] = sum(A[{a}] * B[{b}] for k in range(K))"
    return formula(compute, _sizes(rng), dtype, A=a_shape, B=b_shape)


def long_sum(rng, dtype):
    """Draw a product with few outputs, whose sum is usually split among blocks."""
    shape = {"M": _extent(rng, 40), "N": _extent(rng, 40), "K": 512 + _extent(rng, 2500)}
    compute = "Y[i:M, j:N] = tanh(sum(A[i, k] * B[j, k] for k in range(K)) / 32 + Bias[j])"
    return formula(compute, shape, dtype, A=["M", "K"], B=["N", "K"], Bias=["N"])


def integers(rng, _):
    a_shape, a, b_shape, b = _layouts(rng)
    first, second = (rng.choice(["", "", "", f" - int32({x})"]) for x in ("A[0, 0]", "B[0, 0]"))
    total = f"sum((int32(A[{a}]){first}) * (int32(B[{b}]){second}) for k in range(K))"
    compute = f"Y[i:M, j:N] = {rng.choice([total, f'int8({total} >> 9)'])}"
    return formula(
        compute, _sizes(rng), "int8", A=(a_shape, rng.choice(BYTES)), B=(b_shape, rng.choice(BYTES))
    )


def batched_with_epilogue(rng, dtype):
    out = rng.choice(["b:2, i:M, j:N", "i:M, b:2, j:N", "b:2, j:N, i:M"])
    compute = f"Y[{out}] = max(sum(A[b, i, k] * B[b, j, k] for k in range(K)) + Bias[j], 0) + R[b, i, j]"
    return formula(compute, _sizes(rng), dtype, A=[2, "M", "K"], B=[2, "N", "K"], Bias=["N"], R=[2, "M", "N"])


def run_time_sizes(rng, dtype):
    shape = {**_sizes(rng), "H": 2}
    compute = rng.choice(
        [
            "Y[h:H, i:M, j:N] = sum(A[h, i, k] * B[k, j] for k in range(K))",
            "Y[h:H, i:M, j:N] = sum(max(A[h, i, k], 0) * B[k, j] for k in range(K))",
        ]
    )
    dynamic = {name: [1, 3] if name == "H" else ends for name, ends in _dynamic(rng, shape).items()}
    return formula(compute, shape, dtype, dynamic, A=["H", "M", "K"], B=["K", "N"])


def conditional(rng, dtype):
    term = rng.choice(
        [
            "A[i, k] * B[k, j] for k in range(K) if k <= i",
            "A[i, k] * B[k, j] for k in range(K) if k >= j and k % 3 != 1",
            "A[i, k] * B[k, j] for k in range(K) if j <= i",
            "A[i, k] * B[k - 2, j] for k in range(K) if k >= 2 + i",
            "(A[i, k] if k < 20 else C[i, k - 20]) * B[k, j] for k in range(K)",
            "A[i, k] / (C[i, 0] + 5) * B[k, j] for k in range(K) if k != 4",
            "0.5 * A[i, k] * B[k, j] * C[i, 0] for k in range(K)",
        ]
    )
    inputs = {"A": ["M", "K"], "B": ["K", "N"]} | ({"C": ["M", "K"]} if "C[" in term else {})
    return formula(f"Y[i:M, j:N] = sum({term})", _sizes(rng), dtype, **inputs)


def gathered(rng, dtype):
    term = rng.choice(
        [
            "A[Ids[i], k] * B[0, k, j]",
            "A[i, k] * B[Ids[0] % 2, k, j] * A[Ids[i], 0]",
            "A[i, k] * A[0, Ids[(k + j) % M] % 3]",
        ]
    )
    shape = _sizes(rng)
    inputs = {"A": ["M", "K"], "Ids": {"shape": ["M + 2"], "dtype": "int32", "range": [0, shape["M"]]}}
    inputs |= {"B": [2, "K", "N"]} if "B[" in term else {}
    return formula(f"Y[i:M, j:N] = sum({term} for k in range(K))", shape, dtype, **inputs)


def convolution(rng, dtype):
    groups, size = rng.choice([1, 1, 2]), rng.choice([1, 3])
    shape = {"N": rng.randint(1, 2), "H": rng.randint(5, 9), "W": rng.randint(5, 12), "R": size, "S": size}
    shape |= {"C": groups * _extent(rng, 24), "K": groups * _extent(rng, 40), "groups": groups}
    shape |= {"stride": rng.randint(1, 2), "pad": rng.randint(0, 2)}
    name, constants = rng.choice(["conv2d", "conv2d_nchw"]), rng.choice([[], ["F"]])
    return load_operator(name, shape=shape, dtype=dtype, constants=constants)


def transposed_convolution(rng, dtype):
    shape = {"H": rng.randint(3, 5), "W": rng.randint(3, 5), "C": _extent(rng, 24), "K": _extent(rng, 24)}
    return load_operator("transposed_conv2d", shape=shape, dtype=dtype)


def narrow_weights(rng, dtype):
    shape, constants = _sizes(rng), rng.choice([None, []])
    if rng.random() < 0.3:
        return load_operator("dense_w8", shape=shape, dtype=dtype, constants=constants)
    group = rng.choice([16, 32, 48, 128])
    shape |= {"group": group, "K": group * rng.randint(2, 5)}
    return load_operator("dense_w4", shape=shape, dtype=dtype, constants=constants)


FAMILIES = (
    plain,
    integers,
    batched_with_epilogue,
    run_time_sizes,
    conditional,
    gathered,
    convolution,
    transposed_convolution,
    narrow_weights,
    long_sum,
)


def random_case(rng, family, chip_name, dtype):
    """Return an operator, a target and a legal random schedule that uses the target's tensor cores."""
    target = chip(chip_name, "fast" if dtype == "float32" or rng.random() < 0.2 else "strict")
    op = family(rng, dtype)
    space = load_space("auto", op, target)

    def choose(name, choices, default=None):
        return True if name.endswith(".tensor_cores") else rng.choice(list(choices))

    for _ in range(50):
        steps = space.derive(choose)
        assert any(isinstance(step, Tensorize) for step in steps), describe(op, steps, target)
        if rng.random() < 0.3:
            steps = tuple(_varied(step, rng) if isinstance(step, CacheRead) else step for step in steps)
        try:
            lower(op, steps, target)
        except ScheduleError as error:
            assert "over the limit" in str(error), f"{error}\n{describe(op, steps, target)}"
        else:
            return op, steps, target
    raise AssertionError(f"No legal point for {op.definition}")


def _varied(step, rng):
    """Give a cache settings that the automatic space leaves out, but that a user's schedule may have."""
    pad = rng.choice([0, 16])
    layout = rng.choice([(), ("sum.mma",), ("row.mma", "col.mma")])
    swizzle = not pad and rng.random() < 0.5
    return replace(step, pad=pad, swizzle=swizzle, layout=layout, vector=rng.choice([1, 2, 4, 16]))


def emulated_problem(op, steps, target):
    """Run a schedule in the emulator, and return what is wrong with its results, or None."""
    return RangeChecker(op, 0).check(emulate(lower(op, steps, target)), steps=steps)


def run(emulated, op, *inputs):
    """Call an emulated kernel on aligned copies of the inputs, and return its last output."""
    arrays = [aligned_empty(tensor.shape, numpy_dtype(tensor.dtype)) for tensor in op.arguments]
    for array, values in zip(arrays, inputs, strict=False):
        array[...] = values
    emulated(*arrays)
    return arrays[-1]


def describe(op, steps, target):
    return "\n".join([str(target), str(op.definition), *map(format_step, steps)])
