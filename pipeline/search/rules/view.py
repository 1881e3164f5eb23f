"""Summarise a stage for the rules: its loops, and the stride of each loop in each tensor that it reads.

Rules read a `View` instead of the stage's expression. An axis that an index divides by a constant is first
split by that constant, so that every stride is a plain number:

    X[c // 8, c % 8] with c in range(32)    ->    X[c.hi, c.lo] with the dims c.hi (4) and c.lo (8)
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import HALVES, is_float, itemsize
from pipeline.base.expr import Cast, Constraint, Expr, Index, Load, loads, variables, walk
from pipeline.base.integers import ceil_div
from pipeline.base.strides import find_strides
from pipeline.language.bounds import can_fail
from pipeline.language.operator import Operator, Stage
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.nest.inlining import expand
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import Split
from pipeline.search.cost.operations import count_instructions

_LEAST_REUSE = 4  # A stage that reads each element more often is bound by arithmetic, not by memory.


@dataclass(frozen=True)
class Dim:
    """One loop of a stage before tiling: an axis, or a part of an axis that an index divides.

    For example, `X[c // 8, c % 8]` gives the dims `c.hi` and `c.lo`.
    """

    name: str
    extent: int
    reduces: bool


@dataclass(frozen=True)
class Read:
    """One tensor load in a stage, with its stride along each loop.

    For an inlined tensor, the strides are those of the loads in its expression.
    """

    load: Load
    value: Expr  # the load, or the inlined stage's expression
    strides: Mapping[str, int | None]  # in elements, for each dim that indexes it; None if not constant
    nbytes: int
    cacheable: bool
    constant: bool
    sources: frozenset[str]  # the tensors that are really loaded
    needs_packing: bool = False  # whether the elements of a `Group` are contiguous only in a packed copy
    narrow: bool = False  # whether these are weights that are stored narrow (see `weights`)
    decoded_in_cache: bool = False
    decoding: int = 0  # the part of `View.cost` that decodes such weights

    @property
    def tensor(self) -> str:
        return self.load.tensor


@dataclass(frozen=True)
class Group:
    """The consecutive reduction terms that a dot-product instruction sums in one lane, such as 4 bytes.

    The loop over them is not listed among the stage's `Dim`s.
    """

    loop: str
    size: int
    spare_registers: int  # what the instruction needs beyond those of a multiply-add


@dataclass(frozen=True)
class View:
    """A stage as the rules see it: its loops (`dims`), and its loads with their strides (`reads`)."""

    stage: Stage
    splits: tuple[Split, ...]  # the steps that turn the axes into the dims
    axes: Mapping[str, Index]  # each of the stage's axes in terms of the dims
    dims: tuple[Dim, ...]
    reads: tuple[Read, ...]
    guarded: frozenset[str]  # the dims that appear in conditions
    phases: frozenset[str]  # the inner parts of split axes that a condition such as `i % 2 == 0` depends on
    cost: int  # the simple instructions that one iteration takes
    dtype: str  # the type that sets the number of vector lanes
    group: Group | None = None  # set where one dim, and the strides of the reads, count groups of terms

    def varies(self, dim: Dim) -> bool:
        """Return whether the loop's real extent is known only at run time, so `dim.extent` is a bound."""
        limited = (axis.name for axis in self.stage.axes + self.stage.reduce_axes if axis.limit)
        return dim.name.removesuffix(".hi") in limited

    def is_affine(self, dim: Dim) -> bool:
        return all(read.strides.get(dim.name, 0) is not None for read in self.reads)

    def reuses_operands(self) -> bool:
        """Return whether even the largest operand is read many times over, as in a matrix product."""
        largest = max((read.nbytes for read in self.reads), default=0)
        return self.stage.iterations * itemsize(self.dtype) > _LEAST_REUSE * largest


def make_view(
    operator: Operator,
    plans: Plans,
    name: str,
    transparent: frozenset[str] = frozenset(),
    *,
    splits_axes: bool = True,
) -> View:
    """Return the `View` of the stage `name`: its loops, and the strides of its loads.

    A load of an inlined stage in `transparent` is replaced by the loads in that stage's expression. With
    `splits_axes`, an axis that an index divides is split, so that the index becomes affine.
    """
    stage = plans[name].stage
    shapes = {tensor.name: tensor.shape for tensor in operator.inputs}
    shapes |= {other: plan.stage.shape for other, plan in plans.items()}
    constants = {tensor.name for tensor in operator.inputs if tensor.constant}
    dims, axes, splits = _split_axes(stage, {}, twice=False)
    periods = _periods(expand(plans, stage, axes, dim_ranges(dims))) if splits_axes else {}
    weights = {tensor for tensor in stage.reads if tensor in plans and plans[tensor].is_weights}
    # Narrow weights divide one axis twice: into the groups that share a scale, and into bytes. So does a
    # reduction over three axes that were flattened into one.
    dims, axes, splits = _split_axes(stage, periods, twice=bool(weights or stage.combiner))
    reads: dict[Load, Read] = {}

    def record(load: Load, inline: Callable[[Load], Expr]) -> Expr | None:
        if load.tensor in transparent:
            return None
        value = inline(load)
        source_loads = loads(value)
        # A table of the values of narrow weights is no stream, so its gather does not count.
        streams = [x for x in source_loads if load.tensor not in weights or len(loads(x)) == 1]
        found = [find_strides(as_indices(x.indices), shapes[x.tensor]) for x in streams]
        indexing = variables(load)
        strides = {
            dim.name: _largest_stride([each[dim.name].exact for each in found if dim.name in each])
            for dim in dims
            if dim.name in indexing
        }
        nbytes = math.prod(shapes[load.tensor]) * itemsize(load.dtype)
        sources = frozenset(x.tensor for x in source_loads)
        constant = bool(sources) and sources <= constants
        reads[load] = Read(load, value, strides, nbytes, not can_fail(load), constant, sources)
        if load.tensor in weights:
            reads[load] = replace(
                reads[load], narrow=True, decoding=count_instructions(value) + _casts(value)
            )
        return value

    body = expand(plans, stage, axes, dim_ranges(dims), record)
    conditions = [node for node in walk(body) if isinstance(node, Constraint)]
    guarded = frozenset(name for condition in conditions for name in variables(condition))
    remainders = [
        condition
        for condition in conditions
        if condition.equality and any(affine.division(t) for t, _ in condition.index.terms)
    ]
    inner_parts = frozenset(split.into[-1] for split in splits)
    phases = inner_parts & {name for condition in remainders for name in variables(condition)}
    gathered = {load.tensor for load in loads(body) if can_fail(load)}  # including gathers in inlined stages
    dtype = stage.body.dtype
    return View(
        stage,
        splits,
        axes,
        dims,
        tuple(replace(read, cacheable=False) if read.tensor in gathered else read for read in reads.values()),
        guarded,
        phases,
        count_instructions(body) + 1 + sum(_casts(read.value) for read in reads.values() if read.narrow),
        "float32" if dtype in HALVES else dtype,
    )


def _casts(value: Expr) -> int:
    """Estimate the instructions that an expression spends on converting integers to floats."""
    casts = (node for node in walk(value) if isinstance(node, Cast) and is_float(node.dtype))
    return sum(2 for cast in casts if not is_float(cast.a.dtype))


def _largest_stride(strides: list[int | None]) -> int | None:
    return None if None in strides else max((stride or 0 for stride in strides), key=abs, default=0)


def dim_ranges(dims: tuple[Dim, ...]) -> Ranges:
    return {dim.name: (0, dim.extent - 1) for dim in dims}


def _periods(body: Expr) -> dict[str, set[int]]:
    """Return the constants by which indices divide each axis: `X[c // 8, c % 8]` gives `{c: {8}}`."""
    periods: dict[str, set[int]] = defaultdict(set)
    for index in (node for node in walk(body) if isinstance(node, Index)):
        for _, dividend, divisor in filter(None, (affine.division(term) for term, _ in index.terms)):
            for term, weight in dividend.terms:
                if isinstance(term, str):
                    periods[term].add(divisor // math.gcd(divisor, weight))
    return periods


def _split_axes(
    stage: Stage, periods: Mapping[str, set[int]], twice: bool
) -> tuple[tuple[Dim, ...], dict[str, Index], tuple[Split, ...]]:
    """Split each axis by its divisors in `periods`, so that indices such as `c // 8` become affine.

    Return the new loops, each axis as an index over them, and the `Split` steps. With `twice`, the inner part
    is split again by the axis's smallest divisor.
    """
    dims: list[Dim] = []
    axes, splits = {}, []
    for axis in stage.axes + stage.reduce_axes:
        own, reduces = periods.get(axis.name, set()), axis in stage.reduce_axes
        own = {period for period in own if 1 < period < axis.extent} if twice else own
        period = math.lcm(*own)
        if 1 < period < axis.extent:
            high, low = f"{axis.name}.hi", f"{axis.name}.lo"
            dims += [Dim(high, ceil_div(axis.extent, period), reduces), Dim(low, period, reduces)]
            axes[axis.name] = affine.add(affine.variable(low), affine.variable(high), period)
            splits.append(Split(stage.name, axis.name, (period,), (high, low)))
            if twice and (shortest := min(own)) < period:
                middle, last = f"{low}.hi", f"{low}.lo"
                dims[-1:] = Dim(middle, period // shortest, reduces), Dim(last, shortest, reduces)
                axes[axis.name] = affine.flatten(
                    map(affine.variable, (high, middle, last)), (period, shortest, 1)
                )
                splits.append(Split(stage.name, low, (shortest,), (middle, last)))
        else:
            dims.append(Dim(axis.name, axis.extent, reduces))
            axes[axis.name] = affine.variable(axis.name) if axis.extent > 1 else affine.ZERO
    return tuple(dims), axes, tuple(splits)
