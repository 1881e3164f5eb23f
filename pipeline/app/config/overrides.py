"""Parses `key=value` overrides. Values follow Hydra's grammar, except that names and paths need no quotes."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser import types as grammar
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from pipeline.app.config.schema import Config
from pipeline.base.errors import ConfigError
from pipeline.base.schema import key_types

_TEXT_KEYS = {key for key, types in key_types(Config).items() if {str, Path} & set(types)}
_TEXT_KEYS |= {"hydra.run.dir", "hydra.sweep.dir"}
_HYDRA_SYNTAX = re.compile(r"""['"].*['"]|(choice|range)\(.*\)|null""")


@dataclass(frozen=True)
class Override:
    key: str
    value: Any
    text: str  # in Hydra's grammar, with no prefix


def expand(arguments: Iterable[str], sweep: bool) -> list[tuple[Override, ...]]:
    """Parse `key=value` arguments, and return the overrides of each job.

    With `sweep`, there is a job for every combination of listed values: `a=1,2 b=3` gives two jobs.
    """
    choices: dict[str, list[Override]] = {}
    for argument in arguments:
        options = list(_parse(argument, sweep))
        if not options:
            raise ConfigError(f"'{argument}' lists no values.")
        choices.pop(options[0].key, None)  # the last mention of a key sets its value and its position
        choices[options[0].key] = options
    return list(itertools.product(*choices.values()))


def _parse(argument: str, sweep: bool) -> Iterator[Override]:
    name, equals, text = argument.partition("=")
    name = name.strip().lstrip("+")
    if name.startswith("~"):
        raise ConfigError(f"'{argument}': keys cannot be removed. To lift a limit, write {name[1:]}=null.")
    if not equals or not re.fullmatch(r"[\w-]+([./@][\w-]+)*", name):
        example = "op=gemm" if equals else f"op={argument}"
        raise ConfigError(f"'{argument}' is not an override. Write KEY=VALUE, as in {example}.")
    if not text.strip():
        raise ConfigError(f"'{argument}' has no value. Write {name}=VALUE, with no spaces around the '='.")
    key = "op.name" if name == "op" else name
    if key in _TEXT_KEYS and not _HYDRA_SYNTAX.fullmatch(text):
        listed = (sweep or name == "op") and not os.path.exists(text)
        text = ",".join(map(_quoted, text.split(",") if listed else [text]))
    parsed = _read_value(text, argument)
    if not parsed.is_sweep_override():
        yield Override(key, parsed.value(), f"{name}={parsed.get_value_element_as_str()}")
    elif not sweep:
        raise ConfigError(f"'{argument}' lists several values. Add -m to the command to run each of them.")
    elif not parsed.is_discrete_sweep() or parsed.value_type == grammar.ValueType.GLOB_CHOICE_SWEEP:
        raise ConfigError(f"'{argument}': a sweep takes a list, as in {name}=a,b, or range(start,stop,step).")
    else:
        for option in parsed.sweep_string_iterator():
            yield Override(key, _read_value(option, argument).value(), f"{name}={option}")


def _quoted(text: str) -> str:
    return grammar.QuotedString(text, grammar.Quote.single).with_quotes()


def _read_value(text: str, argument: str) -> grammar.Override:
    try:
        return OverridesParser.create().parse_override(f"value={text}")
    except HydraException:
        if re.match(r"""[\[{'"]|\w+\(""", text):
            raise ConfigError(
                f"'{argument}': the value cannot be read. Check its brackets and quotes."
            ) from None
        return _read_value(_quoted(text), argument)
