"""Gives each symbolic dimension of a model's inputs a number, or a range that makes it a run-time size."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeline.base.errors import ConfigError, UserError, suggestion
from pipeline.frontends.onnx.files import ModelFile
from pipeline.graph import Dim, Shape, Size, symbol
from pipeline.graph.dims import sizes_in

# A number, `(low, high)`, `(low, high, typical)`, or an expression in other dimensions: "past + seq".
Setting = int | Sequence[int] | str

_LARGEST = (1 << 31) - 1
_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
}  # fmt: skip


def input_shapes(
    file: ModelFile, inputs: Sequence[Any], dims: Mapping[str, Setting], actual: Mapping[str, Sequence[int]]
) -> tuple[list[Size], dict[str, Dim], list[Shape]]:
    """Resolve the symbolic dimensions of a model's inputs from the user's `onnx.dims` settings, `dims`.

    Return the run-time sizes, the dimensions by key, and each input's shape. `actual` overrides declared
    shapes. A dimension's key is its name, with `_` in place of anything but letters and digits. An unnamed
    dimension is named after its input and position, as in `pixels_0`. A dimension whose name is an expression
    in other dimensions needs no setting.
    """
    labels = [_labels(value, actual.get(value.name)) for value in inputs]
    names = {key_of(label): label for shape in labels for label in shape if isinstance(label, str)}
    sizes: dict[str, Size] = {}
    known: dict[str, Dim] = {}
    for key, setting in dims.items():
        if key not in names:
            raise ConfigError(f"onnx.dims.{key}: {file} has no such dimension.{suggestion(key, names)}")
        if not isinstance(setting, str):
            sizes[key] = _size(key, setting)
            known[key] = symbol(sizes[key])
    for key, label in names.items():
        if key not in known and (dim := _expression(str(dims.get(key, label)), known)) is not None:
            known[key] = dim
        elif key not in known and key in dims:
            raise ConfigError(
                f"onnx.dims.{key} must be a number, a range such as [1,32], or an expression in the "
                f"dimensions that have one, not '{dims[key]}'."
            )
    if missing := [key for key in names if key not in known]:
        others = {key: {other: 1 for other in names if other != key} for key in missing}
        needed = [key for key in missing if _expression(names[key], others[key]) is None] or missing
        overrides = " ".join(f"onnx.dims.{key}=SIZE" for key in needed)
        raise ConfigError(
            f"{file} has symbolic dimensions that need a size. With network=, a size may also be a range, "
            f"as in 'onnx.dims.{needed[0]}=[1,32]'. Add: {overrides}"
        )
    shapes = [tuple(known[key_of(dim)] if isinstance(dim, str) else dim for dim in shape) for shape in labels]
    return [sizes[key] for key in names if key in sizes and sizes[key].low < sizes[key].high], known, shapes


def hint_for_equal(a: Dim, b: Dim) -> str:
    """Return an error hint with the `onnx.dims` override that declares `a` and `b` equal, or ""."""
    for dim, other in ((b, a), (a, b)):
        if str(dim).isidentifier() and not sizes_in([dim]) <= sizes_in([other]):
            return f" (if they are, say so with 'onnx.dims.{dim}={str(other).replace(' ', '')}')"
    return ""


def has_fixed_shape(value: Any) -> bool:
    """Return whether a `ValueInfoProto` has no unknown dimension. A value that is not a tensor has none."""
    tensor = value.type.tensor_type
    is_fixed = all(isinstance(_label(value, 0, dim), int) for dim in tensor.shape.dim)
    return not value.type.HasField("tensor_type") or (tensor.HasField("shape") and is_fixed)


def _labels(value: Any, actual: Sequence[int] | None) -> Sequence[int | str]:
    """Return the number or the name of each dimension of an input, or its actual shape if that is given."""
    declared = [_label(value, axis, dim) for axis, dim in enumerate(value.type.tensor_type.shape.dim)]
    if actual is None:
        return declared
    expected = [
        number if isinstance(dim, str) else dim for dim, number in zip(declared, actual, strict=False)
    ]
    if value.type.tensor_type.HasField("shape") and (len(declared), expected) != (len(actual), list(actual)):
        raise UserError(f"The input '{value.name}' must have the shape {declared}, not {list(actual)}.")
    return actual


def _label(value: Any, axis: int, dim: Any) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return str(dim.dim_param) if key_of(dim.dim_param) else f"{value.name}_{axis}"


def key_of(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _size(key: str, setting: Any) -> Size:
    numbers = list(setting) if isinstance(setting, Sequence) else [setting] * 2
    if len(numbers) not in (2, 3) or not all(type(number) is int for number in numbers):
        raise ConfigError(f"onnx.dims.{key} must be a whole number or a range such as [1,32], not {setting}.")
    low, high, typical = (*numbers, numbers[1])[:3]
    if not (low >= 0 and high <= _LARGEST):
        raise ConfigError(f"onnx.dims.{key} must be from 0 to {_LARGEST}, not {setting}.")
    if not low <= typical <= high:
        raise ConfigError(f"onnx.dims.{key}={numbers}: write [LEAST,GREATEST], or [LEAST,GREATEST,TYPICAL].")
    name = re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):x}", key)
    is_free = name.isidentifier() and not keyword.iskeyword(name) and name != "inf"
    return Size(name if is_free else f"dim_{name}", low, high, typical)


def _expression(text: str, known: Mapping[str, Dim]) -> Dim | None:
    """Return the value of integer arithmetic on known dimensions, or None if the text is anything else."""

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.BinOp(a, op, b):
                return _OPERATORS[type(op)](value(a), value(b))
        return known[ast.unparse(node)]

    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except (KeyError, SyntaxError, ValueError, ZeroDivisionError):
        return None
