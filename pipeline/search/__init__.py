"""Spaces, cost models, samplers and the tuning loop. Optuna and XGBoost are imported only when needed."""

from pipeline.search.cost.models import feature_names, pairwise_accuracy
from pipeline.search.pick import first_pick
from pipeline.search.settings import Budget, CostModelSettings, SearchSettings, Settings
from pipeline.search.space.template import load_space
from pipeline.search.tuning.outcome import Finalist, Observer, Outcome, Round, SearchError, Task, Trial
from pipeline.search.tuning.ranges import compare_over_range, tune, tune_suite

__all__ = [
    "Budget", "CostModelSettings", "Finalist", "Observer", "Outcome", "Round", "SearchError",
    "SearchSettings", "Settings", "Task", "Trial", "compare_over_range", "feature_names", "first_pick",
    "load_space", "pairwise_accuracy", "tune", "tune_suite",
]  # fmt: skip
