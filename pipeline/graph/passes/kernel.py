"""Gives a kernel's tensors canonical names, so that equal kernels compare equal, and builds its operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from pipeline.base.dtypes import HALVES, computed_in
from pipeline.base.expr import Binary, Cast, Expr, Load, Var, map_operands, walk
from pipeline.graph.dims import Dim, Size, bounds, sizes_in
from pipeline.graph.passes.indices import DimVar, from_dim
from pipeline.graph.passes.program import Tensor, map_loads
from pipeline.graph.passes.simplify import at_point, convert
from pipeline.graph.passes.structure import factors_of
from pipeline.language import Axis, Input, Operator, Stage, operator_from_stages

_AXES, _REDUCTION_AXES = "ijlmnopqabcdefgh", "krstuvwxyzKRSTUV"


@dataclass(frozen=True)
class Kernel:
    """A kernel's inputs and stages. The last stage is the output.

    Two kernels are equal if they compute the same function.
    """

    tensors: tuple[tuple[str, Tensor], ...]  # the inputs, which have no body, and then the stages
    constants: frozenset[str]

    @staticmethod
    def of(stages: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> tuple["Kernel", list[str]]:
        """Build a kernel with canonical names from `stages`. Return it, and its inputs' names in `tensors`.

        Each operand of a product is an input of its own, so that each can be packed in its own way.
        """
        names = {name: f"T{number}" for number, name in enumerate(stages)} | {list(stages)[-1]: "Y"}
        inputs: dict[tuple[str, str, Load | None], str] = {}
        renamed = {}
        for name, stage in stages.items():

            def rename(load: Load, owner: str = name if factors_of(stage) else "") -> Expr:
                if load.tensor in names:
                    return replace(load, tensor=names[load.tensor])
                letter = "W" if tensors[load.tensor].is_constant else "X"
                key = load.tensor, owner, load if owner else None
                return replace(load, tensor=inputs.setdefault(key, f"{letter}{len(inputs)}"))

            assert stage.body
            body = map_loads(_with_unrounded_probabilities(stage.body, stages), rename)
            renamed[names[name]] = replace(stage, body=body, value=None)
        sources = {new: tensors[key[0]] for key, new in inputs.items()}
        declared = {name: Tensor(source.shape, source.dtype) for name, source in sources.items()}
        constants = frozenset(name for name, source in sources.items() if source.is_constant)
        return Kernel(tuple((declared | renamed).items()), constants), [key[0] for key in inputs]

    def operator(self, name: str, sizes: tuple[Size, ...]) -> Operator:
        """Return this kernel as an operator.

        `sizes` are all the run-time sizes of the graph. The operator declares only those that it uses.
        """
        return _operator(self, name, sizes)


def _with_unrounded_probabilities(expr: Expr, stages: Mapping[str, Tensor]) -> Expr:
    """Remove the rounding of a softmax's result to half precision, if `stages` compute that softmax.

    An online softmax divides only after its product with the values, and so cannot round the quotients.
    """
    match expr:
        case Cast(Cast(Binary("div", Load(weights), Load(total), "float32") as quotient, half), "float32"):
            stage = stages.get(total)
            if half in HALVES and stage and stage.combiner == "sum" and stage.reads == (weights,):
                return quotient
    return map_operands(expr, lambda operand: _with_unrounded_probabilities(operand, stages))


@lru_cache(maxsize=1024)
def _operator(kernel: Kernel, name: str, sizes: tuple[Size, ...]) -> Operator:
    dims = [dim for _, tensor in kernel.tensors for dim in tensor.extents]
    nodes = (node for _, tensor in kernel.tensors if tensor.body for node in walk(tensor.body))
    used = sizes_in([*dims, *(node.dim for node in nodes if isinstance(node, DimVar))])
    taken = {size.name for size in used}
    names = {key: _avoiding(key, taken) for key, _ in kernel.tensors}
    inputs, stages = [], []
    for key, tensor in kernel.tensors:
        if tensor.body:
            stages.append(_stage(names[key], tensor, names, taken))
        else:
            constant, limits = key in kernel.constants, tuple(map(_limit, tensor.shape))
            inputs.append(Input(names[key], tensor.bound_shape, tensor.dtype, None, constant, limits))
    return operator_from_stages(name, inputs, stages, [stages[-1].name], [x for x in sizes if x in used])


def _avoiding(name: str, taken: set[str]) -> str:
    return _avoiding(f"{name}_", taken) if name in taken else name


def _limit(dim: Dim) -> Expr | None:
    return None if isinstance(dim, int) else from_dim(dim)


def _axes(letters: str, extents: Sequence[Dim], taken: set[str]) -> tuple[Axis, ...]:
    pairs = zip(letters, extents, strict=False)
    return tuple(Axis(_avoiding(letter, taken), bounds(dim)[1], _limit(dim)) for letter, dim in pairs)


def _stage(name: str, tensor: Tensor, names: Mapping[str, str], taken: set[str]) -> Stage:
    assert tensor.body
    axes, reduce_axes = _axes(_AXES, tensor.shape, taken), _axes(_REDUCTION_AXES, tensor.reduce_shape, taken)
    body = at_point(tensor.body, [Var(each.name) for each in axes + reduce_axes])
    body = map_loads(body, lambda load: replace(load, tensor=names[load.tensor]))
    # The language does not compute in half precision or in `bool`. The stage converts as it stores.
    if isinstance(body, Cast) and body.dtype in HALVES and body.a.dtype == "float32":
        body = body.a
    else:
        body = convert(body, computed_in(body.dtype))
    return Stage(name, axes, body, tensor.dtype, reduce_axes, tensor.combiner)
