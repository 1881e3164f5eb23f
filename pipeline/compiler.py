"""The compiler's entry point: from an operator to its best known schedule, and from there to a kernel.

    compiler = Compiler(target, SQLiteDatabase("outputs/tuning.db"))
    choice = compiler.best(operator)
    kernel = compiler.build(choice)

It never searches, and it needs no Hydra and no config.
"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from pipeline import codegen, lowering, search
from pipeline.base.documents import read_yaml
from pipeline.base.errors import ScheduleError
from pipeline.base.files import data_folder
from pipeline.base.target import Target
from pipeline.database import Database, MemoryDatabase, ScheduleFolder, TuningRecord, Workload
from pipeline.language.operator import Operator
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime import Module
from pipeline.schedule.steps import Steps
from pipeline.search import borrowing
from pipeline.search.space.interface import Knobs, Space

_FALLBACK_RECORDS = 16  # how many records are tried when the best one no longer lowers
# A one-thread schedule is passed over if it is expected to take this many times as long as the untuned pick.
_WORST_BORROWED = 2.0


@dataclass(frozen=True)
class Choice:
    """A schedule for an operator, the function that it lowers to, and where it came from."""

    operator: Operator
    steps: Steps
    knobs: Knobs
    func: PrimFunc
    origin: str  # for messages, such as "the best in the database"
    checked_by: str | None = None  # the version of the compiler whose run stored it, if a run did
    untuned: bool = False  # no store had a record, so this is the space's first pick


@cache
def _default_space() -> str:
    return str(read_yaml(data_folder("conf") / "config.yaml")["space"])


@dataclass(frozen=True)
class Compiler:
    """Compiles operators for one target. `space` is the name of a shipped space, or the path of a file."""

    target: Target
    database: Database = field(default_factory=MemoryDatabase)
    schedules: ScheduleFolder | None = None
    space: str = field(default_factory=_default_space)

    def best(self, op: Operator) -> Choice:
        """Return the operator's best tuned schedule, or an untuned one if no store has any."""
        return self.stored(op) or self.untuned(op)

    def stored(self, op: Operator) -> Choice | None:
        """Return the operator's best tuned schedule, or None if it was never tuned.

        The schedules folder is tried first, then the database, and then the records of compatible targets.
        """
        workload = Workload(op)
        return self._own_winner(workload) or self._borrowed(workload)

    def untuned(self, op: Operator) -> Choice:
        knobs, steps = search.first_pick(self.space_for(op), op, self.target)
        return Choice(
            op, steps, knobs, lowering.lower(op, steps, self.target), "the untuned pick", untuned=True
        )

    def given(self, op: Operator, steps: Steps, origin: str, checked_by: str | None = None) -> Choice:
        """Lower the caller's own schedule for `op`. `origin` names its source in messages and errors."""
        try:
            return Choice(op, steps, {}, lowering.lower(op, steps, self.target), origin, checked_by)
        except ScheduleError as error:
            raise ScheduleError(f"{origin}: {error}") from None

    def build(self, choice: Choice) -> Module:
        return codegen.build(choice.func, self.target)

    def space_for(self, op: Operator) -> Space:
        return search.load_space(self.space, op, self.target)

    def is_checked(self, choice: Choice) -> bool:
        """Return whether the database shows that this schedule's kernel has passed its correctness check.

        A schedule file is no evidence, because it may have been edited since it was measured.
        """
        return self.database.has_checked(Workload(choice.operator), self.target, choice.steps)

    def _own_winner(self, workload: Workload) -> Choice | None:
        """Return the best schedule tuned for this very target, from the schedules folder or the database.

        Under fast math, a schedule that was tuned under strict math is the last resort.
        """
        if self.schedules and (record := self.schedules.query_tuning_record(workload, self.target)):
            return self._from_record(record, "the best in the schedules folder")
        if (best := self._best_in_database(workload)) or self.target.math == "strict":
            return best
        return replace(self, target=replace(self.target, math="strict"))._own_winner(workload)

    def _borrowed(self, workload: Workload) -> Choice | None:
        """Return the best schedule tuned for the most similar compatible target, with a warning, or None."""
        op, target = workload.operator, self.target
        records = self.schedules.for_any_chip(workload, target.kind) if self.schedules else []
        records += self.database.hints(workload, target, _FALLBACK_RECORDS)
        others = [(x.target, x.trace) for x in records if x.target and x.target.key != target.key]
        others.sort(key=lambda x: (x[0].chip != target.chip, abs(math.log(x[0].threads / target.threads))))
        for tuned, steps in others:
            with suppress(ScheduleError):
                if not borrowing.is_compatible(tuned, target):
                    continue
                if tuned.threads == 1 < target.threads:
                    steps = borrowing.with_parallel_loops(op, steps, target)
                    untuned = borrowing.estimated_seconds(op, self.untuned(op).steps, target)
                    if borrowing.estimated_seconds(op, steps, target) > _WORST_BORROWED * untuned:
                        continue
                choice = self.given(op, steps, f"the winner on {tuned}")
                warnings.warn(
                    f"A schedule that was tuned on {tuned} is used on {target}, in place of the untuned "
                    "pick. Tune on this target for its best speed.",
                    stacklevel=1,  # one location, so that a network's kernels give one warning
                )
                return choice
        return None

    def _best_in_database(self, workload: Workload) -> Choice | None:
        """Return the database's best legal schedule for the workload, or None.

        A record from another compiler version whose steps are no longer legal is skipped with a warning.
        """
        best = self.database.query_tuning_record(workload, self.target)
        if best is None:
            return None
        others = self.database.get_top_k(workload, self.target, _FALLBACK_RECORDS)[1:] if best.stale else []
        for record in (best, *others):
            try:
                return self._from_record(record, "the best in the database")
            except ScheduleError as error:
                if not record.stale:
                    raise
                warnings.warn(
                    f"A record of {workload} from compiler {record.version} is skipped. Its steps are "
                    f"no longer legal: {error} To retire it, run mode=db db.action=validate.",
                    stacklevel=3,
                )
        return None

    def _from_record(self, record: TuningRecord, origin: str) -> Choice:
        op = record.workload.operator
        func = lowering.lower(op, record.trace, self.target)
        return Choice(op, record.trace, record.knobs, func, origin, record.version)
