"""The settings of a search. Their defaults are in `conf/budget/`, `conf/search/` and `conf/cost_model/`."""

from dataclasses import dataclass

from pipeline.base.errors import ConfigError
from pipeline.base.values import require_positive


@dataclass(frozen=True)
class Budget:
    """The limits of a search. None lifts a limit, and only the preset `auto` has `stall_seconds`."""

    # The number of new trials. Candidates that are invalid, repeated or already in the database do not count.
    trials: int | None
    seconds: float | None  # The seconds of search. The final re-timing, MLflow and the report take some more.
    patience: int | None  # Stop after this many trials in a row that improve the best time by less than 1%.
    # Stop once nothing has improved for this long. Setting another limit, preset or search turns this off,
    # unless you set it too.
    stall_seconds: float | None = None

    def __post_init__(self) -> None:
        require_positive("budget", self, "trials", "seconds", "patience", "stall_seconds")


@dataclass(frozen=True)
class SearchSettings:
    name: str  # Set by `search=`.
    # After this many trials, the cost model is retrained and a suite chooses its next operator.
    round_trials: int
    finalists: int  # How many of the fastest trials are timed again at the end.
    untimed_seconds: float  # The longest search for a GPU that this machine lacks, in which nothing is timed.
    breadth: int  # For `guided`: how many new candidates the cost model scores for each one that is measured.
    explore: float  # For `guided`: the fraction of trials that start from a random candidate.

    def __post_init__(self) -> None:
        require_positive("search", self, "round_trials", "finalists", "untimed_seconds", "breadth")
        if not 0 <= self.explore <= 1:
            raise ConfigError(f"search.explore is a share of the trials, from 0 to 1, not {self.explore}.")


@dataclass(frozen=True)
class CostModelSettings:
    name: str  # Set by `cost_model=`.
    features: str  # The features that the `boosted` model reads: `per_store` or `itervar`.
    trees: int  # XGBoost's number of trees.
    depth: int  # The depth of each tree.
    learning_rate: float  # XGBoost's learning rate.
    experience: int  # How many stored measurements of other workloads the model is trained on at the start.

    def __post_init__(self) -> None:
        require_positive("cost_model", self, "trees", "depth", "learning_rate")
        if self.experience < 0:
            raise ConfigError(f"cost_model.experience counts records: use 0 or more, not {self.experience}.")


@dataclass(frozen=True)
class Settings:
    """Everything in the config that steers a search."""

    search: SearchSettings
    cost_model: CostModelSettings
    budget: Budget
    seed: int
