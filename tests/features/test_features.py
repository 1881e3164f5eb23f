import itertools
import math

import numpy as np
import pytest

from pipeline import features
from pipeline.features import layout
from pipeline.features.per_store import written_buffers
from pipeline.lowering import lower
from pipeline.schedule import steps_from_data
from tests.support.records import CPU, CUDA, gemm, operator, split

TILE = {"tile": {"stage": "C", "loops": ["i", "j"], "factors": [8, 8], "into": ["i0", "j0", "i1", "j1"]}}
SOFTMAX = operator(
    "Top[i:8] = max(A[i, j] for j in range(32))\n"
    "E[i:8, j:32] = exp(A[i, j] - Top[i])\n"
    "Total[i:8] = sum(E[i, j] for j in range(32))\n"
    "C[i:8, j:32] = E[i, j] / Total[i]",
    A=[8, 32],
)
ODD_OPERATORS = [
    SOFTMAX,
    operator("C[()] = A[()] * 2", A=[]),
    operator("C[()] = max(A[i] for i in range(7))", A=[7]),
    operator("C[i:1, j:1] = sum(A[i, k] * A[k, j] for k in range(1))", A=[1, 1]),
    operator("C[i:5] = 1.5"),
    operator("C[i:9] = A[i - 1] if 1 <= i < 8 else 0", A=[7]),
    operator("C[i:6, j:4] = A[(i * j) % 5] + A[min(i, j)]", A=[5]),
    operator("C[i:6, j:4] = A[N[i], j]", A=[50, 4], N={"shape": [6], "dtype": "int32"}),
]


def func(op, *steps, target=CPU):
    return lower(op, steps_from_data(steps), target)


def entries(function):
    """Return the per-loop features by loop name and entry name. The loops' names must be distinct."""
    return {row[0][1]: {e[0]: e[1:] for e in row[1:]} for row in features.get_itervar_feature(function)}


def stores(function, **options):
    table = features.features_from_primfunc(function, **options)
    names = features.get_per_store_feature_names(options.get("max_n_bufs"))
    return {
        buffer: dict(zip(names, row, strict=True))
        for buffer, row in zip(written_buffers(function), table, strict=True)
    }


@pytest.mark.parametrize("binds", [{}, {"i0": "blockIdx.x", "j0": "vthread", "i1": "threadIdx.y"}])
def test_every_order_of_a_tiled_gemm_flattens_to_one_length(binds):
    op = operator("C[i:32, j:32] = sum(A[i, k] * B[k, j] for k in range(32))", A=[32, 32], B=[32, 32])
    bound = [{"bind": {"stage": "C", "loop": loop, "to": to}} for loop, to in binds.items()]
    vectors = {
        tuple(features.get_itervar_feature_flatten(
            func(op, TILE, {"reorder": {"stage": "C", "loops": order}}, *bound, target=CUDA if binds else CPU)
        ))
        for order in itertools.permutations(["i0", "j0", "i1", "j1", "k"])
    }  # fmt: skip
    assert len(vectors) == 120
    assert {len(vector) for vector in vectors} == {5 * (15 + 3 + 4 * 6)}


def test_the_log_scale_spares_depth_and_one_hots():
    function = func(gemm().operator)
    _, attr, arith, access, *_ = features.get_itervar_feature(function, take_log=True)[2]
    assert attr[1:5] == pytest.approx([math.log2(19), 3, math.log2(12 * 20 * 18 + 1), math.log2(19)])
    assert (sum(attr[5:]), arith[1:], access[:3]) == (1, [1, 1, 0], ["A_0", 1, -1])
    plain = features.features_from_primfunc(function)
    assert features.features_from_primfunc(function, log_scale=True) == pytest.approx(np.log2(plain + 1))


def test_a_split_that_does_not_divide_counts_rounded_up():
    function = func(gemm().operator, *split(8))
    loops = entries(function)
    assert [(name, entry["_attr_"][0]) for name, entry in loops.items()] == [
        ("i", 12),
        ("j0", 3),
        ("k", 18),
        ("j1", 8),
    ]
    row = stores(function)["C"]
    assert (row["float_mul"], row["int_cmp"]) == (12 * 24 * 18, 0)


def test_a_fused_loop_moves_every_access_that_mentions_it():
    fused = entries(func(gemm().operator, {"fuse": {"stage": "C", "loops": ["i", "j"], "into": "f"}}))["f"]
    assert [fused[name][0] for name in ("A_0", "B_0", "C_0")] == [1, 1, 1]
    transpose = operator("C[i:4, j:6] = A[j, i]", A=[6, 4])
    assert (
        entries(func(transpose, {"fuse": {"stage": "C", "loops": ["i", "j"], "into": "f"}}))["f"]["A_0"][0]
        == 4
    )


def test_several_stages_have_a_row_each_and_number_their_accesses_in_program_order():
    rows = stores(func(SOFTMAX))
    assert list(rows) == ["Top", "E", "Total", "C"]
    counted = [rows["Top"]["float_cmp"], rows["E"]["float_mathfunc"], rows["C"]["float_divmod"]]
    assert counted == [256, 256, 256]
    last = features.get_itervar_feature(func(SOFTMAX))[-1]
    assert [entry[0] for entry in last[3:]] == ["C_0", "E_2", "Total_2"]


def test_a_stage_inside_another_is_allocated_each_iteration_and_reused_by_the_next_statement():
    op = operator("T[i:8, j:32] = A[i, j] * 2\nC[i:8, j:32] = T[i, j] + 1", A=[8, 32])
    row = stores(func(op, {"compute_at": {"stage": "T", "consumer": "C", "loop": "i"}}))["T"]
    allocation = [row[f"alloc_{name}"] for name in ("size", "prod", "outer_prod", "inner_prod")]
    assert allocation == [128, 256, 8, 32]
    op = operator("T[i:8] = A[i] * 2\nC[i:8] = T[i] + 1", outputs=("T", "C"), A=[8])
    assert stores(func(op))["T"]["B1.reuse_type.kNoReuse"] == 1


def test_two_statements_in_one_loop_give_serial_reuse():
    row = stores(func(operator("C[i:8] = sum(A[i, k] for k in range(1))", A=[8, 1])))["C"]
    assert (row["B1.reuse_type.kSerialMultipleReadWrite"], row["B1.reuse_ct"], row["B1.reuse_dis_iter"]) == (
        1,
        1,
        1,
    )


def test_the_box_of_a_stencil_holds_all_its_loads_and_a_narrow_one_fills_no_line():
    row = stores(func(operator("C[i:10, j:2] = A[i, j] + A[i + 2, j + 1]", A=[12, 64])))["C"]
    assert (row["B0.unique_bytes"], row["B0.unique_lines"]) == (12 * 3 * 4, 12)


def test_a_gather_may_touch_its_whole_dimension():
    function = func(ODD_OPERATORS[-1])
    assert entries(function)["i"]["A_0"][:4] == [4, -1, 24, 1]
    assert 50 * 4 * 4 in [stores(function)["C"][f"B{number}.unique_bytes"] for number in range(3)]


def test_conditions_are_counted():
    row = stores(func(operator("C[i:9] = A[i] if A[i] > 0 and A[i] < 1 else 0", A=[9])))["C"]
    assert [row[name] for name in ("select_op", "bool_op", "float_cmp")] == [9, 9, 18]


def test_a_scalar_buffer_has_a_row():
    row = stores(func(ODD_OPERATORS[1]))["C"]
    assert [row[name] for name in ("float_mul", "B0.bytes", "B1.lines", "num_loops", "outer_prod")] == [
        1,
        4,
        1,
        0,
        1,
    ]


def test_the_options_of_the_per_store_family():
    function = func(gemm().operator)
    assert features.features_from_primfunc(function, max_n_bufs=2).shape == (1, 74 + 2 * 18)
    assert stores(function, cache_line_bytes=32)["C"]["B1.lines"] == 2 * stores(function)["C"]["B1.lines"]
    for wrong in ({"cache_line_bytes": 0}, {"max_n_bufs": -1}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            features.features_from_primfunc(function, **wrong)
    with pytest.raises(TypeError, match="PrimFunc"):
        features.get_itervar_feature("gemm")


@pytest.mark.parametrize("op", ODD_OPERATORS, ids=lambda op: op.definition["compute"][:40])
def test_every_operator_has_finite_features_in_one_layout(op):
    function = func(op)
    assert np.isfinite(features.features_from_primfunc(function)).all()
    assert np.isfinite(features.get_itervar_feature_flatten(function)).all()
    for vector, names in (
        (layout.itervar_vector(function), layout.ITERVAR_NAMES),
        (layout.per_store_vector(function), layout.PER_STORE_NAMES),
    ):
        assert vector.dtype == np.float32 and vector.shape == (len(names),) and np.isfinite(vector).all()


def test_the_fixed_layouts_describe_the_busiest_store_from_the_inside_out():
    function = func(gemm().operator, *split(4), {"cache_write": {"stage": "C", "at": "j0"}})
    per_loop = dict(zip(layout.ITERVAR_NAMES, np.exp2(layout.itervar_vector(function)) - 1, strict=True))
    assert [per_loop[f"loop{n}.extent"] for n in range(5)] == pytest.approx([4, 18, 5, 12, 0], rel=1e-5)
    per_store = dict(zip(layout.PER_STORE_NAMES, np.exp2(layout.per_store_vector(function)) - 1, strict=True))
    assert [per_store["float_mul"], per_store["others.outer_prod"]] == pytest.approx([4320, 240], rel=1e-5)
