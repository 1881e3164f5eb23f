"""Turn a choice of tile sizes and a loop order into steps, leaving out the loops that would run once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.base.integers import ceil_div
from pipeline.lowering.nest.domain import split_extents
from pipeline.schedule.steps import Fuse, Parallel, Reorder, Split
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.view import Dim, View

# In simple vector instructions: below the first a second thread cannot pay for its hand-off, above the
# second it always does.
_THREADED_WORK = (2_000, 100_000)


def block_sizes(extent: int) -> list[int]:
    """Sizes that cut an extent into nearly equal blocks, about two for each doubling."""
    counts = {count << shift for count in (2, 3) for shift in range(extent.bit_length())} | {1, extent}
    counts |= {count for count in range(2, 17) if extent % count == 0}
    small = {size for size in (2, 4, 8, 16) if size < extent}
    return sorted(small | {ceil_div(extent, count) for count in counts})


def leading_blocks(extents: Mapping[str, int]) -> dict[int, dict[str, int]]:
    """The ways to cut a box into runs that are dense in row-major order, by their volume."""
    names, ways = list(extents), {1: dict.fromkeys(extents, 1)}
    for place, name in reversed(list(enumerate(names))):
        for size in block_sizes(extents[name]):
            blocks = {**extents, **dict.fromkeys(names[:place], 1), name: size}
            ways[math.prod(blocks.values())] = blocks
    return ways


def choose_threads(draft: Draft, name: str, work: float) -> int:
    """All of the target's threads, or one where the stage is too small or runs inside another's task."""
    if draft.target.threads == 1 or name in draft.boxes or work < _THREADED_WORK[0]:
        return 1
    likely = work > math.sqrt(math.prod(_THREADED_WORK))
    threaded = work > _THREADED_WORK[1] or draft.choose(f"{name}.parallel", [False, True], likely)
    return draft.target.threads if threaded else 1


def fuse_tasks(draft: Draft, stage: str, loops: Sequence[str], into: str, parallel: bool) -> list[str]:
    """Make the loops one parallel loop, and give the loops that then stand in their place."""
    if not parallel or not loops:
        return list(loops)
    if len(loops) > 1:
        draft.add(Fuse(stage, tuple(loops), into))
    loop = into if len(loops) > 1 else loops[0]
    draft.add(Parallel(stage, loop))
    return [loop]


class LoopOrder:
    """One stage's loops. Each dim is cut into levels, numbered from the outermost."""

    def __init__(self, draft: Draft, name: str, view: View | None = None) -> None:
        self.draft, self.name, self.view = draft, name, view or draft.view(name)
        self.dims = [
            replace(dim, extent=extent) for dim, extent in zip(self.view.dims, self._extents(), strict=True)
        ]
        self.spatial = [dim for dim in self.dims if dim.extent > 1 and not dim.reduces]
        self.reducing = [dim for dim in self.dims if dim.extent > 1 and dim.reduces]
        self._dot = "." * any(dim.name[-1].isdigit() or dim.name == "task" for dim in self.dims)
        self._loops: dict[tuple[str, int], str] = {}
        draft.add(*self.view.splits)
        draft.scheduled.add(name)

    def _extents(self) -> list[int]:
        extents = {dim.name: dim.extent for dim in self.view.dims} | dict(self.draft.boxes.get(self.name, {}))
        for split in self.view.splits:
            if split.loop in extents:
                extents |= zip(split.into, split_extents(extents[split.loop], split.factors), strict=True)
        return [extents[dim.name] for dim in self.view.dims]

    def work(self, lanes: int) -> float:
        return math.prod(dim.extent for dim in self.dims) * (self.view.cost + len(self.view.reads)) / lanes

    def cut(self, dim: Dim, *factors: int) -> None:
        extents = split_extents(dim.extent, factors)
        levels = [level for level, extent in enumerate(extents) if extent > 1]
        names = [f"{dim.name}{self._dot}{level}" for level in levels] if len(levels) > 1 else [dim.name]
        if len(levels) > 1:
            self.draft.add(
                Split(self.name, dim.name, tuple(extents[level] for level in levels[1:]), tuple(names))
            )
        self._loops |= {(dim.name, level): name for level, name in zip(levels, names, strict=True)}

    def loops(self, dims: Iterable[Dim], level: int) -> list[str]:
        return [self._loops[dim.name, level] for dim in dims if (dim.name, level) in self._loops]

    def arrange(self, tasks: Sequence[str], inner: Sequence[str], parallel: bool) -> list[str]:
        """Order the loops, and give the outer ones as they are once the tasks are fused."""
        order = (*(dim.name for dim in self.dims if dim.extent == 1), *tasks, *inner)
        present = [name for dim in self.dims for name in self._levels(dim)]
        if list(order) != present:
            self.draft.add(Reorder(self.name, order))
        return fuse_tasks(self.draft, self.name, tasks, f"task{self._dot}", parallel)

    def _levels(self, dim: Dim) -> list[str]:
        return [loop for (name, _), loop in self._loops.items() if name == dim.name] or [dim.name]
