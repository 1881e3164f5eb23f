"""The per-store features that describe memory: bytes, cache lines and reuse.

All are derived from bounding boxes. The box of a loop covers the indices that one whole run of the loop
reaches, while the loops outside it stay at their first iteration:

    for i in range(4), k in range(8): ... A[i, 2 * k]    ->    the box of k is 1 x 15, and that of i is 4 x 15
"""

import math
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Index, variables
from pipeline.features.sites import Access, Site
from pipeline.lowering.ir import Buffer, For

ACCESS_TYPES = ("kRead", "kWrite", "kReadWrite")
REUSE_TYPES = ("kLoopMultipleRead", "kSerialMultipleReadWrite", "kNoReuse")
BUFFER_FEATURES = (
    *(f"acc_type.{name}" for name in ACCESS_TYPES),
    "bytes", "unique_bytes", "lines", "unique_lines",
    *(f"reuse_type.{name}" for name in REUSE_TYPES),
    "reuse_dis_iter", "reuse_dis_bytes", "reuse_ct",
    "bytes_d_reuse_ct", "unique_bytes_d_reuse_ct", "lines_d_reuse_ct", "unique_lines_d_reuse_ct",
    "stride",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Use:
    """The memory footprint of one store statement in one buffer, at each enclosing loop level.

    A level is a position in `levels(site)`, so level 0 is the innermost loop.
    """

    buffer: Buffer
    access_type: str
    strides: list[int]  # for each level, the least nonzero stride of the accesses, or else 0
    nbytes: list[int]  # for each level, the size of that loop's bounding box
    box: list[int]  # the bounding box of the outermost loop


class Footprints:
    """The memory footprints of a function's store statements, both singly and combined within each loop."""

    def __init__(self, sites: list[Site]) -> None:
        self._uses: dict[int, list[Use]] = {}
        self._boxes: dict[int, dict[str, list[int]]] = {}  # by loop and buffer: each site's bytes
        for site in sites:
            self._uses[id(site)] = uses = _uses(site)
            for level, loop in enumerate(levels(site)):
                boxes = self._boxes.setdefault(id(loop), {})
                for use in uses:
                    boxes.setdefault(use.buffer.name, []).append(use.nbytes[level])

    def bytes_by_level(self, site: Site) -> list[int]:
        return [sum(sizes) for sizes in zip(*(use.nbytes for use in self._uses[id(site)]), strict=True)]

    def buffer_features(self, site: Site, line_bytes: int) -> list[list[float]]:
        """Return a row of memory features for each buffer that the store statement accesses.

        The rows are sorted by most cache lines, then most bytes, then reads first, then smallest footprint.
        """
        loops = levels(site)
        ranked = []
        for use in self._uses[id(site)]:
            size = itemsize(use.buffer.dtype)
            total, unique = site.iterations * size, math.prod(use.box) * size
            lines = _lines(use, loops, line_bytes)
            amounts = total, unique, lines, max(1, unique / min(line_bytes, _contiguous_run(use) * size))
            reuse_type, iterations, distance, count = self._reuse(site, use, loops)
            features = [
                *(use.access_type == name for name in ACCESS_TYPES), *amounts,
                *(reuse_type == name for name in REUSE_TYPES), iterations, distance, count,
                *(amount / count if count else 2 * amount for amount in amounts),
                use.strides[0] if loops else 0,
            ]  # fmt: skip
            ranked.append(((-lines, -total, use.access_type != "kRead", unique), features))
        return [features for _, features in sorted(ranked, key=lambda item: item[0])]

    def _reuse(self, site: Site, use: Use, loops: list[For]) -> tuple[str, float, float, int]:
        """Describe how the store statement reuses one buffer's data, at the innermost loop with any reuse.

        Return the kind of reuse, the reuse distance in iterations and in bytes, and the number of reuses.
        """
        iterations = 1
        for level, loop in enumerate(loops):
            if not use.strides[level]:
                elements = sum(itemsize(other.buffer.dtype) for other in self._uses[id(site)])
                distance = self._touched(loops[level - 1]) if level else elements
                return "kLoopMultipleRead", iterations, distance, loop.extent
            iterations *= loop.extent
            if len(boxes := self._boxes[id(loop)][use.buffer.name]) > 1:
                elements = min(boxes) // itemsize(use.buffer.dtype)
                distances = elements / loop.extent, self._touched(loop) / loop.extent
                return "kSerialMultipleReadWrite", *distances, len(boxes) - 1
        return "kNoReuse", 0, 0, 0

    def _touched(self, loop: For) -> int:
        return sum(map(max, self._boxes[id(loop)].values()))


def levels(site: Site) -> list[For]:
    """Return the loops around the store, innermost first, leaving out those of extent 1."""
    return [loop for loop in reversed(site.loops) if loop.extent > 1]


def _lines(use: Use, loops: list[For], line_bytes: int) -> float:
    for level, stride in enumerate(use.strides):
        if stride:
            moves = math.prod(loop.extent for loop in loops[level:])
            return max(1, moves * min(1, stride * itemsize(use.buffer.dtype) / line_bytes))
    return 1


def _contiguous_run(use: Use) -> int:
    run = 1
    for width, extent in zip(use.box[::-1], use.buffer.shape[::-1], strict=True):
        run *= width
        if width < extent:
            break
    return run


def _uses(site: Site) -> list[Use]:
    groups: dict[str, list[Access]] = {}
    for access in site.accesses:
        groups.setdefault(access.buffer.name, []).append(access)
    uses = []
    for name, accesses in groups.items():
        kind = "kRead"
        if name == site.store.buffer:
            kind = "kReadWrite" if len(accesses) > 1 else "kWrite"
        uses.append(_use(site, kind, list({access.indices: access for access in accesses}.values())))
    return uses


def _use(site: Site, access_type: str, accesses: list[Access]) -> Use:
    """Compute the strides and the bounding box of one buffer's accesses, at each loop around the store."""
    buffer = accesses[0].buffer
    dimensions = list(zip(*(access.indices for access in accesses), strict=True))
    indexed_by: dict[str, list[int]] = {}
    for dimension, indices in enumerate(dimensions):
        for name in set().union(*map(variables, indices)):
            indexed_by.setdefault(name, []).append(dimension)
    ranges: dict[affine.Term, affine.Interval] = {loop.var: (0, 0) for loop in site.loops}
    box = [_spread(indices) for indices in dimensions]
    strides, nbytes = [], []
    for loop in levels(site):
        ranges[loop.var] = 0, loop.extent - 1
        for dimension in indexed_by.get(loop.var, ()):
            box[dimension] = _width(dimensions[dimension], ranges, buffer.shape[dimension])
        strides.append(min([a.strides[loop.var] for a in accesses if loop.var in a.strides], default=0))
        nbytes.append(math.prod(box) * itemsize(buffer.dtype))
    return Use(buffer, access_type, strides, nbytes, box)


def _spread(indices: tuple[Index, ...]) -> int:
    return max(index.offset for index in indices) - min(index.offset for index in indices) + 1


def _width(indices: tuple[Index, ...], ranges: affine.Ranges, extent: int) -> int:
    """Return how many positions of one dimension the indices span while their variables vary over `ranges`.

    The bounds of non-affine indices may be loose, so their span is capped at the dimension's `extent`.
    """
    lows, highs = zip(*[affine.bounds(index, ranges) for index in indices], strict=True)
    width: int = max(highs) - min(lows) + 1
    if width > extent and any(not isinstance(term, str) for index in indices for term, _ in index.terms):
        return extent
    return width
