"""Turn a choice of tile sizes and a loop order into steps, leaving out the loops that would run once.

A rule cuts each dim into levels, and then asks for loops by dim and level, whether or not they exist:

    cut(i, 1, 6) with i in range(48)    ->    level 0 is `i0` (8), level 1 has no loop, level 2 is `i2` (6)
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.base.integers import ceil_div
from pipeline.lowering.nest.loops import split_extents
from pipeline.schedule.steps import Fuse, Parallel, Reorder, Split
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.view import Dim, View

# A stage's work, in simple vector instructions. Below the first amount, threads cost more to start than they
# save. Above the second they always pay. In between, using threads is a knob.
_LEAST_THREADED_WORK, _ALWAYS_THREADED_WORK = 2_000, 100_000
_USUAL_ROWS = 192


def block_sizes(extent: int) -> list[int]:
    """Return candidate tile sizes that divide `extent` nearly evenly, about two for each power of two."""
    counts = {count << shift for count in (2, 3) for shift in range(extent.bit_length())} | {1, extent}
    counts |= {count for count in range(2, 17) if extent % count == 0}
    small = {size for size in (2, 4, 8, 16) if size < extent}
    return sorted(small | {ceil_div(extent, count) for count in counts})


def leading_blocks(extents: Mapping[str, int]) -> dict[int, dict[str, int]]:
    """List the tile shapes that are contiguous in a row-major array, keyed by their element count.

    For the extents `{i: 8, j: 4}`, they include `{i: 1, j: 2}` and `{i: 2, j: 4}`, but not `{i: 2, j: 2}`.
    """
    names, ways = list(extents), {1: dict.fromkeys(extents, 1)}
    for place, name in reversed(list(enumerate(names))):
        for size in block_sizes(extents[name]):
            blocks = {**extents, **dict.fromkeys(names[:place], 1), name: size}
            ways[math.prod(blocks.values())] = blocks
    return ways


def choose_threads(draft: Draft, name: str, work: float) -> int:
    """Return how many threads the stage `name` should use, given its `work` in vector instructions.

    That is the target's thread count, or 1 if the stage is small or is computed inside another stage's loop.
    """
    if draft.target.threads == 1 or name in draft.boxes or work < _LEAST_THREADED_WORK:
        return 1
    likely = work > math.sqrt(_LEAST_THREADED_WORK * _ALWAYS_THREADED_WORK)
    threaded = work > _ALWAYS_THREADED_WORK or draft.choose(f"{name}.parallel", [False, True], likely)
    return draft.target.threads if threaded else 1


def fuse_tasks(draft: Draft, stage: str, loops: Sequence[str], into: str, parallel: bool) -> list[str]:
    """If `parallel`, fuse `loops` into one parallel loop named `into`. Return the resulting loops."""
    if not parallel or not loops:
        return list(loops)
    if len(loops) > 1:
        draft.add(Fuse(stage, tuple(loops), into))
    loop = into if len(loops) > 1 else loops[0]
    draft.add(Parallel(stage, loop))
    return [loop]


class LoopOrder:
    """A helper that splits and reorders one stage's loops, and adds the steps for that to the draft.

    Each original loop (a `Dim`) is split into tiling levels. Level 0 is the outermost.
    """

    def __init__(self, draft: Draft, name: str, view: View | None = None) -> None:
        self.draft, self.name, self.view = draft, name, view or draft.view(name)
        self.dims = [
            replace(dim, extent=extent) for dim, extent in zip(self.view.dims, self._extents(), strict=True)
        ]
        self.spatial = [dim for dim in self.dims if dim.extent > 1 and not dim.reduces]
        self.reducing = [dim for dim in self.dims if dim.extent > 1 and dim.reduces]
        if any(read.narrow for read in self.view.reads):
            # The weights are packed in any order, so the other operand's order is followed.
            others = [read.strides for read in self.view.reads if not read.narrow]
            self.reducing.sort(key=lambda dim: -max((abs(x.get(dim.name) or 0) for x in others), default=0))
        elif (
            len(self.view.reads) == 1
        ):  # The terms are visited in the order of memory, however they are written.
            strides = self.view.reads[0].strides
            if all(strides.get(dim.name) for dim in self.reducing):
                self.reducing.sort(key=lambda dim: -abs(strides[dim.name] or 0))
        # A dot keeps generated loop names, such as `i1` and `task`, apart from axes that have such names.
        may_clash = any(dim.name[-1].isdigit() or dim.name == "task" for dim in self.dims)
        self._separator = "." if may_clash else ""
        self._loops: dict[tuple[str, int], str] = {}
        draft.add(*self.view.splits)
        draft.scheduled.add(name)

    def _extents(self) -> list[int]:
        """Return each loop's extent. For a stage that is fused by rows, it is the extent in one tile."""
        extents = {dim.name: dim.extent for dim in self.view.dims} | dict(self.draft.boxes.get(self.name, {}))
        for split in self.view.splits:
            if split.loop in extents:
                extents |= zip(split.into, split_extents(extents[split.loop], split.factors), strict=True)
        return [extents[dim.name] for dim in self.view.dims]

    def usual_extent(self, dim: Dim) -> int:
        """Return the loop extent to choose tile sizes for: the static one, or a typical run-time one.

        Blocks that suit a few hundred rows also suit many more, but blocks that suit the bound would leave a
        small call with a single task.
        """
        axis = next((axis for axis in self.view.stage.axes if axis.name == dim.name), None)
        if not axis or not axis.limit:
            return dim.extent
        inner = self.spatial[self.spatial.index(dim) + 1 : -1] if dim in self.spatial else []
        usual = _USUAL_ROWS // math.prod(map(self.usual_extent, inner))
        return min(dim.extent, max(usual, self.draft.least_extent(axis)))

    def work(self, lanes: int) -> float:
        """Estimate the vector instructions of the whole stage, loads included."""
        return math.prod(dim.extent for dim in self.dims) * (self.view.cost + len(self.view.reads)) / lanes

    def cut(self, dim: Dim, *factors: int) -> None:
        """Split the loop `dim` into tiling levels. `factors` are the extents of level 1, 2 and so on."""
        extents = split_extents(dim.extent, factors)
        levels = [level for level, extent in enumerate(extents) if extent > 1]
        names = [f"{dim.name}{self._separator}{level}" for level in levels] if len(levels) > 1 else [dim.name]
        if len(levels) > 1:
            self.draft.add(
                Split(self.name, dim.name, tuple(extents[level] for level in levels[1:]), tuple(names))
            )
        self._loops |= {(dim.name, level): name for level, name in zip(levels, names, strict=True)}

    def loops(self, dims: Iterable[Dim], level: int) -> list[str]:
        """Return the names of the loops at one tiling level of `dims`. Loops of extent 1 are omitted."""
        return [self._loops[dim.name, level] for dim in dims if (dim.name, level) in self._loops]

    def arrange(self, tasks: Sequence[str], inner: Sequence[str], parallel: bool) -> list[str]:
        """Reorder the stage's loops to `tasks` (outermost) and then `inner`. Return the outer loops.

        If `parallel`, the `tasks` loops are fused into one parallel loop.
        """
        order = (*(dim.name for dim in self.dims if dim.extent == 1), *tasks, *inner)
        present = [name for dim in self.dims for name in self._levels(dim)]
        if list(order) != present:
            self.draft.add(Reorder(self.name, order))
        return fuse_tasks(self.draft, self.name, tasks, f"task{self._separator}", parallel)

    def _levels(self, dim: Dim) -> list[str]:
        return [loop for (name, _), loop in self._loops.items() if name == dim.name] or [dim.name]
