"""Find which stages read which tensors, looking through inlined stages."""

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Const, Var, loads
from pipeline.language.online import Online
from pipeline.language.operator import Stage
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import Inline


def tensors_read(plans: Plans, name: str) -> set[str]:
    """Return the tensors that the stage `name` reads, directly or through inlined stages."""
    found: set[str] = set()
    pending = [name]
    while pending:
        fresh = plans[pending.pop()].stage.reads - found
        found |= fresh
        pending += [one for one in fresh if one in plans and isinstance(plans[one].placement, Inline)]
    return found


def readers(plans: Plans, tensor: str) -> list[str]:
    """Return the non-inlined stages that read `tensor`, directly or through inlined stages."""
    kept = (name for name, plan in plans.items() if not isinstance(plan.placement, Inline))
    return [name for name in kept if tensor in tensors_read(plans, name)]


def elementwise_axes(plans: Plans, stage: Stage, producer: Stage) -> tuple[str | None, ...] | None:
    """If `stage` reads `producer` element by element, return the axis that indexes each producer dimension.

    `D[i, j] = f(C[j, i])` gives `("j", "i")`. A dimension of extent 1 gives None. The whole result is None if
    the stage reads the producer in any other way.
    """
    accesses = _accesses(plans, stage, producer.name)
    if stage.combiner or isinstance(producer, Online) or len(accesses) != 1:
        return None
    (access,) = accesses
    own = {(axis.name if axis.extent > 1 else None, axis.count) for axis in stage.axes}
    matched = [
        (name if axis.extent > 1 else None, axis.count)
        for name, axis in zip(access, producer.axes, strict=True)
    ]
    named = [name for name, count in matched if name]
    one = {(None, Const(1, INDEX))}
    if set(matched) - one != own - one or len(named) != len(set(named)):
        return None
    return tuple(name if extent > 1 else None for name, extent in zip(access, producer.shape, strict=True))


def _accesses(plans: Plans, stage: Stage, tensor: str) -> set[tuple[str | None, ...]]:
    """Return the index patterns with which `stage` reads `tensor`, looking through inlined stages.

    A pattern has an axis name for each dimension, or None for any other index: `A[i, k + 1]` gives
    `("i", None)`.
    """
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
