"""Attaches a user's own inputs to an operator, from a NumPy `.npz` file. Kernels are then timed on them."""

import hashlib
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from pipeline.base.dtypes import INDEX, numpy_dtype
from pipeline.base.errors import OperatorError, suggestion
from pipeline.base.expr import Const, Expr, variables
from pipeline.base.notation import format_expr
from pipeline.language.operator import Input, Operator, Sample, dimensions
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.reference.values import Array
from pipeline.language.structure import substituted

_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def with_samples(op: Operator, path: Path, key: str = "op.data") -> Operator:
    """Attach the arrays in an `.npz` file to the operator's inputs, as the data to time kernels on.

    Their shapes set the typical run-time sizes. `key` is the config key that error messages name.
    """
    where = f"{key}={path}"
    arrays = _read(path, op, where)
    sampled = [tensor for tensor in op.inputs if tensor.name in arrays]
    values = _sizes(op, sampled, arrays)
    samples = {x.name: _sample(x, arrays[x.name], values, where) for x in sampled}
    return replace(
        op,
        inputs=tuple(replace(tensor, sample=samples.get(tensor.name)) for tensor in op.inputs),
        sizes=tuple(replace(size, typical=values[size.name]) for size in op.sizes),
        definition={**op.definition, "shape": {**op.definition["shape"], **values}},
    )


def _read(path: Path, op: Operator, where: str) -> dict[str, Array]:
    names = [tensor.name for tensor in op.inputs]
    advice = f"Write it with numpy.savez(path, {', '.join(f'{name}=...' for name in names)})."
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                if (name := member.removesuffix(".npy")) not in names:
                    raise OperatorError(
                        f"{where}: '{name}' is no input of {op.name}.{suggestion(name, names)} {advice}"
                    )
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise OperatorError(f"{where}: The file cannot be read: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise OperatorError(
            f"{where}: This is no .npz file of numbers, or it is damaged ({error}). {advice}"
        ) from None
    if not arrays:
        raise OperatorError(f"{where}: The file holds no array. {advice}")
    return arrays


def _extent(dimension: Expr, values: Mapping[str, int]) -> int:
    known = substituted(dimension, {name: Const(value, INDEX) for name, value in values.items()})
    return int(Evaluator({}, {}, bounded=False).unchecked(known))


def _sizes(op: Operator, sampled: list[Input], arrays: Mapping[str, Array]) -> dict[str, int]:
    """Infer the run-time sizes from the shapes of the user's arrays. The others stay typical."""
    pairs = [pair for x in sampled for pair in zip(dimensions(x), arrays[x.name].shape, strict=False)]
    values = {size.name: size.typical for size in op.sizes}
    for size in op.sizes:
        own = [(dimension, actual) for dimension, actual in pairs if variables(dimension) == {size.name}]
        if any(_extent(dimension, values) != actual for dimension, actual in own):
            choices, name = range(size.low, size.high), size.name
            values[name] = size.low + bisect_left(
                choices, True, key=lambda value: all(_extent(x, {name: value}) >= n for x, n in own)
            )
    return values


def _sample(tensor: Input, array: Array, sizes: Mapping[str, int], where: str) -> Sample:
    shape, dtype = tuple(_extent(x, sizes) for x in dimensions(tensor)), np.dtype(numpy_dtype(tensor.dtype))
    if array.shape != shape:
        written = ", ".join(map(format_expr, dimensions(tensor)))
        keys = "op.shape or op.dynamic" if any(tensor.limits) else "op.shape"
        raise OperatorError(
            f"{where}: '{tensor.name}' has the shape {list(array.shape)}, but the operator's is [{written}]. "
            f"Set {keys} to match."
        )
    if array.dtype.kind == "V" == dtype.kind and not array.dtype.names and array.itemsize == dtype.itemsize:
        array = array.view(dtype)  # NumPy saves `bfloat16` as plain bytes.
    if array.dtype.newbyteorder("=") != dtype:
        raise OperatorError(
            f"{where}: '{tensor.name}' is {array.dtype}, but the operator's is {tensor.dtype}. "
            f"Save it with .astype('{tensor.dtype}'), or change the operator's type."
        )
    array = np.asarray(array, dtype, order="C")
    return Sample(hashlib.sha256(array.tobytes()).hexdigest(), array)
