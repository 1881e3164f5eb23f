"""The GPU rules' defaults, and the analytic model's order."""

import pytest

from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.gpu import split_kernels
from pipeline.search import load_space
from pipeline.search.cost.analytic import estimate
from tests.support.formulas import SMALL_SHAPES
from tests.support.gpus import host, problem, steps_of
from tests.support.random_schedules import default_point
from tests.support.written import written


def default(op, **knobs):
    return default_point(load_space("auto", op, host()), **knobs)


def kernels(name, **shape):
    op = load_operator(name, shape=shape)
    return split_kernels(lower(op, default(op), host()))


@pytest.mark.parametrize("name", sorted(SMALL_SHAPES))
def test_the_defaults_are_valid_and_use_many_threads(name):
    assert min(kernel.threads for kernel in kernels(name)) >= 32


@pytest.mark.parametrize(
    ("name", "count", "tiles"),
    [("conv2d_bn_relu", 1, 2), ("dense_gelu", 1, 2), ("transpose", 1, 1), ("add", 1, 0), ("softmax", 1, 0),
     ("layer_norm", 1, 0), ("frobenius_norm", 2, 0)],
)  # fmt: skip
def test_what_is_fused_and_cached(name, count, tiles):
    found = kernels(name)
    assert len(found) == count
    assert sum(".packed" in buffer.name for buffer in found[0].shared) == tiles


@pytest.mark.parametrize(
    ("op", "knobs"),
    [
        (written("Y[()] = max(X[i] for i in range(20011))", X=[20011]), {}),
        (written("Y[j:5] = sum(X[i, j] for i in range(700))", X=[700, 5]), {}),
        (written("Y[()] = X[()] + 1", X=[]), {}),
        (load_operator("gemm", shape={"M": 1, "N": 1, "K": 1}), {}),
        (load_operator("gemm", shape={"M": 9, "N": 12, "K": 1030}), {"C.parts": 4}),
        (load_operator("conv2d", shape={"H": 6, "W": 5, "C": 8, "K": 16, "groups": 2}), {}),
        (load_operator("softmax", shape={"M": 3, "N": 1000}, dtype="float16"), {}),
    ],
)
def test_unusual_shapes_are_right(op, knobs):
    assert problem(op, default(op, **knobs), host()) is None


def test_the_model_prefers_what_is_known_to_be_faster():
    op = load_operator("gemm")
    best = estimate(lower(op, default(op), host()), host())
    for knobs in (
        {"C.rows": 2, "C.columns": 2},
        {"C.A.vector": 1},
        {"C.double_buffer": False},
        {"C.threads_x": 1},
    ):
        other = estimate(lower(op, default(op, **knobs), host()), host())
        assert other.seconds > best.seconds and len(other.terms) == len(best.terms), knobs


def test_the_model_prefers_coalesced_accesses():
    op = load_operator("add")
    text = "[bind: {stage: C, loop: %s, to: blockIdx.x}, bind: {stage: C, loop: %s, to: threadIdx.x}]"
    along, across = (estimate(lower(op, steps_of(text % tuple(x)), host()), host()) for x in ("ij", "ji"))
    assert 2 * along.seconds < across.seconds
