"""Estimating the importance of each knob with Optuna's PED-ANOVA."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from pipeline.search import Trial
from pipeline.search.sampling.samplers import new_study

_MIN_TRIALS = 8


def knob_importances(trials: Sequence[Trial]) -> dict[str, float]:
    """Estimate how much each knob affects the trials' times. The values sum to 1, largest first.

    A knob's absence from a trial counts as one more value of that knob.
    """
    names = dict.fromkeys(name for trial in trials for name in trial.knobs)
    points = [{name: repr(trial.knobs.get(name, ...)) for name in names} for trial in trials]
    choices = {name: sorted({point[name] for point in points}) for name in names}
    varied: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(values) for name, values in choices.items() if len(values) > 1
    }
    if len(trials) < _MIN_TRIALS or not varied:
        return {}
    study = new_study()
    study.add_trials(
        optuna.trial.create_trial(
            params={name: point[name] for name in varied},
            distributions=varied,
            value=trial.measurement.seconds,
        )
        for point, trial in zip(points, trials, strict=True)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
