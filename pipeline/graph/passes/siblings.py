"""Join products that share an input, such as attention's Q, K and V, by concatenating their weights.

    Q[i, j] = sum(X[i, k] * Wq[k, j] ...) + Bq[j]
    K[i, j] = sum(X[i, k] * Wk[k, j] ...) + Bk[j]    ->    QK[i, j] = sum(X[i, k] * W[k, j] ...) + B[j]

Readers of `K[i, j]` then read `QK[i, j + N]`. The products and their epilogues must differ only in their
constants. No other stage may read the weights, because they would then be stored twice.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.base.dtypes import INDEX, numpy_dtype
from pipeline.base.expr import Binary, Const, Expr, Load, Var, map_operands
from pipeline.graph.dims import product
from pipeline.graph.graph import constant
from pipeline.graph.passes.indices import arithmetic, axes_in, axis
from pipeline.graph.passes.program import Program, Tensor, map_loads, unused_name
from pipeline.graph.passes.structure import epilogue_of, is_elementwise, weights_of


@dataclass(frozen=True)
class _Member:
    names: tuple[str, ...]  # the product, and its epilogue if it has one
    column: int  # the axis that indexes the weights
    width: int
    templates: tuple[Expr, ...]  # the stages' bodies, with a numbered hole for each constant
    constants: tuple[Load | Const, ...]


def join_sibling_products(program: Program) -> Program:
    families: dict[Hashable, list[_Member]] = defaultdict(list)
    for name, tensor in program.tensors.items():
        if member := _member(program, name):
            others = tuple(x for position, x in enumerate(tensor.extents) if position != member.column)
            families[member.column, len(tensor.shape), others, member.templates].append(member)
    order = {name: position for position, name in enumerate(program.tensors)}
    # The joined stages take the place of the member that is complete first.
    joined = {
        min((member.names[-1] for member in family), key=order.__getitem__): family
        for family in families.values()
        if len(family) > 1
    }
    moved: dict[str, tuple[str, int, int]] = {}  # the joined tensor, its axis and the offset along that

    def redirect(load: Load) -> Expr:
        if load.tensor not in moved:
            return load
        name, column, offset = moved[load.tensor]
        indices = list(load.indices)
        indices[column] = arithmetic("add", indices[column], offset)
        return Load(name, tuple(indices), load.dtype)

    tensors: dict[str, Tensor] = {}
    for name, tensor in program.tensors.items():
        added = _join(program, joined[name]) if name in joined else {name: tensor}
        for key, each in added.items():
            affected = each.body and not moved.keys().isdisjoint(each.reads)
            tensors[key] = each.with_body(map_loads(each.body, redirect)) if each.body and affected else each
        offset = 0
        for member in joined.get(name, ()):
            moved[member.names[-1]] = list(added)[-1], member.column, offset
            offset += member.width
    return program.with_tensors(tensors)


def _member(program: Program, name: str) -> _Member | None:
    tensors = program.tensors
    tensor, weights = tensors[name], weights_of(tensors[name], tensors)
    columns = [position for position in axes_in(weights) if position < len(tensor.shape)] if weights else []
    if len(columns) != 1 or not isinstance(width := tensor.shape[columns[0]], int):
        return None
    names = [name]
    readers = [tensors[other] for other in program.readers[name]]
    if len(readers) == 1 and is_elementwise(reader := readers[0]):
        if (epilogue := epilogue_of(program, name)) and Load(
            name, reader.point, tensor.dtype
        ) in reader.loads:
            names.append(epilogue)
        elif product(reader.shape) == product(tensor.shape) and len(reader.loads) == len(reader.reads):
            return None  # The reader becomes an epilogue once the axes are split.
    column, constants = columns[0], list[Load | Const]()

    def is_separable(load: Load) -> bool:
        whole = (axis(column), width) in zip(load.indices, tensors[load.tensor].shape, strict=True)
        once = sum(column in axes_in(index) for index in load.indices) == 1
        private = len(program.readers[load.tensor]) == 1 or len(load.indices) == 1
        return tensors[load.tensor].is_constant and whole and once and private

    def template(expr: Expr, parent: Expr | None = None) -> Expr:
        scalar = (
            isinstance(parent, Binary) and parent.op in ("add", "sub", "mul", "div") and expr.dtype != INDEX
        )
        if isinstance(expr, Const) and scalar:
            constants.append(expr)
            return Var(f"?{len(constants) - 1}", expr.dtype)
        if isinstance(expr, Load) and is_separable(expr):
            constants.append(expr)
            dim = expr.indices.index(axis(column))
            rest = [
                x
                for x in enumerate(zip(expr.indices, tensors[expr.tensor].shape, strict=True))
                if x[0] != dim
            ]
            return Var(f"?{len(constants) - 1} {rest}", expr.dtype)
        if isinstance(expr, Load) and expr.tensor == name:
            return Var("?product", expr.dtype)
        return map_operands(expr, lambda operand: template(operand, expr))

    templates = tuple(template(body) for each in names if (body := tensors[each].body))
    fixed = tensors[names[-1]].value or (names[-1], column) in program.gathered
    if fixed or any(column in axes_in(each) for each in templates):
        return None
    return _Member(tuple(names), column, width, templates, tuple(constants))


def _join(program: Program, family: Sequence[_Member]) -> dict[str, Tensor]:
    """Merge products that share an input into one wider product, and return the new tensors by name.

    They are the concatenated constants, the merged product and its epilogue.
    """
    first, tensors = family[0], program.tensors
    added: dict[str, Tensor] = {}
    names = [unused_name(f"{name}.joined", tensors) for name in first.names]

    def concatenate(number: int) -> Expr:
        parts = [member.constants[number] for member in family]
        if isinstance(like := parts[0], Const) and len(set(parts)) == 1:
            return like
        indices = like.indices if isinstance(like, Load) else (axis(first.column),)
        arrays = [
            tensors[x.tensor].data if isinstance(x, Load) else np.full(m.width, x.value, numpy_dtype(x.dtype))
            for x, m in zip(parts, family, strict=True)
        ]
        data = np.concatenate(arrays, axis=indices.index(axis(first.column)))
        origins = frozenset().union(*(tensors[x.tensor].origins for x in parts if isinstance(x, Load)))
        name = f"{names[0]}.{number}"
        added[name] = Tensor(data.shape, like.dtype, value=constant(name, data), origins=origins)
        return Load(name, indices, like.dtype)

    fillers: dict[Hashable, Expr] = {}  # A constant that is mentioned twice is concatenated once.

    def fill(expr: Expr) -> Expr:
        if not isinstance(expr, Var) or expr.name[0] != "?":
            return map_operands(expr, fill)
        if expr.name == "?product":
            return Load(names[0], tensors[first.names[0]].point, expr.dtype)
        number = int(expr.name[1:].split()[0])
        key = tuple(member.constants[number] for member in family)
        if key not in fillers:
            fillers[key] = concatenate(number)
        return fillers[key]

    bodies = [fill(each) for each in first.templates]
    shape = list(tensors[first.names[0]].shape)
    shape[first.column] = sum(member.width for member in family)
    for level, (name, body) in enumerate(zip(names, bodies, strict=True)):
        stages = [tensors[member.names[level]] for member in family]
        added[name] = replace(stages[0], shape=tuple(shape)).with_body(body, *stages)
    return added
