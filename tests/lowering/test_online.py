"""Online softmax: the spellings that are recognised, and their results under random tilings."""

import random
import re

import numpy as np
import pytest

from pipeline.base.errors import ScheduleError
from pipeline.base.expr import Select, walk
from pipeline.base.notation import format_expr
from pipeline.database.names import Names
from pipeline.language import parse_operator
from pipeline.language.online import Online
from pipeline.language.sizes import at_sizes
from pipeline.lowering import lower
from pipeline.schedule.rewrites import apply_rewrite, apply_rewrites
from pipeline.schedule.rewrites.masked_keys import solve_for_key
from pipeline.schedule.steps import MergeSums, OnlineSoftmax, TileOnline
from tests.support.formulas import small_operator
from tests.support.kernels import HOST, assert_right, auto_steps, kernel, steps
from tests.support.random_schedules import draw_online_tiling
from tests.support.written import written

ONLINE = {"Y.online": True, "L.online": True}  # These operators are so small that the search would choose.
PRODUCT = "sum(Q[h, i, d] * K[h, j, d] for d in range(5))"
DOT = f"Dot[h:4, i:T, j:U] = {PRODUCT}\n"
EXP = f"exp({PRODUCT} - max({PRODUCT.replace('j', 'k')} for k in range(U)))"
INPUTS = {
    "Q": [4, "T", 5], "K": [4, "U", 5], "V": [4, "U", 7], "Qt": ["T", 5, 4], "Vt": [7, 2, "U"],
    "Bias": ["T", "U"], "Sink": [4], "Keep": {"shape": ["T", "U"], "dtype": "bool"},
    "Length": {"shape": [4], "dtype": "int32", "range": [0, 22]},
}  # fmt: skip


def masked(score):
    return DOT + (
        f"S[h:4, i:T, j:U] = {score}\n"
        "M[h:4, i:T] = max(S[h, i, j] for j in range(U))\n"
        "P[h:4, i:T, j:U] = exp(S[h, i, j] - M[h, i])\n"
        "Z[h:4, i:T] = sum(P[h, i, j] for j in range(U))\n"
        "Y[h:4, i:T, e:7] = sum(P[h, i, j] * V[h, j, e] for j in range(U)) / Z[h, i]"
    )


def filtered(keys, term="exp((Dot[h, i, j] - M[h, i]) / 2) / Z[h, i] * V[h, j, e]"):
    return DOT + (
        f"M[h:4, i:T] = max(Dot[h, i, j] for j in {keys})\n"
        f"Z[h:4, i:T] = sum(exp((Dot[h, i, j] - M[h, i]) / 2) for j in {keys})\n"
        f"Y[h:4, i:T, e:7] = sum({term} for j in {keys})"
    )


SPELLINGS = {
    "plain": masked("Dot[h, i, j] * 0.5"),
    "causal": masked("Dot[h, i, j] * 0.5 if j <= i else -inf"),
    "empty rows": masked("(-inf if j >= i - 2 or j < i - 9 else Dot[h, i, j]) / 3"),
    "blocks": masked("Dot[h, i, j] if j // 4 == i // 4 else -inf"),
    "soft cap": masked("tanh(Dot[h, i, j]) * 5 + Bias[i, j]"),
    "additive mask": masked("Dot[h, i, j] / 2 + Bias[i, j]"),
    "finite mask": masked("(Dot[h, i, j] if j < i else -1e30) - 1e4 * (j <= 3)"),
    "guarded bias": masked("Dot[h, i, j] + Bias[0, min(i, U - 1) - j] if j <= min(i, U - 1) else -inf"),
    "bool mask": masked("Dot[h, i, j] if Keep[i, j] and 2 * j <= i + 20 else -inf"),
    "padded keys": masked("Dot[h, i, j] if j < Length[h] else -inf"),
    "filter": filtered("range(U) if j < i"),
    "data filter": filtered("range(U) if Keep[i, j] and j < i"),
    "range": filtered("range(min(i + 1, U))"),
    "window": filtered("range(max(0, i - 4), min(i + 1, U))"),
    "length": filtered("range(min(Length[h], U))"),
    "zero weights": DOT + """
M[h:4, i:T] = max(Dot[h, i, j] for j in range(U) if j + 1 < i)
P[h:4, i:T, j:U] = exp(Dot[h, i, j] * 2 - M[h, i] * 2) if i - 2 >= j else 0
Y[h:4, i:T, e:7] = sum(V[h, j, e] * P[h, i, j] for j in range(U))""",
    "log-sum-exp": masked("Dot[h, i, j] if j <= i else -inf").rpartition("\n")[0] + """
L[h:4, i:T] = M[h, i] + log(Z[h, i])
Y[h:4, i:T, e:7] = sum(exp(S[h, i, j] - L[h, i]) * V[h, j, e] for j in range(U))""",
    "sink": DOT + """
M[h:4, i:T] = max(max(Dot[h, i, j] for j in range(U)), Sink[h])
Z[h:4, i:T] = sum(exp(Dot[h, i, j] - M[h, i]) for j in range(U)) + exp(Sink[h] - M[h, i])
Y[h:4, i:T, e:7] = sum(exp(Dot[h, i, j] - M[h, i]) * V[h, j, e] for j in range(U)) / Z[h, i]""",
    "zeros for NaN": masked("Dot[h, i, j] + Bias[i, j]").rpartition("\n")[0] + """
W[h:4, i:T, j:U] = P[h, i, j] / Z[h, i]
Y[h:4, i:T, e:7] = sum((0 if isnan(W[h, i, j]) else W[h, i, j]) * V[h, j, e] for j in range(U))""",
    "zeros for rows": masked("Dot[h, i, j] * 0.5 * 0.5").rpartition("\n")[0] + """
W[h:4, i:T, j:U] = P[h, i, j] / Z[h, i] if i != 3 and Sink[h] > 0 else 0
Y[h:4, i:T, e:7] = sum(W[h, i, j] * V[h, j, e] for j in range(U))""",
    "padded rows": filtered("range(U) if i < 11 and j < i"),
    "broadcast stages": """
Terms[h:4, i:T, j:U, d:5] = Q[h, i, d] * K[h, j, d]
S[h:4, i:T, j:U] = sum(Terms[h, i, j, d] for d in range(5))
M[h:4, i:T, j:U] = max(S[h, i, k] for k in range(U))
P[h:4, i:T, j:U] = exp(S[h, i, j] - M[h, i, j])
Z[h:4, i:T, j:U] = sum(P[h, i, k] for k in range(U))
Weighted[h:4, i:T, j:U, e:7] = P[h, i, j] / Z[h, i, j] * V[h, j, e]
Y[h:4, i:T, e:7] = sum(Weighted[h, i, j, e] for j in range(U))""",
    "merged": f"Y[h:4, i:T, e:7] = sum({EXP} * V[h, j, e] for j in range(U)) / sum({EXP} for j in range(U))",
    "other axis order": """
S[j:U, h:4, i:T] = sum(K[0, j, d] * Qt[i, d, h] / (h + 1) * 0.5 for d in range(5)) if j <= i else -inf
M[i:T, h:4] = max(S[j, h, i] for j in range(U))
P[i:T, j:U, h:4] = exp(S[j, h, i] - M[i, h])
W[i:T, j:U, h:4] = P[i, j, h] * (1 / sum(P[i, k, h] for k in range(U)))
Y[e:7, h:4, i:T] = sum(Vt[e, h // 2, j] * W[i, j, h] for j in range(U))""",
}  # fmt: skip


def attention(spelling, dtype="float32", **extra):
    compute = SPELLINGS[spelling].replace("\n\n", "\n")
    inputs = {name: entry for name, entry in INPUTS.items() if f"{name}[" in compute}
    definition = {"dtype": dtype, "shape": {"T": 19, "U": 21}, "inputs": inputs, "compute": compute}
    return parse_operator({**definition, "outputs": ["Y"], **extra}, "attention")


def random_inputs(op, rng, special):
    """Return inputs. If `special`, a few elements are NaN or infinite, and whole rows of Bias are -inf."""
    arrays = {}
    for tensor in op.inputs:
        shape = [0 if limit else extent for extent, limit in zip(tensor.shape, tensor.limits, strict=True)]
        array = rng.normal(size=shape) if tensor.name != "Length" else rng.integers(0, 22, shape)
        if special and array.size and tensor.name in ("K", "V", "Vt"):
            array.flat[rng.integers(array.size, size=1 + (tensor.name != "K"))] = np.nan
        if special and array.size and tensor.name == "Bias":
            array[rng.integers(len(array))] = array[:, :9] = -np.inf
            array[-1, -1] = np.inf
        arrays[tensor.name] = array > 0 if tensor.dtype == "bool" else array.astype(tensor.dtype)
    return list(arrays.values())


def random_online_schedule(op, rng):
    step = OnlineSoftmax("Y", rng.random() < 0.8)
    return step, draw_online_tiling(apply_rewrite(op, step).tensors["Y"], rng)


def assert_like_formula(op, schedule, sizes=({},), seed=0):
    online, formula = kernel(op, schedule), kernel(op, ())
    rng = np.random.default_rng(seed)
    for values in sizes:
        for special in (False, True):
            inputs = random_inputs(at_sizes(op, values) if values else op, rng, special)
            np.testing.assert_allclose(online(*inputs), formula(*inputs), 1e-4, 1e-5, err_msg=str(schedule))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_streamed_and_gives_what_its_formula_gives(spelling):
    op = attention(spelling)
    schedule = auto_steps(op, **ONLINE)
    rewritten, _ = apply_rewrites(op, schedule)
    assert isinstance(rewritten.tensors["Y"], Online)
    assert not any({19, 21} <= set(stage.shape) for stage in rewritten.stages)
    assert_like_formula(op, random_online_schedule(op, random.Random(spelling)))


@pytest.mark.parametrize("spelling", ["causal", "filter", "zero weights"])
def test_run_time_sizes_down_to_none(spelling):
    op = attention(spelling, dynamic={"T": [0, 40], "U": [0, 40]})
    sizes = [{"T": t, "U": u} for t, u in ((0, 3), (3, 0), (1, 1), (17, 40), (40, 9))]
    assert_like_formula(op, random_online_schedule(op, random.Random(spelling + "sizes")), sizes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_float_types(dtype):
    op = attention("causal", dtype)
    assert_right(op, auto_steps(op, **ONLINE))


@pytest.mark.parametrize(
    "spelling", ["causal", "blocks", "bool mask", "additive mask", "finite mask", "range"]
)
def test_each_kind_of_mask_shortens_the_rows_and_loses_no_nan(spelling):
    op, step = attention(spelling), OnlineSoftmax("Y", skip_masked=True)
    assert apply_rewrite(op, step).tensors["Y"].stops
    assert_like_formula(op, (step, TileOnline("Y", "i", lanes=4, tiles=2, block=5, unroll=2)), seed=1)


@pytest.mark.parametrize(
    ("condition", "is_solved"),
    [("abs(i - j) <= 2", True), ("i // 4 == (j + 1) // 3", True), ("not j > i % 8", True),
     ("j + j // 2 <= i", False), ("abs(i - j) > 2", False), ("j % 4 <= i", False)],
)  # fmt: skip
def test_a_condition_on_indices_gives_bounds_that_mean_the_same(condition, is_solved):
    op = written(f"Y[i:19, j:21] = X[i, j] if {condition} else 0", X=[19, 21])
    bounds = solve_for_key(op.stages[0].body.condition, "j")
    assert bool(bounds) == is_solved
    for i, j in np.ndindex(19, 21) if bounds else ():
        inside = all((j < eval(format_expr(end), {"i": i})) == is_stop for is_stop, end in bounds)
        assert inside == eval(condition, {"i": i, "j": j})


@pytest.mark.parametrize("spelling", ["bool mask", "additive mask"])
def test_a_mask_tensor_with_unbroken_rows_and_others(spelling):
    op = attention(spelling)
    *data, mask = random_inputs(op, np.random.default_rng(0), special=False)
    visible = np.tri(19, 21, 2, bool) & ~np.tri(19, 21, -9, bool)
    visible[9, 5] = visible[14] = False
    mask = visible if mask.dtype == bool else np.where(visible, 0, -1e4).astype(mask.dtype)
    online = kernel(op, (OnlineSoftmax("Y", True), TileOnline("Y", "i", lanes=4, block=8)))
    formula = kernel(op, ())
    for hidden_key in (1.0, 1e5, np.inf):
        data[1][0, 20, 0] = hidden_key
        np.testing.assert_allclose(online(*data, mask), formula(*data, mask), 1e-4, 1e-5)


@pytest.mark.parametrize("score", ["DOT / 2 if j <= i else -inf", "-1e9 if j > i or Keep[i, j] else DOT"])
def test_a_product_inside_the_mask_loses_its_conditions(score):
    compute = masked(score.replace("DOT", PRODUCT)).removeprefix(DOT)
    inputs = {name: entry for name, entry in INPUTS.items() if f"{name}[" in compute}
    op = written(compute, shape={"T": 19, "U": 21}, **inputs)
    stage = apply_rewrite(op, OnlineSoftmax("Y", True)).tensors["Y"]
    assert stage.stops and not any(isinstance(node, Select) for node in walk(stage.products[0].term))
    assert_like_formula(op, auto_steps(op, **ONLINE, **{"Y.skip": True}))


def test_a_product_keeps_only_the_key_in_one_factor():
    op = attention("other axis order")
    (product,) = apply_rewrite(op, OnlineSoftmax("Y")).tensors["Y"].products
    assert (product.term.a.a.tensor, product.term.b.tensor) == ("Qt", "K")


def test_a_literal_bias_is_searched_even_for_one_head():
    compute = SPELLINGS["finite mask"].replace("h:4", "h:1")
    op = written(compute, shape={"T": 19, "U": 21}, **{name: INPUTS[name] for name in "QKV"})
    assert apply_rewrite(op, OnlineSoftmax("Y", True)).tensors["Y"].starts


def test_threads_share_one_long_row():
    op = small_operator("decode_step")
    assert_right(op, (OnlineSoftmax("Y"), TileOnline("Y", "h", block=4, unroll=2, parts=3, parallel=True)))


def test_a_second_output_gets_its_own_pass():
    op = attention("log-sum-exp", outputs=["Y", "L"])
    rewritten, _ = apply_rewrites(op, schedule := auto_steps(op, **ONLINE))
    assert [stage.name for stage in rewritten.stages if isinstance(stage, Online)] == ["L", "Y"]
    assert_right(op, schedule)


def test_probabilities_that_are_an_output_are_not_computed_twice():
    assert not any(
        isinstance(x, OnlineSoftmax) for x in auto_steps(attention("plain", outputs=["Y", "P"]), **ONLINE)
    )


def test_memory_is_linear_in_the_sequence():
    op = small_operator("causal_attention", seq=8192)
    func = lower(op, auto_steps(op), HOST)
    assert sum(x.nbytes for x in func.buffers.values() if x not in func.arguments) < 1 << 20


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["online_softmax: {stage: M}"], "not computed from a maximum"),
        (["tile_online: {stage: Y}"], "Put the step online_softmax first"),
        (
            ["online_softmax: {stage: Y}", "tile_online: {stage: Y, rows: e}"],
            "an axis that the maximum has: h, i",
        ),
        (["online_softmax: {stage: Y}", "tile_online: {stage: Y, block: 0}"], "`block` must be from 1"),
        (["online_softmax: {stage: Y}", "parallel: {stage: Y, loop: h}"], "only step is tile_online"),
    ],
)
def test_illegal_steps_are_refused(lines, message):
    with pytest.raises(ScheduleError, match=message):
        lower(attention("causal"), steps(*lines), HOST)


def test_a_stored_schedule_serves_a_renamed_operator():
    op = attention("additive mask")
    compute = re.sub(r"\b[hijdeY]\b", lambda name: name[0] * 2, op.definition["compute"])
    other = parse_operator({**op.definition, "compute": compute, "outputs": ["YY"]}, "other")
    stored = Names(op).to_canonical(auto_steps(op, **ONLINE, **{"Y.skip": True}))
    assert_right(other, Names(other).from_canonical(stored))


def test_an_online_softmax_is_not_merged_into_a_later_product():
    compute = SPELLINGS["filter"] + "\nOut[h:4, i:T] = sum(Y[h, i, e] * V[h, 0, e] for e in range(7))"
    op = parse_operator(
        {**attention("filter").definition, "compute": compute, "outputs": ["Out"]}, "attention"
    )
    with pytest.raises(ScheduleError, match="not a plain sum"):
        apply_rewrites(op, (OnlineSoftmax("Y"), MergeSums("Out", "Y")))


def test_a_maximum_over_other_keys_is_not_an_online_softmax():
    compute = filtered("range(U) if j <= i").replace("j in range(U) if j <= i", "j in range(U) if j < i", 1)
    op = parse_operator({**attention("filter").definition, "compute": compute}, "attention")
    with pytest.raises(ScheduleError, match="not computed from a maximum"):
        apply_rewrite(op, OnlineSoftmax("Y"))


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -110), ("float64", -750)])
def test_the_shorter_exp_of_a_nonpositive_number_gives_the_same_bits(dtype, lowest):
    compute = "A[i:4099] = exp(X[i])\nB[i:4099] = exp(min(X[i], 0))\nC[i:4099] = exp(-abs(X[i]))"
    x = np.append(np.linspace(lowest, 0, 4096), [-np.inf, np.nan, -1e-30]).astype(dtype)
    plain, *others = kernel(written(compute, ["A", "B", "C"], dtype, X=[4099]))(x)
    for other in others:
        np.testing.assert_array_equal(other, plain)
