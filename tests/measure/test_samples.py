"""`op.data`: the user's own inputs are timed, checked and counted."""

import pickle

import numpy as np
import pytest

import pipeline
from pipeline.base.errors import OperatorError
from pipeline.language import at_sizes, flops, load_operator
from pipeline.language.samples import with_samples
from pipeline.measure.check.checker import Checker
from tests.support.kernels import kernel

SHAPE = {"V": 9, "D": 4, "B": 3, "N": 8}
IDS, OFFSETS = np.arange(8, dtype=np.int32), np.array([0, 1, 1, 5], np.int32)


def bag(folder, dynamic=None, **arrays):
    np.savez(folder / "inputs.npz", **arrays)
    return with_samples(load_operator("embedding_bag", shape=SHAPE, dynamic=dynamic), folder / "inputs.npz")


def test_the_data_is_timed_checked_and_counted(tmp_path):
    op = pickle.loads(pickle.dumps(bag(tmp_path, Ids=IDS, Offsets=OFFSETS)))  # as a worker gets it
    checker, module = Checker(op, 0), kernel(op)
    assert flops(op) == 5 * 4
    assert checker.timing_arrays()[2].tolist() == OFFSETS.tolist()
    assert checker.check(module) is None

    def wrong_on_this_data(table, ids, offsets, result):
        module(table, ids, offsets, result)
        result += np.array_equal(offsets, OFFSETS)

    assert "op.data" in checker.check(wrong_on_this_data)


def test_the_key_leaves_the_workload_s_hash_alone(tmp_path):
    np.savez(tmp_path / "inputs.npz", Offsets=OFFSETS)
    keys = ["op=embedding_bag", *(f"op.shape.{name}={value}" for name, value in SHAPE.items())]
    workload = pipeline.workload(*keys, f"op.data={tmp_path / 'inputs.npz'}")
    assert workload == pipeline.workload(*keys) and flops(workload.operator) == 20


def test_the_shapes_set_the_typical_sizes(tmp_path):
    op = bag(tmp_path, {"B": (1, 50), "N": (0, 99)}, Ids=IDS[:6], Offsets=OFFSETS[1:] - 1)
    assert {size.name: size.typical for size in op.sizes} == {"B": 2, "N": 6}
    assert at_sizes(op).inputs[1].sample and not at_sizes(op, {"N": 7}).inputs[1].sample


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"Offset": OFFSETS}, "'Offset' is no input.*'Offsets'"),
        ({"Ids": IDS[:5]}, r"shape \[5\], but the operator's is \[8\]"),
        ({"Ids": IDS.astype(np.int64)}, "is int64, but the operator's is int32"),
        ({"Ids": IDS.astype(object)}, "no .npz file of numbers"),
        ({}, "holds no array"),
        ({"Offsets": OFFSETS[::-1]}, "fails on the inputs in op.data"),
    ],
)
def test_wrong_data_is_named(tmp_path, arrays, message):
    with pytest.raises(OperatorError, match=message):
        Checker(bag(tmp_path, **arrays), 0)


def test_a_missing_or_damaged_file_is_named(tmp_path):
    op, path = bag(tmp_path, Ids=IDS), tmp_path / "inputs.npz"
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:-30],
        whole.replace(b"descr", b"\0\0\0\0\0"),
        whole.replace(IDS.tobytes(), bytes(32)),
    ):
        path.write_bytes(damaged)
        with pytest.raises(OperatorError, match="damaged"):
            with_samples(op, path)
    with pytest.raises(OperatorError, match="cannot be read"):
        with_samples(op, tmp_path / "absent.npz")
