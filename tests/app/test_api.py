"""The Python API, inside a host program."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hydra
import numpy as np
import pytest
from hydra.core.global_hydra import GlobalHydra

import pipeline
from pipeline.app.folders import make_folder
from pipeline.database import MemoryDatabase
from tests.support.command import ROOT

GEMM = ["op=gemm", "op.shape.M=12", "op.shape.N=20", "op.shape.K=18"]

pytestmark = pytest.mark.usefixtures("folder")


def multiplies(kernel):
    a, b = (np.arange(x * y, dtype=np.float32).reshape(x, y) % 7 for x, y in ((12, 18), (18, 20)))
    return (kernel(a, b) == a @ b).all()


def test_an_untuned_build_warns_at_the_caller_and_leaves_no_file(folder):
    with pytest.warns(UserWarning, match="untuned") as warned:
        assert multiplies(pipeline.build(*GEMM))
    assert [warning.filename for warning in warned] == [__file__]
    assert not list(folder.iterdir())


@pytest.mark.filterwarnings("error:.*untuned")
def test_tuning_inside_another_hydra_app_and_a_database_of_its_own(folder, capfd):
    (folder / "host.yaml").write_text("answer: 42")
    before = dict(os.environ), list(logging.root.handlers), logging.root.level
    with hydra.initialize_config_dir(str(folder), version_base="1.3"), MemoryDatabase() as database:
        host = GlobalHydra.instance().hydra
        result = pipeline.tune(*GEMM, "budget.trials=2", "tracking=none", "report=false", "bench.peers=[]")
        assert multiplies(result.module) and multiplies(pipeline.build(*GEMM))
        assert GlobalHydra.instance().hydra is host and hydra.compose("host").answer == 42
    assert before == (dict(os.environ), logging.root.handlers, logging.root.level)
    assert (
        database.query_tuning_record(pipeline.workload(*GEMM), pipeline.target()).trace == result.record.trace
    )
    assert (result.run_dir / "best.yaml").exists() and not (folder / "outputs/tuning.db").exists()
    assert capfd.readouterr() == ("", "")


def test_threads_get_their_own_answers():
    def rows(count):
        return pipeline.lower("op=gemm", f"op.shape.M={count}", "schedule=naive").arguments[0].shape[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rows, range(1, 9))) == list(range(1, 9))


def test_runs_that_start_at_once_get_folders_of_their_own(folder):
    with ThreadPoolExecutor(8) as pool:
        made = set(pool.map(lambda _: make_folder(folder / "new/run", "output_dir", new=True), range(8)))
    assert made == set((folder / "new").iterdir()) and len(made) == 8


def test_bad_arguments_are_type_and_value_errors():
    with pytest.raises(TypeError, match=r"with \*"):
        pipeline.build(GEMM)
    with pytest.raises(ValueError, match="mode=show"):
        pipeline.tune(*GEMM, "mode=show")
    with pytest.raises(AttributeError):
        pipeline.tuned  # noqa: B018


def test_every_public_name_exists_and_none_is_loaded_early():
    assert all(getattr(pipeline, name) for name in pipeline.__all__)
    code = "import sys, pipeline; assert not {'hydra', 'llvmlite', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_config_dir_supplies_the_users_own_files(folder):
    (folder / "conf/experiment").mkdir(parents=True)
    (folder / "conf/experiment/nightly.yaml").write_text("# @package _global_\ntarget: {threads: 7}\n")
    assert pipeline.target("+experiment=nightly", config_dir="conf").threads == 7
