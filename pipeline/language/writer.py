"""Turns stages that were made in Python back into the text of an operator file.

A pass that joins or rewrites stages has expression trees but no text, and the database, schedule files and
workers all store an operator as text. `operator_from_stages` writes the trees in the operator language and
parses the result, so the operator is checked exactly as a user's file is.

The trees hold every conversion explicitly, so the text needs none of the language's promotion rules, with two
exceptions. A literal takes its type from the operand beside it, or else gets a cast. A load of a
half-precision input keeps its type, because that is how a reduction's output becomes half-precision.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline.base.dtypes import BOOL, HALVES
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Var,
    conjunction,
    map_operands,
    operands,
)
from pipeline.base.notation import format_expr
from pipeline.base.yaml_text import dump_yaml
from pipeline.language.loader import parse_operator
from pipeline.language.operator import Axis, Input, Operator, Size, Stage, dimensions
from pipeline.language.ragged import checked_value, ranges_of, split_filters, unchecked
from pipeline.language.structure import renamed


def operator_yaml(op: Operator) -> str:
    """Return the text of an operator file that reads back as this operator."""
    if not op.definition:
        op = operator_from_stages(op.name, op.inputs, op.stages, op.outputs, op.sizes, op.inplace)
    return dump_yaml(dict(op.definition))


def operator_from_stages(
    name: str,
    inputs: Sequence[Input],
    stages: Sequence[Stage],
    outputs: Sequence[str],
    sizes: Sequence[Size] = (),
    inplace: Sequence[tuple[str, str]] = (),
) -> Operator:
    """Build a checked operator from stages, by printing them as an operator file and parsing the text.

    Names are made valid identifiers, so `Y.sum` becomes `Y_sum`.
    """
    everything: list[Input | Stage] = [*inputs, *stages]
    names = _identifiers(tensor.name for tensor in everything)
    types = {names[tensor.name]: tensor.dtype for tensor in inputs}
    lines = []
    for stage in stages:
        axes = _identifiers(each.name for group in (sizes, stage.axes, stage.reduce_axes) for each in group)
        named = replace(stage, name=names[stage.name], body=renamed(stage.body, names, axes))
        lines.append(_statement(named, axes, types, stage.name in outputs))
        types[named.name] = _visible_type(named.body, types) or stage.dtype
    definition: dict[str, Any] = {
        "inputs": {names[tensor.name]: _input_entry(tensor) for tensor in inputs},
        "compute": "\n".join(lines) + "\n",
        "outputs": [names[output] for output in outputs],
        "inplace": {names[output]: names[source] for output, source in inplace},
    }
    if sizes:
        ranges = {size.name: [size.low, size.high] for size in sizes}
        definition = {"shape": {size.name: size.typical for size in sizes}, "dynamic": ranges, **definition}
    return parse_operator(definition, name)


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct identifier. A name that is already an identifier stays as it is."""
    names = list(names)
    chosen = {name: name for name in names if name.isidentifier()}
    for name in names:
        identifier = re.sub(r"\W|^(?=\d)", "_", name)
        while name not in chosen and identifier in chosen.values():
            identifier += "_"
        chosen.setdefault(name, identifier)
    return chosen


def _input_entry(tensor: Input) -> dict[str, Any]:
    shape = [dim.value if isinstance(dim, Const) else format_expr(dim) for dim in dimensions(tensor)]
    entry: dict[str, Any] = {"shape": shape, "dtype": tensor.dtype, "constant": tensor.constant}
    if tensor.offsets:
        return entry | {"offsets": format_expr(tensor.offsets)}
    return entry | {"range": list(tensor.range)} if tensor.range else entry


def _statement(stage: Stage, axes: Mapping[str, str], types: Mapping[str, str], is_output: bool) -> str:
    counts, body = _loops(stage, axes)
    value = format_expr(_typed(body))
    visible = _visible_type(stage.body, types) or stage.body.dtype
    if is_output and visible in HALVES and visible != stage.dtype:
        value, visible = f"{stage.body.dtype}({value})", stage.body.dtype
    if stage.combiner:
        value = f"{stage.combiner}({value} {' '.join(counts)})"
    if stage.dtype in (*HALVES, BOOL) and visible != stage.dtype:
        value = f"{stage.dtype}({value})"
    head = ", ".join(f"{axes[axis.name]}:{format_expr(axis.count)}" for axis in stage.axes)
    return f"{stage.name}[{head or '()'}] = {value}"


def _loops(stage: Stage, axes: Mapping[str, str]) -> tuple[list[str], Expr]:
    """Return the text of a reduction's `for` and `if` clauses, and the term that they apply to.

    A filter that came from a data-dependent `range` is printed as that `range` again. `axes` maps each axis
    to its printed name.
    """
    own = tuple(replace(axis, name=axes[axis.name]) for axis in stage.reduce_axes)
    ranges = ranges_of(replace(stage, reduce_axes=own))
    conditions, term = split_filters(stage)
    clauses: list[str] = []
    written = 0  # the number of conditions that the clauses hold
    for place, axis in enumerate(own):
        bound, count = ranges.get(axis.name), format_expr(axis.count)
        guards = conditions[written : bound.place] if bound else []
        later = {other.name for other in own[place:]}
        if bound and bound.place >= written and not bound.rows & later and _is_whole_range(bound.end, axis):
            end = unchecked(bound.end)
            end = end.a if isinstance(end, Binary) and end.op == "max" else end
            if guards and clauses:
                clauses.append(f"if ({format_expr(_typed(conjunction(guards)))})")
            elif guards:
                end = Select(conjunction(guards), end, Const(0, end.dtype), end.dtype)
            count, written = format_expr(_typed(end)), bound.place + 1
        clauses.append(f"for {axis.name} in range({count})")
    if written and conditions[written:]:
        clauses.append(f"if ({format_expr(_typed(conjunction(conditions[written:])))})")
    return clauses, term if written else stage.body


def _is_whole_range(end: Expr, axis: Axis) -> bool:
    """Return whether a run-time check keeps the data-dependent bound `end` within the axis's extent."""
    return isinstance(end, Checked) and (end.extent <= axis.extent + 1 or bool(checked_value(end)[1]))


def _typed(expr: Expr) -> Expr:
    """Prepare an expression for printing, so that its text parses back to the same types.

    A literal gets an explicit cast unless a neighbouring operand determines its type.
    """
    match expr:
        case Const(value, dtype) if math.isnan(value):
            return Binary("mul", Cast(Const(math.inf, dtype), dtype), Const(0, dtype), dtype)
        case Const(dtype=dtype) if dtype != BOOL:
            return Cast(expr, dtype)
        case Cast(Load(dtype=source) as load, "float32") if source in HALVES:
            return _typed(load)
        case Cast(Cast(dtype=source) as rounding, "float32") if source in HALVES:
            return _typed(rounding)
        case Load():
            return map_operands(expr, lambda index: index if isinstance(index, Const) else _typed(index))
        case Checked(index):
            return _typed(index)
        case Binary("mul", Cast(byte), half) if _is_scaled_byte(expr):
            return replace(expr, a=_typed(byte), b=_typed(half))
        case Binary() | Select():
            if _is_literal(expr.b):
                both = replace(expr, a=_typed(expr.a), b=_bare(expr.b))
            elif _is_literal(expr.a):
                both = replace(expr, a=_bare(expr.a), b=_typed(expr.b))
            else:
                both = replace(expr, a=_typed(expr.a), b=_typed(expr.b))
            return replace(both, condition=_typed(both.condition)) if isinstance(both, Select) else both
    return map_operands(expr, _typed)


def _is_scaled_byte(expr: Expr) -> bool:
    """Return whether this is an 8-bit integer times a half-precision input, which has the input's type."""
    match expr:
        case Binary("mul", Cast(byte), Cast(Load(dtype=half)), "float32"):
            return byte.dtype in ("int8", "uint8") and half in HALVES
    return False


def _is_literal(expr: Expr) -> bool:
    """Return whether the expression is a literal, or a choice of literals, so prints without a type."""
    if isinstance(expr, Select):
        return _is_literal(expr.a) and _is_literal(expr.b)
    return isinstance(expr, Const) and not math.isnan(expr.value)


def _bare(literal: Expr) -> Expr:
    if isinstance(literal, Select):
        return Select(_typed(literal.condition), _bare(literal.a), _bare(literal.b), literal.dtype)
    return literal


def _visible_type(expr: Expr, types: Mapping[str, str]) -> str | None:
    """Return the half-precision type that a `float32` expression will have when printed and parsed, or None.

    `types` holds the type of each tensor as the user sees it.
    """
    match expr:
        case Load(tensor):
            return types[tensor] if types[tensor] in HALVES else None
        case Cast(source):
            return source.dtype if source.dtype in HALVES and expr.dtype == "float32" else None
        case Var() | Const():
            return None
        case Binary(_, _, half) if _is_scaled_byte(expr):
            return _visible_type(half, types)
    values = (expr.a, expr.b) if isinstance(expr, Select) else operands(expr)
    found = {_visible_type(value, types) for value in values if not _is_literal(value)}
    return found.pop() if len(found) == 1 and expr.dtype == "float32" else None
