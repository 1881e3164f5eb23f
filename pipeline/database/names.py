"""Canonical names for the tensors and loops in steps, so that a record also serves a renamed operator.

Tensor number 2 of the operator becomes `$2`, and a stage that a step derives from it becomes `$2.partial`.
Axis number 0 of a stage becomes `$0`. A loop named after that axis keeps its suffix, so `i1` becomes `$0:1`.
Other loops keep their names. Run-time size number 0 becomes `$size0`.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, get_args, get_type_hints

from pipeline.language.operator import Operator, Stage
from pipeline.schedule import steps_to_data
from pipeline.schedule.steps import LoopName, Step, Steps, TensorName, Variant

_LOOP_SUFFIX = re.compile(r"[0-9._].*")
_CANONICAL_LOOP = re.compile(r"\$([0-9]{1,3})(?::(.+))?")


class Names:
    """Translates schedule steps between an operator's own names and positional ones, such as `$2`."""

    def __init__(self, operator: Operator) -> None:
        self._numbers = {name: f"${number}" for number, name in enumerate(operator.tensors)}
        self._sizes = {size.name: f"$size{number}" for number, size in enumerate(operator.sizes)}
        self._size_names = {number: name for name, number in self._sizes.items()}
        self._tensors = {number: name for name, number in self._numbers.items()}
        self._axes = {
            self._numbers[name]: [axis.name for axis in (*tensor.axes, *tensor.reduce_axes)]
            for name, tensor in operator.tensors.items()
            if isinstance(tensor, Stage)
        }

    def to_canonical(self, steps: Steps) -> Steps:
        return _rename(
            steps,
            self._sizes,
            self._number,
            lambda stage, loop: self._canonical_loop(self._number(stage), loop),
        )

    def from_canonical(self, steps: Steps) -> Steps:
        """Translate steps from positional names, such as `$2`, to this operator's own names.

        Underscores are added where two names would clash.
        """
        given: dict[str, dict[str, str]] = {}

        def name_loop(stage: str, loop: str) -> str:
            stage = stage.partition(".")[0]
            axes = self._axes.get(stage, [])
            if stage not in given:
                given[stage] = {f"${number}": axis for number, axis in enumerate(axes)}
            names = given[stage]
            if loop not in names:
                match = _CANONICAL_LOOP.fullmatch(loop)
                name = axes[int(match[1])] + match[2] if match and int(match[1]) < len(axes) else loop
                while name in names.values():
                    name += "_"
                names[loop] = name
            return names[loop]

        return _rename(steps, self._size_names, lambda name: _replace_root(name, self._tensors), name_loop)

    def fingerprint(self, steps: Steps) -> str:
        """Return a hash that is equal for steps that differ only in the names of tensors and loops."""
        seen: dict[tuple[str, str], str] = {}

        def number_loop(stage: str, loop: str) -> str:
            stage = self._number(stage).partition(".")[0]
            axes = self._axes.get(stage, [])
            return f"${axes.index(loop)}" if loop in axes else seen.setdefault((stage, loop), str(len(seen)))

        text = json.dumps(
            steps_to_data(_rename(steps, self._sizes, self._number, number_loop)), sort_keys=True
        )
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def _number(self, tensor: str) -> str:
        return _replace_root(tensor, self._numbers)

    def _canonical_loop(self, stage: str, loop: str) -> str:
        axes = self._axes.get(stage.partition(".")[0], [])
        if loop in axes:
            return f"${axes.index(loop)}"
        roots = [axis for axis in axes if loop.startswith(axis) and _LOOP_SUFFIX.fullmatch(loop, len(axis))]
        if not roots:
            return loop
        root = max(roots, key=len)
        return f"${axes.index(root)}:{loop[len(root) :]}"


def _replace_root(name: str, replacements: dict[str, str]) -> str:
    """Replace the longest dotted prefix of `name` that is in `replacements`."""
    root = name
    while root and root not in replacements:
        root = root.rpartition(".")[0]
    return replacements[root] + name[len(root) :] if root else name


def _rename(
    steps: Iterable[Step],
    sizes: dict[str, str],
    tensor: Callable[[str], str],
    loop: Callable[[str, str], str],
) -> Steps:
    """Return the steps with their run-time sizes, tensors and loops renamed.

    `sizes` and `tensor` give the new names. `loop(stage, name)` receives the old names of a stage and its
    loop.
    """
    renamed: list[Step] = []
    for step in steps:
        if isinstance(step, Variant):
            renamed.append(
                Variant(tuple((sizes.get(name, name), low, high) for name, low, high in step.ranges))
            )
            continue
        owner = getattr(step, "consumer", step.stage)
        values = dict(vars(step))
        for field, is_tensor in _name_fields(type(step)):  # type: ignore[arg-type]
            value = values[field]
            if isinstance(value, str):
                values[field] = tensor(value) if is_tensor else loop(owner, value)
            elif value:
                values[field] = tuple(tensor(name) if is_tensor else loop(owner, name) for name in value)
        renamed.append(type(step)(**values))
    return tuple(renamed)


@cache
def _name_fields(kind: Any) -> list[tuple[str, bool]]:
    """Return the fields of a step class that hold names, each with True for tensors and False for loops."""
    hints = get_type_hints(kind, include_extras=True)
    return [
        (field, name is TensorName)
        for field, hint in hints.items()
        for name in (TensorName, LoopName)
        if hint == name or name in get_args(hint)
    ]
