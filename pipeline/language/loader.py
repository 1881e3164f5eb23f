"""Loads an operator: from a file or its data, through the normalised definition, to an `Operator`."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.base.documents import read_document
from pipeline.base.dtypes import INDEX
from pipeline.base.errors import OperatorError
from pipeline.base.expr import Const, Var, walk
from pipeline.base.files import find_data
from pipeline.base.values import as_number
from pipeline.language.arithmetic import Value
from pipeline.language.compute import read_stages
from pipeline.language.data_ranges import check_offsets, check_range, infer_ranges
from pipeline.language.definition import Origin, Overrides, normalise
from pipeline.language.expressions import Reader
from pipeline.language.extents import ExtentReader, check_size, numbers_at, read_constants
from pipeline.language.folding import Number
from pipeline.language.inplace import check_inplace
from pipeline.language.operator import Input, Operator, Size, Stage
from pipeline.language.outputs import finish_stages
from pipeline.language.source import Refusal, Source


def load_operator(
    name_or_path: str | Path,
    *,
    shape: Mapping[str, Any] | None = None,
    dynamic: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    constants: Iterable[str] | None = None,
    key_prefix: str = "op.",
) -> Operator:
    """Load an operator by its shipped name or its file's path. Keyword arguments override the file's keys.

    `constants`, if given, names all of the constant inputs. `key_prefix` precedes a key's name in error
    messages.
    """
    path = find_data("operators", name_or_path)
    document = read_document(path)
    origin = Origin(str(path), document.lines, key_prefix)
    overrides = Overrides(shape or {}, dynamic or {}, dtype, constants)
    return _build(normalise(document.data, origin, overrides), path.stem, origin)


def parse_operator(
    definition: Mapping[str, Any],
    name: str,
    *,
    shape: Mapping[str, Any] | None = None,
    dynamic: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    constants: Iterable[str] | None = None,
    key_prefix: str = "op.",
) -> Operator:
    """Build an operator from a mapping with an operator file's keys, which keyword arguments override.

    The order of `inputs` is the order of the kernel's arguments.
    """
    origin = Origin(f"operator '{name}'", key_prefix=key_prefix)
    overrides = Overrides(shape or {}, dynamic or {}, dtype, constants)
    return _build(normalise(definition, origin, overrides), name, origin)


def parameters(op: Operator, sizes: Mapping[str, int] | None = None) -> dict[str, Number]:
    """Return the value of each shape parameter and named constant of the operator.

    `sizes` gives the values of the run-time sizes, which default to their typical values.
    """
    source = Source(op.definition.get("compute", ""), op.name)
    constants = read_constants(source, source.statements(), _shape_values(op.definition), op.sizes)
    return numbers_at(constants, {size.name: size.typical for size in op.sizes} | dict(sizes or {}))


def declared_ranges(op: Operator, sizes: Mapping[str, int]) -> dict[str, tuple[Number, Number]]:
    """Evaluate the value `range` that the operator file declares for each input, at the given run-time sizes.

    A range that is empty at these sizes is left out.
    """
    ranges = {}
    ranged = [tensor for tensor in op.inputs if "range" in op.definition["inputs"][tensor.name]]
    numbers = parameters(op, sizes) if ranged else {}
    for tensor in ranged:
        with suppress(Refusal, OperatorError):
            ranges[tensor.name] = _read_range(op.definition["inputs"][tensor.name], tensor, numbers, op.name)
    return ranges


def _shape_values(definition: Mapping[str, Any]) -> dict[str, Number]:
    return {name: as_number(value, name) for name, value in definition.get("shape", {}).items()}


def _expressions(items: Iterable[Any], where: str) -> list[tuple[Source, ast.expr]]:
    return [(source, source.expression()) for source in (Source(str(item).strip(), where) for item in items)]


def _read_range(
    entry: Mapping[str, Any], tensor: Input, numbers: Mapping[str, Number], where: str
) -> tuple[Number, Number]:
    ends = [Reader(source, numbers).number(node) for source, node in _expressions(entry["range"], where)]
    return check_range(ends, tensor.dtype)


def _read_input(
    name: str,
    definition: Mapping[str, Any],
    constants: Mapping[str, Value],
    sizes: Sequence[Size],
    origin: Origin,
) -> Input:
    entry = definition["inputs"][name]
    entry = entry if isinstance(entry, dict) else {"shape": entry}
    where = origin.at("inputs", name)
    dims = [
        ExtentReader(source, constants, sizes).extent(n) for source, n in _expressions(entry["shape"], where)
    ]
    tensor = Input(
        name,
        tuple(extent for extent, _ in dims),
        entry.get("dtype", definition["dtype"]),
        constant=name in definition.get("constants", ()),
        limits=tuple(limit for _, limit in dims),
    )
    try:
        check_size(name, tensor.shape, tensor.dtype)
        if "offsets" in entry:
            [(source, node)] = _expressions([entry["offsets"]], where)
            total, limit = ExtentReader(source, constants, sizes).extent(node)
            check_offsets(tensor, total)
            tensor = replace(tensor, offsets=limit or Const(total, INDEX))
        if "range" in entry:
            largest = numbers_at(constants, {size.name: size.high for size in sizes})
            return replace(tensor, range=_read_range(entry, tensor, largest, where))
    except Refusal as refusal:
        raise OperatorError(f"{where}: {refusal}") from None
    return tensor


def _in_order_of_use(
    sizes: Sequence[Size], inputs: Sequence[Input], stages: Sequence[Stage]
) -> tuple[Size, ...]:
    """Sort the run-time sizes by first use, so that the operator's hash ignores their declared order."""
    trees = [limit for tensor in inputs for limit in tensor.limits]
    trees += [axis.limit for stage in stages for axis in stage.axes + stage.reduce_axes]
    trees.sort(key=lambda tree: not isinstance(tree, Var))
    trees += [stage.body for stage in stages]
    used = (
        [node.name for tree in trees if tree for node in walk(tree) if isinstance(node, Var)] if sizes else []
    )
    return tuple(sorted(sizes, key=lambda size: used.index(size.name) if size.name in used else len(used)))


def _build(definition: dict[str, Any], name: str, origin: Origin) -> Operator:
    line = origin.lines.get(("compute",))
    source = Source(definition["compute"], origin.file if line else origin.at("compute"), line)
    statements = source.statements()
    ranges = definition.get("dynamic", {})
    sizes = [Size(key, low, high, definition["shape"][key]) for key, (low, high) in ranges.items()]
    constants = read_constants(source, statements, _shape_values(definition), sizes)
    inputs = [_read_input(key, definition, constants, sizes, origin) for key in definition["inputs"]]
    outputs = tuple(definition["outputs"])
    reader = read_stages(source, statements, constants, sizes, inputs, definition["dtype"], outputs)
    inplace = definition.get("inplace", {})
    try:
        stages = finish_stages(reader.stages, outputs, reader.types, inplace)
    except Refusal as refusal:
        raise origin.error(("outputs",), str(refusal)) from None
    ordered = _in_order_of_use(sizes, inputs, stages)
    pairs = tuple((key, inplace[key]) for key in dict.fromkeys([*outputs, *inplace]) if key in inplace)
    op = Operator(name, infer_ranges(inputs, stages, sizes), stages, outputs, definition, ordered, pairs)
    try:
        check_inplace(op)
    except Refusal as refusal:
        raise origin.error(("inplace",), str(refusal)) from None
    return op
