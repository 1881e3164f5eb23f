"""Converts plain data to dataclasses by their type hints, with errors that name the key.

pydantic-core does the validation. This module translates type hints to its schemas, and its errors to our
messages. Pydantic's own translator takes many times as long to import, and every command would pay for that.

A new field needs no code here if its type is built from these: int, float, bool, str, Any, Literal, tuple,
list, dict, unions and other dataclasses. In `Annotated[T, check]`, `check` receives the converted value and
returns it or raises ValueError. A union of dataclasses is told apart by their first field, a `Literal`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from pipeline.base.errors import ConfigError, UserError, suggestion
from pipeline.base.values import parse_int, parse_number

T = TypeVar("T")

# The words for what was expected, by the type of pydantic-core's error.
_EXPECTED = {
    "bool_type": "true or false",
    "string_type": "a name",
    "list_type": "a list in square brackets",
    "tuple_type": "a list in square brackets",
    "dict_type": "a mapping of keys to values",
}


class Reader:
    """Validates plain data, as read from YAML or JSON, and converts it to dataclasses.

    `parsers` adds or replaces the function that converts a value of a scalar type. With `wrap_scalars`, a
    single value is accepted where a list is expected.
    """

    def __init__(self, parsers: Mapping[type, Callable[[Any], Any]] = {}, wrap_scalars: bool = False) -> None:
        self._parsers = {int: parse_int, float: _parse_float, **parsers}
        self._wrap_scalars = wrap_scalars
        self._validator = cache(self._make_validator)

    def read(self, cls: type[T], data: Any, where: str = "") -> T:
        """Convert plain `data` to the dataclass `cls`, or raise a ConfigError that starts with `where`."""
        return cast(T, self._validate(cls, data, where))

    def read_arguments(self, function: Callable[..., Any], data: Any, where: str) -> dict[str, Any]:
        """Validate `data` as keyword arguments for all but the first parameter of `function`.

        An error message starts with `where`.
        """
        return dict(self._validate(function, data, where))

    def _validate(self, owner: Any, data: Any, where: str) -> Any:
        try:
            return self._validator(owner).validate_python(data)
        except ValidationError as failure:
            # A misspelt key is both unknown and missing, and the first report is the useful one.
            error = min(failure.errors(), key=lambda each: each["type"] != "unknown_key")
            raise _explain(error, owner, where) from None

    def _make_validator(self, owner: Any) -> SchemaValidator:
        return SchemaValidator(self._schema(owner) if is_dataclass(owner) else self._keywords(owner, skip=1))

    def _schema(self, hint: Any) -> CoreSchema:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            schema = self._schema(arguments[0])
            for check in filter(callable, arguments[1:]):
                schema = core.no_info_after_validator_function(check, schema)
            return schema
        if origin in (Union, UnionType):
            schema = self._union(_members(hint))
            return core.nullable_schema(schema) if NoneType in arguments else schema
        if origin is Literal:
            return core.no_info_plain_validator_function(partial(_choice, arguments))
        if origin in (tuple, list):
            schema = self._sequence(origin, arguments)
            return core.no_info_before_validator_function(_as_list, schema) if self._wrap_scalars else schema
        if origin in (dict, Mapping):
            return core.dict_schema(core.no_info_plain_validator_function(str), self._schema(arguments[1]))
        if isinstance(hint, type) and is_dataclass(hint):
            return core.no_info_after_validator_function(lambda values: hint(**values), self._keywords(hint))
        if hint in self._parsers:
            return core.no_info_plain_validator_function(self._parsers[hint])
        if hint is Any:
            return core.any_schema()
        # Unlike `str_schema`, an instance check accepts the lone surrogates of undecodable file names.
        text = core.custom_error_schema(core.is_instance_schema(str), "string_type")
        return {bool: core.bool_schema(strict=True), str: text}[hint]

    def _sequence(self, origin: Any, arguments: tuple[Any, ...]) -> CoreSchema:
        items = [self._schema(argument) for argument in arguments if argument is not ...]
        if origin is list:
            return core.list_schema(items[0])
        return core.tuple_schema(items, variadic_item_index=0 if ... in arguments else None)

    def _keywords(self, owner: Any, skip: int = 0) -> CoreSchema:
        """Return a validation schema with one key for each parameter of `owner`, a function or a dataclass.

        The first `skip` parameters are left out.
        """
        hints = get_type_hints(owner, include_extras=True)
        keys = {
            name: core.typed_dict_field(self._schema(hints[name]), required=each.default is each.empty)
            for name, each in list(inspect.signature(owner).parameters.items())[skip:]
        }
        unknown = core.no_info_plain_validator_function(partial(_reject_key, tuple(keys)))
        return core.typed_dict_schema(keys, extra_behavior="allow", extras_schema=unknown)

    def _union(self, members: list[Any]) -> CoreSchema:
        if len(members) == 1:
            return self._schema(members[0])
        if is_dataclass(members[0]):
            return self._tagged_union(members)
        # A value of one of the listed types stays as it is. Any other is converted to the last type.
        return core.no_info_wrap_validator_function(
            lambda value, convert: value if type(value) in members else convert(value),
            self._schema(members[-1]),
        )

    def _tagged_union(self, members: list[Any]) -> CoreSchema:
        tag = fields(members[0])[0].name
        classes = {name: member for member in members for name in get_args(get_type_hints(member)[tag])}
        choice = core.no_info_plain_validator_function(partial(_choice, tuple(classes)))
        return core.no_info_after_validator_function(
            lambda data: self._validator(classes[data[tag]]).validate_python(data),
            core.typed_dict_schema({tag: core.typed_dict_field(choice)}, extra_behavior="allow"),
        )


def key_types(cls: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Map the dotted path of each field of a nested dataclass, such as "cache.dir", to its allowed types."""
    found: dict[str, list[Any]] = {}
    for name, hint in get_type_hints(cls).items():
        for member in _members(hint):
            found.setdefault(prefix + name, []).append(member)
            if is_dataclass(member):
                found |= key_types(member, f"{prefix}{name}.")
    return found


def _members(hint: Any) -> list[Any]:
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return [member for member in members if member is not NoneType]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _parse_float(value: Any) -> float:
    try:
        return float(parse_number(value))
    except OverflowError:
        raise ValueError("the number is too large") from None


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    if value not in choices:
        raise PydanticCustomError("unknown_value", "unknown value", {"known": [*map(str, choices)]})
    return value


def _reject_key(known: tuple[str, ...], value: Any) -> None:
    raise PydanticCustomError("unknown_key", "unknown key", {"known": known})


READER = Reader()


def _explain(error: ErrorDetails, owner: Any, where: str) -> UserError:
    """Translate one of pydantic-core's errors to a message that names the key and the fix."""
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if isinstance(cause := context.get("error"), UserError):  # raised by a dataclass's `__post_init__`
        return type(cause)(f"{where}: {cause}") if where else cause
    path = [part for part in error["loc"] if isinstance(part, str)]
    key = ".".join(path)
    if kind == "unknown_key":
        message = _unknown_key(owner, path, value, context["known"])
    elif kind == "missing" and isinstance(error["loc"][-1], str):
        message = f"the key '{key}' is missing. Add it."
    elif kind == "dict_type" and not where:  # the config, whose keys are set by overrides
        return ConfigError(f"{key}: holds other keys and takes no value of its own. Write {key}.KEY=VALUE.")
    else:
        place = ": ".join(filter(None, (where, key)))
        return ConfigError(f"{place}: {_wrong_value(error)}")
    return ConfigError(f"{where}: {message}" if where else message[0].upper() + message[1:])


def _wrong_value(error: ErrorDetails) -> str:
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if value is None:
        return "cannot be null. Give it a value."
    if kind == "unknown_value":
        return f"unknown value '{value!s:.60}'.{suggestion(value, context['known'])}"
    if kind == "value_error":
        return f"{context['error']}."
    if kind in ("missing", "too_long"):
        return f"the list {value!r:.60} has too {'few' if kind == 'missing' else 'many'} values."
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, not {value!r:.60}."
    return f"{error['msg']}, not {value!r:.60}."


def _unknown_key(owner: Any, path: list[str], value: Any, known: list[str]) -> str:
    """Return the error message for the unknown key at `path`.

    The message suggests the same key at a deeper level if there is one, and otherwise the nearest spelling.
    """
    key = full_key = ".".join(path)
    while isinstance(value, dict) and len(value) == 1:  # the override `a.b=1` arrives as {"a": {"b": 1}}
        ((inner, value),) = value.items()
        full_key += f".{inner}"
    for other, types in key_types(owner).items() if is_dataclass(owner) else ():
        has_free_keys = get_origin(types[0]) is dict
        if other.endswith(f".{key if has_free_keys else full_key}"):
            meant = other + full_key.removeprefix(key) if has_free_keys else other
            return f"unknown key '{full_key}'. Did you mean '{meant}'?"
    return f"unknown key '{full_key}'.{suggestion(path[-1], known, prefix=key.removesuffix(path[-1]))}"
