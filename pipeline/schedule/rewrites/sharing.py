"""The rewrites that remove work which stages repeat, and stages that only hide a reduction's structure.

drop_axes   M[i, j] = max(X[i, k] for k)                  ->   M[i] = max(X[i, k] for k)
share       S[i] = sum(exp(X[i, j]) for j)                ->   S.shared1[i, j] = exp(X[i, j])
            Y[i, j] = exp(X[i, j]) / S[i]                      and both stages read it
absorb      T[i, j, k] = A[i, k] * B[k, j]
            Y[i, j] = sum(T[i, j, k] for k)               ->   Y[i, j] = sum(A[i, k] * B[k, j] for k)
"""

import itertools
from dataclasses import replace

from pipeline.base.dtypes import HALVES
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    loads,
    map_operands,
    variables,
    walk,
)
from pipeline.base.functions import BUILTINS
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import joined_axes, load_of, replace_loads, replace_stages, unused_name
from pipeline.language.operator import Axis, Operator, Stage, size_ranges
from pipeline.language.ragged import split_filters, with_filters
from pipeline.language.structure import renamed, substituted
from pipeline.schedule.rewrites.index_conditions import without_divisions

_COSTLY = 8  # A function that takes this many additions costs more than storing and loading its value.

Pattern = tuple[Expr, tuple[Axis, ...]]  # an expression and its axes, both with the axes numbered


def drop_axes(operator: Operator, stage: Stage) -> Operator:
    """Remove the spatial axes that the stage's expression does not use. An output is broadcast afterwards."""
    used = variables(stage.body)
    kept = [place for place, axis in enumerate(stage.axes) if axis.name in used]
    if len(kept) == len(stage.axes) or can_fail(stage.body):
        raise Illegal(f"'{stage.name}' uses all of its axes, or can fail.")
    if stage.name in operator.outputs:
        name, axes = unused_name(f"{stage.name}.narrow", operator), tuple(stage.axes[x] for x in kept)
        narrow = replace(stage, name=name, axes=axes, dtype=stage.body.dtype)
        return replace_stages(
            operator, {stage.name: [narrow, Stage(stage.name, stage.axes, load_of(narrow), stage.dtype)]}
        )

    def read(load: Load) -> Load:
        if can_fail(load):
            raise Illegal(f"'{stage.name}' is read at an index that is checked at run time.")
        return replace(load, indices=tuple(load.indices[place] for place in kept))

    readers = {
        x.name: [replace(x, body=replace_loads(x.body, stage.name, read))]
        for x in operator.stages
        if stage.name in x.reads
    }
    narrow = replace(stage, axes=tuple(stage.axes[place] for place in kept))
    return replace_stages(operator, {stage.name: [narrow], **readers})


def reindex(operator: Operator, stage: Stage, producer: str) -> Operator:
    """Define `producer` over the axes of its only reader, so that it holds just what is read."""
    source = operator.tensors.get(producer)
    reads = {load for each in operator.stages for load in loads(each.body) if load.tensor == producer}
    is_private = [each.name for each in operator.stages if producer in each.reads] == [stage.name]
    if not isinstance(source, Stage) or producer in operator.outputs or not is_private or len(reads) != 1:
        raise Illegal(
            f"'{producer}' must be an intermediate stage that is read once, by '{stage.name}' alone."
        )
    (read,) = reads
    if can_fail(read) or can_fail(source.body) or len(loads(read)) > 1 or not source.axes:
        raise Illegal(f"'{producer}' is a scalar, or has an index that is checked at run time.")
    used = [axis for axis in stage.axes + stage.reduce_axes if axis.name in variables(read)]
    taken = {axis.name for axis in source.reduce_axes}
    names = (x for n in itertools.count(1) if (x := f"{source.axes[0].name}.r{n}") not in taken)
    own = {axis.name: replace(axis, name=name) for axis, name in zip(used, names, strict=False)}
    point = (renamed(index, {}, {old: new.name for old, new in own.items()}) for index in read.indices)
    values = dict(zip((axis.name for axis in source.axes), point, strict=True))
    ranges = size_ranges(operator.sizes) | {
        x.name: (0, x.extent - 1) for x in (*own.values(), *source.reduce_axes)
    }
    changed = replace(
        source, axes=tuple(own.values()), body=without_divisions(substituted(source.body, values), ranges)
    )
    if find_fault(changed, operator.tensors, operator.sizes):
        raise Illegal(f"'{producer}' is read in bounds only through a condition.")
    body = replace_loads(stage.body, producer, lambda load: replace(load, indices=tuple(map(Var, own))))
    return replace_stages(operator, {producer: [changed], stage.name: [replace(stage, body=body)]})


def share(operator: Operator, stage: Stage, source: str) -> Operator:
    """Compute only once what the stage has in common with the earlier stage `source`.

    That is the whole of two equal reductions, or else their largest common call of a costly function.
    """
    earlier = next((x for x in operator.stages[: operator.stages.index(stage)] if x.name == source), None)
    if not earlier:
        raise Illegal(f"'{source}' is not an earlier stage.")
    if stage.combiner and reduction_pattern(stage) == reduction_pattern(earlier):
        copy = Load(source, load_of(stage).indices, earlier.dtype)
        if stage.name in operator.outputs:
            return replace_stages(operator, {stage.name: [Stage(stage.name, stage.axes, copy, stage.dtype)]})
        bodies = ((x, renamed(x.body, {stage.name: source}, {})) for x in operator.stages)
        return replace_stages(operator, {x.name: [replace(x, body=body)] for x, body in bodies})
    theirs = costly_calls(earlier)
    pattern = next((pattern for pattern in costly_calls(stage).values() if pattern in theirs.values()), None)
    if not pattern:
        raise Illegal(f"'{stage.name}' and '{source}' have no costly function in common.")
    call = next(call for call, other in theirs.items() if other == pattern)
    order, axes = _in_order_of_use(call, earlier), earlier.axes + earlier.reduce_axes
    shared = Stage(
        unused_name(f"{source}.shared", operator), tuple(x for x in axes if x in order), call, call.dtype
    )
    if find_fault(shared, operator.tensors, operator.sizes):
        raise Illegal("the common part stays in bounds only through a condition.")

    def reading(reader: Stage) -> Stage:
        calls = costly_calls(reader)

        def visit(expr: Expr) -> Expr:
            if calls.get(expr) != pattern:
                return map_operands(expr, visit)
            own = _in_order_of_use(expr, reader)
            return substituted(
                load_of(shared), {a.name: Var(b.name) for a, b in zip(order, own, strict=True)}
            )

        return replace(reader, body=visit(reader.body))

    return replace_stages(operator, {source: [shared, reading(earlier)], stage.name: [reading(stage)]})


def reduction_pattern(stage: Stage) -> tuple[Pattern, int, str | None, str]:
    """Return a key that is equal for two reductions if they differ only in their names."""
    # A half-precision output is rounded, so no other stage may stand in for it, or read it.
    rounded = stage.name if stage.dtype in HALVES else ""
    return _pattern(stage.body, [*stage.axes, *stage.reduce_axes]), len(stage.axes), stage.combiner, rounded


def costly_calls(stage: Stage) -> dict[Expr, Pattern]:
    """Map the stage's calls of costly functions, outermost first, to keys that ignore the axes' names."""
    calls = (
        node
        for node in walk(stage.body)
        if isinstance(node, Unary | Binary) and node.op in BUILTINS and BUILTINS[node.op].cost >= _COSTLY
    )
    return {x: _pattern(x, _in_order_of_use(x, stage)) for x in calls if loads(x) and not can_fail(x)}


def _in_order_of_use(expr: Expr, stage: Stage) -> list[Axis]:
    axes = {axis.name: axis for axis in stage.axes + stage.reduce_axes}
    used = dict.fromkeys(node.name for node in walk(expr) if isinstance(node, Var))
    return [axes[name] for name in used if name in axes]


def _pattern(expr: Expr, axes: list[Axis]) -> Pattern:
    numbers = {axis.name: str(number) for number, axis in enumerate(axes)}
    return renamed(expr, {}, numbers), tuple(replace(axis, name=numbers[axis.name]) for axis in axes)


def absorb(operator: Operator, stage: Stage, producer: str) -> Operator:
    """Replace the stage's loads of `producer` by that stage's expression.

    A producer that is a reduction must be the whole term of a reduction of the same kind, which it joins.
    """
    source = operator.tensors.get(producer)
    if not isinstance(source, Stage) or producer not in stage.reads:
        raise Illegal(f"'{producer}' is not a stage that '{stage.name}' reads.")
    if any(can_fail(load) for load in loads(stage.body) if load.tensor == producer):
        raise Illegal(f"'{producer}' is read at an index that is checked at run time.")
    added: list[Axis] = []
    if source.combiner:
        term = split_filters(stage)[1]
        if stage.combiner != source.combiner or not isinstance(term, Load) or term.tensor != producer:
            raise Illegal(f"'{producer}' is not the whole term of a {source.combiner}.")
        if any(load.tensor == producer for x in split_filters(stage)[0] for load in loads(x)):
            raise Illegal(f"a condition reads '{producer}'.")
        added = joined_axes(stage, source)

    def value(load: Load) -> Expr:
        point = (*load.indices, *(Var(axis.name) for axis in added))
        own = (axis.name for axis in source.axes + source.reduce_axes)
        return substituted(source.body, dict(zip(own, point, strict=True)))

    body = _without_stored_conditions(replace_loads(stage.body, producer, value))
    merged = replace(stage, body=body, reduce_axes=(*stage.reduce_axes, *added))
    return replace_stages(
        operator, {stage.name: [replace(merged, body=with_filters(merged, *split_filters(merged)))]}
    )


def _without_stored_conditions(expr: Expr) -> Expr:
    """Simplify `(1 if c else 0) != 0`, which is how a stage that holds the condition `c` is read, to `c`."""
    match expr := map_operands(expr, _without_stored_conditions):
        case Binary("ne", Select(condition, Const(1), Const(0)), Const(0)):
            return condition
    return expr
