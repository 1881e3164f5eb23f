"""Within one kernel, merge adjacent axes that every stage uses together.

    Y[b, s, n] = sum(X[b, s, k] * W[k, n] ...)    ->    Y[i, n] = sum(X[i, k] * W[k, n] ...)

Tiles then run across the old boundary, and layers that differ only in such shapes become one workload.
"""

from collections.abc import Iterator, Mapping

from pipeline.base.expr import Expr, Load, operands
from pipeline.graph.dims import at_most
from pipeline.graph.passes.indices import (
    arithmetic,
    axes_in,
    axis,
    divisions_in,
    is_index,
    linear,
    position_of,
)
from pipeline.graph.passes.program import Classes, Place, Tensor, regroup, reindexed


def merge_axes(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Merge adjacent axes that every access uses together, to give fewer and longer loops.

    `tensors` holds a kernel's inputs, which have no body, and its stages. In this module, a `Place` stands
    for a seam: the boundary between that axis and the next. Merging two axes removes their seam.
    """
    classes, blocked = Classes(), set[Place]()
    for name, tensor in tensors.items():
        blocked.add((name, len(tensor.shape) - 1))
        blocked |= {(name, x - 1) for x, extent in enumerate(tensor.extents) if not at_most(1, extent)}
        if tensor.body:
            for place, other in _constraints(tensor.body, name, tensors):
                blocked.add(place) if other is None else classes.join(place, other)
    blocked = set(map(classes.find, blocked))
    changes = {}
    for name, tensor in tensors.items():
        groups: list[list[int]] = []
        for position in range(len(tensor.extents)):
            if position and classes.find((name, position - 1)) not in blocked:
                groups[-1].append(position)
            else:
                groups.append([position])
        if len(groups) < len(tensor.extents):
            changes[name] = regroup(tensor, groups)
    return reindexed(tensors, changes)


def _constraints(
    expr: Expr, name: str, tensors: Mapping[str, Tensor]
) -> Iterator[tuple[Place, Place | None]]:
    """Yield the constraints that the expression puts on merging adjacent axes.

    A pair of seams (boundaries between adjacent axes) must be removed together or not at all. A seam that is
    paired with None must remain.
    """
    extents = tensors[name].extents
    if is_index(expr):
        terms = linear(expr, extents).terms
        hidden = {position for term in terms if position_of(term) is None for position in axes_in(term)}
        for seam in range(len(extents) - 1):
            outer, inner = terms.get(axis(seam), 0), terms.get(axis(seam + 1), 0)
            if outer != inner * extents[seam + 1] or hidden & {seam, seam + 1}:
                yield (name, seam), None
    elif isinstance(expr, Load):
        source = tensors[expr.tensor]
        dims = list(zip(expr.indices, source.shape, strict=True))
        own = [at if (at := position_of(i)) is not None and extents[at] == n else None for i, n in dims]
        for dim, position in enumerate(own):
            if position is None:
                yield from _constraints(expr.indices[dim], name, tensors)
            elif dim == 0 or own[dim - 1] != position - 1:
                yield (name, position - 1), None
            if position is not None and own[dim + 1 : dim + 2] == [position + 1]:
                yield (name, position), (expr.tensor, dim)
                continue
            if position is not None:
                yield (name, position), None
            if source.body or not _rejoins(expr, dim, source, tensors[name]):
                yield (expr.tensor, dim), None
    else:
        for operand in operands(expr):
            yield from _constraints(operand, name, tensors)


def _rejoins(load: Load, dim: int, source: Tensor, reader: Tensor) -> bool:
    """Return whether merging two dimensions of an input removes divisions, as from `X[i // 7, i % 7]`."""
    pair = load.indices[dim : dim + 2]
    if len(pair) < 2 or not all(map(is_index, pair)):
        return False
    merged = arithmetic("add", arithmetic("mul", pair[0], source.shape[dim + 1]), pair[1])
    return len(divisions_in(linear(merged, reader.extents).expr())) < len(divisions_in(merged))
