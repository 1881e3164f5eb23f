"""Converts steps to and from the plain data of YAML and JSON. Each step's dataclass defines its format."""

import dataclasses
import json
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.base.errors import ConfigError, ScheduleError, suggestion
from pipeline.base.schema import READER
from pipeline.schedule.steps import Step, Steps, Variant

KINDS: dict[str, type[Step]] = {
    re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower(): kind for kind in typing.get_args(Step)
}
_NAMES = {kind: name for name, kind in KINDS.items()}
_FIELDS = {kind: dataclasses.fields(kind) for kind in _NAMES}
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off)$)[^\W\d][\w.]*")


def steps_from_data(data: object, where: str = "steps") -> Steps:
    if not isinstance(data, list | tuple):
        raise ScheduleError(f"{where}: steps must be a list, with one `- name: {{...}}` a line.")
    try:
        return tuple(_read_step(item, f"{where}: step {number}") for number, item in enumerate(data, 1))
    except ConfigError as error:
        raise ScheduleError(str(error)) from None


def steps_to_data(steps: Iterable[Step]) -> list[dict[str, Any]]:
    return [{_NAMES[type(step)]: _arguments(step)} for step in steps]


def format_step(step: Step) -> str:
    """Return the step as one line of YAML, as in `unroll: {stage: C, loop: i1}`."""
    arguments = ", ".join(f"{key}: {_format_value(value)}" for key, value in _arguments(step).items())
    return f"{_NAMES[type(step)]}: {{{arguments}}}"


def illegal(step: Step, reason: str) -> ScheduleError:
    return ScheduleError(f"The step `{format_step(step)}` is illegal: {reason}")


def _arguments(step: Step) -> dict[str, Any]:
    if isinstance(step, Variant):
        return {name: [low, high] for name, low, high in step.ranges}
    values = ((field, getattr(step, field.name)) for field in _FIELDS[type(step)])
    return {
        field.name: list(value) if isinstance(value, tuple) else value
        for field, value in values
        if value != field.default
    }


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)


def _read_step(item: object, where: str) -> Step:
    if not isinstance(item, Mapping) or len(item) != 1:
        raise ScheduleError(f"{where} must be one `name: {{...}}`, as in `unroll: {{stage: C, loop: i}}`.")
    ((name, arguments),) = item.items()
    if name not in KINDS:
        raise ScheduleError(f"{where}: there is no step '{name}'.{suggestion(name, KINDS)}")
    if KINDS[name] is Variant:
        return _read_variant(arguments, f"{where} ({name})")
    return READER.read(KINDS[name], arguments, f"{where} ({name})")


def _read_variant(arguments: object, where: str) -> Variant:
    ranges = []
    for name, ends in arguments.items() if isinstance(arguments, Mapping) and arguments else [("", None)]:
        match ends:
            case [int(low), int(high)] if low <= high:
                ranges.append((str(name), low, high))
            case _:
                raise ScheduleError(
                    f"{where}: give each size's least and greatest value, as in {{M: [1, 4]}}."
                )
    return Variant(tuple(ranges))
