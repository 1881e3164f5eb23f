"""Helpers for the code that rewrites operators: they take terms apart and replace stages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from pipeline.base.expr import Binary, Expr, Load, Var
from pipeline.language.operator import Operator, Stage


def replace_stages(operator: Operator, replacements: Mapping[str, Sequence[Stage]]) -> Operator:
    """Return the operator with new stages in the place of each named one, and without unused stages."""
    stages = [new for old in operator.stages for new in replacements.get(old.name, (old,))]
    needed, kept = set(operator.outputs), []
    for stage in reversed(stages):
        if stage.name in needed:
            needed |= stage.reads
            kept.append(stage)
    return replace(operator, stages=tuple(reversed(kept)))


def element(stage: Stage) -> Load:
    """Return the load `stage[axes]`, which reads the stage under its own axis names."""
    return Load(stage.name, tuple(Var(axis.name) for axis in stage.axes), stage.dtype)


def factors(term: Expr) -> list[Expr]:
    if isinstance(term, Binary) and term.op == "mul":
        return factors(term.a) + factors(term.b)
    return [term]


def product(values: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: Binary("mul", a, b, a.dtype), values)
