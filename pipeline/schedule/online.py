"""The `tile_online` step, which arranges the loops of an online softmax (see `lowering/online/`)."""

from dataclasses import replace

from pipeline.language.online import Online
from pipeline.schedule.loops import Illegal
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import TileOnline

_LIMITS = {"lanes": 128, "tiles": 1024, "block": 1 << 16, "unroll": 32, "parts": 1024}


def tile_online(plan: StagePlan, step: TileOnline) -> StagePlan:
    stage = plan.stage
    if not isinstance(stage, Online):
        raise Illegal(f"'{stage.name}' is not an online softmax. Put the step online_softmax first.")
    if plan.online_tiling:
        raise Illegal(f"'{stage.name}' is tiled already.")
    rows = [axis.name for axis in stage.rows]
    if step.rows not in rows and (step.rows or step.lanes > 1):
        raise Illegal(f"`rows` must be an axis that the maximum has: {', '.join(rows) or 'there is none'}.")
    for name, most in _LIMITS.items():
        if not 1 <= getattr(step, name) <= most:
            raise Illegal(f"`{name}` must be from 1 to {most}.")
    return replace(plan, online_tiling=step)
