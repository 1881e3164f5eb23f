"""Checks for single values and keys, as users write them in data files and overrides."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.yaml_text import plain_scalar


def parse_number(value: Any) -> int | float:
    """Parse a number, or a string that holds one. Infinity is accepted; NaN and booleans raise ValueError."""
    number = value
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        number = float(text) if text.lower() in ("inf", "+inf", "-inf") else plain_scalar(text)
    if isinstance(number, int) and not isinstance(number, bool):
        return number
    if isinstance(number, float) and not math.isnan(number):
        return number
    raise ValueError(f"expected a number, such as 64 or 1e-5, not {value!r:.60}")


def parse_int(value: Any) -> int:
    """Return a whole number, which may be written as `"64"`, `64.0` or `1e3`, or raise ValueError."""
    number = parse_number(value)
    if isinstance(number, float) and not number.is_integer():
        raise ValueError(f"expected a whole number, not {value!r:.60}")
    return int(number)


def as_number(value: Any, where: str) -> int | float:
    """Like `parse_number`, but raise a ConfigError that starts with `where`."""
    try:
        return parse_number(value)
    except ValueError as error:
        raise ConfigError(f"{where}: {error}.") from None


def as_int(value: Any, where: str) -> int:
    """Like `parse_int`, but raise a ConfigError that starts with `where`."""
    try:
        return parse_int(value)
    except ValueError as error:
        raise ConfigError(f"{where}: {error}.") from None


def check_keys(data: Any, allowed: Iterable[str], required: Iterable[str], where: str) -> None:
    """Raise ConfigError unless `data` is a mapping with every required key and no unknown key."""
    required = list(required)
    known = list(dict.fromkeys([*allowed, *required]))
    if not isinstance(data, Mapping):
        raise ConfigError(f"{where}: expected a mapping with the keys {', '.join(known)}, not {data!r:.60}.")
    for key in data:
        if key not in known:
            raise ConfigError(f"{where}: unknown key '{key}'.{suggestion(key, known)}")
    for key in required:
        if key not in data:
            raise ConfigError(f"{where}: the key '{key}' is missing. Add it.")


def require_positive(group: str, settings: object, *names: str) -> None:
    """Raise ConfigError if a named attribute of `settings` is zero, negative or NaN. None is allowed.

    The message refers to the attribute as `group.name`.
    """
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ConfigError(f"{group}.{name} must be greater than 0, not {value}.")
