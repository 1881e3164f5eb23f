import json
import os
import subprocess
import sys

import pytest

from pipeline.base.errors import UserError
from pipeline.database import Workload
from tests.support.command import ROOT
from tests.support.records import gemm, operator


def test_names_comments_and_key_order_do_not_change_the_hash():
    other = operator(
        "# a comment\nZ[x:12, y:20] = sum(P[x, r] * Q[r, y] for r in range(18))", "Z", P=[12, 18], Q=[18, 20]
    )
    assert len({gemm(), gemm(12, "X Y Z", "j k i"), Workload(other)}) == 1
    assert gemm(13).shash != gemm().shash


def test_the_hash_is_the_same_in_another_process():
    script = "from tests.support.records import gemm; print(gemm().shash)"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True).strip()
        == gemm().shash
    )


def test_shapes_with_the_same_numbers_differ():
    first = operator("C[i:2] = A[0, i] + B[i]", A=[2, 3], B=[4])
    second = operator("C[i:2] = A[i] + B[0, i]", A=[2], B=[3, 4])
    assert Workload(first).shash != Workload(second).shash


def test_json_keeps_the_operator_even_with_its_keys_sorted():
    workload = gemm(12, "X F Y")
    assert (
        Workload.from_json(json.loads(json.dumps(workload.as_json(), sort_keys=True))).operator
        == workload.operator
    )


def test_a_changed_operator_is_refused_with_both_hashes():
    data = gemm().as_json()
    data["operator"]["shape"]["M"] = 13
    with pytest.raises(UserError, match=f"{gemm().shash}.*{gemm(13).shash}"):
        Workload.from_json(data)
    assert gemm().operator.definition["shape"]["M"] == 12


def test_anything_but_an_operator_is_a_type_error():
    with pytest.raises(TypeError, match=r"pipeline\.workload"):
        Workload("gemm")
