"""Evaluates an operator's text as Python on NumPy scalars, to give an independent result for tests."""

import ast
import math
from functools import partial, reduce

import numpy as np

from pipeline.base.dtypes import BITS, HALVES, integer_range, numpy_dtype
from pipeline.base.functions import BUILTINS
from pipeline.language import parameters


class EmptyReduction(Exception):
    """A filter left no terms, so Python cannot tell the type of the result."""


def python_kernel(op):
    def run(*arrays):
        names = {**_NAMES, **parameters(op)}
        for tensor, array in zip(op.inputs, arrays, strict=False):
            names[tensor.name] = array.astype(np.float32) if tensor.dtype in HALVES else array
        with np.errstate(all="ignore"):
            for statement in ast.parse(op.definition["compute"]).body:
                _define(statement.targets[0], statement.value, names)
            for name, array in zip(op.outputs, arrays[len(op.inputs) :], strict=True):
                array[...] = names[name]

    return run


def _define(target, value, names):
    axes = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    shape = [eval(ast.unparse(axis.upper), names) for axis in axes]
    element = eval(f"lambda {', '.join(axis.lower.id for axis in axes)}: {ast.unparse(value)}", names)
    names[target.value.id] = np.array([element(*point) for point in np.ndindex(*shape)]).reshape(shape)


def _cast(dtype, x):
    if "int" in dtype and isinstance(x, float | np.floating):
        low, high = integer_range(dtype)
        x = 0 if math.isnan(x) else int(max(low, min(float(x), high)))
    result = np.asarray(x).astype(numpy_dtype(dtype))
    return (result.astype(np.float32) if dtype in HALVES else result)[()]


def _reduce(function, *arguments):
    terms = arguments if len(arguments) > 1 else list(arguments[0])
    if not terms:
        raise EmptyReduction
    if all(isinstance(term, int) for term in terms):
        return int(reduce(function, terms))
    return reduce(function, terms)


_NAMES = {
    **{dtype: partial(_cast, dtype) for dtype in BITS},
    **{name: getattr(np, name) for name in (*BUILTINS, "inf") if hasattr(np, name)},
    "erf": lambda x: type(x)(math.erf(x)),
    "sum": partial(_reduce, np.add),
    "prod": partial(_reduce, np.multiply),
    "max": partial(_reduce, np.maximum),
    "min": partial(_reduce, np.minimum),
}
