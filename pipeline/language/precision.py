"""Finds the stages made only of literals and axes whose consumers need them stored as `float64`.

A stage made of numbers and axes alone, such as `sum(1 / (k + 1) for k in range(100))`, is computed in
`float64` and is normally stored in the operator's default type. That loses digits which a reader needs if the
reader combines the stage with `float64` or integer data. A reduction inside a cast to an integer also keeps
its digits, as the weak values around it do.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from pipeline.base.dtypes import BOOL, is_float
from pipeline.base.expr import Cast, Const, Expr, Load, Select, operands, walk
from pipeline.language.operator import Stage


def stages_needing_float64(
    stages: Sequence[Stage], types: Mapping[str, tuple[str, bool]], outputs: Collection[str]
) -> set[str]:
    """Return the stages made only of literals and axes whose consumers need them stored as `float64`.

    An output always keeps the default type. `types` holds each tensor's type and whether that is weak.
    """
    weak_floats = {name for name, (dtype, weak) in types.items() if weak and is_float(dtype)}
    narrow = {name for name in weak_floats if types[name][0] != "float64" and name not in outputs}
    found: set[str] = set()
    for stage in reversed(stages if narrow else []):
        if stage.dtype == "float64" or stage.name in found:
            found |= narrow & set(_sources(stage.body, through_narrowing=stage.name in found))
        for node in walk(stage.body):
            wide = [operand for operand in operands(node) if operand.dtype == "float64"]
            if wide and node.dtype != "float64":  # A conversion or a comparison ends a float64 computation.
                sources = {name for operand in wide for name in _sources(operand)}
                if any(not types[name][1] for name in sources):
                    found |= narrow & sources
                elif isinstance(node, Cast) and not is_float(node.dtype):
                    found |= {name for name in narrow & sources if not name.isidentifier()}
    return found


def fits_float32(expr: Expr) -> bool:
    """Return whether the expression is a constant, or a choice of constants, that `float32` holds exactly."""
    if isinstance(expr, Select):
        return fits_float32(expr.a) and fits_float32(expr.b)
    with np.errstate(over="ignore"):
        return isinstance(expr, Const) and float(np.float32(expr.value)) == expr.value


def _sources(expr: Expr, through_narrowing: bool = False) -> Iterator[str]:
    """Yield the tensors whose values flow into the result of `expr` without being cast down from `float64`.

    With `through_narrowing`, the tensors under such casts are included too.
    """
    match expr:
        case Load(tensor):
            yield tensor
        case Cast(a, dtype) if a.dtype == "float64" and dtype != "float64" and not through_narrowing:
            pass
        case Select(_, a, b):
            yield from _sources(a, through_narrowing)
            yield from _sources(b, through_narrowing)
        case _ if expr.dtype != BOOL:
            for operand in operands(expr):
                yield from _sources(operand, through_narrowing)
