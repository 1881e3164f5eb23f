"""Both families of features match tables that TVM made. Where TVM is wrong, the value is derived here."""

import json
from pathlib import Path

import pytest

from pipeline import features
from pipeline.language import parse_operator
from pipeline.lowering import lower
from pipeline.schedule import steps_from_data
from tests.support.records import CPU, CUDA

TVM = json.loads(Path(__file__).with_name("tvm_tables.json").read_text())

CORRECTIONS = {
    "conv2d_plain": {
        # The output moves once in 4 * 3 * 3 iterations, and all three boxes are whole, contiguous tensors.
        "B2.lines": 56448 / 36 / 16, "B2.lines_d_reuse_ct": 98 / 3,
        "B0.unique_lines": 1152 / 64, "B0.unique_lines_d_reuse_ct": 18 / 14,
        "B1.unique_lines": 4096 / 64, "B1.unique_lines_d_reuse_ct": 64 / 8,
        "B2.unique_lines": 6272 / 64, "B2.unique_lines_d_reuse_ct": 98 / 3,
        "B1.reuse_dis_bytes": 5808 - 14 * 14 * 4,
    },
    # The zeroing store's box is not counted a second time.
    "gemm128_plain": {"B0.reuse_dis_bytes": 67072 - 128 * 4},
    "gemm64x32x16_plain": {"B0.reuse_dis_bytes": 2368 - 32 * 4},
    "gemm128_tile8_k_inner": {"B0.reuse_dis_bytes": 4672 - 8 * 4},
    "gemm128_tile8_gpu": {"B0.reuse_dis_bytes": 4672 - 8 * 4},
    "gemm128_tile8_annotated": {
        "vec_type.kPosMixed": 0, "vec_type.kPosInnerSpatial": 1,
        "unroll_type.kPosMixed": 0, "unroll_type.kPosMiddleSpatial": 1,
        "parallel_type.kPosMixed": 0, "parallel_type.kPosOuterSpatial": 1,
    },
}  # fmt: skip


def lowered(name):
    table = TVM["tables"][name]
    target = {"cpu": CPU, "cuda": CUDA}[table["target"]]
    return lower(parse_operator(table["op"], name), steps_from_data(table["steps"]), target)


def test_the_names_are_tvms():
    assert features.get_per_store_feature_names() == TVM["names"]


@pytest.mark.parametrize("name", TVM["tables"])
def test_per_loop(name):
    assert features.get_itervar_feature(lowered(name)) == TVM["tables"][name]["itervar"]


@pytest.mark.parametrize("name", TVM["tables"])
def test_per_store(name):
    expected = dict.fromkeys(TVM["names"], 0) | TVM["tables"][name]["per_store"] | CORRECTIONS.get(name, {})
    columns = features.named_features_from_primfunc(lowered(name))
    assert {key: column.item() for key, column in columns.items()} == pytest.approx(expected, rel=1e-5)
