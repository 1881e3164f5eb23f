"""How well the searches, the models and the suite's allocation do, on recorded timings."""

import math
from statistics import geometric_mean, median

import numpy as np
import pytest

from pipeline import search
from pipeline.database import MemoryDatabase, TuningRecord
from pipeline.language import flops, load_operator
from pipeline.lowering import lower
from pipeline.measure import Measurement, WorkloadError
from pipeline.search import pick
from pipeline.search.cost import models as cost_model
from pipeline.search.cost.analytic import Estimate, estimate
from pipeline.search.cost.models import make_model
from pipeline.search.tuning import loop
from pipeline.search.tuning.transfer import train_on_other_workloads
from tests.support import recorded_auto
from tests.support.recorded import (
    AVX2,
    SHAPES,
    RecordedRunner,
    gemm,
    ok,
    regret,
    settings,
    task,
    timings,
    tune,
)


@pytest.fixture
def blind(monkeypatch):
    """Turn off the analytic model, whose pick is nearly optimal here, so that a search has work to do."""
    for module in (pick, cost_model):
        monkeypatch.setattr(module, "estimate", lambda func, target: Estimate(1e-3, ()))


def mean_seconds(trials):
    return geometric_mean(trial.measurement.seconds for trial in trials)


def regret_of_random(trials):
    """Return the mean regret of a search that tries this many distinct points at random."""
    seconds, rng = np.array(list(timings(gemm()).values())), np.random.default_rng(0)
    return np.mean([rng.choice(seconds, trials, replace=False).min() for _ in range(500)]) / seconds.min()


def test_learning_alone_needs_a_fifth_of_the_trials_of_random(blind):
    outcomes = [tune("guided", model="boosted", trials=40, seed=seed) for seed in range(3)]
    assert outcomes[0].trials[0].measurement.seconds > 3 * min(timings(gemm()).values())
    assert median(map(regret, outcomes)) <= regret_of_random(200)
    late = [trial for outcome in outcomes for trial in outcome.trials[20:]]
    assert mean_seconds(late) < 0.85 * geometric_mean(timings(gemm()).values())


def test_guided_beats_random_with_no_model(blind):
    outcomes = [tune("guided", model="none", trials=40, seed=seed) for seed in range(3)]
    assert median(map(regret, outcomes)) < regret_of_random(40)


def test_the_analytic_model_steers_the_first_trials():
    """The first trial is the untuned pick with either model, so it is left out."""

    def early_seconds(model):
        outcomes = [tune(model=model, trials=10, seed=seed) for seed in range(2)]
        return mean_seconds(trial for outcome in outcomes for trial in outcome.trials[1:])

    assert early_seconds("analytic") < 0.8 * early_seconds("none")


@pytest.mark.parametrize("name", recorded_auto.SHAPES)
def test_the_analytic_model_ranks_measured_points_of_the_auto_space(name):
    op = recorded_auto.operator(name)
    schedules, seconds = zip(*recorded_auto.auto_timings(name).items(), strict=True)
    estimates = np.array([estimate(lower(op, steps, AVX2), AVX2).seconds for steps in schedules])
    assert search.pairwise_accuracy(-estimates, seconds) > 0.75  # Chance is 0.5.
    assert 0.5 < np.median(estimates / seconds) < 2


@pytest.mark.parametrize("family", ["per_store", "itervar"])
def test_the_boosted_model_learns_to_rank_on_the_scale_of_seconds(family):
    config = search.CostModelSettings(**vars(settings(model="boosted").cost_model) | {"features": family})
    model, table = make_model(config, AVX2, 0), list(timings(gemm()).items())
    sample = [table[index] for index in np.random.default_rng(0).permutation(len(table))[:300]]
    rows = [model.describe(lower(gemm(), steps, AVX2), flops(gemm())) for steps, _ in sample]
    seconds = [time for _, time in sample]
    for row, time in zip(rows[:100], seconds, strict=False):
        model.observe("w", row, time)
    model.refit()
    predicted = model.predict("w", rows[100:])
    analytic = [cost_model.analytic_score(row) for row in rows[100:]]
    assert search.pairwise_accuracy(predicted, seconds[100:]) > max(
        0.8, search.pairwise_accuracy(analytic, seconds[100:])
    )
    assert np.median(abs(predicted + np.log(seconds[100:]))) < 0.15
    assert len(set(search.feature_names(config, len(rows[0])))) == len(rows[0])


def test_one_shape_teaches_another():
    database = MemoryDatabase()
    taught = tune(model="boosted", trials=16, database=database, on=task("medium"))
    outcome = tune(model="boosted", trials=10, database=database)
    assert taught.winner.knobs in [trial.knobs for trial in outcome.trials[:2]]
    assert regret(outcome) < 1.05


def test_the_model_starts_from_the_records_of_other_shapes():
    database, model = MemoryDatabase(), make_model(settings(model="boosted").cost_model, AVX2, 0)
    for size in ("small", "medium"):
        for steps, time in list(timings(gemm(size)).items())[::7]:
            database.commit_tuning_record(TuningRecord(steps, gemm(size), [time], AVX2))
    schedules, seconds = zip(*list(timings(gemm()).items())[::5], strict=True)
    rows = [model.describe(lower(gemm(), steps, AVX2), flops(gemm())) for steps in schedules]
    before = search.pairwise_accuracy(model.predict("new", rows), seconds)
    train_on_other_workloads(model, database, ())
    model.refit()
    assert search.pairwise_accuracy(model.predict("new", rows), seconds) > before


def test_strange_times_and_a_failed_round_leave_the_model_finite():
    def strange(op, steps, count):
        if count < 9:
            return Measurement("crash", error="boom")
        return {10: ok(0.0), 11: ok(math.nan), 12: ok(math.inf)}.get(count)

    outcome = tune(model="boosted", trials=20, runner=RecordedRunner(strange))
    assert len(outcome.trials) == 20 and all(math.isfinite(trial.predicted) for trial in outcome.trials)
    assert 0 < outcome.winner.measurement.seconds < math.inf


@pytest.mark.parametrize("name", ["tpe", "random", "grid"])
def test_predicted_is_filled_under_every_search(name):
    assert all(trial.predicted is not None for trial in tune(name, model="boosted", trials=3).trials)
    assert all(trial.predicted is None for trial in tune(name, model="none", trials=3).trials)


def test_one_layout_for_every_operator():
    model = make_model(settings(model="boosted").cost_model, AVX2, 0)
    operators = [load_operator(name) for name in ("gemm", "conv3d", "softmax")]
    rows = np.stack([model.describe(lower(op, (), AVX2), flops(op)) for op in operators])
    assert np.isfinite(rows).all() and len(np.unique(rows, axis=0)) == 3


def test_pairwise_accuracy_leaves_out_close_pairs_and_failures():
    assert search.pairwise_accuracy([3, 2, 1], [1, 2, 3]) == 1
    assert search.pairwise_accuracy([1, 2, 3], [1, 2, 3]) == 0
    assert search.pairwise_accuracy([1, 2, 0, 9, None], [1, 1.04, 2, None, 0.1]) == 1
    assert search.pairwise_accuracy([1, 1], [1, 2]) == 0.5
    assert search.pairwise_accuracy([1, 2, 0], [1, 2, 3], since=2) == 1
    assert search.pairwise_accuracy([1], [1]) is None


def suite(weights, runner=None, **options):
    tasks = [task(size, weight=weight) for size, weight in zip(SHAPES, weights, strict=True)]
    return search.tune_suite(tasks, AVX2, settings(**options), MemoryDatabase(), runner or RecordedRunner())


def test_the_allocation_beats_round_robin(blind, monkeypatch):
    def total(seed):
        outcomes = suite(weights, name="random", model="none", trials=51, seed=seed)
        assert sum(len(outcome.trials) for outcome in outcomes) == 51
        return sum(w * o.winner.measurement.seconds for w, o in zip(weights, outcomes, strict=True))

    weights = (4, 1, 2)
    allocated = sum(map(total, range(3)))
    monkeypatch.setattr(loop, "expected_saving", lambda weight, progress: -len(progress))
    assert allocated < sum(map(total, range(3)))


def test_trials_follow_the_weights():
    small, medium, large = (
        len(o.trials) for o in suite((10_000, 1, 1), name="random", model="none", trials=27)
    )
    assert small > medium + large


def test_one_failing_workload_does_not_stop_the_rest():
    def fail(op, steps, count):
        if op == gemm("small"):
            raise WorkloadError("no reference")
        return Measurement("wrong", error="off by one") if op == gemm("medium") else None

    small, medium, large = suite((1, 1, 1), RecordedRunner(fail), name="random", trials=40)
    assert "no reference" in str(small.error) and "off by one" in str(medium.error)
    assert large.error is None and len(large.trials) > len(medium.trials)


def test_a_workload_that_the_budget_never_reached_gets_its_untuned_pick():
    outcomes = suite((1, 1, 1), trials=1)
    assert [len(outcome.trials) for outcome in outcomes] == [1, 0, 0]
    assert outcomes[2].winner.steps == search.first_pick(task().space, gemm(), AVX2)[1]
