"""Helpers for the code that rewrites operators: they take terms apart and replace stages."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from pipeline.base.expr import Binary, Checked, Expr, Load, Var, loads, map_operands, variables
from pipeline.language.operator import Axis, Operator, Stage


def replace_stages(operator: Operator, replacements: Mapping[str, Sequence[Stage]]) -> Operator:
    """Return the operator with new stages in the place of each named one, and without unused stages."""
    stages = [new for old in operator.stages for new in replacements.get(old.name, (old,))]
    needed, kept = set(operator.outputs), []
    for stage in reversed(stages):
        if stage.name in needed:
            needed |= stage.reads
            kept.append(stage)
    return replace(operator, stages=tuple(reversed(kept)))


def unused_name(prefix: str, operator: Operator, added: Iterable[Stage] = ()) -> str:
    """Return the first of `prefix1`, `prefix2`, ... that names no tensor of the operator or of `added`."""
    taken = {*operator.tensors, *(stage.name for stage in added)}
    return next(name for number in itertools.count(1) if (name := f"{prefix}{number}") not in taken)


def joined_axes(stage: Stage, source: Stage) -> list[Axis]:
    """Return the reduction axes of `source`, renamed to join those of `stage`.

    If the stage's first reduction axis is `k`, they become `k.inner1`, `k.inner2` and so on. A plain `k.1`
    would clash with the loops that tiling makes from `k`.
    """
    taken = {axis.name for axis in stage.axes + stage.reduce_axes}
    names = (f"{stage.reduce_axes[0].name}.inner{number}" for number in itertools.count(1))
    unused = (name for name in names if name not in taken)
    return [replace(axis, name=name) for axis, name in zip(source.reduce_axes, unused, strict=False)]


def replace_loads(expr: Expr, tensor: str, change: Callable[[Load], Expr]) -> Expr:
    expr = map_operands(expr, lambda operand: replace_loads(operand, tensor, change))
    return change(expr) if isinstance(expr, Load) and expr.tensor == tensor else expr


def with_checked_indices(expr: Expr, axis: str, operator: Operator) -> Expr:
    """Add a run-time check to each index that uses `axis`, before a value from data replaces that axis."""
    expr = map_operands(expr, lambda operand: with_checked_indices(operand, axis, operator))
    if not isinstance(expr, Load):
        return expr
    dims = zip(expr.indices, operator.tensors[expr.tensor].shape, strict=True)
    return replace(
        expr, indices=tuple(Checked(x, extent) if axis in variables(x) else x for x, extent in dims)
    )


def in_memory_order(expr: Expr, axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """Return the `axes` that an expression uses, in the order in which its loads have them.

    An axis comes later the nearer it is to the last dimension of the loads with the most axes.
    """
    reads, depths = loads(expr), dict[str, int]()
    for load in sorted(reads, key=lambda load: -len(variables(load))):
        for depth, index in enumerate(reversed(load.indices)):
            depths = dict.fromkeys(variables(index), depth) | depths
    used = (axis for axis in axes if axis.name in variables(expr))
    return tuple(sorted(used, key=lambda axis: -depths.get(axis.name, len(axes))))


def load_of(stage: Stage) -> Load:
    """Return the load `stage[axes]`, which reads the stage under its own axis names."""
    return Load(stage.name, tuple(Var(axis.name) for axis in stage.axes), stage.dtype)


def factors(term: Expr) -> list[Expr]:
    if isinstance(term, Binary) and term.op == "mul":
        return factors(term.a) + factors(term.b)
    return [term]


def product(values: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: Binary("mul", a, b, a.dtype), values)
