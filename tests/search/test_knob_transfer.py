"""Knobs carry over between similar operators, whatever their authors called things."""

import pytest

from pipeline import search
from pipeline.database import SQLiteDatabase, TuningRecord, Workload
from pipeline.search.sampling.points import Points
from pipeline.search.sampling.policies import near
from pipeline.search.tuning.transfer import borrowed_knobs
from tests.support.records import CPU, operator

GEMM = operator("C[i:96, j:256] = sum(A[i, k] * B[k, j] for k in range(128))", A=[96, 128], B=[128, 256])
DENSE = operator(
    "Acc[m:120, n:256] = sum(X[m, i] * W[i, n] for i in range(128))\nY[m:120, n:256] = Acc[m, n] + B[n]",
    ["Y"],
    B=[256],
    X=[120, 128],
    W=[128, 256],
)


def draw(op, knobs):
    return Points(search.load_space("auto", op, CPU), op, CPU).draw(near(knobs))


@pytest.mark.parametrize("version", [{}, {"version": "0.1.0"}], ids=["fresh", "released"])
def test_a_dense_layer_starts_from_the_winner_of_a_gemm(tmp_path, version):
    winner = draw(GEMM, {"C.j.vectors": 3, "C.i.rows": 3, "C.B.pack": False})
    database = SQLiteDatabase(tmp_path / "t.db")
    database.commit_tuning_record(TuningRecord(winner.steps, GEMM, [1.0], CPU, knobs=winner.knobs, **version))
    [start] = borrowed_knobs(database, Workload(DENSE), CPU)
    wanted = {"Acc.n.vectors": 3, "Acc.m.rows": 3, "Acc.W.pack": False}
    assert wanted.items() <= start.items() and wanted.items() <= draw(DENSE, start).knobs.items()
    assert not wanted.items() <= draw(DENSE, {}).knobs.items()
