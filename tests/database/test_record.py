import json
import math

import pytest

from pipeline.base.errors import ScheduleError, UserError
from pipeline.database import TuningRecord
from pipeline.lowering import lower
from pipeline.schedule import steps_to_data
from tests.support.records import CPU, CUDA, gemm, record, split

STEPS = [
    {"split_reduction": {"stage": "C", "loop": "k", "factor": 6, "into": "run"}},
    {"split": {"stage": "C.partial", "loop": "j", "factors": [4], "into": ["j0", "x"]}},
    {"split": {"stage": "C", "loop": "i", "factors": [2], "into": ["y0", "i.inner"]}},
    {"split": {"stage": "C", "loop": "j", "factors": [2], "into": ["j0", "j_1"]}},
    {"cache_read": {"stage": "C.partial", "tensor": "B", "at": "j0", "layout": ["k", "x"]}},
    {"compute_at": {"stage": "C.partial", "consumer": "C", "loop": "y0"}},
]


@pytest.mark.parametrize("target", [CPU, CUDA, None])
def test_json_round_trip(target):
    before = TuningRecord(STEPS, gemm(), [1.5, 2.5], target, knobs={"tile": 4}, version="0.0.1")
    after = TuningRecord.from_json(json.loads(json.dumps(before.as_json())), gemm())
    assert after == before
    assert steps_to_data(after.trace) == STEPS


@pytest.mark.parametrize("axes", ["a b c", "k i j", "x y run", "y0 j0 x", "i i0 i00"])
def test_a_renamed_operator_gets_the_same_schedule(axes):
    original, renamed = TuningRecord(STEPS, gemm()), gemm(12, "C A B", axes)
    moved = TuningRecord.from_json(original.as_json(), renamed)
    assert moved.fingerprint == original.fingerprint
    assert moved.trace[1].stage == "B.partial" and moved.trace[4].tensor == "A"
    shapes = [
        [b.shape for b in lower(r.workload.operator, r.trace, CPU).buffers.values()]
        for r in (original, moved)
    ]
    assert shapes[0] == shapes[1]


def test_loops_named_after_an_axis_follow_it():
    assert record(4).to(gemm(12, "X Y Z", "a b c")).trace[0].into == ("b0", "b1")


def test_the_fingerprint_sees_through_the_names_of_loops_only():
    renamed = json.loads(json.dumps(split(4)).replace("j0", "outer").replace("j1", "inner"))
    assert TuningRecord(renamed, gemm()).fingerprint == record(4).fingerprint != record(5).fingerprint


def test_loading_replays_the_trace():
    data = record(4, 1.0).as_json()
    del data["trace"][0]
    with pytest.raises(ScheduleError, match="reorder"):
        TuningRecord.from_json(data, gemm())


def test_a_record_is_refused_for_another_workload():
    with pytest.raises(UserError, match=gemm(13).shash):
        TuningRecord.from_json(record(4, 1.0).as_json(), gemm(13))


@pytest.mark.parametrize("run_secs", [None, [], [0.0], [-1.0], [1.0, math.nan], [math.inf]])
def test_times_that_no_clock_gave_are_no_time(run_secs):
    made = TuningRecord(split(4), gemm(), run_secs, CPU)
    assert made.seconds is None
    assert (
        TuningRecord.from_json(json.loads(json.dumps(made.as_json(), allow_nan=False)), gemm()).seconds
        is None
    )


def test_a_measure_candidate():
    candidate = record(4, 1.0).as_measure_candidate()
    assert candidate.trace == record(4).trace
    assert candidate.args_info == [("float32", (12, 18)), ("float32", (18, 20)), ("float32", (12, 20))]
