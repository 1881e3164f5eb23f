"""Random attention operators and random points of their CUDA space, for the tests and for a longer script."""

from dataclasses import replace

import numpy as np

from pipeline.base.errors import ScheduleError
from pipeline.codegen.gpu import emulate
from pipeline.lowering import lower
from pipeline.schedule.steps import BindOnline
from pipeline.search import load_space
from tests.support.formulas import sample_inputs
from tests.support.kernels import kernel
from tests.support.tensor_cores import chip, describe, formula, run

SCORES = {
    "plain": "Dot[b, h, i, j] * 0.25",
    "causal": "Dot[b, h, i, j] * 0.25 if j <= i + U - T else -inf",
    "window": "Dot[b, h, i, j] / 4 if j <= i and i - j < 37 else -inf",
    "additive": "Dot[b, h, i, j] * 0.25 + Bias[i, j]",
    "capped": "8 * tanh(Dot[b, h, i, j] / 32) - abs(i - j) * 0.125 if j <= i else -inf",
    "mask tensor": "Dot[b, h, i, j] * 0.25 if Keep[b, j] or j == 0 else -inf",
    "padded": "Dot[b, h, i, j] * 0.25 if j <= Length[b] else -inf",
    "two products": "(Dot[b, h, i, j] + sum(Q[QUERY] * Shared[b, j, d] for d in range(D))) * 0.125",
}
KEYS = ("range(U)", "range(U)", "range(U) if j <= i + 5", "range(min(Length[b] + 1, U))")
_OTHER_INPUTS = {"Bias": ["T", "U"], "Keep": (["B", "U"], "bool"), "Shared": ["B", "U", "D"]}


def attention(shape, dtype, score="plain", keys="range(U)", orders=("bhtd",) * 4, dynamic=None):
    """Return attention with `T` queries and `U` keys. `orders` has the layouts of Q, K, V and Y."""
    shape = {"B": 1, "H": 2, "G": shape.get("H", 2), "E": shape["D"], **shape}
    head = f"h // {shape['H'] // shape['G']}"
    axes = [("h", "H", "i", "T", "d", "D"), (head, "G", "j", "U", "d", "D"), (head, "G", "j", "U", "e", "E")]
    axes.append(("h:H", "", "i:T", "", "e:E", ""))
    indices, shapes = [], []
    for order, (h, heads, t, tokens, d, size) in zip(orders, axes, strict=True):
        indices.append(", ".join({"b": "b" if heads else "b:B", "h": h, "t": t, "d": d}[x] for x in order))
        shapes.append([{"b": "B", "h": heads, "t": tokens, "d": size}[x] for x in order])
    q, k, v, y = indices
    compute = f"""
Dot[b:B, h:H, i:T, j:U] = sum(Q[{q}] * K[{k}] for d in range(D))
S[b:B, h:H, i:T, j:U] = {SCORES[score].replace("QUERY", q)}
M[b:B, h:H, i:T] = max(S[b, h, i, j] for j in {keys})
P[b:B, h:H, i:T, j:U] = exp(S[b, h, i, j] - M[b, h, i])
Z[b:B, h:H, i:T] = sum(P[b, h, i, j] for j in {keys})
Y[{y}] = sum(P[b, h, i, j] * V[{v}] for j in {keys}) / Z[b, h, i]"""
    inputs = dict(zip("QKV", shapes, strict=False))
    inputs |= {name: entry for name, entry in _OTHER_INPUTS.items() if f"{name}[" in compute}
    if "Length" in compute:
        inputs["Length"] = {"shape": ["B"], "dtype": "int32", "range": [0, shape["U"]]}
    return formula(compute, shape, dtype, dynamic, **inputs)


def random_attention(rng, dtype):
    groups, size = rng.randint(1, 2), rng.choice([8, 13, 16, 20, 32, 40, 64, 72, 80, 96, 128])
    tokens = rng.choice([rng.randint(4, 150), 64])
    shape = {"B": rng.randint(1, 2), "H": groups * rng.randint(1, 2), "G": groups, "T": tokens, "D": size}
    shape |= {"U": rng.choice([tokens, rng.randint(2, 200), 128]), "E": rng.choice([size, size, 7, 24])}
    orders = [rng.choice(["bhtd", "bhtd", "bthd", "bhdt"]) for _ in range(4)]
    varying = rng.sample("BTU", rng.choice([0, 0, 1, 2, 3]))
    dynamic = {name: [1, shape[name] + (1 if name == "B" else 9)] for name in varying}
    return attention(shape, dtype, rng.choice(sorted(SCORES)), rng.choice(KEYS), orders, dynamic or None)


def random_steps(rng, op, target):
    """Return a legal random schedule with `bind_online`. Some have tiles that only a user would write."""
    space = load_space("auto", op, target)
    # The tiles of two long products may not fit a small shared memory. The stages then stay separate.
    is_too_wide = "Shared" in op.tensors and op.definition["shape"]["D"] > 80
    is_too_wide &= target.gpu.most_shared_bytes <= 1 << 16

    def choose(name, choices, default=None):
        return True if name.endswith(".online") else rng.choice(list(choices))

    def varied(step):
        sizes = {
            "warp_rows": rng.choice([16, 48]),
            "warps": rng.choice([1, 3]),
            "block": rng.choice([16, 48]),
        }
        cores = rng.choice([{}, {}, {"instruction": None, "operand_bits": 0}])
        return replace(step, **sizes, **cores, stages=rng.randint(1, 4))

    for _ in range(50):
        steps = space.derive(choose)
        assert is_too_wide or any(isinstance(step, BindOnline) for step in steps), describe(op, steps, target)
        if rng.random() < 0.25:
            steps = tuple(varied(step) if isinstance(step, BindOnline) else step for step in steps)
        try:
            lower(op, steps, target)
        except ScheduleError as error:
            assert "over the limit" in str(error), f"{error}\n{describe(op, steps, target)}"
        else:
            return steps
    raise AssertionError(f"No legal point for {op.definition}")


def random_attention_case(rng, chip_name, dtype):
    op, target = random_attention(rng, dtype), chip(chip_name, rng.choice(["strict", "fast"]))
    return op, random_steps(rng, op, target), target


def assert_spreads_like_formula(rng, op, steps, target):
    """Put an infinity or a NaN in the keys or the values, and compare with the formula's own loops."""
    inputs = sample_inputs(op)
    spoilt = inputs[rng.choice([1, 2, 2])]
    spoilt.flat[rng.randrange(spoilt.size)] = rng.choice([np.inf, -np.inf, np.nan])
    results = run(emulate(lower(op, steps, target)), op, *inputs), kernel(op, ())(*inputs)
    np.testing.assert_allclose(*(each.astype(np.float32) for each in results), 1e-2, 1e-4)
