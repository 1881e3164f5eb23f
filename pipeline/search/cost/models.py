"""Cost models. A score is minus the logarithm of the expected seconds, so a higher score is better.

A candidate is described by one row of numbers, whose layout is the same for every operator: the chosen family
of features, the analytic model's terms, the logarithm of its speed estimate, and last its score.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.target import Target
from pipeline.features.layout import ITERVAR_NAMES, PER_STORE_NAMES, itervar_vector, per_store_vector
from pipeline.lowering.ir import PrimFunc
from pipeline.search.cost.analytic import estimate
from pipeline.search.cost.xgboost_loader import import_xgboost, xgboost_is_usable
from pipeline.search.settings import CostModelSettings

Row = NDArray[np.float32]
Scores = NDArray[np.float64]

_FAMILIES = {"per_store": (per_store_vector, PER_STORE_NAMES), "itervar": (itervar_vector, ITERVAR_NAMES)}
_MIN_EXAMPLES = 8  # measurements that are needed before trees are trained
_MAX_EXAMPLES = 1000  # only this many of a workload's latest measurements are used
# The strength of a prior that the analytic score has slope 1. The candidates of a guided search are so alike
# that timing noise would otherwise drive the fitted slope to zero.
_SLOPE_PRIOR = 10
_SLOPE_RANGE = (0.1, 1.5)  # The analytic score always counts, and is never much exaggerated.
_REFIT_DIVISOR = 32  # The trees are trained again when one in so many examples is new.
_LEAST_WEIGHT = 0.4  # of a slow example in training; the fastest has weight 1
_NOISE = 1.05  # Two times within this ratio are not taken to differ.


class CostModel:
    """The base class of cost models. It computes features but predicts nothing (`cost_model=none`)."""

    learns = False

    def __init__(self, settings: CostModelSettings, target: Target, seed: int) -> None:
        if settings.features not in _FAMILIES:
            hint = suggestion(settings.features, _FAMILIES)
            raise ConfigError(f"cost_model.features: unknown family '{settings.features}'.{hint}")
        self.settings, self.target, self.seed = settings, target, seed

    def describe(self, func: PrimFunc, flops: int) -> Row:
        guess = estimate(func, self.target)
        score = -math.log(min(max(guess.seconds, 1e-12), 1e12))
        analytic = (*guess.terms, score + math.log(flops + 1), score)
        row = np.concatenate([_FAMILIES[self.settings.features][0](func), analytic])
        return np.asarray(np.nan_to_num(row.clip(-1e30, 1e30)), np.float32)

    def predict(self, workload: str, rows: Sequence[Row]) -> Scores | None:
        return None

    def observe(self, workload: str, row: Row, seconds: float | None) -> None:
        """Record a candidate's features (`row`) and time for the next `refit`. None means a failure."""

    def refit(self) -> None:
        """Train the model again on all the measurements that `observe` has recorded."""


class AnalyticModel(CostModel):
    def predict(self, workload: str, rows: Sequence[Row]) -> Scores:
        return np.array([analytic_score(row) for row in rows])


class BoostedModel(CostModel):
    """A learned cost model: `slope * analytic score + gradient-boosted trees + a per-workload offset`.

    The trees are trained to rank. The loss is the squared error of the score difference, over every pair of
    candidates of one workload. It ignores each workload's absolute speed, so records of any operator can
    train one model, and unlike a logistic loss it keeps the scale. The offset restores the absolute speed.
    """

    learns = True

    def __init__(self, settings: CostModelSettings, target: Target, seed: int) -> None:
        super().__init__(settings, target, seed)
        self._seen: dict[str, list[tuple[Row, float]]] = {}  # a failure's score is NaN
        self._new_examples = 0
        self._slope = 1.0
        self._booster: Any = None
        self._columns = np.arange(0)
        self._offsets: dict[str, float] = {}
        self._can_train = xgboost_is_usable()

    def predict(self, workload: str, rows: Sequence[Row]) -> Scores:
        return self._rank(np.stack(rows)) + self._offsets.get(workload, 0.0)

    def observe(self, workload: str, row: Row, seconds: float | None) -> None:
        score = -math.log(seconds) if seconds and 0 < seconds < math.inf else math.nan
        self._seen.setdefault(workload, []).append((row, score))
        self._new_examples += 1

    def refit(self) -> None:
        groups = {name: seen[-_MAX_EXAMPLES:] for name, seen in self._seen.items()}
        groups = {name: seen for name, seen in groups.items() if any(not math.isnan(s) for _, s in seen)}
        if not groups:
            return
        rows = np.stack([row for seen in groups.values() for row, _ in seen])
        group = np.repeat(np.arange(len(groups)), [len(seen) for seen in groups.values()])
        labelled = [_labels(np.array([score for _, score in seen])) for seen in groups.values()]
        scores, weights = (np.concatenate(parts) for parts in zip(*labelled, strict=True))
        # Refitting waits until the data has grown by a fixed fraction, which bounds its share of the time.
        is_due = (
            len(rows) - len(groups) >= _MIN_EXAMPLES and self._new_examples >= len(rows) // _REFIT_DIVISOR
        )
        if is_due and self._can_train:
            self._train(rows, scores, weights, group)
            self._new_examples = 0
        offsets = _group_means(scores - self._rank(rows), weights, group)
        self._offsets = dict(zip(groups, offsets.tolist(), strict=True))

    def _rank(self, rows: Row) -> Scores:
        scores = self._slope * rows[:, -1].astype(np.float64)
        if self._booster is not None:
            scores += self._booster.inplace_predict(rows[:, self._columns], predict_type="margin")
        return scores

    def _train(self, rows: Row, scores: Scores, weights: Scores, group: NDArray[np.int64]) -> None:
        if (xgboost := import_xgboost()) is None:
            self._can_train = False
            return

        def centred(values: Scores) -> Scores:
            return values - _group_means(values, weights, group)[group]

        analytic = centred(rows[:, -1].astype(np.float64))
        covariance, variance = (weights * analytic * centred(scores)).sum(), (weights * analytic**2).sum()
        slope = (covariance + _SLOPE_PRIOR) / (variance + _SLOPE_PRIOR)
        self._slope = float(np.clip(slope, *_SLOPE_RANGE))
        residuals = scores - self._slope * analytic
        # Constant columns only cost time. The last column is always kept, so that at least one remains.
        self._columns = np.append(np.flatnonzero(np.ptp(rows[:, :-1], axis=0)), -1)
        parameters = {
            "max_depth": self.settings.depth, "eta": self.settings.learning_rate, "base_score": 0,
            "max_bin": 32, "colsample_bytree": 0.4, "subsample": 0.8, "min_child_weight": 2, "lambda": 20,
            "seed": self.seed % (1 << 31), "nthread": 1,  # idle OpenMP threads would spin during a timing
        }  # fmt: skip
        self._booster = xgboost.train(
            parameters,
            xgboost.DMatrix(rows[:, self._columns], nthread=1),
            self.settings.trees,
            obj=lambda margins, _: (weights * centred(margins - residuals), weights),
        )


def _labels(scores: Scores) -> tuple[Scores, Scores]:
    """Return the training labels and sample weights for the measured scores of one workload.

    A failed candidate (NaN) gets the worst score. Faster candidates get larger weights.
    """
    scores = np.where(np.isnan(scores), np.nanmin(scores), scores)
    return scores, np.maximum(np.exp((scores - scores.max()) / 2), _LEAST_WEIGHT)


def _group_means(values: Scores, weights: Scores, group: NDArray[np.int64]) -> Scores:
    return np.asarray(np.bincount(group, values * weights) / np.bincount(group, weights), np.float64)


_MODELS = {"boosted": BoostedModel, "analytic": AnalyticModel, "none": CostModel}


def make_model(settings: CostModelSettings, target: Target, seed: int) -> CostModel:
    if settings.name not in _MODELS:
        hint = suggestion(settings.name, _MODELS)
        raise ConfigError(f"cost_model.name: unknown model '{settings.name}'.{hint}")
    return _MODELS[settings.name](settings, target, seed)


def feature_names(settings: CostModelSettings, count: int) -> list[str]:
    """Return the name of each entry of the cost model's feature vector, whose length is `count`."""
    family = _FAMILIES[settings.features][1]
    terms = (f"analytic.term{number}" for number in range(count - len(family) - 2))
    return [*family, *terms, "analytic.speed", "analytic.score"]


def analytic_score(row: Row) -> float:
    return float(row[-1])


def pairwise_accuracy(
    predicted: Sequence[float | None], seconds: Sequence[float | None], since: int = 0
) -> float | None:
    """Return the fraction of candidate pairs that the predicted scores rank as the measured times do.

    A tie counts as half. A pair is ignored if its times are within 5%, or if both precede position `since`.
    """
    scores, times = np.array(predicted, np.float64), np.array(seconds, np.float64)
    logs = np.log(np.where((times > 0) & (times < math.inf), times, math.nan))
    later = np.arange(len(times))[since:, None]
    time_gaps, score_gaps = logs[later] - logs, scores - scores[later]
    counted = (later > np.arange(len(times))) & (abs(time_gaps) > math.log(_NOISE)) & ~np.isnan(score_gaps)
    agreement = np.sign(score_gaps[counted]) * np.sign(time_gaps[counted])
    return float(agreement.mean() + 1) / 2 if counted.any() else None
