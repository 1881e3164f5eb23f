"""Propagates data-dependent bounds between stages, so that attention over `Length` rows computes only those.

    S[t:T] = ...                                        S is needed only for t < Length      (`needed_ends`)
    P[t:T] = exp(S[t]) if t < Length else 0
    Y[d:D] = sum(P[t] * V[t, d] for t in range(T))      the sum gets the filter t < Length   (`add_filters`)

A zero beyond a bound counts as padding, and so adds nothing even where `V` is infinite or NaN.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Var,
    conjuncts,
    loads,
    map_operands,
    operands,
    variables,
    walk,
)
from pipeline.language.bounds import can_fail
from pipeline.language.linear import Sweep, linear_stages
from pipeline.language.operator import Operator, Size, Stage, identity
from pipeline.language.ragged import (
    Bound,
    Tensors,
    as_bound,
    checked_value,
    is_safe_everywhere,
    negated,
    split_filters,
    unchecked,
    with_filters,
)
from pipeline.language.structure import substituted

Ends = Mapping[str, Expr]  # for some axes of a stage, the value from which no element is read

_MOST_ENDS = 4  # the most different bounds under which one dimension may be read
_MOST_NODES = 200  # of an end, once the stages that it reads are substituted


def has_bounds(stages: Collection[Stage]) -> bool:
    selects = (node for stage in stages for node in walk(stage.body) if isinstance(node, Select))
    return any(_bounds_in(x.condition) or _bounds_in(negated(x.condition)) for x in selects)


def _bounds_in(condition: Expr) -> list[Bound]:
    return [bound for part in conjuncts(condition) if (bound := as_bound(part))]


@lru_cache(maxsize=64)
def implied_filters(op: Operator) -> dict[str, list[Expr]]:
    """Return, by reduction, the unwritten bounds such as `t < Length` beyond which its terms are left out."""
    if not has_bounds(op.stages):
        return {}
    inputs = {tensor.name for tensor in op.inputs}
    known: dict[tuple[str, float], list[Expr]] = {}

    def conditions(expr: Expr, nothing: float, owner: Stage) -> list[Expr]:
        """Return bounds such as `t < Length`, outside which `expr` equals the identity `nothing`.

        `owner` is the stage that contains the expression.
        """
        match expr:
            case Select(test, a, b) if Const(nothing, expr.dtype) in (a, b):
                test, kept = (test, a) if b == Const(nothing, expr.dtype) else (negated(test), b)
                found = (x for x in conjuncts(test) if as_bound(x) and {y.tensor for y in loads(x)} <= inputs)
                safe = [x for x in found if is_safe_everywhere(x, owner, op.tensors, op.sizes)]
                return safe + conditions(kept, nothing, owner)
            case Binary("mul", a, b) if nothing == 0 and combiner == "sum":
                return conditions(a, nothing, owner) + conditions(b, nothing, owner)
            case Cast(a) if nothing == 0 and a.dtype != BOOL:
                return conditions(a, nothing, owner)
            case Load(name, indices) if isinstance(stage := op.tensors[name], Stage) and not stage.combiner:
                if (name, nothing) not in known:
                    known[name, nothing] = conditions(stage.body, nothing, stage)
                point = dict(zip((axis.name for axis in stage.axes), indices, strict=True))
                here = dict.fromkeys(substituted(condition, point) for condition in known[name, nothing])
                return [x for x in here if as_bound(x) and is_safe_everywhere(x, owner, op.tensors, op.sizes)]
        return []

    filters = {}
    for stage in op.stages:
        if (combiner := stage.combiner) and stage.name not in linear_stages(op):
            known.clear()
            written, term = split_filters(stage)
            found = conditions(term, identity(combiner, term.dtype).value, stage)
            filters[stage.name] = [x for x in dict.fromkeys(found) if x not in written]
    return {name: found for name, found in filters.items() if found}


def add_filters(op: Operator) -> Operator:
    """Add a filter such as `t < Length` to each reduction whose other terms provably contribute nothing."""
    if not (filters := implied_filters(op)):
        return op

    def filtered(stage: Stage) -> Stage:
        written, term = split_filters(stage)
        return replace(stage, body=with_filters(stage, [*written, *filters[stage.name]], term))

    return replace(op, stages=tuple(filtered(x) if x.name in filters else x for x in op.stages))


def needed_ends(tensors: Tensors, outputs: Collection[str], sizes: Sequence[Size]) -> dict[str, Ends]:
    """Find the temporaries of which only a data-dependent prefix is read, as `S[t]` for `t < Length`.

    Return the end of that prefix, by stage and axis. `tensors` must list producers first. An end reads only
    inputs and cannot fail, so it can be evaluated wherever the stage is computed.
    """
    stages = [tensor for tensor in tensors.values() if isinstance(tensor, Stage)]
    if not has_bounds(stages):
        return {}
    reads: dict[str, list[dict[str, Expr]]] = defaultdict(list)
    result: dict[str, Ends] = {}
    for stage in reversed(stages):
        ends = {}
        for axis in stage.axes if stage.name not in outputs and not isinstance(stage, Sweep) else ():
            found = list(dict.fromkeys(read.get(axis.name) for read in reads[stage.name]))
            if 0 < len(found) <= _MOST_ENDS and None not in found:
                ends[axis.name] = reduce(lambda a, b: Binary("max", a, b, INDEX), filter(None, found))
        result[stage.name] = ends
        # A schedule may compute elements beyond the ends anyway, from undefined values. That must not fail.
        known = [] if can_fail(stage.body) else [Bound(Var(name), end) for name, end in ends.items()]
        accesses = list(_accesses(stage.body, known)) + list(_accesses(stage.finish or Const(0, INDEX), []))
        if isinstance(stage, Sweep):
            reads.update({name: [{}] for name in stage.reads})
        for load, bounds in accesses:
            if isinstance(source := tensors[load.tensor], Stage):
                reads[load.tensor].append(_ends_of_read(load, bounds, source, tensors, sizes))
    return {name: ends for name, ends in result.items() if ends}


def _accesses(expr: Expr, known: list[Bound]) -> Iterator[tuple[Load, list[Bound]]]:
    """Yield each load in `expr` with the bounds that guard it, such as `t < Length`, plus `known`."""
    parts: list[tuple[Expr, list[Bound]]]
    match expr:
        case Select(test, a, b):
            parts = [(test, []), (a, _bounds_in(test)), (b, _bounds_in(negated(test)))]
        case Binary("and", a, b):
            parts = [(a, []), (b, _bounds_in(a))]
        case _:
            parts = [(operand, []) for operand in operands(expr)]
    if isinstance(expr, Load):
        yield expr, known
    for part, bounds in parts:
        yield from _accesses(part, bounds + known)


def _ends_of_read(
    load: Load, bounds: list[Bound], source: Stage, tensors: Tensors, sizes: Sequence[Size]
) -> dict[str, Expr]:
    """Translate the bounds that guard a load into an upper limit on each axis of the loaded stage, `source`.

    A load `S[k]` under `k < Length` gives `{"t": Length}`, if `t` is the axis of `S`.
    """
    pairs = list(zip(source.axes, load.indices, strict=True))
    own = {index.name: Var(axis.name) for axis, index in pairs if isinstance(index, Var)}
    ends: dict[str, Expr] = {}
    for axis, index in pairs:
        index = checked_value(index)[0] if isinstance(index, Checked) else index
        for bound in bounds:
            end = unchecked(bound.end)
            if isinstance(index, Binary) and index.op == "add" and index.a == bound.position:
                end = Binary("add", end, index.b, INDEX)
            elif index != bound.position:
                continue
            if not variables(end) <= own.keys() | {size.name for size in sizes}:
                continue
            found = on_inputs(substituted(end, own), tensors)
            if (
                found
                and axis.name not in variables(found)
                and is_safe_everywhere(found, source, tensors, sizes)
            ):
                ends.setdefault(axis.name, found)
    return ends


def on_inputs(expr: Expr, tensors: Tensors) -> Expr | None:
    """Inline every stage that `expr` loads, so that it reads only the operator's inputs.

    Return None if a stage cannot be inlined, as a reduction cannot, or if the result would be too large.
    """

    def substitute(node: Expr) -> Expr:
        node = map_operands(node, substitute)
        if isinstance(node, Load) and isinstance(stage := tensors[node.tensor], Stage):
            point = dict(zip((axis.name for axis in stage.axes), node.indices, strict=True))
            return substituted(stage.body, point)
        return node

    while stages := [x for load in loads(expr) if isinstance(x := tensors[load.tensor], Stage)]:
        sizes = (sum(1 for _ in walk(tree)) for tree in (expr, *(stage.body for stage in stages)))
        if any(x.combiner or x.dtype != x.body.dtype for x in stages) or sum(sizes) > _MOST_NODES:
            return None
        expr = substitute(expr)
    return expr
