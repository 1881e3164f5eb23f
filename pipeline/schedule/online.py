"""The steps that arrange the loops of an online softmax: `tile_online` for a CPU, `bind_online` for a GPU."""

from dataclasses import replace

from pipeline.base.errors import Illegal
from pipeline.language.online import Online
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import BindOnline, TileOnline

_LIMITS = {
    TileOnline: {"lanes": 128, "tiles": 1024, "block": 1 << 16, "unroll": 32, "parts": 1024},
    BindOnline: {"warp_rows": 64, "warps": 32, "block": 256, "stages": 8},
}
FRAGMENT_SIDE = 16  # A GPU's tiles of rows and of keys consist of whole fragments of a matrix instruction.


def tile_online(plan: StagePlan, step: TileOnline | BindOnline) -> StagePlan:
    stage = plan.stage
    if not isinstance(stage, Online):
        raise Illegal(f"'{stage.name}' is not an online softmax. Put the step online_softmax first.")
    if plan.online_tiling:
        raise Illegal(f"'{stage.name}' is tiled already.")
    rows = [axis.name for axis in stage.rows]
    if step.rows not in rows and (isinstance(step, BindOnline) or step.rows or step.lanes > 1):
        raise Illegal(f"`rows` must be an axis that the maximum has: {', '.join(rows) or 'there is none'}.")
    for name, most in _LIMITS[type(step)].items():
        if not 1 <= getattr(step, name) <= most:
            raise Illegal(f"`{name}` must be from 1 to {most}.")
    if isinstance(step, BindOnline):
        if step.warp_rows % FRAGMENT_SIDE or step.block % FRAGMENT_SIDE:
            raise Illegal(f"`warp_rows` and `block` must be multiples of {FRAGMENT_SIDE}.")
        if step.operand_bits and not step.instruction:
            raise Illegal("`operand_bits` needs an `instruction`.")
    return replace(plan, online_tiling=step)
