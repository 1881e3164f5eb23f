"""Apply the steps that reshape or mark one stage's loops. Each function raises `Illegal` with the reason."""

import re
from dataclasses import replace

from pipeline.base.errors import Illegal, suggestion
from pipeline.language.linear import Scatter
from pipeline.schedule.state import (
    BLOCK_AXES,
    PARALLEL,
    SERIAL,
    THREAD_AXES,
    UNROLL,
    VTHREAD,
    WARPS,
    Loop,
    StagePlan,
)
from pipeline.schedule.steps import Bind, Fuse, Parallel, Reorder, Split, Tensorize, Tile, Unroll, Vectorize

_LOOP_NAME = re.compile(r"[^\W\d][\w.]*")


def position(plan: StagePlan, name: str) -> int:
    for index, loop in enumerate(plan.loops):
        if loop.name == name:
            return index
    raise Illegal(
        f"'{plan.stage.name}' has no loop '{name}'; its loops are {', '.join(plan.names) or 'none'}."
    )


def check_new_names(names: tuple[str, ...], taken: list[str]) -> None:
    for index, name in enumerate(names):
        if not (name.isidentifier() or _LOOP_NAME.fullmatch(name)):
            raise Illegal(f"{name!r} is not a valid loop name: use letters, digits, '_' and '.'.")
        if name in taken or name in names[:index]:
            raise Illegal(f"there is a loop '{name}' already; choose another name.")


def split(plan: StagePlan, step: Split) -> StagePlan:
    if not step.factors or min(step.factors) < 1:
        raise Illegal("it needs at least one factor, and each must be 1 or more.")
    if len(step.into) != len(step.factors) + 1:
        raise Illegal(
            f"`into` needs {len(step.factors) + 1} names: the outer loop's, then one for each factor."
        )
    return _replace_loops(plan, step, position(plan, step.loop), 1, step.into)


def tile(plan: StagePlan, step: Tile) -> StagePlan:
    count = len(step.loops)
    if len(step.factors) != count or len(step.into) != 2 * count:
        raise Illegal(f"{count} loops need {count} factors and {2 * count} names, the outer loops first.")
    _positions(plan, step.loops)
    for index, (name, factor) in enumerate(zip(step.loops, step.factors, strict=True)):
        plan = split(plan, Split(step.stage, name, (factor,), step.into[index::count]))
    return reorder(plan, Reorder(step.stage, step.into))


def fuse(plan: StagePlan, step: Fuse) -> StagePlan:
    places = _positions(plan, step.loops)
    if places != list(range(places[0], places[0] + len(places))):
        raise Illegal(
            f"the loops must be adjacent and listed outermost first. The order is {', '.join(plan.names)}."
        )
    if len({plan.loops[place].reduces for place in places}) > 1:
        raise Illegal("a spatial loop and a reduction loop cannot be fused.")
    return _replace_loops(plan, step, places[0], len(places), (step.into,))


def reorder(plan: StagePlan, step: Reorder) -> StagePlan:
    places = _positions(plan, step.loops)
    loops = list(plan.loops)
    for target, source in zip(sorted(places), places, strict=True):
        loops[target] = plan.loops[source]
    return replace(plan, loops=tuple(loops))


def mark(plan: StagePlan, step: Parallel | Vectorize | Unroll | Tensorize | Bind) -> StagePlan:
    place = position(plan, step.loop)
    loop = plan.loops[place]
    kind = step.to if isinstance(step, Bind) else type(step).__name__.lower()
    if isinstance(step, Tensorize):
        kind = UNROLL  # where an edge of the tensor cuts the loop short, it runs as an unrolled loop
        if not loop.reduces:
            raise Illegal(f"'{loop.name}' is not a reduction loop. Name the loop over one lane's products.")
        if plan.tensorize:
            raise Illegal(f"'{plan.stage.name}' is tensorized already.")
    if isinstance(step, Bind) and kind not in (known := (*BLOCK_AXES, *THREAD_AXES, WARPS, VTHREAD)):
        raise Illegal(f"a loop cannot be bound to '{kind}'.{suggestion(kind, known)}")
    if loop.kind != SERIAL:
        raise Illegal(f"'{loop.name}' is marked {loop.kind} already.")
    atomic = isinstance(plan.stage, Scatter) and kind in BLOCK_AXES
    if loop.reduces and kind in (PARALLEL, VTHREAD, WARPS, *BLOCK_AXES) and not atomic:
        raise Illegal(f"'{loop.name}' is a reduction loop, whose iterations would race. Use split_reduction.")
    if kind in (PARALLEL, *BLOCK_AXES, *THREAD_AXES) and any(other.kind == kind for other in plan.loops):
        raise Illegal(f"another loop of the stage is {kind} already. Fuse the two loops first.")
    marked = Loop(loop.name, loop.reduces, kind, step)
    return replace(plan, loops=(*plan.loops[:place], marked, *plan.loops[place + 1 :]))


def _positions(plan: StagePlan, names: tuple[str, ...]) -> list[int]:
    if not names or len(set(names)) != len(names):
        raise Illegal("`loops` must name at least one loop, and none twice.")
    return [position(plan, name) for name in names]


def _replace_loops(
    plan: StagePlan, step: Split | Fuse, start: int, count: int, names: tuple[str, ...]
) -> StagePlan:
    """Replace `count` loops, starting at position `start`, by new loops with these names."""
    before, old, after = plan.loops[:start], plan.loops[start : start + count], plan.loops[start + count :]
    for loop in old:
        if loop.kind != SERIAL:
            raise Illegal(f"'{loop.name}' is marked {loop.kind} already. Split and fuse before marking.")
    check_new_names(names, [loop.name for loop in before + after])
    new = tuple(Loop(name, old[0].reduces) for name in names)
    return replace(plan, loops=before + new + after, relations=(*plan.relations, step))
