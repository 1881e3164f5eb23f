"""Suite files."""

import pytest

from pipeline.base.errors import ConfigError
from pipeline.base.files import data_folder
from pipeline.language import flops
from pipeline.models import load_suite

OPERATOR = "shape: {M: 4, N: 4, K: 4}\ninputs: {P: [M, K], Q: [K, N]}\noutputs: [R]\ncompute: |\n  R[a:M, b:N] = sum(P[a, c] * Q[c, b] for c in range(K))\n"  # noqa: E501
TEXT = """doc: Größen
workloads:
  - {name: größe 1, op: gemm, shape: {M: "8", N: 4, K: 4}, count: "2"}
  - {name: renamed, op: my ops/product.yml, shape: {M: 8}, count: 3}
  - {op: gemm, shape: {M: 8, N: 4, K: 4}, constants: [B]}
  - {op: gemm, shape: {M: 8, N: 4, K: 4}, dtype: float64}
  - op: {inputs: {X: [5]}, compute: "Y[i:5] = -X[i]", outputs: [Y]}
  - softmax
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_equal_workloads_merge_and_names_are_distinct(tmp_path, encoding, newline):
    (tmp_path / "my ops").mkdir()
    (tmp_path / "my ops" / "product.yml").write_text(OPERATOR)
    (path := tmp_path / "my suite.yml").write_text(TEXT, encoding, newline=newline)
    assert [(entry.name, entry.count, entry.merged) for entry in load_suite(path).entries] == [
        ("gro_e_1", 5, ("renamed",)), ("gemm", 1, ()), ("gemm_2", 1, ()), ("op", 1, ()), ("softmax", 1, ()),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workload: []", "Did you mean 'workloads'"),
        ("workloads: []", "expected a list"),
        ("workloads:\n- {op: gemm}\n- {op: gem}", "line 3, workload 2: .*Did you mean 'gemm'"),
        ("workloads: [{op: gemm, cuont: 2}]", "Did you mean 'count'"),
        ("workloads: [{op: gemm, count: 0}]", "count: expected a number from 1"),
        ("workloads: [{op: gemm, count: 1.5}]", "whole number"),
        ("workloads: [{op: gemm, shape: {m: 2}}]", ": shape.m: .*Did you mean 'M'"),
        ("workloads: [{op: gemm, shape: 3}]", "Expected a mapping"),
        ("workloads: [{op: [gemm]}]", "op: expected the name"),
        ("workloads: [{op: ./missing.yaml}]", "no such file"),
        ("workloads: [{name: a}]", "'op' is missing"),
        ("workloads: [{name: a, op: gemm}, {name: a, op: add}]", "another workload has the name 'a'"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    (path := tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"suite.yaml.*{message}"):
        load_suite(path)


@pytest.mark.parametrize(("name", "gflop"), [("resnet50", 8.2), ("bert_base", 22.4)])
def test_a_shipped_network_has_its_known_work(name, gflop):
    assert sum(entry.count * flops(entry.op) for entry in load_suite(name).entries) / 1e9 == pytest.approx(
        gflop, 0.01
    )


def test_no_shipped_suite_repeats_a_workload():
    suites = [load_suite(path) for path in data_folder("conf/suite").glob("*.yaml")]
    assert len(suites) >= 4 and not any(entry.merged for suite in suites for entry in suite.entries)
