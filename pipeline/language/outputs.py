"""Finalises an operator's stages: drops those that no output needs, and rounds half-precision outputs."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from pipeline.base.dtypes import BOOL, HALVES
from pipeline.base.errors import suggestion
from pipeline.base.expr import Cast, Load, Var, loads
from pipeline.language.operator import Stage
from pipeline.language.source import Refusal
from pipeline.language.structure import renamed


def finish_stages(
    stages: Sequence[Stage],
    outputs: Sequence[str],
    types: Mapping[str, tuple[str, bool]],
    inplace: Container[str],
) -> tuple[Stage, ...]:
    """Validate the outputs, drop the stages that none needs, and give each output its user-facing type.

    `types` has the type that the user sees for every tensor, and whether that type is weak.
    """
    _check_outputs(outputs, [stage.name for stage in stages if "." not in stage.name], types)
    read: set[str] = set()
    needed: list[Stage] = []
    for stage in reversed(stages):
        if stage.name in read or stage.name in outputs:
            needed.insert(0, stage)
            read.update(load.tensor for load in loads(stage.body))
    converted = [name for name in outputs if types[name][0] in HALVES or types[name] == (BOOL, False)]
    wide = {name: f"{name}.wide" for name in converted if name in read}  # other stages read it unrounded
    finished = []
    for stage in needed:
        name = stage.name
        stage = replace(stage, body=renamed(stage.body, wide, {}))
        if name in wide:
            finished.append(replace(stage, name=wide[name]))
            # An in-place output repeats the formula, which shows the elements that keep their value.
            if name not in inplace or stage.combiner:
                copy = Load(wide[name], tuple(Var(axis.name) for axis in stage.axes), stage.dtype)
                stage = Stage(name, stage.axes, copy, stage.dtype)
        finished.append(_rounded(stage, types[name][0]) if name in converted else stage)
    return tuple(finished)


def _check_outputs(outputs: Sequence[str], stages: Sequence[str], types: Mapping[str, object]) -> None:
    if not outputs:
        raise Refusal("Name at least one stage.")
    for name in outputs:
        if name in types and name not in stages:
            raise Refusal(f"'{name}' is an input. Copy it in a stage, and name that.")
        if name not in stages:
            raise Refusal(f"'compute' defines no stage '{name}'.{suggestion(name, stages)}")
        if outputs.count(name) > 1:
            raise Refusal(f"'{name}' is named twice. Keep one.")


def _rounded(stage: Stage, dtype: str) -> Stage:
    match stage.body:
        case Cast(Cast(value, half)) if half == dtype and value.dtype == "float32" and not stage.combiner:
            return replace(stage, body=value, dtype=dtype)  # the store is the rounding that was asked for
    return replace(stage, dtype=dtype)
