"""The tuning loop's promises, on recorded timings."""

import math
from dataclasses import replace

import pytest

from pipeline import search
from pipeline.base.errors import ConfigError
from pipeline.database import MemoryDatabase, TuningRecord, Workload
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.measure import Measurement, RunnerError
from pipeline.search.cost.analytic import estimate
from pipeline.search.sampling import points
from tests.support.recorded import AVX2, RecordedRunner, gemm, grid, ok, task, timings, tune
from tests.support.records import CUDA

SEARCHES = ["guided", "tpe", "random", "grid"]
SPLIT = "steps:\n  - tile: {stage: C, loops: [i, j], factors: [a, b], into: [i0, j0, i1, j1]}\n"


@pytest.fixture
def written(tmp_path):
    """Provide a function that tunes a space given as text, with times that depend only on the steps."""

    def run(text, name="guided", **options):
        (tmp_path / "space.yaml").write_text(text)
        runner = RecordedRunner(lambda op, steps, _: ok(1 + sum(getattr(steps[0], "factors", ())) / 100))
        return tune(name, on=task(space=tmp_path / "space.yaml"), runner=runner, **options)

    return run


def distinct(outcome):
    return len({trial.steps for trial in outcome.trials})


@pytest.mark.parametrize("name", SEARCHES)
def test_a_space_of_three_points_gives_three_trials(written, name):
    outcome = written("knobs: {a: [8, 2, 4], b: [8]}\n" + SPLIT, name, trials=100)
    assert (len(outcome.trials), distinct(outcome), outcome.stop) == (3, 3, "exhausted")
    assert outcome.winner.knobs == {"a": 2, "b": 8}


@pytest.mark.parametrize("name", SEARCHES)
def test_invalid_points_cost_no_budget(written, name):
    space = "knobs: {a: {between: [2, 41]}, b: {between: [2, 41]}}\nrequire: ['(a + b) % 20 == 0']\n"
    outcome = written(space + SPLIT, name, trials=20)
    assert (len(outcome.trials), distinct(outcome), outcome.stop) == (20, 20, "trials")
    assert all((trial.knobs["a"] + trial.knobs["b"]) % 20 == 0 for trial in outcome.trials)
    assert outcome.refused["require: (a + b) % 20 == 0"] > 0


@pytest.mark.parametrize("high", [3, 4000])
def test_a_require_that_nothing_meets_is_named(written, high, monkeypatch):
    monkeypatch.setattr(points, "_SCAN_EFFORT", 200)
    knobs = f"knobs: {{a: {{between: [1, {high}]}}, b: {{between: [1, {high}]}}}}\n"
    outcome = written(knobs + "require: [a > 0, a + b < 0]\n" + SPLIT, trials=5)
    assert isinstance(outcome.error, ConfigError) and outcome.winner is None
    assert "space.yaml" in str(outcome.error) and "a + b < 0" in str(outcome.error)


def test_a_step_that_is_never_legal_is_named(written):
    outcome = written("knobs: {a: [2, 4], b: [8]}\n" + SPLIT.replace("[i, j]", "[i, q]"), trials=5)
    assert isinstance(outcome.error, ConfigError) and "tile" in str(outcome.error)


@pytest.mark.parametrize("name", SEARCHES)
def test_equal_code_is_measured_once(written, name):
    outcome = written("knobs: {a: [2, 4], b: [8], unused: [1, 2, 3]}\n" + SPLIT, name, trials=100)
    assert sorted(trial.knobs["a"] for trial in outcome.trials) == [2, 4]
    assert outcome.refused[points.SAME_CODE] == 4


def test_a_space_without_knobs_is_one_trial(written):
    outcome = written(SPLIT.replace("[a, b]", "[4, 8]"), trials=5)
    assert len(outcome.trials) == 1 and outcome.winner.knobs == {}


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("budget", [1, 2])
def test_the_untuned_pick_is_the_first_trial_and_a_finalist(name, budget):
    knobs, steps = search.first_pick(task().space, gemm(), AVX2)
    outcome = tune(name, trials=budget)
    assert len(outcome.trials) == budget
    assert (outcome.trials[0].knobs, outcome.trials[0].steps) == (knobs, steps)
    assert steps in [finalist.steps for finalist in outcome.finalists]
    assert outcome.winner.measurement.seconds <= timings(gemm())[steps]


def test_however_short_the_time_there_is_a_winner():
    outcome = tune(seconds=1e-9)
    assert (len(outcome.trials), outcome.stop) == (1, "seconds") and outcome.winner


@pytest.mark.parametrize("name", SEARCHES)
def test_a_seed_fixes_the_trials(name):
    first, again, other = ([t.steps for t in tune(name, trials=6, seed=seed).trials] for seed in (1, 1, 2))
    assert first == again
    assert (first == other) == (name == "grid")


def test_the_grid_goes_in_order(written):
    outcome = written("knobs: {a: [2, 4], b: [8, 16, 32]}\n" + SPLIT, "grid")
    rest = [(trial.knobs["a"], trial.knobs["b"]) for trial in outcome.trials[1:]]
    assert len(rest) == 5 and rest == sorted(rest)


def test_a_search_ends_by_itself_only_once_the_gains_end(monkeypatch):
    def run(gaining):
        runner = RecordedRunner(lambda op, steps, count: ok(0.97 ** min(count, gaining)))
        monkeypatch.setattr("pipeline.search.tuning.tuner.Tuner._clock", lambda _: len(runner.measured))
        outcome = tune("random", stall=5, runner=runner)
        assert outcome.stop == "stalled"
        return len(outcome.trials)

    assert (run(gaining=0), run(gaining=10), run(gaining=29)) == (13, 23, 45)


def test_warm_times_neither_steer_nor_outrank_a_cold_search():
    op = load_operator("gemm", shape=gemm().definition["shape"], constants=["B"])
    database, on = MemoryDatabase(), replace(task(), op=op)
    tune("grid", on=on, database=database, trials=12, runner=RecordedRunner(lambda *_: ok(1.0)))
    runner = RecordedRunner(lambda op, steps, count: ok(3.0 if steps == grid("large")[9] else 4.0))
    runner.cache = "cold"
    outcome = tune("grid", on=on, database=database, trials=11, runner=runner)
    assert outcome.winner.steps == grid("large")[9]  # which the warm search had tried
    best = database.get_top_k(Workload(op), AVX2, 6)
    assert best[0].seconds == 3.0 and all(record.cold for record in best)
    assert TuningRecord.from_json(best[0].as_json(), Workload(op)) == best[0]


def test_patience_stops_a_search_that_gains_nothing():
    outcome = tune("random", patience=4, runner=RecordedRunner(lambda *_: ok(1.0)))
    assert (len(outcome.trials), outcome.stop) == (5, "patience")


def test_results_that_arrive_out_of_order_go_to_their_own_trials():
    outcome = tune("random", trials=11, runner=RecordedRunner(width=4))
    assert [trial.number for trial in outcome.trials] == list(range(11))
    assert all(trial.measurement.seconds == timings(gemm())[trial.steps] for trial in outcome.trials)


def test_the_retiming_decides_and_not_the_luckiest_trial():
    database = MemoryDatabase()
    runner = RecordedRunner(lambda op, steps, count: ok(1e-9) if count == 3 else None)
    outcome = tune("grid", trials=6, runner=runner, database=database)
    assert outcome.trials[3].steps in runner.compared[0]
    assert outcome.winner.measurement.seconds == min(timings(gemm())[steps] for steps in runner.measured)
    assert database.query_tuning_record(Workload(gemm()), AVX2).trace == outcome.winner.steps


def test_a_rival_from_elsewhere_can_win():
    best = min(timings(gemm()), key=timings(gemm()).get)
    assert tune("grid", trials=2, on=task(rivals=(best,))).winner.steps == best


@pytest.mark.parametrize("name", SEARCHES)
def test_a_run_that_is_cut_short_is_resumed_without_repeats(name):
    def fail_then_interrupt(op, steps, count):
        if count == 6:
            raise KeyboardInterrupt
        return Measurement("crash", error="boom") if count == 2 else None

    database = MemoryDatabase()
    first = tune(name, trials=50, database=database, runner=RecordedRunner(fail_then_interrupt))
    assert (first.stop, len(first.trials), len(database), first.error) == ("interrupted", 6, 6, None)
    assert first.winner.measurement.seconds == min(t.measurement.seconds or math.inf for t in first.trials)
    second = tune(name, trials=6, database=database)
    assert len({trial.steps for trial in first.trials + second.trials}) == 12
    assert second.winner.measurement.seconds <= first.winner.measurement.seconds
    assert second.refused[points.KNOWN] > 0


def test_a_space_that_the_database_covers_still_has_a_winner(written):
    database, space = MemoryDatabase(), "knobs: {a: [8, 2], b: [8]}\n" + SPLIT
    written(space, database=database)
    again = written(space, database=database)
    assert (again.trials, again.stop, again.winner.knobs["a"]) == ((), "exhausted", 2)


def test_another_targets_best_is_a_hint_that_is_measured_again():
    database, other = MemoryDatabase(), replace(AVX2, threads=64)
    favourite = tune("grid", trials=4).trials[3].steps
    elsewhere = RecordedRunner(lambda op, steps, _: ok(1e-9 if steps == favourite else 1.0))
    tune("grid", trials=4, database=database, target=other, runner=elsewhere)
    outcome = tune(trials=2, database=database)
    assert outcome.trials[1].steps == favourite
    assert outcome.winner.measurement.seconds == timings(gemm())[outcome.winner.steps]


def test_a_hint_from_outside_the_space_is_measured_again():
    database, best = MemoryDatabase(), min(timings(gemm()), key=timings(gemm()).get)
    database.commit_tuning_record(TuningRecord(best, gemm(), [1e-9], replace(AVX2, threads=64)))
    winner = tune("grid", trials=1, database=database).winner
    assert (winner.steps, winner.measurement.seconds) == (best, timings(gemm())[best])


def test_when_every_build_times_out_the_failure_says_so():
    outcome = tune(
        trials=4, runner=RecordedRunner(lambda *_: Measurement("timeout", error="build: did not finish"))
    )
    assert outcome.winner is None and outcome.stop == "error"
    assert isinstance(outcome.error, search.SearchError)
    assert "4 timeout" in str(outcome.error) and "build: did not finish" in str(outcome.error)


def test_an_untuned_pick_that_failed_is_not_run_again():
    database, runner = MemoryDatabase(), RecordedRunner()
    crashing = RecordedRunner(lambda *_: Measurement("crash", error="boom"))
    [failure] = tune(trials=1, database=database, runner=crashing).trials
    assert tune(trials=2, database=database, runner=runner).winner
    assert failure.steps not in runner.measured + runner.compared[0] and not crashing.compared


def test_a_crash_that_the_first_release_blamed_on_a_schedule_does_not_ban_it():
    database, (_, steps) = MemoryDatabase(), search.first_pick(task().space, gemm(), AVX2)
    error = "check: DeviceError: cuDevicePrimaryCtxRetain failed with CUDA_ERROR_OUT_OF_MEMORY."
    crash = TuningRecord(steps, gemm(), None, AVX2, status="crash", error=error, version="0.1.0")
    database.commit_tuning_record(crash)
    outcome = tune(trials=1, database=database)
    assert outcome.trials[0].steps == outcome.winner.steps == steps


def test_the_wait_for_the_reference_is_outside_the_budget():
    runner = RecordedRunner(lambda op, steps, count: replace(ok(1.0), reference_seconds=0 if count else 1e3))
    assert len(tune("grid", trials=4, seconds=1e-9, runner=runner).trials) == 4


@pytest.mark.parametrize(("seconds", "count"), [(1e-3, 6), (1.0, 2)])
def test_slow_kernels_get_fewer_finalists(seconds, count):
    runner = RecordedRunner(lambda op, steps, number: ok(seconds * (1 + number / 100)))
    assert len(tune("grid", trials=9, runner=runner).finalists) == count


def test_a_lost_runner_keeps_what_was_measured():
    def lose(op, steps, count):
        if count == 3:
            raise RunnerError("the scheduler is gone")

    outcome = tune(trials=9, runner=RecordedRunner(lose))
    assert (len(outcome.trials), str(outcome.error)) == (3, "the scheduler is gone") and outcome.winner


def test_the_observer_sees_each_trial_after_the_database_does():
    database, events = MemoryDatabase(), []

    class Watcher(search.Observer):
        def on_trial(self, trial):
            events.append(trial)
            assert len(database) == trial.number + 1

        def on_round(self, round_):
            events.append(round_)

    outcome = tune("random", trials=12, database=database, on=task(observer=Watcher()))
    rounds = [event for event in events if isinstance(event, search.Round)]
    assert [round_.trials for round_ in rounds] == [1, 3, 7, 12]
    assert rounds[0].accuracy is None and 0.5 < rounds[-1].accuracy <= 1
    assert tuple(event for event in events if isinstance(event, search.Trial)) == outcome.trials
    assert all(list(trial.spans) == ["propose", "build", "check", "measure"] for trial in outcome.trials)


def test_with_no_device_the_analytic_model_picks_among_the_checked(tmp_path):
    target = replace(CUDA, gpu=replace(CUDA.gpu, absent="no driver"))
    axes = {"i0": "blockIdx.y", "j0": "blockIdx.x", "i1": "threadIdx.y", "j1": "threadIdx.x"}
    binds = "".join(f"  - bind: {{stage: C, loop: {loop}, to: {axis}}}\n" for loop, axis in axes.items())
    (tmp_path / "space.yaml").write_text("knobs: {a: [1, 4, 16], b: [1, 32]}\n" + SPLIT + binds)
    on = search.Task(gemm(), search.load_space(str(tmp_path / "space.yaml"), gemm(), target))
    runner = RecordedRunner(lambda op, steps, count: Measurement("untimed" if count else "wrong"))
    database = MemoryDatabase()
    outcome = tune(on=on, target=target, runner=runner, database=database, model="boosted")
    guesses = {steps: estimate(lower(gemm(), steps, target), target).seconds for steps in runner.measured[1:]}
    assert guesses[outcome.winner.steps] == min(guesses.values())
    assert outcome.winner.measurement.seconds is None and not runner.compared
    assert all(record.run_secs is None for record in database.get_all_tuning_records())
    assert database.query_tuning_record(Workload(gemm()), target).trace == outcome.winner.steps


@pytest.mark.parametrize(("name", "model"), [("gided", "none"), ("grid", "bosted")])
def test_a_misspelt_name_gets_a_suggestion(name, model):
    with pytest.raises(ConfigError, match="Did you mean"):
        tune(name, model=model, trials=1)
