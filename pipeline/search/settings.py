"""The settings of a search. Their defaults and meanings are in `conf/search/` and `conf/cost_model/`."""

from dataclasses import dataclass

from pipeline.base.errors import ConfigError
from pipeline.base.values import require_positive


@dataclass(frozen=True)
class Budget:
    """The limits of a search. None lifts a limit.

    `patience` counts trials since the last improvement, and `stall_seconds` counts seconds.
    """

    trials: int | None
    seconds: float | None
    patience: int | None
    stall_seconds: float | None = None  # optional, since only the preset `auto` has it

    def __post_init__(self) -> None:
        require_positive("budget", self, "trials", "seconds", "patience", "stall_seconds")


@dataclass(frozen=True)
class SearchSettings:
    name: str
    round_trials: int
    finalists: int
    untimed_seconds: float
    breadth: int
    explore: float

    def __post_init__(self) -> None:
        require_positive("search", self, "round_trials", "finalists", "untimed_seconds", "breadth")
        if not 0 <= self.explore <= 1:
            raise ConfigError(f"search.explore is a share of the trials, from 0 to 1, not {self.explore}.")


@dataclass(frozen=True)
class CostModelSettings:
    name: str
    features: str
    trees: int
    depth: int
    learning_rate: float
    experience: int

    def __post_init__(self) -> None:
        require_positive("cost_model", self, "trees", "depth", "learning_rate")
        if self.experience < 0:
            raise ConfigError(f"cost_model.experience counts records: use 0 or more, not {self.experience}.")


@dataclass(frozen=True)
class Settings:
    search: SearchSettings
    cost_model: CostModelSettings
    budget: Budget
    seed: int
