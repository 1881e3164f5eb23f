"""Translating knobs from the names of one operator to the names of another.

The rules name a knob `STAGE.PURPOSE`, `STAGE.AXIS.PURPOSE` or `STAGE.TENSOR.PURPOSE`. Tensors and axes are
identified by position, as they are in steps, so `C.i.rows` of one matrix product is `Y.m.rows` of another.
The knobs of a template space mention no stage and keep their names.
"""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.language.operator import Operator, Stage

_AXIS_VALUED = "vector"  # the purpose of the knobs whose value is the name of an axis


def translate_knobs(
    knobs: Mapping[str, Any],
    source: Operator,
    destination: Operator,
    tensors: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Rename knobs from one operator's tensors and axes to another's, as `C.i.rows` to `Y.m.rows`.

    `tensors` maps each tensor of `source` to its counterpart, by default the tensor at the same position.
    The knobs of a stage that has no counterpart are left out.
    """
    if tensors is None:
        tensors = dict(zip(source.tensors, destination.tensors, strict=True))
    translated = {}
    for name, value in knobs.items():
        owners = [stage for stage in source.stages if name.startswith(f"{stage.name}.")]
        stage = max(owners, key=lambda owner: len(owner.name), default=None)
        if stage is None:
            translated[name] = value
        elif isinstance(counterpart := destination.tensors.get(tensors.get(stage.name, "")), Stage):
            axes = _corresponding_axes(stage, counterpart)
            subject, _, purpose = name.rpartition(".")
            if purpose == _AXIS_VALUED and isinstance(value, str):
                value = _replace_names(value, axes)
            translated[f"{_replace_names(subject, {**axes, **tensors})}.{purpose}"] = value
    return translated


def _corresponding_axes(stage: Stage, other: Stage) -> dict[str, str]:
    pairs = (
        *zip(stage.axes, other.axes, strict=False),
        *zip(stage.reduce_axes, other.reduce_axes, strict=False),
    )
    return {axis.name: counterpart.name for axis, counterpart in pairs}


def _replace_names(dotted: str, replacements: Mapping[str, str]) -> str:
    """Replace whole names between dots. A name may contain dots itself, so the longest match is taken."""
    if all(old == new for old, new in replacements.items()):
        return dotted
    names = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<![^.])(?:{names})(?![^.])", lambda match: replacements[match[0]], dotted)
