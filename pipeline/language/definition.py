"""Validates the keys of an operator file, applies overrides, and returns the definition in a normal form.

The result is plain data. It is what the database, schedule files and workers store for an operator.
"""

import keyword
import math
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.base import limits
from pipeline.base.dtypes import BITS
from pipeline.base.errors import OperatorError, suggestion
from pipeline.base.values import as_number, check_keys
from pipeline.base.yaml_text import KeyPath
from pipeline.language.folding import Number, checked
from pipeline.language.source import Refusal

_KEYS = ("doc", "dtype", "shape", "dynamic", "inputs", "constants", "compute", "outputs", "inplace")
_INPUT_KEYS = ("shape", "dtype", "range", "offsets", "constant")


@dataclass(frozen=True)
class Origin:
    """The file and line numbers of an operator definition, for use in error messages."""

    file: str
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    key_prefix: str = "op."  # what the user writes before a key such as `shape` to override it

    def at(self, *path: str | int) -> str:
        line = f", line {self.lines[path]}" if path in self.lines else ""
        return f"{self.file}{line}, {'.'.join(key for key in path if isinstance(key, str))}"

    def error(self, path: KeyPath, problem: str) -> OperatorError:
        return OperatorError(f"{self.at(*path)}: {problem}")


@dataclass(frozen=True)
class Overrides:
    shape: Mapping[str, Any]
    dynamic: Mapping[str, Any]  # a range for each name, or None to make the size static again
    dtype: str | None
    constants: Iterable[str] | None


def normalise(data: Any, origin: Origin, overrides: Overrides) -> dict[str, Any]:
    dtype, constants = overrides.dtype, overrides.constants
    check_keys(data, _KEYS, ("compute", "outputs"), origin.file)
    if not isinstance(data["compute"], str):
        raise origin.error(("compute",), "Expected text. Write 'compute: |', then the statements, indented.")
    definition: dict[str, Any] = {} if data.get("doc") is None else {"doc": str(data["doc"])}
    definition["dtype"] = _dtype(data.get("dtype", "float32"), origin.at("dtype"))
    if dtype is not None:
        definition["dtype"] = _dtype(dtype, f"{origin.key_prefix}dtype")
    definition["shape"] = _shape(_named(data, "shape", limits.CONSTANTS, origin), overrides.shape, origin)
    in_file = _named(data, "dynamic", limits.SIZES, origin)
    for name, (low, high) in _dynamic(in_file, definition["shape"], overrides, origin).items():
        definition.setdefault("dynamic", {})[name] = [low, high]
        definition["shape"][name] = min(max(definition["shape"][name], low), high)
    inputs = _named(data, "inputs", limits.INPUTS, origin)
    definition["inputs"] = {name: _input(name, entry, origin) for name, entry in inputs.items()}
    if constants is None:
        marked = [
            name for name, entry in inputs.items() if isinstance(entry, Mapping) and entry.get("constant")
        ]
        constants, where = (
            marked + _names(data.get("constants") or [], origin.at("constants")),
            origin.at("constants"),
        )
    else:
        where = f"{origin.key_prefix}constants"
        constants = _names(constants, where)
    for name in constants:
        if name not in inputs:
            raise OperatorError(f"{where}: '{name}' is no input.{suggestion(name, inputs)}")
    if constants:
        definition["constants"] = [name for name in inputs if name in constants]
    definition |= {"compute": data["compute"], "outputs": _names(data["outputs"], origin.at("outputs"))}
    if pairs := _named(data, "inplace", limits.INPUTS, origin):
        definition["inplace"] = {key: _name(name, origin.at("inplace", key)) for key, name in pairs.items()}
    return definition


def _name(name: Any, where: str) -> str:
    """Validate an identifier from an operator file, and normalise it to NFKC as Python's parser does."""
    text = unicodedata.normalize("NFKC", str(name)).strip()
    if not text.isidentifier() or keyword.iskeyword(text) or text == "inf":
        rule = "Use letters, digits and '_', starting with a letter, and neither a Python keyword nor 'inf'."
        raise OperatorError(f"{where}: {name!r:.60} cannot be a name. {rule}")
    return text


def _names(value: Any, where: str) -> list[str]:
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise OperatorError(f"{where}: Expected a list of names, such as [C].")
    return [_name(name, where) for name in (value.split(",") if isinstance(value, str) else value)]


def _named(data: Mapping[str, Any], key: str, limit: int, origin: Origin) -> dict[str, Any]:
    entries = data.get(key) or {}
    if not isinstance(entries, Mapping):
        raise origin.error((key,), "Expected a mapping, with an entry 'NAME: ...' for each.")
    if len(entries) > limit:
        raise origin.error((key,), f"This is past the limit of {limit:,} entries.")
    named = {_name(name, origin.at(key)): value for name, value in entries.items()}
    if len(named) < len(entries):
        raise origin.error((key,), "Two names differ only in their Unicode form. Rename one.")
    return named


def _dtype(name: Any, where: str) -> str:
    if not isinstance(name, str) or name not in BITS:
        raise OperatorError(f"{where}: Unknown type {name!r:.60}.{suggestion(name, BITS)}")
    return name


def _parameter(value: Any, where: str) -> Number:
    try:
        return int(value) if isinstance(value, bool) else checked(as_number(value, where))
    except Refusal as refusal:
        raise OperatorError(f"{where}: {refusal}") from None


def _shape(defaults: Mapping[str, Any], overrides: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    shape = {name: _parameter(value, origin.at("shape", name)) for name, value in defaults.items()}
    if not isinstance(overrides, Mapping):
        raise OperatorError(f"{origin.key_prefix}shape: Expected a mapping, such as {{M: 512}}.")
    for key, value in overrides.items():
        name, where = unicodedata.normalize("NFKC", str(key)), f"{origin.key_prefix}shape.{key}"
        if name not in shape:
            raise OperatorError(f"{where}: {origin.file} has no parameter '{key}'.{suggestion(key, shape)}")
        number = _parameter(value, where)
        if isinstance(shape[name], float):
            number = float(number)
        elif abs(number) < limits.INDEX_MAGNITUDE and number == int(number):
            number = int(number)
        shape[name] = number
    return {name: _plain(value) for name, value in shape.items()}


def _dynamic(
    in_file: Mapping[str, Any], shape: Mapping[str, Any], overrides: Overrides, origin: Origin
) -> dict[str, list[int]]:
    """Return `[low, high]` for each run-time size, from the file's `dynamic` key and the user's overrides."""
    if not isinstance(overrides.dynamic, Mapping):
        raise OperatorError(f"{origin.key_prefix}dynamic: Expected a mapping, such as {{M: [1, 512]}}.")
    entries = {name: (ends, origin.at("dynamic", name)) for name, ends in in_file.items()}
    for key, ends in overrides.dynamic.items():
        entries[unicodedata.normalize("NFKC", str(key))] = ends, f"{origin.key_prefix}dynamic.{key}"
    ranges = {}
    for name, (ends, where) in entries.items():
        if name not in shape:
            raise OperatorError(f"{where}: 'shape' has no parameter '{name}'.{suggestion(name, shape)}")
        if ends is None:
            continue
        if not isinstance(shape[name], int):
            raise OperatorError(f"{where}: Only an integer can vary, and '{name}' is {shape[name]}.")
        low, high = ranges[name] = _size_range(ends, where)
        if name in overrides.shape and not low <= shape[name] <= high:
            raise OperatorError(
                f"{origin.key_prefix}shape.{name}: The typical size {shape[name]} is outside the range of "
                f"'{name}', [{low}, {high}]. For that size alone, add {origin.key_prefix}dynamic.{name}=null."
            )
    if len(ranges) > limits.SIZES:
        raise OperatorError(f"{origin.key_prefix}dynamic: This is past the limit of {limits.SIZES} entries.")
    return {name: ranges[name] for name in shape if name in ranges}


def _size_range(ends: Any, where: str) -> list[int]:
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise OperatorError(f"{where}: Expected the least and the greatest size, such as [1, 512].")
    low, high = (_parameter(end, where) for end in ends)
    if not 0 <= low <= high <= limits.TENSOR_BYTES or low != int(low) or high != int(high):
        rule = f"two whole numbers from 0 to {limits.TENSOR_BYTES:,}, the smaller one first"
        raise OperatorError(f"{where}: A range is {rule}, not [{low}, {high}].")
    return [int(low), int(high)]


def _plain(value: Number | str) -> Number | str:
    """Return an infinite float as a string, because JSON cannot represent it. Other values are unchanged."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _input(name: str, entry: Any, origin: Origin) -> Any:
    path = ("inputs", name)
    if not isinstance(entry, Mapping):
        return _expressions(entry, path, "[M, K], or [] for a scalar", origin)
    check_keys(entry, _INPUT_KEYS, ("shape",), origin.at(*path))
    if not isinstance(entry.get("constant", False), bool):
        raise origin.error((*path, "constant"), "Expected true or false.")
    result: dict[str, Any] = {"shape": _expressions(entry["shape"], (*path, "shape"), "[M, K]", origin)}
    if "dtype" in entry:
        result["dtype"] = _dtype(entry["dtype"], origin.at(*path, "dtype"))
    if "range" in entry:
        result["range"] = _expressions(entry["range"], (*path, "range"), "[0, 16]", origin)
    if "offsets" in entry:
        if type(entry["offsets"]) not in (int, str):
            raise origin.error((*path, "offsets"), "Expected the number of entries, such as NNZ.")
        result["offsets"] = entry["offsets"]
    return result if len(result) > 1 else result["shape"]


def _expressions(items: Any, path: KeyPath, example: str, origin: Origin) -> list[Number | str]:
    if not isinstance(items, list | tuple) or not all(type(item) in (int, float, str) for item in items):
        raise origin.error(path, f"Expected a list of numbers or expressions, such as {example}.")
    return [_plain(item) for item in items]
