"""An operator file's keys, with overrides applied, to an `Operator`."""

import ast
import keyword
import math
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.base import limits
from pipeline.base.documents import read_document
from pipeline.base.dtypes import BITS
from pipeline.base.errors import OperatorError, suggestion
from pipeline.base.files import find_data
from pipeline.base.values import as_number, check_keys
from pipeline.base.yaml_text import KeyPath
from pipeline.language.compute import check_size, read_constants, read_stages
from pipeline.language.data_ranges import check_range, infer_ranges
from pipeline.language.expressions import Reader
from pipeline.language.folding import Number, checked
from pipeline.language.operator import Input, Operator
from pipeline.language.outputs import finish_stages
from pipeline.language.source import Refusal, Source

_KEYS = ("doc", "dtype", "shape", "inputs", "constants", "compute", "outputs")
_INPUT_KEYS = ("shape", "dtype", "range", "constant")


@dataclass(frozen=True)
class _Origin:
    """Where a definition came from, for messages."""

    file: str
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    key_prefix: str = "op."  # what the user writes before `shape`, `dtype` or `constants` to override them

    def at(self, *path: str | int) -> str:
        line = f", line {self.lines[path]}" if path in self.lines else ""
        return f"{self.file}{line}, {'.'.join(key for key in path if isinstance(key, str))}"

    def error(self, path: KeyPath, problem: str) -> OperatorError:
        return OperatorError(f"{self.at(*path)}: {problem}")


def load_operator(
    name_or_path: str | Path,
    *,
    shape: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    constants: Iterable[str] | None = None,
    key_prefix: str = "op.",
) -> Operator:
    """A shipped operator or a user's file. `constants`, if given, are all of its constant inputs."""
    path = find_data("operators", name_or_path)
    document = read_document(path)
    origin = _Origin(str(path), document.lines, key_prefix)
    return _build(_settle(document.data, origin, shape or {}, dtype, constants), path.stem, origin)


def parse_operator(
    definition: Mapping[str, Any],
    name: str,
    *,
    shape: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    constants: Iterable[str] | None = None,
    key_prefix: str = "op.",
) -> Operator:
    """As `load_operator`, from the data of a file. The order of `inputs` is the order of the arguments."""
    origin = _Origin(f"operator '{name}'", key_prefix=key_prefix)
    return _build(_settle(definition, origin, shape or {}, dtype, constants), name, origin)


def parameters(op: Operator) -> dict[str, Number]:
    """The values in `shape`, and the constants that `compute` defines."""
    source = Source(op.definition.get("compute", ""), op.name)
    return read_constants(source, source.statements(), _shape_values(op.definition))


def _shape_values(definition: Mapping[str, Any]) -> dict[str, Number]:
    return {name: as_number(value, name) for name, value in definition.get("shape", {}).items()}


def _settle(
    data: Any, origin: _Origin, shape: Mapping[str, Any], dtype: str | None, constants: Iterable[str] | None
) -> dict[str, Any]:
    """The definition in one spelling, as plain data with the overrides in it."""
    check_keys(data, _KEYS, ("compute", "outputs"), origin.file)
    if not isinstance(data["compute"], str):
        raise origin.error(("compute",), "Expected text. Write 'compute: |', then the statements, indented.")
    definition: dict[str, Any] = {} if data.get("doc") is None else {"doc": str(data["doc"])}
    definition["dtype"] = _dtype(data.get("dtype", "float32"), origin.at("dtype"))
    if dtype is not None:
        definition["dtype"] = _dtype(dtype, f"{origin.key_prefix}dtype")
    definition["shape"] = _settle_shape(_named(data, "shape", limits.CONSTANTS, origin), shape, origin)
    inputs = _named(data, "inputs", limits.INPUTS, origin)
    definition["inputs"] = {name: _settle_input(name, entry, origin) for name, entry in inputs.items()}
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
    return {
        **definition,
        "compute": data["compute"],
        "outputs": _names(data["outputs"], origin.at("outputs")),
    }


def _name(name: Any, where: str) -> str:
    """The name as Python's parser spells it."""
    text = unicodedata.normalize("NFKC", str(name)).strip()
    if not text.isidentifier() or keyword.iskeyword(text) or text == "inf":
        rule = "Use letters, digits and '_', starting with a letter, and neither a Python keyword nor 'inf'."
        raise OperatorError(f"{where}: {name!r:.60} cannot be a name. {rule}")
    return text


def _names(value: Any, where: str) -> list[str]:
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise OperatorError(f"{where}: Expected a list of names, such as [C].")
    return [_name(name, where) for name in (value.split(",") if isinstance(value, str) else value)]


def _named(data: Mapping[str, Any], key: str, limit: int, origin: _Origin) -> dict[str, Any]:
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


def _settle_shape(
    defaults: Mapping[str, Any], overrides: Mapping[str, Any], origin: _Origin
) -> dict[str, Any]:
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


def _plain(value: Number | str) -> Number | str:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _settle_input(name: str, entry: Any, origin: _Origin) -> Any:
    path = ("inputs", name)
    if not isinstance(entry, Mapping):
        return _expressions(entry, path, "[M, K], or [] for a scalar", origin)
    check_keys(entry, _INPUT_KEYS, ("shape",), origin.at(*path))
    if not isinstance(entry.get("constant", False), bool):
        raise origin.error((*path, "constant"), "Expected true or false.")
    settled: dict[str, Any] = {"shape": _expressions(entry["shape"], (*path, "shape"), "[M, K]", origin)}
    if "dtype" in entry:
        settled["dtype"] = _dtype(entry["dtype"], origin.at(*path, "dtype"))
    if "range" in entry:
        settled["range"] = _expressions(entry["range"], (*path, "range"), "[0, 16]", origin)
    return settled if len(settled) > 1 else settled["shape"]


def _expressions(items: Any, path: KeyPath, example: str, origin: _Origin) -> list[Number | str]:
    if not isinstance(items, list | tuple) or not all(type(item) in (int, float, str) for item in items):
        raise origin.error(path, f"Expected a list of numbers or expressions, such as {example}.")
    return [_plain(item) for item in items]


def _read_input(
    name: str, definition: Mapping[str, Any], constants: Mapping[str, Number], origin: _Origin
) -> Input:
    entry = definition["inputs"][name]
    entry = entry if isinstance(entry, dict) else {"shape": entry}
    where = origin.at("inputs", name)

    def readers(key: str) -> list[tuple[Reader, ast.expr]]:
        sources = [Source(str(item).strip(), where) for item in entry[key]]
        return [(Reader(source, constants), source.expression()) for source in sources]

    shape = tuple(reader.extent(node) for reader, node in readers("shape"))
    tensor = Input(
        name, shape, entry.get("dtype", definition["dtype"]), None, name in definition.get("constants", ())
    )
    try:
        check_size(name, shape, tensor.dtype)
        if "range" in entry:
            ends = [reader.number(node) for reader, node in readers("range")]
            return replace(tensor, range=check_range(ends, tensor.dtype))
    except Refusal as refusal:
        raise OperatorError(f"{where}: {refusal}") from None
    return tensor


def _build(definition: dict[str, Any], name: str, origin: _Origin) -> Operator:
    line = origin.lines.get(("compute",))
    source = Source(definition["compute"], origin.file if line else origin.at("compute"), line)
    statements = source.statements()
    constants = read_constants(source, statements, _shape_values(definition))
    inputs = [_read_input(key, definition, constants, origin) for key in definition["inputs"]]
    outputs = tuple(definition["outputs"])
    reader = read_stages(source, statements, constants, inputs, definition["dtype"], outputs)
    try:
        stages = finish_stages(reader.stages, outputs, reader.types)
    except Refusal as refusal:
        raise origin.error(("outputs",), str(refusal)) from None
    return Operator(name, infer_ranges(inputs, stages), stages, outputs, definition)
