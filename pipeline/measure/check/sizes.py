"""Checks a kernel with run-time sizes, by checking it as a static kernel at chosen sizes.

A quick check uses the typical sizes. A full check adds both ends of every variant's range. For each tile of
each schedule, it also adds a size that fills the tile exactly, and the sizes just below and above that.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from pipeline.base.errors import OperatorError
from pipeline.base.expr import Expr, loads, variables
from pipeline.language import Operator, at_sizes
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.reference.values import Array
from pipeline.measure.check.checker import Checker
from pipeline.measure.check.standards import Standard, standards
from pipeline.runtime import Device, NDArray
from pipeline.runtime.devices import CPU
from pipeline.schedule.rewrites import apply_rewrites
from pipeline.schedule.steps import (
    BindOnline,
    Split,
    SplitReduction,
    StageStep,
    Steps,
    Tile,
    TileOnline,
    Vectorize,
)
from pipeline.schedule.variants import Box, box_of, serving_steps, split_variants

Sizes = Mapping[str, int]

_VECTOR_LANES = 16  # a multiple of the lanes of most vectors
_SMALL_SIZE = 3  # the value of the other sizes while one is varied
_MOST_SCANNED = 1 << 12  # values of one size that are searched for a tile's edge
_MOST_KEPT = 4  # checkers for inexact schedules at the typical sizes
_MOST_EDGES = 4  # for each size in each schedule


class RangeChecker:
    """Checks an operator's kernels against the reference, at several values of any run-time sizes.

    `affordable` says at which sizes a kernel can be run.
    """

    def __init__(
        self, op: Operator, seed: int, device: Device = CPU, affordable: Callable[[Operator], bool] = bool
    ) -> None:
        self._op, self._seed, self._device, self._affordable = op, seed, device, affordable
        self.typical = {size.name: size.typical for size in op.sizes}
        self._checker = Checker(at_sizes(op), seed, device)
        self._inexact: dict[Standard, Checker] = {}
        self.is_large = bool(op.sizes) or self._checker.is_large  # whether a quick check leaves anything out

    def check(self, run: Callable[..., object], quick: bool = False, steps: Steps = ()) -> str | None:
        """Check a kernel, called as `run(*inputs, *outputs, sizes=...)`. Return an error message or None.

        Its schedule, `steps`, decides which errors are allowed (see `standards`), and by its tile sizes which
        run-time sizes are tested. `quick` tests only the typical ones.
        """
        others = [] if quick or not self._op.sizes else sizes_to_check(self._op, steps)
        for sizes in (self.typical, *(other for other in others if other != self.typical)):
            call = partial(run, sizes=sizes) if sizes else run
            place = (
                f"with {', '.join(f'{name} = {value}' for name, value in sizes.items())}, " if sizes else ""
            )
            for standard in self._standards(steps, sizes):
                checker = (
                    self._typical(standard) if sizes is self.typical else self._checker_at(standard, sizes)
                )
                if checker and (problem := checker.check(call, quick)):
                    return place + standard.label + problem
        return None

    def prepare(self, steps: Steps) -> None:
        """Compute the references that a quick check of this schedule needs, if they are not kept yet."""
        for standard in self._standards(steps, self.typical):
            self._typical(standard)

    def _standards(self, steps: Steps, sizes: Sizes) -> list[Standard]:
        return standards(self._op, serving_steps(steps, self._op, sizes))

    def _typical(self, standard: Standard) -> Checker:
        if standard.op is self._op and not standard.tolerances:
            return self._checker
        checker = self._inexact.pop(standard, None) or Checker(
            at_sizes(standard.op), self._seed, self._device, dict(standard.tolerances)
        )
        self._inexact = dict([*self._inexact.items(), (standard, checker)][-_MOST_KEPT:])
        return checker

    def _checker_at(self, standard: Standard, sizes: Sizes) -> Checker | None:
        if not self._affordable(at_sizes(self._op, sizes)):
            return None
        try:
            return Checker(at_sizes(standard.op, sizes), self._seed, self._device, dict(standard.tolerances))
        except OperatorError:
            if 0 in sizes.values():  # No gather from an empty tensor can succeed.
                return None
            raise

    def timing_arrays(self) -> list[Array]:
        return self._checker.timing_arrays()

    def timing_arrays_on_device(self) -> list[Array | NDArray]:
        return self._checker.timing_arrays_on_device()


def sizes_to_check(op: Operator, steps: Steps) -> list[Sizes]:
    main, variants = split_variants(steps)
    whole = {size.name: (size.low, size.high) for size in op.sizes}
    boxes = [({**whole, **box}, own) for each, own in variants if (box := box_of(each, op)) is not None]
    points: list[Sizes] = []
    for place, (box, own) in enumerate([*boxes, (whole, main)]):
        earlier = [other for other, _ in boxes[:place]]
        points += ({name: ends[end] for name, ends in box.items()} for end in (0, 1))
        small = {name: min(max(_SMALL_SIZE, low), high) for name, (low, high) in box.items()}
        for name, (low, high) in box.items():
            served = (
                x for x in range(low, high + 1) if not any(_holds(b, {**small, name: x}) for b in earlier)
            )
            if values := list(islice(served, _MOST_SCANNED)):
                edges = islice(_tile_edges(op, own, small, name, values), _MOST_EDGES)
                near = (x for edge in edges for x in edge if low <= x <= high)
                points += ({**small, name: value} for value in (values[0], *near))
    return list({tuple(point.items()): point for point in points}.values())


def _holds(box: Box, sizes: Sizes) -> bool:
    return all(low <= sizes[name] <= high for name, (low, high) in box.items())


def _tile_edges(
    op: Operator, steps: tuple[StageStep, ...], sizes: Sizes, name: str, values: list[int]
) -> Iterator[tuple[int, int, int]]:
    """Yield values of the run-time size `name` that test a tile's edge, such as (15, 16, 17) for 16.

    The middle value is one of `values`. The other run-time sizes are fixed as in `sizes`.
    """
    tile = {each: range(value, value + 1) for each, value in sizes.items()}
    evaluator = Evaluator({}, tile | {name: range(values[0], values[-1] + 1)}, bounded=False)
    found, served = set(), np.isin(np.arange(values[0], values[-1] + 1), values)
    for limit, length in sorted(_tiles(op, steps), key=lambda pair: -pair[1]):
        if name in variables(limit) and variables(limit) <= sizes.keys() and not loads(limit):
            extents = evaluator.unchecked(limit).ravel()
            for offset in np.flatnonzero(served & (extents > 0) & (extents % length == 0))[:1]:
                if (edge := values[0] + int(offset)) not in found:
                    found.add(edge)
                    yield edge - 1, edge, edge + int(np.count_nonzero(extents == extents[offset]))


def _tiles(op: Operator, steps: tuple[StageStep, ...]) -> Iterator[tuple[Expr, int]]:
    """Yield (run-time extent, tile size) for each split of an axis whose extent varies at run time."""
    op, _ = apply_rewrites(op, steps)
    axes = {(x.name, axis.name): axis.limit for x in op.stages for axis in x.axes + x.reduce_axes}
    loops = {key: (limit, 1) for key, limit in axes.items() if limit}  # with the step along the axis
    for step in steps:
        match step:
            case Split():
                cuts = [(step.loop, step.factors, step.into)]
            case Tile():
                count = len(step.loops)
                cuts = [(x, step.factors[n : n + 1], step.into[n::count]) for n, x in enumerate(step.loops)]
            case SplitReduction():
                cuts = [(step.loop, (step.factor,), (step.into, step.loop))]
            case TileOnline() | BindOnline():
                rows = (
                    (step.tiles, step.lanes) if isinstance(step, TileOnline) else (step.warps, step.warp_rows)
                )
                cuts = [(step.rows or "", rows, ("", "", ""))]
                if limit := op.stage(step.stage).reduce_axes[0].limit:
                    yield limit, step.block
            case Vectorize():
                cuts = [(step.loop, (_VECTOR_LANES,), (step.loop, step.loop))]
            case _:
                cuts = []
        for loop, factors, names in cuts:
            if found := loops.get((step.stage, loop)):
                limit, length = loops[step.stage, names[-1]] = found
                for factor, outer in zip(factors[::-1], names[-2::-1], strict=True):
                    length *= factor
                    loops[step.stage, outer] = limit, length
                    yield limit, length
