"""End-to-end tests of hard cases. The cases that need timing are in `tests.benchmarks.hard_cases`."""

import contextlib
import copy
import json
import random
import re

import numpy as np
import pytest

import pipeline
from pipeline import runtime, search
from pipeline.base.documents import read_yaml
from pipeline.base.files import data_folder
from pipeline.base.limits import STAGES
from pipeline.database import MemoryDatabase
from pipeline.language import load_operator
from pipeline.measure import LocalRunner
from pipeline.measure.check.checker import Checker
from pipeline.models.suite import load_suite
from pipeline.schedule.steps import ComputeAt
from pipeline.search.rules.footprints import LARGEST_GROUP
from pipeline.search.space.interface import Refused
from tests.support.command import command
from tests.support.cross import AVX2, AVX512
from tests.support.formulas import small_operator
from tests.support.kernels import HOST, assert_right, auto_steps, kernel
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
    """GEMM 509 has an inner loop with as large a share of multiply-adds as the best loop of GEMM 512."""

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


def test_a_chain_as_long_as_the_limit_on_stages_is_right():
    """Each stage shifts its input, so the stages cannot all be inlined and their regions all differ."""
    lines = (f"S{n + 1}[i:8, j:300] = S{n}[i, max(j - 1, 0)] + 1" for n in range(STAGES))
    x = np.arange(2400, dtype=np.float32).reshape(8, 300)
    expected = x[:, np.maximum(np.arange(300) - STAGES, 0)] + STAGES
    np.testing.assert_array_equal(kernel(written("\n".join(lines), S0=[8, 300]))(x), expected)


def test_a_long_stencil_is_fused_in_groups_and_is_right():
    stencil = "S{0}[i:8, j:40] = (S{1}[i, max(j - 1, 0)] + S{1}[i, j] + S{1}[i, min(j + 1, 39)]) / 3"
    op = written("\n".join(stencil.format(n + 1, n) for n in range(2 * LARGEST_GROUP)), S0=[8, 40])
    schedule = auto_steps(op)
    assert len({step.consumer for step in schedule if isinstance(step, ComputeAt)}) == 2
    assert_right(op, schedule)


def places(data):
    """Yield each container in nested data with each of its keys."""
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
