"""Who reads what, once inlined stages are seen through."""

from pipeline.base.expr import Var, loads
from pipeline.language.operator import Stage
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import Inline


def tensors_read(plans: Plans, name: str) -> set[str]:
    """The tensors in a stage's expression: the inlined stages, and those behind them too."""
    found: set[str] = set()
    pending = [name]
    while pending:
        fresh = plans[pending.pop()].stage.reads - found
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
    accesses = _accesses(plans, stage, producer.name)
    if stage.combiner or len(accesses) != 1:
        return None
    (access,) = accesses
    matched = [
        (name or "", extent) for name, extent in zip(access, producer.shape, strict=True) if extent > 1
    ]
    if sorted(matched) != sorted(own.items()):
        return None
    return tuple(name if extent > 1 else None for name, extent in zip(access, producer.shape, strict=True))


def _accesses(plans: Plans, stage: Stage, tensor: str) -> set[tuple[str | None, ...]]:
    """For each read of the tensor, the stage's axis in each dimension, or None if the index is no axis."""
    seen: set[tuple[str, tuple[str | None, ...]]] = set()
    pending = [(stage, tuple(axis.name if axis.extent > 1 else None for axis in stage.axes))]
    while pending:
        reader, names = pending.pop()
        axes = dict(zip((axis.name for axis in reader.axes), names, strict=True))
        for load in loads(reader.body):
            access = tuple(axes.get(index.name) if isinstance(index, Var) else None for index in load.indices)
            plan = plans.get(load.tensor)
            if (load.tensor, access) not in seen and plan and isinstance(plan.placement, Inline):
                pending.append((plan.stage, access))
            seen.add((load.tensor, access))
    return {access for name, access in seen if name == tensor}
