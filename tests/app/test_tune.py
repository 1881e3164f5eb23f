"""Whole tuning runs, and what they leave."""

import json
import re
import signal
import time
from html.parser import HTMLParser

import pytest
from mlflow import MlflowClient

import pipeline
from pipeline.app.tracking import Tracker
from pipeline.database import SQLiteDatabase
from tests.support.command import command, start

GEMM = ["+op=gemm", "op.shape.M=24", "op.shape.N=40", "op.shape.K=32"]
BARE = ["tracking=none", "report=false", "runner.retime_rounds=2", "bench.peers=[]"]
PROGRESS = re.compile(r"Still working, |\d+% done: ")
NAME = "<script>alert(1)<"


def lines(run_dir):
    return [json.loads(line) for line in (run_dir / "trials.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Tune once with every output enabled, using awkward names for the operator and the folder."""
    home = tmp_path_factory.mktemp("run")
    output = home / "größe = 100% ?"
    (home / f"{NAME}.yaml").write_text(
        "shape: {M: 24, N: 40, K: 32}\ninputs: {A: [M, K], B: [K, N]}\noutputs: [C]\ncompute: |\n"
        "  C[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(K))  # </pre><script>\n"
    )
    process = start(f"op=./{NAME}.yaml", "budget.trials=10", f"output_dir={output}", cwd=home)
    out, err = process.communicate()
    messages = [line for line in err.splitlines() if not PROGRESS.match(line)]
    assert (process.returncode, messages) == (0, [])
    [result] = output.glob("*/result.json")
    assert sorted(path.name for path in home.iterdir()) == [f"{NAME}.yaml", output.name]
    return out, result.parent, json.loads(result.read_text())


def test_a_run_tells_and_keeps_its_outcome(tuned, monkeypatch):
    out, run_dir, result = tuned
    assert all(word in out for word in ("GFLOP/s", "best.yaml", "mode=ui 'output_dir=größe"))
    assert "\x1b" not in out

    assert (result["op"], result["target"], result["timed"], result["trials"]) == (NAME, "cpu", True, 10)
    assert result["gflops"] == pytest.approx(2 * 24 * 40 * 32 / result["seconds"] / 1e9)
    trials = lines(run_dir)
    assert [trial["trial"] for trial in trials] == list(range(10))
    assert all(
        trial["status"] == "ok" and trial["seconds"] > 0 and trial["error"] is None for trial in trials
    )
    assert all(trial["knobs"] and trial["steps"] and trial["predicted"] is not None for trial in trials)

    check_schedule_file(run_dir)
    check_report(run_dir)
    monkeypatch.chdir(run_dir.parent)
    check_mlflow(MlflowClient("sqlite:///mlflow.db"), result)


def check_schedule_file(run_dir):
    """Check that the schedule file alone rebuilds the kernel, and that an override takes precedence."""
    best = f"schedule={run_dir / 'best.yaml'}"
    assert f"{pipeline.lower(best)}\n" == (run_dir / "loop_nest.txt").read_text()
    assert pipeline.lower(best, "op.shape.M=23").arguments[0].shape == (23, 32)
    assert pipeline.target(best, "target.threads=5").threads == 5
    assert pipeline.target(best, "target=neoverse_n1").chip == "neoverse-n1"
    replayed = command("mode=replay", best, "runner.retime_rounds=2")
    assert replayed.status == 0 and "agrees with the reference" in replayed.out and "records" in replayed.out


def check_report(run_dir):
    """Check that the report escapes users' text, and refers to no other file or address."""
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((run_dir / "report.html").read_text())
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert NAME in "".join(texts) and (run_dir / "loop_nest.txt").read_text().strip() in "".join(texts)
    pictures = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(pictures) >= 3 and all(source.startswith("data:") for source in pictures)


def check_mlflow(client, result):
    run = client.get_run(result["mlflow_run_id"])
    run_id = run.info.run_id
    assert run.info.status == "FINISHED" and "M=24" in run.info.run_name
    assert (run.data.params["op.shape.K"], run.data.params["budget.trials"]) == ("32", "10")
    assert run.data.metrics["gflops"] == pytest.approx(result["gflops"])
    *best, retimed = [point.value for point in client.get_metric_history(run_id, "best_seconds")]
    assert len(best) == 10 and best == sorted(best, reverse=True) and retimed == result["seconds"]
    artifacts = {artifact.path for artifact in client.list_artifacts(run_id)}
    assert {"best.yaml", "trials.jsonl", "loop_nest.txt", "kernel.s", "report.html"} <= artifacts
    table = client.load_table(run.info.experiment_id, "trials_table.json", [run_id])
    assert len(table) == 10 and {"steps", "seconds", "build_seconds"} <= set(table.columns)
    assert sum(column.startswith("feature.") for column in table.columns) > 100
    traces = client.search_traces(locations=[run.info.experiment_id], run_id=run_id)
    spans = [span.name for trace in traces for span in trace.data.spans]
    assert [spans.count(phase) for phase in ("propose", "build", "check", "measure")] == [10] * 4


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
def test_an_interrupt_keeps_the_trials_and_writes_the_best_so_far_but_no_report(folder, sent):
    (report := folder / "run/report.html").parent.mkdir()
    report.write_text("an earlier run's")
    process = start(*GEMM, *BARE, "report=true", "budget.seconds=300", "hydra.run.dir=run")
    log = folder / "run/trials.jsonl"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= 2):
        time.sleep(0.02)
    process.send_signal(sent)
    out, err = process.communicate()
    assert process.returncode == 130 and "Traceback" not in err
    assert "best.yaml" in out and "report.html" not in out and not report.exists()
    result = json.loads((folder / "run/result.json").read_text())
    assert result["stop"] == "interrupted" and result["trials"] == len(lines(folder / "run")) >= 2
    assert len(SQLiteDatabase(folder / "outputs/tuning.db")) >= result["trials"]
    pipeline.lower("schedule=run/best.yaml")


def test_a_search_in_which_every_build_times_out_fails_clearly(folder):
    done = command(*GEMM, *BARE, "budget.trials=1", "runner.build_timeout=0.0001", "hydra.run.dir=run")
    assert done.status == 1 and "timeout" in done.err
    assert json.loads((folder / "run/result.json").read_text())["seconds"] is None
    assert not (folder / "run/best.yaml").exists()


@pytest.mark.filterwarnings("error:.*untuned")
def test_a_folder_of_schedules_serves_build_with_no_database(folder):
    done = command(*GEMM, *BARE, "budget.trials=1", "database=none", "schedules=kept", "hydra.run.dir=run")
    [shared] = (folder / "kept").iterdir()
    assert done.status == 0 and shared.name in done.out
    assert shared.read_text() == (folder / "run/best.yaml").read_text()
    assert not (folder / "outputs").exists()
    pipeline.build(*GEMM, "schedules=kept")


def test_the_shared_schedule_is_a_finalist_so_best_yaml_cannot_lose_to_it(folder):
    (folder / "naive.yaml").write_text("steps: []")
    options = ["op=gemm", "op.shape={M:64,N:64,K:64}", *BARE, "budget.trials=1", "database=none"]
    shared = pipeline.tune(*options, "schedules=kept").record.trace
    result = pipeline.tune(*options, "schedules=kept", "space=naive.yaml")
    assert result.record.trace == shared != ()


def test_with_no_gpu_a_run_says_so_and_shows_no_time(folder):
    if not pipeline.target("target=cuda").gpu.absent:
        pytest.skip("this machine has a CUDA device")
    arguments = [*GEMM, "target=cuda", "tracking=none"]
    done = command(*arguments, "budget.trials=2", "hydra.run.dir=run")
    assert done.status == 0 and done.out.startswith("No CUDA device") and "H100" in done.out
    assert "GFLOP" not in done.out + (folder / "run/report.html").read_text()
    result = json.loads((folder / "run/result.json").read_text())
    assert (result["timed"], result["seconds"], result["gflops"]) == (False, None, None)
    assert [(line["status"], line["seconds"]) for line in lines(folder / "run")] == [("untimed", None)] * 2
    assert ".entry" in (folder / "run/kernel.ptx").read_text()
    assert pipeline.lower("schedule=run/best.yaml") == pipeline.lower(*arguments)
    assert "untimed" in command("mode=replay", "schedule=run/best.yaml").out


def test_waiting_for_mlflow_costs_no_budget(folder, monkeypatch):
    hours = []
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600 * len(hours))
    monkeypatch.setattr(Tracker, "tick", lambda self, elapsed: hours.append(elapsed))
    result = pipeline.tune(*GEMM, *BARE, "budget.trials=3", "budget.seconds=1000", "runner.builders=1")
    assert len(lines(result.run_dir)) == 3


def test_a_space_with_no_valid_point_is_one_message_with_no_report(folder):
    (folder / "space.yaml").write_text("knobs: {a: [1, 2]}\nrequire: [a > 2]\nsteps: []")
    done = command(*GEMM, "space=space.yaml")
    assert (done.status, done.out.count("\n"), done.err.count("\n")) == (2, 1, 1) and "a > 2" in done.err
    assert not [*folder.rglob("report.html"), *folder.rglob("mlflow.db")]
