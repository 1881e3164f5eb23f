"""Computes an operator's structural hash, the key under which its tuning records are stored.

Users' databases and schedule files are keyed by this hash, so its input is a stored format (version 1) and
must never change for an operator that a release could read. This module therefore lists each field by name
and spells expressions itself, without the printer in `base.notation`, which is free to change. A new field
may enter the hash only where it differs from its default. A new operation needs no change here, because it
is spelt `name(a, b)`.
"""

import hashlib
import json
from typing import Any

from pipeline.base.dtypes import BOOL, HALVES, is_float
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    map_operands,
    walk,
)
from pipeline.base.powers import expand_reciprocal_power
from pipeline.language.operator import Input, Operator, Stage
from pipeline.language.structure import canonical

# Python's precedence levels, loosest first.
_SELECT, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
# Each infix operation has a symbol, its own level, and the least levels of its left and right operands.
_INFIX = {
    "or": ("or", _OR, _OR, _AND),
    "and": ("and", _AND, _AND, _NOT),
    "lt": ("<", _COMPARE, _SUM, _SUM),
    "le": ("<=", _COMPARE, _SUM, _SUM),
    "eq": ("==", _COMPARE, _SUM, _SUM),
    "ne": ("!=", _COMPARE, _SUM, _SUM),
    "add": ("+", _SUM, _SUM, _PRODUCT),
    "sub": ("-", _SUM, _SUM, _PRODUCT),
    "mul": ("*", _PRODUCT, _PRODUCT, _SIGN),
    "div": ("/", _PRODUCT, _PRODUCT, _SIGN),
    "floordiv": ("//", _PRODUCT, _PRODUCT, _SIGN),
    "mod": ("%", _PRODUCT, _PRODUCT, _SIGN),
    "pow": ("**", _POWER, _ATOM, _SIGN),
}


def structural_hash(op: Operator) -> str:
    """Return a hash that is equal for operators which differ only in names, comments and formatting."""
    op = canonical(op)
    key = [list(map(_input_key, op.inputs)), list(map(_stage_key, op.stages)), op.outputs]
    additions = {name: value for name, value in _additions(op).items() if value}
    text = json.dumps([*key, additions] if additions else key)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _additions(op: Operator) -> dict[str, Any]:
    """Return the hash inputs that were added after version 1 of the format, such as run-time sizes.

    Each is empty for an operator that uses no newer feature, so that its hash is unchanged.
    """
    limits = [limit for tensor in op.inputs for limit in tensor.limits]
    limits += [axis.limit for stage in op.stages for axis in stage.axes + stage.reduce_axes]
    return {
        "sizes": [[size.low, size.high] for size in op.sizes],
        "limits": [[position, _spell(limit)] for position, limit in enumerate(limits) if limit],
        "inplace": op.inplace,
        "offsets": [[tensor.name, _spell(tensor.offsets)] for tensor in op.inputs if tensor.offsets],
    }


def _input_key(tensor: Input) -> list[Any]:
    return [tensor.name, tensor.shape, tensor.dtype, tensor.range, tensor.constant]


def _stage_key(stage: Stage) -> list[Any]:
    reduce_extents = [axis.extent for axis in stage.reduce_axes]
    body = _as_version_1(stage.body)
    match stage.body, body:
        case Cast(Cast(integer, half)), Cast(Cast(value)) if half == stage.dtype and not stage.combiner:
            body = body if is_float(integer.dtype) else value  # The store stood for this rounding.
    node_types = [node.dtype for node in walk(body)]
    return [stage.shape, reduce_extents, stage.combiner, stage.dtype, _spell(body), node_types]


def _as_version_1(expr: Expr) -> Expr:
    """Rewrite an expression to the form that the first release parsed it to, so that its hash is stable.

    That form has `1 / (x * x)` for `x ** -2`, and converts an integer to half precision through `float32`.
    """
    expr = expand_reciprocal_power(map_operands(expr, _as_version_1))
    if isinstance(expr, Cast) and expr.dtype in HALVES and not is_float(expr.a.dtype):
        return Cast(Cast(expr.a, "float32"), expr.dtype)
    return expr


def may_have_older_hash(op: Operator) -> bool:
    """Return whether the first release may have hashed this operator differently, due to typing bugs.

    That release stored some weak stages too narrowly (see `precision.py`), and rounded twice in some casts to
    `bfloat16`. The schedules in its records are still legal.
    """
    temporaries = (stage for stage in op.stages if stage.name not in op.outputs)
    widened = op.definition.get("dtype") != "float64" and any(s.dtype == "float64" for s in temporaries)
    return widened or "bfloat16" in op.definition.get("compute", "")


def _spell(expr: Expr, least: int = _SELECT) -> str:
    """Return the expression's text, in parentheses if its precedence level is below `least`."""
    level = _ATOM
    match expr:
        case Const(value, dtype) if dtype == BOOL:
            text = repr(bool(value))
        case Const(value, dtype):
            text = repr(float(value) if is_float(dtype) else value)
            level = _SIGN if text.startswith("-") else _ATOM
        case Var(name):
            text = name
        case Load(tensor, indices):
            text = f"{tensor}[{', '.join(map(_spell, indices)) or '()'}]"
        case Binary(op, a, b) if op in _INFIX:
            symbol, level, left, right = _INFIX[op]
            text = f"{_spell(a, left)} {symbol} {_spell(b, right)}"
        case Binary(op, a, b):
            text = f"{op}({_spell(a)}, {_spell(b)})"
        case Unary("neg", a):
            text, level = f"-{_spell(a, _POWER)}", _SIGN
        case Unary("not", a):
            text, level = f"not {_spell(a, _NOT)}", _NOT
        case Unary(name, a) | Cast(a, name):
            text = f"{name}({_spell(a)})"
        case Checked(a, extent):
            text = f"checked({_spell(a)}, {extent})"
        case Select(condition, a, b):
            text, level = f"{_spell(a, _OR)} if {_spell(condition, _OR)} else {_spell(b)}", _SELECT
        case _:
            raise AssertionError(f"An operator cannot hold a {type(expr).__name__}.")
    return text if level >= least else f"({text})"
