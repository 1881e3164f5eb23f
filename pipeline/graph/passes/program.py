"""The IR of the graph passes: the stages of all nodes in one list, with no kernel boundaries.

A tensor's axes are numbered (see `indices.axis`) and its extents are symbolic, so two tensors that compute
the same thing are equal. The boundaries are drawn again at the end, by `grouping`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Checked, Const, Expr, Load, loads, map_operands
from pipeline.graph.dims import Dim, Shape, bounds, product
from pipeline.graph.graph import Array, Graph, Node, Value
from pipeline.graph.passes.indices import arithmetic, axis
from pipeline.graph.passes.simplify import at_point, simplify


@dataclass(frozen=True)
class Tensor:
    """A tensor in the graph passes' IR: a stage that `body` computes, or a source if there is no body.

    A source is an input, a constant, or the result of a node that the passes leave alone. A body has the
    tensor's own type. A stage with a `value` is a sink, which must be stored in that graph value. Sources and
    sinks may be reshaped, but their elements keep their order.
    """

    shape: Shape
    dtype: str
    body: Expr | None = None
    reduce_shape: Shape = ()
    combiner: str | None = None
    value: Value | None = None
    origins: frozenset[int] = field(default=frozenset(), compare=False)  # positions in the original graph

    @property
    def extents(self) -> Shape:
        return self.shape + self.reduce_shape

    @property
    def point(self) -> tuple[Expr, ...]:
        return tuple(map(axis, range(len(self.shape))))

    @property
    def is_constant(self) -> bool:
        return self.value is not None and self.value.data is not None

    @property
    def bound_shape(self) -> tuple[int, ...]:
        return tuple(bounds(dim)[1] for dim in self.shape)

    @property
    def data(self) -> Array:
        assert self.value and self.value.data is not None
        return self.value.data.reshape(self.bound_shape)

    @property
    def most_elements(self) -> int:
        return prod(self.bound_shape)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        """The distinct loads in the body."""
        return tuple(dict.fromkeys(loads(self.body))) if self.body else ()

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(load.tensor for load in self.loads))

    def with_body(self, body: Expr, *absorbed: "Tensor") -> "Tensor":
        """Return a copy of this stage with `body`, simplified. `absorbed` are the stages inlined into it."""
        origins = self.origins.union(*(tensor.origins for tensor in absorbed))
        return replace(self, body=simplify(body, self.extents), origins=origins)

    def at(self, load: Load) -> Expr:
        """Return this stage's body at the indices of `load`, for inlining. It must not be a reduction."""
        assert self.body and not self.combiner
        return at_point(self.body, load.indices)


@dataclass(frozen=True)
class Program:
    """A whole network as formulas for its tensors, which is the form that the graph passes rewrite."""

    graph: Graph  # the original
    tensors: Mapping[str, Tensor]  # producers first
    opaque: tuple[Node, ...] = ()  # the nodes that the passes leave as they are

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.tensors}
        for name, tensor in self.tensors.items():
            for read in tensor.reads:
                found[read].append(name)
        return found

    @cached_property
    def gathered(self) -> set[tuple[str, int]]:
        """The (tensor, dimension) pairs that are indexed by data, as in `Table[Ids[i]]`.

        Run-time bounds checks use their extents, so no pass may change those.
        """
        every = (load for tensor in self.tensors.values() for load in tensor.loads)
        return {
            (load.tensor, dim)
            for load in every
            for dim, index in enumerate(load.indices)
            if isinstance(index, Checked)
        }

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> "Program":
        """Return the program with its tensors replaced by these, and the dead ones removed."""
        needed: set[str] = set()
        for name, tensor in reversed(list(tensors.items())):
            if name in needed or (tensor.value and tensor.body):
                needed.update((name, *tensor.reads))
        return replace(self, tensors={name: tensor for name, tensor in tensors.items() if name in needed})


def map_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    expr = map_operands(expr, lambda operand: map_loads(operand, change))
    return change(expr) if isinstance(expr, Load) else expr


def unused_name(name: str, tensors: Mapping[str, Tensor]) -> str:
    while name in tensors:
        name += "'"
    return name


@dataclass(frozen=True)
class Reindexing:
    """A change of one tensor's axes, such as a split or a merge, with the index maps in both directions."""

    shape: Shape
    reduce_shape: Shape
    old_axes: tuple[Expr, ...]  # in terms of the new axes
    new_indices: tuple[Expr, ...]  # in terms of the old axes


def reindexed(tensors: Mapping[str, Tensor], changes: Mapping[str, Reindexing]) -> dict[str, Tensor]:
    """Change the axes of some tensors, and the indices of all loads from them."""

    def redirect(load: Load) -> Expr:
        if load.tensor not in changes:
            return load
        indices = tuple(at_point(index, load.indices) for index in changes[load.tensor].new_indices)
        return replace(load, indices=indices)

    result = {}
    for name, tensor in tensors.items():
        body = tensor.body
        if change := changes.get(name):
            combiner = tensor.combiner if change.reduce_shape else None
            tensor = replace(tensor, shape=change.shape, reduce_shape=change.reduce_shape, combiner=combiner)
            body = body and at_point(body, change.old_axes)
        if body and (change or not changes.keys().isdisjoint(tensor.reads)):
            tensor = tensor.with_body(map_loads(body, redirect))
        result[name] = tensor
    return result


def regroup(tensor: Tensor, groups: Sequence[Sequence[int]]) -> Reindexing:
    """Return the `Reindexing` that merges each group of axes: `[[0, 1], [2]]` merges the first two.

    An axis that is in no group is fixed at index 0.
    """
    old: list[Expr] = [Const(0, INDEX)] * len(tensor.extents)
    new, extents = [], []
    for position, group in enumerate(groups):
        index: Expr = axis(group[0])
        rest: Expr = axis(position)
        for outer, inner in zip(group[1:], group[:0:-1], strict=True):
            index = arithmetic("add", arithmetic("mul", index, tensor.extents[outer]), axis(outer))
            old[inner] = arithmetic("mod", rest, tensor.extents[inner])
            rest = arithmetic("floordiv", rest, tensor.extents[inner])
        old[group[0]] = rest
        new.append(index)
        extents.append(product(tensor.extents[member] for member in group))
    rank = sum(group[0] < len(tensor.shape) for group in groups)
    return Reindexing(tuple(extents[:rank]), tuple(extents[rank:]), tuple(old), tuple(new[:rank]))


def split(tensor: Tensor, parts: Mapping[int, tuple[Dim, Dim]]) -> Reindexing:
    """Return the `Reindexing` that splits axes in two. `parts` maps each to its (outer, inner) extents."""
    old: list[Expr] = []
    new: list[Expr] = []
    extents: list[Dim] = []
    for position, extent in enumerate(tensor.extents):
        first = len(extents)
        if position in parts:
            inner = parts[position][1]
            old.append(arithmetic("add", arithmetic("mul", axis(first), inner), axis(first + 1)))
            new += [arithmetic(op, axis(position), inner) for op in ("floordiv", "mod")]
            extents += parts[position]
        else:
            old.append(axis(first))
            new.append(axis(position))
            extents.append(extent)
    rank = len(tensor.shape) + sum(position < len(tensor.shape) for position in parts)
    return Reindexing(tuple(extents[:rank]), tuple(extents[rank:]), tuple(old), tuple(new[:rank]))


Place = tuple[str, int]  # a tensor and one of its axes


class Classes:
    """Sets of axes that must change together (a union-find structure)."""

    def __init__(self) -> None:
        self._parents: dict[Place, Place] = {}

    def find(self, place: Place) -> Place:
        while (parent := self._parents.get(place, place)) != place:
            self._parents[place] = self._parents.get(parent, parent)
            place = parent
        return place

    def join(self, a: Place, b: Place) -> None:
        self._parents[self.find(a)] = self.find(b)
