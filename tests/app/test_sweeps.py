"""Sweeps from the command line and from experiment files, and Hydra's settings."""

import csv
import json

import numpy as np
import pytest
import yaml

import pipeline
from pipeline import runtime
from pipeline.base.errors import ConfigError
from tests.support.command import command

DOUBLE = "shape: {N: 8}\ninputs: {A: [N]}\ncompute: 'B[i:N] = A[i] * 2'\noutputs: [B]\n"
NIGHTLY = """# @package _global_
op: {name: double}
budget: {trials: 1}
runner: {repeats: 1, retime_rounds: 1}
defaults: [{override /tracking: none}]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      op.shape.N: 16,24
"""
EXPERIMENT = ["-cd", "conf", "+experiment=nightly"]

pytestmark = pytest.mark.filterwarnings("ignore:.*untuned")


@pytest.fixture(autouse=True)
def conf(folder):
    for name, text in {"op/double.yaml": DOUBLE, "experiment/nightly.yaml": NIGHTLY}.items():
        (folder / "conf" / name).parent.mkdir(parents=True)
        (folder / "conf" / name).write_text(text)


def jobs(*arguments):
    done = command(*arguments, "--cfg", "job")
    assert done.status == 0, done.err
    return [(job["op"]["shape"]["N"], job["seed"]) for job in yaml.safe_load_all(done.out)]


def test_the_command_line_extends_and_overrides_the_sweep_in_a_file():
    assert jobs(*EXPERIMENT, "seed=1,2") == [(16, 1), (24, 1), (16, 2), (24, 2)]
    assert jobs(*EXPERIMENT, "op.shape.N=5") == [(5, 0)]
    assert jobs(*EXPERIMENT, "hydra.mode=RUN") == [(8, 0)]


def test_a_sweep_ends_with_a_table_a_csv_file_and_a_report(folder):
    done = command(*EXPERIMENT, "bench.peers=[]", "cost_model=none")
    assert done.status == 0 and "Gain over untuned" in done.out, done.err
    [summary] = folder.glob("outputs/*_sweep")
    rows = list(csv.DictReader((summary / "sweep.csv").read_text().splitlines()))
    assert [row["op.shape.N"] for row in rows] == ["16", "24"]
    for row in rows:
        assert row["run_dir"] == f"outputs/{summary.name[:-6]}_double_op.shape.N={row['op.shape.N']}"
        result = json.loads((folder / row["run_dir"] / "result.json").read_text())
        assert float(row["seconds"]) == result["seconds"] and float(row["gain_over_untuned"]) >= 1
    assert (summary / "report.html").read_text().count("data:image/png") == 3


def test_a_swept_export_puts_every_kernel_into_one_library(folder):
    assert command(*EXPERIMENT, "mode=export", "export.path=all.so").status == 0
    built = pipeline.build("+experiment=nightly", config_dir="conf")
    for library in (runtime.load_module(folder / "all.so"), built):
        for size in (16, 24):
            assert library[f"double_N_{size}"](np.ones(size, np.float32)).tolist() == [2] * size
    assert "tilewright_double_N_24_arrays" in (folder / "all.h").read_text()


def test_a_failed_job_leaves_the_library_unwritten(folder):
    done = command(*EXPERIMENT, "op.shape.N=4", "mode=export", "export.path=all.so", "schedule=naive,no.yaml")
    assert done.status == 2 and not (folder / "all.so").exists()


def test_a_function_of_one_job_asks_which():
    with pytest.raises(ConfigError, match=r"op\.shape\.N=16"):
        pipeline.lower("+experiment=nightly", config_dir="conf")
    assert "24" in str(pipeline.lower("+experiment=nightly", "op.shape.N=24", config_dir="conf"))


@pytest.mark.parametrize(
    ("subdir", "names"),
    [
        ([], ["0", "1"]),
        (["hydra.sweep.subdir=${hydra.job.override_dirname}"], ["op.shape.N=16", "op.shape.N=24"]),
    ],
)
def test_a_named_sweep_folder_holds_the_jobs(folder, subdir, names):
    assert command(*EXPERIMENT, "mode=export", "hydra.sweep.dir=all", *subdir).status == 0
    assert sorted(path.name for path in (folder / "all").iterdir()) == names


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("hydra: {job: {chdir: true}}", "hydra.job.chdir"),
        ("hydra: {job: {env_set: {A: b}}}", "hydra.job.env_set.A"),
        ("hydra: {callbacks: {a: {_target_: os.abort}}}", "hydra.callbacks.a"),
        ("hydra: {sweeper: {params: {seed: '1,2'}}}", "hydra.sweeper.params"),
        ("hydra: {mode: MULTIRUN, sweep: {subdir: a}, sweeper: {params: {seed: '1,2'}}}", "overwrite"),
    ],
)
def test_a_setting_that_would_not_be_honoured_is_refused_by_name(folder, setting, words):
    (folder / "conf/experiment/other.yaml").write_text(f"# @package _global_\n{setting}")
    done = command("-cd", "conf", "+experiment=other", "op=double", "mode=show")
    assert (done.status, done.out) == (2, "") and words in done.err


def test_settings_that_ask_for_what_happens_anyway_are_accepted():
    assert jobs(*EXPERIMENT, "op.shape.N=5", "hydra.job.chdir=false", "hydra/job_logging=disabled")


def test_help_lists_the_operators_of_a_config_folder():
    assert "double" in command("--help", "-cd", "conf").out
