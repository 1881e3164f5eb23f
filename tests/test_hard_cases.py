"""Hard cases that cross the whole product. `tests.benchmarks.hard_cases` has those that need a clock."""

import contextlib
import copy
import json
import random
import re

import pytest

import pipeline
from pipeline import runtime, search
from pipeline.base.documents import read_yaml
from pipeline.base.files import data_folder
from pipeline.database import MemoryDatabase
from pipeline.language import load_operator
from pipeline.measure import LocalRunner
from pipeline.measure.check.checker import Checker
from pipeline.models.suite import load_suite
from pipeline.search.space.interface import Refused
from tests.support.command import command
from tests.support.cross import AVX2, AVX512
from tests.support.formulas import small_operator
from tests.support.kernels import HOST, kernel
from tests.support.recorded import runner_settings, settings
from tests.support.written import written

ODD_VALUES = [
    None, True, 0, -1, 1.5, 10**30, 1e308, "", "größe", "a\nb", "\0", "1/0", "2**9999", "inf", "8", "M", "C",
    "x" * 300, [], [[]], [None], [0], [2.5], [1, "a"], [[1], [2]], {}, {"a": 1}, [{"a": 1}],
]  # fmt: skip


@pytest.fixture(scope="module")
def runner():
    with LocalRunner(runner_settings(builders=1, min_repeat_ms=0.1, retime_rounds=1)) as runner:
        yield runner


@pytest.mark.parametrize(
    "op",
    [
        load_operator("gemm", shape={"M": 1, "N": 1000, "K": 512}),
        load_operator("gemm", shape={"M": 1, "N": 1, "K": 1}),
        written("Y[()] = max(X[i] for i in range(37))", X=[37]),
        written("Y[i:37] = X[36 - i]", X=[37]),
        written("Y[i:5, j:7] = 2.5"),
    ],
    ids=["one row", "every extent 1", "maximum to a scalar", "reversal", "constant fill"],
)
def test_a_degenerate_operator_tunes_and_is_right(op, runner):
    task = search.Task(op, search.load_space("auto", op, HOST))
    outcome = search.tune(task, HOST, settings(trials=2), MemoryDatabase(), runner)
    assert {trial.measurement.status for trial in outcome.trials} == {"ok"}
    assert Checker(op, 1).check(kernel(op, outcome.winner.steps)) is None


@pytest.mark.parametrize("target", [AVX2, AVX512])
def test_the_full_tiles_of_gemm_509_pay_nothing_for_the_remainder(target):
    """Some inner loop has as large a share of multiply-adds as the best one of GEMM 512."""

    def density(side):
        assembly = kernel(small_operator("gemm", M=side, N=side, K=side), target=target).get_source("asm")
        loops = re.findall(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?)\tj\w+\t\1$", assembly, re.DOTALL | re.MULTILINE)
        return max(body.count("vfmadd") / len(re.findall(r"\n\t\w", body)) for _, body in loops)

    assert density(509) >= 0.9 * density(512) > 0.4


def test_the_exported_kernel_is_the_one_that_was_tuned(folder):
    gemm = "op=gemm", "op.shape.M=12", "op.shape.N=20", "op.shape.K=18"
    quick = "budget.trials=2", "tracking=none", "report=false", "runner.retime_rounds=1", "bench.peers=[]"
    result = pipeline.tune(*gemm, *quick)
    assert command(*gemm, "mode=export", "export.path=exported.o").status == 0
    result.module.export_library("tuned.o")
    assert (folder / "exported.o").read_bytes() == (folder / "tuned.o").read_bytes()
    assert Checker(result.record.workload.operator, 1).check(runtime.load_module("exported.o")) is None


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def read_space(path):
    space = search.load_space(path, small_operator("gemm"), AVX2)
    with contextlib.suppress(Refused):
        space.derive(lambda name, choices, default=None: choices[0] if choices else 1)


@pytest.mark.parametrize(
    ("sample", "read"),
    [
        (read_yaml(data_folder("conf/space") / "gemm.yaml"), read_space),
        (read_yaml(data_folder("conf/space") / "auto.yaml"), read_space),
        ({"workloads": [{"name": "a", "op": "gemm", "shape": {"M": 4}, "count": 2}, "add"]}, load_suite),
    ],
    ids=["knobs", "rules", "suite"],
)
def test_a_damaged_space_or_suite_gives_a_result_or_a_user_error(sample, read, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "damaged.yaml", 0
    for _ in range(80):
        data = copy.deepcopy(sample)
        holder, key = rng.choice(list(places(data)))
        holder[key] = rng.choice(ODD_VALUES)
        path.write_text(json.dumps(data))
        try:
            read(str(path))
        except pipeline.UserError:
            refused += 1
    assert 0 < refused < 80
