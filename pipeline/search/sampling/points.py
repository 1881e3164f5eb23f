"""Draws points (sets of knob values) from a schedule space, and tracks which were tried or refused.

A space asks for its knobs one after another, so its points are the leaves of a decision tree. A leaf is
*closed* once it has been tried or refused, and a branch is closed once all its children are. This gives exact
sampling without replacement, grid search and detection of an exhausted space, without listing the space.
"""

import hashlib
import re
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from pipeline.base.errors import ConfigError, ScheduleError
from pipeline.base.target import Target
from pipeline.database.names import Names
from pipeline.language.operator import Operator
from pipeline.language.sizes import at_typical_sizes
from pipeline.lowering import lower
from pipeline.lowering.ir import PrimFunc
from pipeline.schedule import format_step
from pipeline.schedule.steps import Steps
from pipeline.search.sampling.policies import Knob, Policy, near
from pipeline.search.space.interface import Refused, Space, V, Value

Path = tuple[int, ...]

REPEATED = "repeated"
KNOWN = "already in the database"
SAME_CODE = "the same code as another point"
COMPILER_CRASH = "the compiler crashed"

# A scan gives up after this much work without a result, which takes a few seconds. Drawing a point counts as
# one unit of work, and lowering it as `_LOWERING_EFFORT` units.
_SCAN_EFFORT, _LOWERING_EFFORT = 30_000, 20
_NUMBER = re.compile(r"\b\d[\d,.]*\b")
_reported_crashes: set[tuple[str, int | None]] = set()  # the file and line that raised


@dataclass(frozen=True, slots=True)
class Point:
    """One point of a schedule space: a value for each knob, and the resulting steps or why there are none.

    `path` holds the position of each value among the choices of the corresponding knob in `asked`.
    """

    asked: tuple[Knob, ...]
    path: Path
    steps: Steps
    refusal: str | None = None

    def answers(self) -> Iterator[tuple[Knob, int]]:
        return zip(self.asked, self.path, strict=True)

    @property
    def knobs(self) -> dict[str, Value]:
        return {knob.name: knob.choices[position] for knob, position in self.answers()}

    @property
    def changed_knobs(self) -> dict[str, Value]:
        """The values of the knobs that differ from their defaults.

        When a point is redrawn from only these values, the other knobs follow any change in their defaults.
        """
        return {knob.name: knob.choices[at] for knob, at in self.answers() if at != knob.default}

    @property
    def free(self) -> list[str]:
        """The names of the knobs that have more than one choice."""
        return [knob.name for knob in self.asked if len(knob.choices) > 1]

    def nearby_values(self, name: str, reach: int) -> list[Value]:
        """Return other values of the knob `name`. A number is at most `reach` positions from this point's."""
        knob, here = next(answer for answer in self.answers() if answer[0].name == name)
        others = sorted(range(len(knob.choices)), key=lambda position: abs(position - here))[1:]
        return [knob.choices[at] for at in others if abs(at - here) <= reach or not knob.ordered][: 4 * reach]


class Points:
    """Draws points (sets of knob values) from one space, and remembers which were tried or refused."""

    def __init__(self, space: Space, op: Operator, target: Target) -> None:
        self.space, self.op, self.target = space, op, target
        self._typical = at_typical_sizes(op)
        self.refused: Counter[str] = Counter()
        self.is_known: Callable[[Steps], bool] = lambda steps: False
        self._closed: defaultdict[Path, set[int]] = defaultdict(set)  # each branch's closed children
        self._exhausted = False
        self._codes: set[bytes] = set()
        self._names = Names(op)
        self._tried: set[str] = set()  # fingerprints of steps, which ignore the names of loops
        self._messages: dict[str, str] = {}

    def draw(self, policy: Policy) -> Point:
        asked: list[Knob] = []
        path: list[int] = []

        def choose(name: str, choices: Sequence[V], default: V | None = None) -> V:
            if not choices:
                raise Refused(f"the knob '{name}' has no values")
            knob = Knob(name, tuple(choices), 0)
            if default is not None:
                knob = Knob(name, knob.choices, knob.nearest(default))
            asked.append(knob)
            path.append(policy(knob))
            return cast(V, knob.choices[path[-1]])

        try:
            steps, refusal = self.space.derive(choose), None
        except Refused as error:
            steps, refusal = (), str(error)
        except ScheduleError as error:
            steps, refusal = (), self._representative(str(error))
        return Point(tuple(asked), tuple(path), steps, refusal)

    def neighbours(self, point: Point, name: str, reach: int) -> list[Point]:
        """Return the points that differ from `point` only in the knob `name`, by its `nearby_values`."""
        return [self.draw(near({**point.changed_knobs, name: x})) for x in point.nearby_values(name, reach)]

    def is_open(self, point: Point) -> bool:
        if not point.path:
            return not self._exhausted
        return point.path[-1] not in self._closed.get(point.path[:-1], ())

    def lower(self, point: Point) -> PrimFunc | None:
        """Lower the point's schedule to a loop nest, with any run-time sizes at their typical values.

        If the point is invalid or was tried before, count the reason and return None.
        """
        if not self.is_open(point):
            self.refused[point.refusal or REPEATED] += 1
            return None
        reason = point.refusal or (KNOWN if self.is_known(point.steps) else None)
        if reason is None:
            try:
                return lower(self._typical, point.steps, self.target)
            except ScheduleError as error:
                reason = self._representative(str(error))
            except Exception as error:  # a bug that one candidate triggers should not end a long search
                _report_crash(error, self.op, point.steps)
                reason = self._representative(f"{COMPILER_CRASH} ({type(error).__name__}: {error})")
        self._refuse(point, reason)
        return None

    def suits_all_sizes(self, point: Point) -> bool:
        """Return whether the point's schedule is legal over the whole range of the run-time sizes.

        If not, the point is marked as refused.
        """
        try:
            if self.op.sizes:
                lower(self.op, point.steps, self.target)
        except ScheduleError as error:
            self._refuse(point, self._representative(str(error)))
            return False
        return True

    def novel(self, point: Point) -> PrimFunc | None:
        """Lower the point to a loop nest. Return None if it is invalid or a tried point had the same code."""
        func = self.lower(point)
        if func and (_digest(func) in self._codes or self._names.fingerprint(point.steps) in self._tried):
            self._refuse(point, SAME_CODE)
            return None
        return func

    def claim(self, point: Point) -> PrimFunc | None:
        """Mark the point as tried and return its loop nest, or return None if it is invalid or a repeat."""
        if not (func := self.novel(point)) or not self.suits_all_sizes(point):
            return None
        self._close(point)
        self.remember(func)
        self._tried.add(self._names.fingerprint(point.steps))
        return func

    def remember(self, func: PrimFunc) -> None:
        self._codes.add(_digest(func))

    def scan(self, pick: Callable[[list[int]], int]) -> Point | None:
        """Find a valid, untried point by walking the decision tree of knobs, or return None.

        For each knob, `pick` selects one of the positions in its choices that still lead to untried points.
        """
        effort = 0
        while not self._exhausted and effort < _SCAN_EFFORT:
            known = self.refused[KNOWN]
            point = self.draw(self._among_open(pick))
            if self.novel(point) and self.suits_all_sizes(point):
                return point
            if self.refused[KNOWN] == known:  # the database is finite, so skipping its points is not counted
                effort += 1 if point.refusal else _LOWERING_EFFORT
        return None

    def empty_error(self) -> ConfigError:
        commonest = self.refused.most_common(3)
        reasons = "; ".join(f"{why.rstrip('.')} ({count:,} of them)" for why, count in commonest)
        source = getattr(self.space, "source", "space")
        return ConfigError(
            f"{source}: no valid point for {self.op.name} on {self.target}. The most common reasons:"
            f" {reasons}. Fix the space, or use space=auto."
        )

    def _among_open(self, pick: Callable[[list[int]], int]) -> Policy:
        path: list[int] = []

        def policy(knob: Knob) -> int:
            closed = self._closed.get(tuple(path), ())
            path.append(pick([position for position in range(len(knob.choices)) if position not in closed]))
            return path[-1]

        return policy

    def _refuse(self, point: Point, reason: str) -> None:
        self.refused[reason] += 1
        self._close(point)

    def _close(self, point: Point) -> None:
        for depth in reversed(range(len(point.path))):
            closed = self._closed[point.path[:depth]]
            closed.add(point.path[depth])
            if len(closed) < len(point.asked[depth].choices):
                return
        self._exhausted = True

    def _representative(self, message: str) -> str:
        """Return the first error message seen that equals `message` apart from its numbers.

        Refusals are counted by message, so this groups those with the same cause.
        """
        return self._messages.setdefault(_NUMBER.sub("", message), message)


def _report_crash(error: Exception, op: Operator, steps: Steps) -> None:
    """Warn that the compiler crashed on a candidate schedule, once for each source line that raises.

    The test suite turns this warning into an error.
    """
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if (frame.filename, frame.lineno) not in _reported_crashes:
        schedule = "".join(f"  - {format_step(step)}\n" for step in steps)
        warnings.warn(
            f"The compiler crashed on a candidate for {op.name}. This is a bug in Tilewright. The search "
            f"skips such candidates.\nsteps:\n{schedule}{''.join(traceback.format_exception(error))}",
            RuntimeWarning,
            stacklevel=2,
        )
        _reported_crashes.add((frame.filename, frame.lineno))


def _digest(func: PrimFunc) -> bytes:
    return hashlib.blake2b(repr((func.setup, func.body)).encode(), digest_size=16).digest()
