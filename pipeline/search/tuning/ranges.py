"""Tunes operators with run-time sizes, by tuning each part of their ranges as a workload of its own.

The main parts come first, together with the static workloads, because a variant reads the weights as the main
schedule packs them. The variants get the rest of the budget. Each operator's winners are then joined into one
schedule, which is checked over the whole range.
"""

import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pipeline.base.errors import UserError
from pipeline.base.target import Target
from pipeline.database import Database, Workload
from pipeline.language import Operator, flops
from pipeline.measure.runner import Runner, RunnerError, WorkloadError, is_untimed
from pipeline.schedule.steps import Steps
from pipeline.schedule.variants import Box, serving_steps
from pipeline.search.pick import best_variant
from pipeline.search.settings import Settings
from pipeline.search.tuning.loop import Allowance, tune_together
from pipeline.search.tuning.outcome import Observer, Outcome, Round, SearchError, Task, Trial
from pipeline.search.tuning.retiming import WinnerSelection
from pipeline.search.variants import Part, VariantSpace, assemble, split_range

_MAIN_SHARE = 0.5  # of the budget
_VARIANT_FINALISTS = 2
_LEAST_GAIN = 1.05  # A variant is kept if the main schedule takes this much longer.


def tune(task: Task, target: Target, settings: Settings, database: Database, runner: Runner) -> Outcome:
    """Search one workload's space, then time the best few schedules again to choose the winner.

    Ctrl-C and a failed search are reported in the outcome, and are not raised.
    """
    return tune_suite([task], target, settings, database, runner)[0]


def tune_suite(
    tasks: Sequence[Task], target: Target, settings: Settings, database: Database, runner: Runner
) -> list[Outcome]:
    """Tune several tasks under one budget. The caller must merge equal workloads first."""
    budget = Allowance.of(settings, target)
    searches = {task.op: _RangeSearch(task) for task in tasks if task.op.sizes}
    share = _MAIN_SHARE if any(search.parts for search in searches.values()) else 1
    first = [searches[task.op].main_task() if task.op.sizes else task for task in tasks]
    outcomes = tune_together(first, target, settings, database, runner, budget.share(share))
    for task, outcome in zip(tasks, outcomes, strict=True):
        if task.op.sizes:
            searches[task.op].main = outcome

    cut_short = any(each.stop == "interrupted" or isinstance(each.error, RunnerError) for each in outcomes)
    second = [
        (search, task) for search in searches.values() for task in search.variant_tasks() if not cut_short
    ]
    rest = Allowance(budget.trials - sum(len(each.trials) for each in outcomes), budget.seconds * (1 - share))
    brief = replace(settings, search=replace(settings.search, finalists=_VARIANT_FINALISTS))
    results = (
        tune_together([task for _, task in second], target, brief, database, runner, rest) if second else []
    )
    for (search, _), outcome in zip(second, results, strict=True):
        search.variants.append(outcome)

    interrupted = any(each.stop == "interrupted" for each in outcomes + results)
    for place, task in enumerate(tasks):
        if task.op.sizes:
            outcomes[place] = searches[task.op].finish(target, database, runner, interrupted)
            interrupted |= outcomes[place].stop == "interrupted"
    return outcomes


def compare_over_range(
    runner: Runner, op: Operator, target: Target, schedules: Sequence[Steps]
) -> list[float | None]:
    """Time the schedules across the range of the run-time sizes, and return each one's geometric mean.

    The result is None for a schedule that fails at any size.
    """
    main, parts = split_range(op) if op.sizes else (Part({}, op), [])
    times = ([each.seconds for each in runner.compare(part.op, target, schedules)] for part in (main, *parts))
    return [statistics.geometric_mean(own) if all(own) else None for own in zip(*times, strict=True)]


class _RangeSearch:
    """Tunes an operator with run-time sizes, by one search for each sub-range of the sizes."""

    main: Outcome

    def __init__(self, task: Task) -> None:
        self.task, self.started = task, time.monotonic()
        self.largest, self.parts = split_range(task.op)
        self.variants: list[Outcome] = []
        self.trials: list[Trial] = []
        self.rounds = 0

    def main_task(self) -> Task:
        op = self.largest.op
        rivals = tuple(serving_steps(steps, op) for steps in self.task.rivals)
        space = self.task.space.for_operator(op)
        return replace(self.task, op=op, space=space, observer=_PartObserver(self, op), rivals=rivals)

    def variant_tasks(self) -> list[Task]:
        if not self.main.winner:
            return []
        main, tasks = self.main.winner.steps, []
        for part in self.parts:
            space = VariantSpace(main, part.box, self.task.space.for_operator(part.op))
            rivals = (assemble(main, [(part.box, serving_steps(x, part.op))]) for x in self.task.rivals)
            # The budget favours the parts where it saves the most time, but small sizes get trials too.
            boost = math.sqrt(max(flops(self.largest.op), 1) / max(flops(part.op), 1))
            observer = _PartObserver(self, part.op)
            tasks.append(Task(part.op, space, observer, self.task.weight * boost, (main, *rivals)))
        return tasks

    def finish(self, target: Target, database: Database, runner: Runner, interrupted: bool) -> Outcome:
        outcomes = [self.main, *self.variants]
        selection = WinnerSelection(Workload(self.task.op), target, database, runner)
        refused = sum((Counter(each.refused) for each in outcomes), Counter[str]())
        result = Outcome(None, (), tuple(self.trials), dict(refused), self.main.stop, self.main.error)
        lost = next((each.error for each in outcomes if isinstance(each.error, RunnerError)), None)
        if interrupted or lost or not self.main.winner:
            stop = "interrupted" if interrupted else "error"
            return replace(result, winner=selection.best_so_far(), stop=stop, error=lost or result.error)
        steps = assemble(self.main.winner.steps, self._kept_variants(self.main.winner.steps, target))
        try:
            winner = selection.install(steps, self.main.winner.knobs, runner)
        except KeyboardInterrupt:
            return replace(result, winner=selection.best_so_far(), stop="interrupted")
        except (RunnerError, WorkloadError, UserError) as error:
            return replace(result, stop="error", error=error)
        if (failure := winner.measurement).failed:
            problem = f"The kernel for the whole range failed ({failure.status}): {failure.error}"
            return replace(result, stop="error", error=SearchError(problem))
        return replace(result, winner=winner, finalists=() if is_untimed(target) else (winner,))

    def _kept_variants(self, main: Steps, target: Target) -> list[tuple[Box, Steps]]:
        kept: list[tuple[Box, Steps]] = []
        for part, outcome in zip(self.parts, self.variants, strict=True):
            if not outcome.winner:
                continue
            steps = serving_steps(outcome.winner.steps, part.op)
            if seconds := outcome.winner.measurement.seconds:
                alone = next((x.measurement.seconds for x in outcome.finalists if x.steps == main), None)
                pays = alone is None or alone > _LEAST_GAIN * seconds
            else:
                pays = best_variant(part, main, main, [steps], target) is not None
            if pays and steps != main:
                kept.append((part.box, steps))
        return kept


class _PartObserver(Observer):
    """Forwards the events of one size sub-range's search to the whole operator's observer.

    It renumbers the trials, so that the searches of all sub-ranges appear as one.
    """

    def __init__(self, search: _RangeSearch, op: Operator) -> None:
        self._search, self._observer = search, search.task.observer
        sizes, typical = ({size.name: size.typical for size in each.sizes} for each in (op, search.task.op))
        self._sizes = {} if sizes == typical else sizes

    def on_start(self) -> None:
        if not self._search.trials:
            self._observer.on_start()

    def on_trial(self, trial: Trial) -> None:
        search, before = self._search, self._observer.overhead
        elapsed = time.monotonic() - search.started
        search.trials.append(replace(trial, number=len(search.trials), elapsed=elapsed, sizes=self._sizes))
        self._observer.on_trial(search.trials[-1])
        self.overhead += self._observer.overhead - before

    def on_round(self, round_: Round) -> None:
        self._observer.on_round(Round(self._search.rounds, len(self._search.trials), round_.accuracy))
        self._search.rounds += 1
