"""The guided search. Scoring a candidate is far cheaper than measuring it, so each trial is the best of many.

Every trial comes from one of five moves:

    start     each algorithm's untuned pick, the knobs that won for a similar workload or target, the defaults
    evolve    mutate and cross the fastest and the best-scored points; measure the best-scored of the pool
    descend   change one knob of the fastest point, preferring knobs that have not been changed in vain
    contend   descend from the fastest point of another algorithm, while that might still catch up
    explore   measure the best-scored of a few random points, so that the model learns about new regions
"""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from pipeline.lowering.ir import PrimFunc
from pipeline.search.cost.models import Row, Scores
from pipeline.search.pick import affordable
from pipeline.search.sampling.algorithms import Algorithm, algorithm_of
from pipeline.search.sampling.points import Path, Point, Points
from pipeline.search.sampling.policies import mutated, near, scattered
from pipeline.search.sampling.samplers import PlanningSampler
from pipeline.search.settings import SearchSettings
from pipeline.search.space.interface import Knobs, Value

_POOL_SIZE = 256  # how many scored but unmeasured points are kept
_LEAST_SCORED = 2  # candidates for each trial, even if `seconds_per_plan` has passed
_ELITE = 6  # how many of the fastest points, and of the best-scored, serve as parents
_EVOLVE_FIRST = 12  # trials before descent begins; after that, descent and evolution are equally likely
_SCORE_NOISE = 0.03  # added to scores, because the model cannot resolve differences this small
_CONTEND_EVERY = 3  # One in so many trials goes to another algorithm, while that might still catch up.
_CATCH_UP = 1.5  # After n trials, an algorithm contends if it is within 1 + this / n times the best time.
_REPEAT_PENALTY = 0.08  # subtracted from a score for each fruitless earlier descent on the same knob


class GuidedSampler(PlanningSampler):
    def __init__(
        self,
        points: Points,
        settings: SearchSettings,
        describe: Callable[[PrimFunc], Row],
        predict: Callable[[Sequence[Row]], Scores | None],
        seed: int,
    ) -> None:
        super().__init__(points)
        self._settings, self._describe, self._predict = settings, describe, predict
        self._breadth = affordable(settings.breadth, points.op)
        self._rng = random.Random(seed)
        self._starts: list[Knobs] = [{}]
        self._pool: dict[Path, tuple[Point, Row]] = {}
        self._elite: list[tuple[float, Point]] = []  # fastest first
        self._leaders: dict[Algorithm, tuple[float, Point]] = {}  # the fastest point of each algorithm
        self._trials_of: Counter[Algorithm] = Counter()
        self._tried = 0
        self._fruitless: Counter[str] = Counter()  # descents on each knob since it last gave a gain
        self._changed_knob: dict[Path, str] = {}  # the knob that each running descent changed
        self._neighbours: dict[Algorithm, tuple[Point, dict[tuple[str, Value], Point | None]]] = {}
        self.seconds_per_plan = math.inf  # after this long, `plan` scores no more candidates
        self._deadline = math.inf

    def start_from(self, starts: Iterable[Knobs]) -> None:
        """Queue these sets of knob values as the next trials. Each value is moved to its nearest choice."""
        self._starts[:0] = starts

    def learn(self, point: Point, seconds: float | None) -> None:
        self._tried += 1
        moved = self._changed_knob.pop(point.path, None)
        self._trials_of[algorithm := algorithm_of(point)] += 1
        if seconds is None:
            return
        if seconds < self._leaders.get(algorithm, (math.inf,))[0]:
            self._leaders[algorithm] = seconds, point
        if moved and self._elite and seconds < 0.98 * self._elite[0][0]:
            self._fruitless[moved] = 0
        self._elite = sorted([*self._elite, (seconds, point)], key=lambda entry: entry[0])[:_ELITE]

    def plan(self) -> Point | None:
        self._deadline = time.monotonic() + self.seconds_per_plan
        while self._starts:
            point = self.points.draw(near(self._starts.pop(0)))
            if self.points.is_open(point) and self.points.novel(point):
                return point
        if (leader := self._contender()) and (moved := self._descend_from(leader, same_algorithm=True)):
            return moved
        if self._rng.random() < self._settings.explore * (2 if self._tried < _EVOLVE_FIRST else 1):
            move = self._explore
        elif self._elite and self._tried >= _EVOLVE_FIRST and self._rng.random() < 0.5:
            move = self._descend
        else:
            move = self._evolve
        return move() or self._evolve() or self.points.scan(self._rng.choice)

    def _evolve(self) -> Point | None:
        generations = 2 if self._tried < _EVOLVE_FIRST else 1  # early trials steer the search
        for _ in range(generations):
            best_scored = self._ranked([point for point, _ in self._pool.values()])
            self._pool = {point.path: self._pool[point.path] for point in best_scored[:_POOL_SIZE]}
            self._score(self._child(best_scored[:_ELITE]) for _ in range(4 * self._breadth))
            if self._is_late():
                break
        return self._take(self._ranked([point for point, _ in self._pool.values()]))

    def _child(self, best_scored: list[Point]) -> Point:
        rng = self._rng
        measured = [point for _, point in self._elite]
        parents = measured if measured and (not best_scored or rng.random() < 0.6) else best_scored
        if not parents or rng.random() < 0.2:
            return self.points.draw(scattered(rng.uniform(0.2, 1), rng))
        parent, mate = (parents[int(rng.random() ** 2 * len(parents))] for _ in range(2))
        knobs = parent.changed_knobs if rng.random() < 0.7 else parent.knobs
        changes = 1 + int(math.log2(1 / (1 - rng.random())))
        if mate is not parent and rng.random() < 0.25:
            knobs.update({name: value for name, value in mate.knobs.items() if rng.random() < 0.5})
            changes -= 1
        return self.points.draw(mutated(knobs, rng.sample(parent.free, min(changes, len(parent.free))), rng))

    def _contender(self) -> Point | None:
        """Return the fastest point of a trailing algorithm, if this trial should go to one."""
        contenders = [
            point
            for algorithm, (seconds, point) in self._leaders.items()
            if 1 < seconds / self._elite[0][0] < 1 + _CATCH_UP / self._trials_of[algorithm]
        ]
        return self._rng.choice(contenders) if contenders and self._tried % _CONTEND_EVERY == 0 else None

    def _descend(self) -> Point | None:
        return self._descend_from(self._elite[0][1], same_algorithm=False)

    def _descend_from(self, best: Point, same_algorithm: bool) -> Point | None:
        algorithm = algorithm_of(best)
        if self._neighbours.get(algorithm, (None,))[0] is not best:
            changes = [(name, value) for name in best.free for value in best.nearby_values(name, reach=2)]
            self._neighbours[algorithm] = best, dict.fromkeys(changes)
        drawn = self._neighbours[algorithm][1]

        def neighbours() -> Iterator[Point]:
            order = sorted(drawn, key=lambda change: (self._fruitless[change[0]], self._rng.random()))
            for name, value in order:  # drawing is slow, so each point is drawn when it is first needed
                point = drawn[name, value] or self.points.draw(near({**best.changed_knobs, name: value}))
                drawn[name, value] = point
                if not same_algorithm or algorithm_of(point) == algorithm:
                    yield point

        self._score(neighbours())
        moves = [(name, point) for (name, _), point in drawn.items() if point and point.path in self._pool]
        names = {point.path: name for name, point in moves}
        scored = [point for _, point in moves if not same_algorithm or algorithm_of(point) == algorithm]
        chosen = self._take(
            self._ranked(scored, lambda point: _REPEAT_PENALTY * self._fruitless[names[point.path]])
        )
        if chosen:
            self._changed_knob[chosen.path] = names[chosen.path]
            self._fruitless[names[chosen.path]] += 1
        return chosen

    def _explore(self) -> Point | None:
        draws = (self.points.draw(scattered(0.7, self._rng)) for _ in range(4 * self._breadth))
        return self._take(self._ranked(self._score(draws)))

    def _score(self, points: Iterable[Point]) -> list[Point]:
        """Add the first new, valid `points` to the candidate pool with their features, and return them.

        At most `_breadth` points are added.
        """
        added: list[Point] = []
        for point in points:
            is_new = point.path not in self._pool and self.points.is_open(point)
            if is_new and (func := self.points.lower(point)):
                self._pool[point.path] = point, self._describe(func)
                added.append(point)
                if len(added) == self._breadth or (len(added) >= _LEAST_SCORED and self._is_late()):
                    break
        return added

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _ranked(self, points: list[Point], penalty: Callable[[Point], float] = lambda _: 0) -> list[Point]:
        """Sort candidate points by the cost model's score, best first. Without a model, the order
        is random.
        """
        scores = self._predict([self._pool[point.path][1] for point in points]) if points else None
        noisy = [
            (0 if scores is None else scores[index]) + self._rng.gauss(0, _SCORE_NOISE) - penalty(point)
            for index, point in enumerate(points)
        ]
        return [points[index] for index in sorted(range(len(points)), key=lambda index: -noisy[index])]

    def _take(self, ranked: list[Point]) -> Point | None:
        for point in ranked:
            if self._pool.pop(point.path, None) and self.points.is_open(point) and self.points.novel(point):
                return point
        return None
