"""Plain data to frozen dataclasses, by their field types. Every fault names its key."""

import os
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.files import as_int, as_number

T = TypeVar("T")

_hints = cache(get_type_hints)


def structure(cls: type[T], data: Any) -> T:
    """Unknown keys are refused. A union of dataclasses is told apart by the `Literal` first field of each."""
    return cast(T, _convert(cls, data, ""))


def key_types(cls: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Every dotted key under a dataclass, with the types that it may have."""
    found: dict[str, list[Any]] = {}
    for name, hint in _hints(cls).items():
        for member in _members(hint):
            found.setdefault(prefix + name, []).append(member)
            if is_dataclass(member):
                found |= key_types(member, f"{prefix}{name}.")
    return found


def _members(hint: Any) -> list[Any]:
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return [member for member in members if member is not NoneType]


def _convert(hint: Any, value: Any, key: str) -> Any:
    if hint is Any or (value is None and NoneType in get_args(hint)):
        return value
    members = _members(hint)
    hint = members[0] if len(members) == 1 else _pick(members, value, key)
    origin, arguments = get_origin(hint), get_args(hint)
    if is_dataclass(hint):
        return _dataclass(hint, value, key)
    if origin is Literal:
        if value not in arguments:
            raise ConfigError(f"{key}: unknown value '{value}'.{suggestion(value, map(str, arguments))}")
        return value
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        if arguments[-1] is not ... and len(items) != len(arguments):
            raise ConfigError(f"{key}: expected a list of {len(arguments)} values, not {value!r}.")
        return tuple(_convert(arguments[0], item, key) for item in items)
    if origin in (dict, Mapping):
        pairs = _mapping(value, key).items()
        return {str(name): _convert(arguments[1], item, f"{key}.{name}") for name, item in pairs}
    return _scalar(hint, value, key)


def _pick(members: list[Any], value: Any, key: str) -> Any:
    if not is_dataclass(members[0]):
        return type(value) if type(value) in members else members[-1]
    tag = fields(members[0])[0].name
    classes = {name: member for member in members for name in get_args(_hints(member)[tag])}
    name = str(_mapping(value, key).get(tag))
    if name not in classes:
        raise ConfigError(f"{key}.{tag}: unknown value '{name}'.{suggestion(name, classes)}")
    return classes[name]


def _mapping(value: Any, key: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{key}: holds other keys and takes no value of its own. Write {key}.KEY=VALUE.")
    return value


def _dataclass(cls: Any, value: Any, key: str) -> Any:
    data, hints, prefix = _mapping(value, key), _hints(cls), f"{key}." if key else ""
    for name, item in data.items():
        if name not in hints:
            raise ConfigError(_unknown_key(cls, prefix, str(name), item))
    for field in fields(cls):
        if field.name not in data and field.default is MISSING and field.default_factory is MISSING:
            raise ConfigError(f"The config has no key '{prefix}{field.name}'. Add it.")
    return cls(**{name: _convert(hints[name], item, prefix + name) for name, item in data.items()})


def _unknown_key(cls: Any, prefix: str, name: str, value: Any) -> str:
    key = prefix + name
    while isinstance(value, dict) and len(value) == 1:
        ((inner, value),) = value.items()
        key += f".{inner}"
    deeper = [known for known in key_types(cls, prefix) if known.endswith(f".{key}")]
    if key.startswith("shape."):
        deeper = [f"op.{key}"]
    if deeper:
        return f"Unknown key '{key}'. Did you mean '{deeper[0]}'?"
    hint = suggestion(name, _hints(cls)).replace("mean '", f"mean '{prefix}")
    return f"Unknown key '{key}'.{hint}"


def _scalar(hint: Any, value: Any, key: str) -> Any:
    if value is None:
        raise ConfigError(f"{key}: cannot be null. Give it a value.")
    if hint is int:
        return as_int(value, key)
    if hint is float:
        return float(as_number(value, key))
    if hint is bool:
        if not isinstance(value, bool):
            raise ConfigError(f"{key}: expected true or false, not {value!r}.")
        return value
    if isinstance(value, dict | list) or "\0" in str(value):
        raise ConfigError(f"{key}: expected a name or a path, not {value!r}.")
    return Path(os.path.expanduser(str(value))) if hint is Path else str(value)
