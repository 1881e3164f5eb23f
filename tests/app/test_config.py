"""How overrides and the files in conf/ are composed into a config."""

import dataclasses
from pathlib import Path

import pytest
import yaml

from pipeline import ConfigError
from pipeline.app.config.compose import compose, group_options
from pipeline.app.config.overrides import expand
from tests.support.command import ROOT, command


def config(*arguments, config_dir=None):
    [overrides] = expand(arguments, sweep=False)
    return compose(overrides, config_dir).config


@pytest.mark.parametrize(
    "choice", [f"{group}={name}" for group, names in group_options(None).items() for name in names]
)
def test_every_shipped_file_composes(choice):
    config(choice)


def test_an_override_does_not_outlive_its_call():
    before = config()
    assert config("seed=5", "op.shape.M=3") != before
    assert config() == before


def test_the_config_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        config().seed = 1


def test_a_plus_changes_nothing_and_order_does_not_matter():
    plain = config("op=gemm", "op.shape.M=5", "search=tpe", "budget=quick", "budget.trials=3")
    assert plain == config("+budget.trials=3", "+op.shape.M=5", "++budget=quick", "+search=tpe", "+op=gemm")
    assert (plain.op.name, plain.op.shape, plain.search.name) == ("gemm", {"M": 5}, "tpe")
    assert (plain.budget.trials, plain.budget.seconds) == (3, 5)


def test_values_take_their_types():
    found = config("seed=1", "seed='2'", "budget.seconds=null", "op.constants=B", "op.shape.größe=1e-5")
    assert (found.seed, found.budget.seconds) == (2, None)
    assert (found.op.constants, found.op.shape) == (("B",), {"größe": 1e-5})


@pytest.mark.parametrize(
    "path", ["my runs/größe", "a=b/(1), [2]", "1e3", "007", "it's", "true", "a\\b", "#1"]
)
def test_a_path_is_taken_as_typed(path):
    assert config(f"output_dir={path}").output_dir == Path(path)


def test_a_path_may_be_quoted_for_hydra():
    assert config("output_dir='a b'").output_dir == Path("a b")


def test_a_sweep_has_every_combination():
    jobs = expand(["+op=gemm,./my op.yaml", "seed=range(0,2)", "op.constants=[A,B]"], sweep=True)
    assert [[override.value for override in job] for job in jobs] == [
        [op, seed, ["A", "B"]] for op in ("gemm", "./my op.yaml") for seed in (0, 1)
    ]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("budget.trails=3", "Unknown key 'budget.trails'. Did you mean 'budget.trials'?"),
        ("+sead=3", "Did you mean 'seed'?"),
        ("threads=2", "Did you mean 'target.threads'?"),
        ("shape.M=2", "Did you mean 'op.shape.M'?"),
        ("op.shap.M=2", "Did you mean 'op.shape'?"),
        ("target=haswel", "Did you mean 'haswell'?"),
        ("mode=shwo", "Did you mean 'show'?"),
        ("database=postgres", "sqlite, none"),
        ("budget=30", "normal, quick, thorough"),
        ("budget.trials=many", "budget.trials"),
        ("budget.trials=2.5", "budget.trials"),
        ("budget.seconds=0", "budget.seconds"),
        ("budget.seconds=nan", "budget.seconds"),
        ("target.threads=0", "target.threads"),
        ("target.chip=znver4", "target.chip"),
        ("seed=-1", "seed"),
        ("seed=null", "seed: cannot be null"),
        ("seed.x=1", "seed"),
        ("seed=[1", "seed=[1"),
        ("seed=${nowhere}", "nowhere"),
        ("report=maybe", "true or false"),
        ("op.shape=3", "Write op.shape.KEY=VALUE"),
        ("gemm", "op=gemm"),
        ("op=", "no value"),
        ("~seed", "cannot be removed"),
        ("op=gemm,conv2d", "-m"),
        ("against=naive", "mode=replay"),
        ("hydra.run.dirr=x", "hydra.run.dirr"),
        ("hydra/launcher=joblib", "runner=dask"),
    ],
)
def test_a_wrong_override_is_named(argument, message):
    with pytest.raises(ConfigError) as raised:
        config(argument)
    assert message in str(raised.value) and "\n" not in str(raised.value)


def test_cfg_shows_the_operator_and_hides_passwords(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:1")
    shown = yaml.safe_load(command("+op=gemm", "--cfg", "job", "op.shape.M=7").out)
    assert shown["op"]["shape"] == {"M": 7, "N": 1024, "K": 1024}
    assert shown["tracking"]["uri"] == "http://***@127.0.0.1:1"
    assert "run" in yaml.safe_load(command("--cfg", "all").out)["hydra"]
    assert yaml.safe_load(command("-c", "job", "-p", "budget", "budget=quick").out)["seconds"] == 5


def test_a_config_dir_adds_files_and_wins_over_shipped_ones(folder):
    files = {
        "budget/quick.yaml": "{trials: 3, seconds: null, patience: null}",
        "target/mine.yaml": "defaults: [haswell, _self_]\nthreads: 7",
        "experiment/small.yaml": "# @package _global_\nop: {name: gemm, shape: {Z: 3}}",
        "op/gemm.yaml": "shape: {Z: 2}\ninputs: {A: [Z]}\ncompute: 'B[i:Z] = A[i]'\noutputs: [B]",
        "search/broken.yaml": "name: [",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)
    done = command("budget=quick", "-cd", folder, "target=mine", "+experiment=small", "--cfg", "job")
    shown = yaml.safe_load(done.out)
    assert shown["budget"] == {"trials": 3, "seconds": None, "patience": None, "stall_seconds": None}
    assert (shown["target"]["chip"], shown["target"]["threads"], shown["op"]["shape"]) == (
        "haswell",
        7,
        {"Z": 3},
    )
    broken = command("--config-dir", folder, "search=broken")
    assert broken.status == 2 and "broken.yaml" in broken.err


def test_a_config_file_from_before_a_key_was_added_still_works(folder):
    shipped = yaml.safe_load((ROOT / "conf/config.yaml").read_text())
    del shipped["review"], shipped["cache"], shipped["bench"]["reference"]
    (folder / "config.yaml").write_text(yaml.safe_dump(shipped | {"seed": 7}))
    done = command("-cd", folder, "--cfg", "job")
    assert done.status == 0, done.err
    assert yaml.safe_load(done.out) == yaml.safe_load(command("seed=7", "--cfg", "job").out)


@pytest.mark.parametrize(
    "given", ["budget.trials=100", "budget.seconds=20", "budget.seconds=null", "budget=normal", "search=grid"]
)
def test_only_the_default_budget_ends_by_itself(given):
    assert config().budget.stall_seconds and config(given).budget.stall_seconds is None
    assert config(given, "budget.stall_seconds=7").budget.stall_seconds == 7


@pytest.mark.parametrize("header", ["", "# Nightly.\n# @package _global_\n", "---\n# @package _global_\n"])
def test_an_experiment_file_needs_no_header_on_its_first_line(folder, header):
    (folder / "experiment").mkdir()
    (folder / "experiment/e.yaml").write_text(header + "defaults: [override /search: tpe]\nseed: 3")
    composed = config("+experiment=e", config_dir=folder)
    assert (composed.seed, composed.search.name) == (3, "tpe")


def test_a_limit_in_a_file_is_used_in_full(folder):
    (folder / "experiment").mkdir()
    (folder / "experiment/long.yaml").write_text("# @package _global_\nbudget: {trials: 500}")
    budget = config("+experiment=long", config_dir=folder).budget
    assert (budget.trials, budget.seconds, budget.stall_seconds) == (500, 20, None)
