"""A process-wide registry of functions by name."""

import functools
from collections.abc import Callable
from typing import Any

from pipeline.base.errors import suggestion
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from pipeline.runtime.function import PackedFunc
from pipeline.runtime.module import Module

_FUNCTIONS: dict[str, PackedFunc] = {}


def register_func(
    name: str | Callable[..., Any], function: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Register a module, a kernel or any other callable under a name, and return it unchanged.

    This also works as a decorator: `@register_func("name")`, or `@register_func` to use the function's name.
    """
    if not isinstance(name, str):
        return register_func(_default_name(name), name, override)
    if function is None:
        return functools.partial(register_func, name, override=override)
    if not callable(function):
        raise ArgumentTypeError(f"Cannot register '{name}': a {type(function).__name__} is not callable.")
    if name in _FUNCTIONS and not override:
        raise ArgumentError(f"'{name}' is already registered. Pass override=True to replace it.")
    entry = function.entry_func if isinstance(function, Module) else function
    _FUNCTIONS[name] = entry if isinstance(entry, PackedFunc) else PackedFunc(name, entry)
    return function


def get_global_func(name: str, allow_missing: bool = False) -> PackedFunc | None:
    if name not in _FUNCTIONS and not allow_missing:
        raise UnknownNameError(f"No function is registered as '{name}'.{suggestion(name, _FUNCTIONS)}")
    return _FUNCTIONS.get(name)


def _default_name(function: object) -> str:
    entry = function.entry_func if isinstance(function, Module) else function
    name = entry.name if isinstance(entry, PackedFunc) else getattr(entry, "__name__", None)
    if not isinstance(name, str):
        raise ArgumentTypeError(
            f"A {type(function).__name__} has no name. Pass a name as the first argument."
        )
    return name
