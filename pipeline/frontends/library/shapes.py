"""Axes, broadcasting and index arithmetic."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from pipeline.base.errors import TilewrightError
from pipeline.graph import Dim, Shape
from pipeline.graph.dims import bounds
from pipeline.language.builder import Operand, Term, as_term

Item = TypeVar("Item")


class NotCompilable(TilewrightError):
    """Raised when a model's node cannot be compiled. The message is a clause to follow the node's name."""


class UnequalSizes(NotCompilable):
    """Two dimensions must be equal, but are equal only at some run-time sizes."""

    def __init__(self, message: str, *dims: Dim) -> None:
        super().__init__(message)
        self.dims = dims


def require(condition: object, problem: str) -> None:
    if not condition:
        raise NotCompilable(problem)


def fixed(dim: Dim, what: str) -> int:
    """Return the dimension as a number, or raise `NotCompilable` if it depends on run-time sizes."""
    if not isinstance(dim, int):
        raise NotCompilable(f"{what} is {dim}, but must be a fixed number")
    return dim


def axis_of(axis: int, rank: int) -> int:
    """Normalise an axis number to `range(rank)`. A negative one counts from the end."""
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axes_of(axes: Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Normalise axis numbers to a sorted tuple of distinct, nonnegative ones. None means all axes."""
    return tuple(range(rank)) if axes is None else tuple(sorted({axis_of(axis, rank) for axis in axes}))


def require_equal(a: Dim, b: Dim, what: str) -> None:
    if a == b:
        return
    if max(bounds(a)[0], bounds(b)[0]) > min(bounds(a)[1], bounds(b)[1]):
        raise NotCompilable(f"{what} differ: {a} and {b}")
    raise UnequalSizes(f"{what} are {a} and {b}, which are not equal at every size", a, b)


def broadcast_shape(*shapes: Sequence[Dim]) -> Shape:
    """Return the shape of an element-wise result, by NumPy's rule."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1:
                require_equal(result[axis], dim, "the dimensions to broadcast")
    return tuple(result)


def broadcast_index(shape: Sequence[Dim], index: Sequence[Operand]) -> tuple[Operand, ...]:
    """Map an `index` of a broadcast result to the index in an operand of this `shape`.

    For the shape `(1, 8)`, the index `(b, i, j)` gives `(0, j)`.
    """
    own = index[len(index) - len(shape) :]
    return tuple(0 if dim == 1 else axis for dim, axis in zip(shape, own, strict=True))


def replaced(items: Sequence[Item], position: int, *new: Item) -> tuple[Item, ...]:
    """Return a shape or an index with the item at `position` replaced by any number of new items."""
    return (*items[:position], *new, *items[position + 1 :])


def affine(terms: Iterable[tuple[Operand, Dim]], offset: Dim = 0) -> Term:
    """Return the sum of `index * scale` over the terms, plus the offset, with no needless operation."""
    total: Term | None = None
    for index, scale in terms:
        term = as_term(index) if scale == 1 else as_term(index) * scale
        total = term if total is None else total + term
    if total is None:
        return as_term(offset)
    if isinstance(offset, int) and offset <= 0:
        return total - -offset if offset else total
    return total + offset
