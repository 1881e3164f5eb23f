"""Who reads what, once inlined stages are seen through."""

from collections.abc import Iterator

from pipeline.base.expr import Load, Var, loads
from pipeline.language.operator import Stage
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import Inline


def tensors_read(plans: Plans, name: str) -> set[str]:
    """The tensors in a stage's expression: the inlined stages, and those behind them too."""
    found: set[str] = set()
    pending = [name]
    while pending:
        fresh = {load.tensor for load in loads(plans[pending.pop()].stage.body)} - found
        found |= fresh
        pending += [one for one in fresh if one in plans and isinstance(plans[one].placement, Inline)]
    return found


def readers(plans: Plans, tensor: str) -> list[str]:
    """The stages that are not inlined and read the tensor."""
    kept = (name for name, plan in plans.items() if not isinstance(plan.placement, Inline))
    return [name for name in kept if tensor in tensors_read(plans, name)]


def elementwise_axes(plans: Plans, stage: Stage, producer: Stage) -> tuple[str | None, ...] | None:
    """If the stage reads each element of the producer for one element of its own, and reads it nowhere
    else: the stage's axis for each of the producer's, or None for one of extent 1.
    """
    own = {axis.name: axis.extent for axis in stage.axes if axis.extent > 1}
    accesses = set(_accesses(plans, stage, producer.name, {name: name for name in own}))
    if stage.combiner or len(accesses) != 1:
        return None
    (access,) = accesses
    matched = [
        (name or "", extent) for name, extent in zip(access, producer.shape, strict=True) if extent > 1
    ]
    if sorted(matched) != sorted(own.items()):
        return None
    return tuple(name if extent > 1 else None for name, extent in zip(access, producer.shape, strict=True))


def _accesses(
    plans: Plans, stage: Stage, tensor: str, axes: dict[str, str | None]
) -> Iterator[tuple[str | None, ...]]:
    """For each read of the tensor, the outermost stage's axis in each dimension, or None if it is no axis."""

    def names(load: Load) -> tuple[str | None, ...]:
        return tuple(axes.get(index.name) if isinstance(index, Var) else None for index in load.indices)

    for name, access in {(load.tensor, names(load)) for load in loads(stage.body)}:
        if name == tensor:
            yield access
        elif name in plans and isinstance(plans[name].placement, Inline):
            inner = plans[name].stage
            renamed = dict(zip((axis.name for axis in inner.axes), access, strict=True))
            yield from _accesses(plans, inner, tensor, renamed)
