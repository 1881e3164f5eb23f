"""The modes that do not search, sweeps, and exit statuses."""

import errno
import platform
import socket
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import runtime
from tests.support.command import command

GEMM = ["op=gemm", "op.shape.M=12", "op.shape.N=20", "op.shape.K=18"]
FOREIGN = "neoverse_n1" if platform.machine() == "x86_64" else "haswell"
SPLIT = "steps:\n  - split: {stage: C, loop: j, factors: [8], into: [j0, j1]}\n"

pytestmark = pytest.mark.usefixtures("folder")


def test_help_lists_modes_and_choices():
    done = command("--help")
    assert done.status == 0
    assert all(word in done.out for word in ("mode=replay", "softmax", "guided", "neoverse_n1", "thorough"))


def test_show_is_the_same_every_time_and_leaves_nothing(folder):
    first, second = command(*GEMM, "mode=show"), command(*GEMM, "mode=show")
    assert first.status == 0 and first.out == second.out
    assert "# Loop nest" in first.out and "# Generated code" in first.out
    assert "untuned" in first.err
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("target", "register"), [("haswell", "ymm"), ("skylake_avx512", "zmm"), ("neoverse_n1", ".4s")]
)
def test_a_named_chip_gets_its_own_vectors(target, register):
    with pytest.warns(UserWarning, match="untuned"):
        module = pipeline.build("op=gemm", "op.shape={M: 32, N: 64, K: 32}", f"target={target}")
    assert register in module.get_source("asm")


def test_a_sweep_takes_its_flag_anywhere_and_outlives_a_failed_job():
    done = command("op=gemm", "-m", "op.shape.M=3,5", "schedule=missing.yaml,naive", "mode=show")
    assert done.status == 2
    assert done.err.count("missing.yaml") == 2
    assert "# gemm M=3" in done.out and "# gemm M=5" in done.out


def test_a_sweep_with_a_misspelt_operator_does_not_start():
    done = command("-m", "op=gemm,sofmax", "mode=show")
    assert (done.status, done.out) == (2, "") and "'softmax'" in done.err


def test_replay_sets_two_schedules_side_by_side(folder):
    (folder / "größe = 1.yaml").write_text(SPLIT)
    done = command(*GEMM, "mode=replay", "schedule=naive", "against=größe = 1.yaml", "runner.retime_rounds=2")
    assert done.status == 0
    assert "+split: {stage: C, loop: j" in done.out
    assert done.out.count("GFLOP/s") == 2 and "in alternation" in done.out


def test_export_writes_a_library_that_runs(folder):
    assert command(*GEMM, "mode=export", "export.path=new folder/gemm.so").status == 0
    assert (folder / "new folder/gemm.h").exists()
    a, b = np.ones((12, 18), np.float32), np.ones((18, 20), np.float32)
    assert (runtime.load_module(folder / "new folder/gemm.so")(a, b) == 18).all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "op=gemm"),
        (["op=gem"], "Did you mean 'gemm'?"),
        (["op=./nowhere.yaml"], "nowhere.yaml"),
        (["op=gemm", "op.shape.m=4"], "Did you mean 'M'?"),
        (["op=gemm", "op.shape.M=-1"], "M"),
        (["op=gemm", "op.dtype=float33"], "float33"),
        (["op=gemm", "--budget=3"], "--budget=3"),
        (["op=gemm", "--cfg", "mine"], "mine"),
        (["op=gemm", "--config-dir", "nowhere"], "nowhere"),
        (["op=gemm", "schedule=naive"], "mode=replay"),
        ([*GEMM, f"target={FOREIGN}"], "target=cpu"),
        ([*GEMM, "target=haswell", "target.cpu.vector_bytes=3"], "vector_bytes"),
        ([*GEMM, "space=atuo"], "Did you mean 'auto'?"),
        ([*GEMM, "space=atuo", "mode=show", "schedule=naive"], "Did you mean 'auto'?"),
        ([*GEMM, "output_dir=bad.yaml/runs"], "output_dir"),
        ([*GEMM, "mode=show", "schedules=bad.yaml"], "schedules"),
        ([*GEMM, "mode=show", "schedule=niave"], "Did you mean 'naive'?"),
        ([*GEMM, "mode=show", "schedule=bad.yaml"], "bad.yaml"),
        ([*GEMM, "mode=export", "export.path=x.zip", "schedule=naive"], "x.zip"),
        (["mode=show", "schedule=bad.yaml"], "op=gemm"),
        (["mode=ui"], "mlflow.db"),
    ],
)
def test_wrong_input_is_one_message_and_status_2(folder, arguments, words):
    (folder / "bad.yaml").write_text(SPLIT.replace("loop: j", "loop: q"))
    done = command(*arguments)
    assert done.status == 2
    assert words in done.err and done.err.count("error:") == 1
    assert [path.name for path in folder.iterdir()] == ["bad.yaml"]


def test_ui_names_a_port_that_is_taken(folder):
    (folder / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("mode=ui", "output_dir=.", f"ui.port={taken.getsockname()[1]}")
    assert done.status == 2 and "ui.port" in done.err


def test_a_full_disk_is_one_message_and_status_1(monkeypatch):
    def refuse(path, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(Path, "write_text", refuse)
    done = command(*GEMM)
    assert done.status == 1 and "No space left on device. Free some space" in done.err
