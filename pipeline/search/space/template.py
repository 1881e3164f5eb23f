"""A template space: steps with placeholders, the knobs that fill them, and conditions on the knobs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

from pipeline.base.documents import read_document
from pipeline.base.errors import ConfigError, ScheduleError, UserError
from pipeline.base.files import find_data
from pipeline.base.target import Target
from pipeline.base.values import check_keys
from pipeline.base.yaml_text import Document
from pipeline.language import parameters
from pipeline.language.operator import Operator
from pipeline.schedule import steps_from_data
from pipeline.schedule.steps import StageStep, Steps
from pipeline.search.space.interface import Choose, Refused, Space
from pipeline.search.space.knobs import Formula, NameKnob, Number, read_knob

# The step fields that hold numbers or booleans, each with a sample value. Text in these fields is a formula.
_COMPUTED = {
    field.name: True if field.type is bool else 1
    for step in get_args(StageStep)
    for field in dataclasses.fields(step)
    if field.type in (int, bool, tuple[int, ...])
}


def load_space(name_or_path: str, op: Operator, target: Target) -> Space:
    """Load a space from `conf/space/` by name, or from the user's file."""
    path = find_data("conf/space", name_or_path)
    document = read_document(path)
    if "rules" not in document.data:
        return TemplateSpace(document, str(path), op, target)
    check_keys(document.data, ("doc", "rules"), (), f"{path} (a space of rules)")
    from pipeline.search.rules import RuleSpace

    try:
        return RuleSpace(document.data["rules"], op, target)
    except UserError as error:
        raise type(error)(f"{path}: {error}") from None


def target_values(op: Operator, target: Target) -> dict[str, Number]:
    """Return the target's properties that a space file's formulas may use, such as `threads`.

    `lanes` is the vector width for the type of the operator's first output.
    """
    chip = target.cpu or target.gpu
    assert chip
    values: dict[str, Number] = {name: v for name, v in vars(chip).items() if isinstance(v, int)}
    if target.cpu:
        values["lanes"] = target.cpu.lanes(op.tensors[op.outputs[0]].dtype)
    return {**values, "threads": target.threads}


class TemplateSpace:
    """A space that a user wrote in YAML, as steps with placeholders for knobs.

    It asks for the knobs in the file's order, and checks each condition as soon as its knobs have values.
    """

    def __init__(self, document: Document, source: str, op: Operator, target: Target) -> None:
        check_keys(document.data, ("doc", "knobs", "require", "steps"), ("steps",), source)
        self.source = source
        self._document, self._target = document, target
        self._constants = {**target_values(op, target), **parameters(op)}
        self._numbers = list(self._constants)  # the names that a formula may use
        self._knobs = {}
        for name, spec in self._section("knobs", dict).items():
            where = f"{self._place('knobs', name)}: knob '{name}'"
            self._knobs[name] = knob = read_knob(name, spec, self._numbers, where)
            self._numbers += [name] if knob.numeric else []
        self._conditions: dict[str | None, list[Formula]] = {}  # by the last knob that each mentions
        for index, text in enumerate(self._section("require", list)):
            condition = Formula(text, self._numbers, f"{self._place('require', index)}: require")
            last = next((name for name in reversed(self._knobs) if name in condition.names), None)
            self._conditions.setdefault(last, []).append(condition)
        steps = self._section("steps", list)
        self._steps = [self._read_step(step, index) for index, step in enumerate(steps)]
        self._check_steps()

    def for_operator(self, op: Operator) -> "TemplateSpace":
        return TemplateSpace(self._document, self.source, op, self._target)

    def derive(self, choose: Choose) -> Steps:
        values: dict[str, Any] = dict(self._constants)
        literals: dict[str, Any] = {}  # the knobs whose values are names or lists
        self._check_conditions(None, values)
        for name, knob in self._knobs.items():
            (values if knob.numeric else literals)[name] = knob.choose(choose, values)
            self._check_conditions(name, values)
        data = [
            {kind: {key: _fill(value, values, literals) for key, value in fields.items()}}
            for kind, fields, when in self._steps
            if when is None or when(values)
        ]
        try:
            return steps_from_data(data, self.source)
        except UserError as error:
            raise ScheduleError(str(error)) from None

    def _check_conditions(self, knob: str | None, values: Mapping[str, Number]) -> None:
        for condition in self._conditions.get(knob, ()):
            if not condition(values):
                raise Refused(f"require: {condition.text}")

    def _section(self, key: str, kind: type) -> Any:
        value = self._document.data.get(key)
        if value is not None and not isinstance(value, kind):
            form = "'NAME: [values]' lines" if kind is dict else "lines that start with '- '"
            raise ConfigError(f"{self._place(key)}: write '{key}' as {form}, not {value!r:.60}.")
        return value or kind()

    def _place(self, *keys: str | int) -> str:
        line = self._document.lines.get(keys)
        return f"{self.source}, line {line}" if line else self.source

    def _read_step(self, step: Any, index: int) -> tuple[str, dict[str, Any], Formula | None]:
        where = self._place("steps", index)
        match list(step.items()) if isinstance(step, dict) else None:
            case [(kind, dict(given))]:
                fields = {key: self._read_field(key, each, f"{where}: {kind}") for key, each in given.items()}
                if "when" not in fields:
                    return kind, fields, None
                when = Formula(fields.pop("when"), self._numbers, f"{where}: when")
                return kind, fields, when
        raise ConfigError(f"{where}: write a step as '- unroll: {{stage: C, loop: k1, when: ku > 1}}'.")

    def _read_field(self, key: str, value: Any, where: str) -> Any:
        if isinstance(value, list):
            return [self._read_field(key, item, where) for item in value]
        if key not in _COMPUTED or not isinstance(value, str):
            return value
        if value in self._knobs and not self._knobs[value].numeric:
            return value
        return Formula(value, self._numbers, f"{where}, {key}")

    def _check_steps(self) -> None:
        """Read every step once with sample values, so that a misspelt step is reported at load time."""
        literals = {name: knob.example for name, knob in self._knobs.items() if isinstance(knob, NameKnob)}
        data = [
            {
                kind: {
                    key: _fill(_with_sample_values(key, value), {}, literals) for key, value in fields.items()
                }
            }
            for kind, fields, _ in self._steps
        ]
        steps_from_data(data, self.source)


def _with_sample_values(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_with_sample_values(key, item) for item in value]
    return _COMPUTED[key] if isinstance(value, Formula) else value


def _fill(value: Any, values: Mapping[str, Number], literals: Mapping[str, Any]) -> Any:
    """Substitute the knobs' values into one field of a step in a space file.

    Formulas are evaluated with `values`, and names are looked up in `literals`. Nested lists are flattened.
    """
    if isinstance(value, list):
        items = [_fill(item, values, literals) for item in value]
        return [part for item in items for part in (item if isinstance(item, list) else [item])]
    if isinstance(value, Formula):
        return value(values)
    return literals.get(value, value) if isinstance(value, str) else value
