"""Split axes until no reshape needs a division, and every reshape is at most a permutation.

    Y[i, n] = sum(C[i, k // 64, k % 64] * W[k, n] for k in range(768))
        ->    Y[i, n] = sum(C[i, h, d] * W[h * 64 + d, n] for h in range(12) for d in range(64))

An axis that indexes a stage's dimension is split along with that dimension, so a split spreads to all the
stages that share the axis. `merge_axes` later undoes, within each kernel, the splits that are not needed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from pipeline.base.expr import Expr
from pipeline.graph.dims import Dim, Shape, at_most, exact_quotient, product
from pipeline.graph.passes.indices import divide, divisions_in, is_index, linear, position_of
from pipeline.graph.passes.program import Classes, Place, Program, Tensor, reindexed, split

_MOST_AXES = 12  # of one stage


def split_symbolic_axes(program: Program) -> Program:
    """Split only the axes whose inner part has a run-time extent.

    This runs before views are inlined, because the accesses of an inlined reshape might not be provably in
    bounds.
    """
    return split_axes(program, lambda inner: not isinstance(inner, int))


def split_axes(program: Program, wanted: Callable[[Dim], bool] = lambda inner: True) -> Program:
    while parts := _next_splits(program, wanted):
        changes = {name: split(program.tensors[name], each) for name, each in parts.items()}
        program = program.with_tensors(reindexed(program.tensors, changes))
    return program


def _next_splits(program: Program, wanted: Callable[[Dim], bool]) -> dict[str, dict[int, tuple[Dim, Dim]]]:
    stages = {name: tensor for name, tensor in program.tensors.items() if tensor.body}
    classes = Classes()
    wishes: list[tuple[Place, Dim]] = []  # an axis, and the extent of the inner part to split from it
    accesses: list[tuple[Place, Expr, Shape]] = []  # the indices that are not simply an axis of the reader
    for name, tensor in stages.items():
        wishes += (((name, position), period) for position, period in _periods(tensor))
        for load in (load for load in tensor.loads if load.tensor in stages):
            for dim, (index, extent) in enumerate(zip(load.indices, stages[load.tensor].shape, strict=True)):
                if (position := position_of(index)) is not None and tensor.extents[position] == extent:
                    classes.join((name, position), (load.tensor, dim))
                else:
                    accesses.append(((load.tensor, dim), index, tensor.extents))
                    wishes += (((load.tensor, dim), x) for x in _inner_extents(index, extent, tensor.extents))
    members: dict[Place, list[Place]] = defaultdict(list)
    for name, tensor in stages.items():
        for position in range(len(tensor.extents)):
            members[classes.find((name, position))].append((name, position))
    others: dict[Place, list[tuple[Expr, Shape]]] = defaultdict(list)
    for place, index, extents in accesses:
        others[classes.find(place)].append((index, extents))

    parts: dict[str, dict[int, tuple[Dim, Dim]]] = {}
    for (name, position), inner in dict.fromkeys((classes.find(at), x) for at, x in wishes if wanted(x)):
        outer = exact_quotient(stages[name].extents[position], inner)
        if outer is None or 1 in (outer, inner) or not at_most(1, inner) or position in parts.get(name, ()):
            continue
        places = members[name, position]
        room = all(len(stages[x].extents) + len(parts.get(x, ())) < _MOST_AXES for x, _ in places)
        if room and all(_divides_cleanly(index, inner, extents) for index, extents in others[name, position]):
            for member, place_in_member in places:
                parts.setdefault(member, {})[place_in_member] = outer, inner
    return parts


def _periods(tensor: Tensor) -> Iterator[tuple[int, Dim]]:
    """Yield (axis, period) for each axis that an index divides: `X[k // 64]` gives `k` the period 64."""
    assert tensor.body
    for division in divisions_in(tensor.body):
        divisor = linear(division.b, tensor.extents)
        for term, weight in linear(division.a, tensor.extents).terms.items():
            position, period = position_of(term), exact_quotient(divisor.offset, weight)
            if position is not None and period is not None and not divisor.terms:
                yield position, period


def _inner_extents(index: Expr, extent: Dim, extents: Shape) -> list[Dim]:
    """Return `[64]` for an index such as `h * 64 + d` that covers a whole dimension of `extent`, or `[]`.

    The number is the extent of the axis with stride 1, at which that dimension can be split.
    """
    if not is_index(index) or (form := linear(index, extents)).offset != 0:
        return []
    weights = {at: weight for term, weight in form.terms.items() if (at := position_of(term)) is not None}
    if len(weights) != len(form.terms) or product(extents[position] for position in weights) != extent:
        return []
    return [extents[position] for position, weight in weights.items() if weight == 1]


def _divides_cleanly(index: Expr, divisor: Dim, extents: Shape) -> bool:
    if not is_index(index):
        return False
    form = linear(index, extents)
    return all(part.terms.keys() <= form.terms.keys() for part in divide(form, divisor, extents))
