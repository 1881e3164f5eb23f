"""Validates an operator's `inplace` key, which lets a caller pass one array as both an input and an output.

The formula keeps its meaning: a read of the input gives the value from before the call. A formula is refused
if it needs an old value that the output must already have overwritten.
"""

from pipeline.base.errors import suggestion
from pipeline.base.expr import Const, Load, Var, loads
from pipeline.base.notation import format_expr
from pipeline.language.operator import Input, Operator, Stage, dimensions
from pipeline.language.source import Refusal
from pipeline.language.symbolic import simplified


def check_inplace(op: Operator) -> None:
    inputs = {tensor.name: tensor for tensor in op.inputs}
    sources = [source for _, source in op.inplace]
    for name, source in op.inplace:
        if name not in op.outputs:
            hint = f" Write {{{source}: {name}}}." if source in op.outputs else suggestion(name, op.outputs)
            raise Refusal(f"'{name}' is not an output.{hint}")
        if source not in inputs:
            raise Refusal(f"'{source}' is not an input.{suggestion(source, inputs)}")
        if sources.count(source) > 1:
            raise Refusal(f"Two outputs cannot both replace '{source}'.")
        if inputs[source].constant:
            raise Refusal(f"'{source}' is constant, so '{name}' cannot replace it.")
        output = op.tensors[name]
        assert isinstance(output, Stage)
        if (output.dtype, dimensions(output)) != (inputs[source].dtype, dimensions(inputs[source])):
            raise Refusal(
                f"'{name}' is {_type(output)} and '{source}' is {_type(inputs[source])}, "
                "so they cannot be one array."
            )
        _check_reads(op, output, source)


def _type(tensor: Input | Stage) -> str:
    return f"{tensor.dtype}[{', '.join(map(format_expr, dimensions(tensor)))}]"


def _check_reads(op: Operator, output: Stage, source: str) -> None:
    for load in loads(output.body):
        if load.tensor == source and not _is_at_own_point(load, output):
            raise Refusal(
                f"'{output.name}' reads {format_expr(load)}, which another of its elements may already have "
                f"overwritten. Read that from a separate stage that copies '{source}', or remove `inplace`."
            )
    later = {output.name}
    for stage in op.stages:
        if stage.reads & later:
            later.add(stage.name)
            if source in stage.reads:
                raise Refusal(
                    f"'{stage.name.partition('.')[0]}' reads '{source}' after '{output.name}' has "
                    f"overwritten it. Read '{output.name}' instead, or remove `inplace`."
                )


def _is_at_own_point(load: Load, stage: Stage) -> bool:
    return all(
        simplified(index) == Var(axis.name) or (axis.extent == 1 and isinstance(index, Const))
        for index, axis in zip(load.indices, stage.axes, strict=True)
    )
