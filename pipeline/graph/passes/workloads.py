"""Merge kernels that differ only in their literals, such as the scales of quantised layers.

A literal that differs among such kernels becomes a scalar input, so they are compiled and tuned once.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Load, Var, map_operands
from pipeline.graph.passes.kernel import Kernel
from pipeline.graph.passes.program import Tensor

_MOST_SCALARS = 16


def share_workloads(kernels: Sequence[Kernel]) -> list[tuple[Kernel, list[Const]]]:
    """Make kernels that differ only in literals identical, by turning those literals into scalar inputs.

    Return each kernel in its new form, with the values to pass after its other inputs.
    """
    families: dict[Kernel, list[Kernel]] = defaultdict(list)
    for kernel in dict.fromkeys(kernels):
        families[_map_literals(kernel, lambda literal: Var("?", literal.dtype))].append(kernel)
    shared: dict[Kernel, tuple[Kernel, list[Const]]] = {}
    for family in families.values():
        columns = list(zip(*map(_literals, family), strict=True))
        varying = [column for column in dict.fromkeys(columns) if len(set(column)) > 1]
        if len(varying) > _MOST_SCALARS:
            shared |= {kernel: (kernel, []) for kernel in family}
            continue
        general = _with_scalars(family[0], columns, varying)
        shared |= {kernel: (general, [x[number] for x in varying]) for number, kernel in enumerate(family)}
    return [shared[kernel] for kernel in kernels]


def _with_scalars(
    kernel: Kernel, columns: Sequence[tuple[Const, ...]], varying: Sequence[tuple[Const, ...]]
) -> Kernel:
    names = {column: f"S{number}" for number, column in enumerate(varying)}
    remaining = iter(columns)

    def read(literal: Const) -> Expr:
        column = next(remaining)
        return Load(names[column], (), literal.dtype) if column in names else literal

    tensors = _map_literals(kernel, read).tensors
    count = sum(tensor.body is None for _, tensor in tensors)
    scalars = [(name, Tensor((), column[0].dtype)) for column, name in names.items()]
    return Kernel((*tensors[:count], *scalars, *tensors[count:]), kernel.constants.union(names.values()))


def _literals(kernel: Kernel) -> list[Const]:
    found: list[Const] = []

    def record(literal: Const) -> Expr:
        found.append(literal)
        return literal

    _map_literals(kernel, record)
    return found


def _map_literals(kernel: Kernel, change: Callable[[Const], Expr]) -> Kernel:
    """Apply `change` to each literal operand of `+`, `-`, `*` and `/`, except in indices.

    Other literals, such as exponents and padding values, are kept, because the generated code depends on
    them.
    """

    def visit(expr: Expr) -> Expr:
        if isinstance(expr, Binary) and expr.op in ("add", "sub", "mul", "div") and expr.dtype != INDEX:
            return map_operands(expr, lambda x: change(x) if isinstance(x, Const) else visit(x))
        return expr if isinstance(expr, Load) else map_operands(expr, visit)

    tensors = ((name, replace(x, body=visit(x.body)) if x.body else x) for name, x in kernel.tensors)
    return replace(kernel, tensors=tuple(tensors))
