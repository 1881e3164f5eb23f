"""Rules for an online softmax: where the rewrite pays, and how its pass is tiled on a CPU."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pipeline.base import affine
from pipeline.base.dtypes import itemsize
from pipeline.base.errors import ScheduleError
from pipeline.base.expr import Expr, Load, Select, loads, variables, walk
from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Cpu
from pipeline.language.linear.forms import mentioned
from pipeline.language.online import Online
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.nest.inlining import expand
from pipeline.schedule.rewrites import apply_rewrite
from pipeline.schedule.steps import OnlineSoftmax, TileOnline
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.loop_order import choose_threads

_SHORT_ROW = 64  # With fewer keys, separate stages are usually faster, because their tiles fit better.
_LONG_ROW = 256  # With more, the stored scores would not stay in the cache, and the rewrite is not optional.
# Tasks differ in length under a mask, so threads finish together only if there are many. But a task needs
# some rows to repay bringing each block of keys and values into the cache.
_FEW_TASKS_PER_THREAD, _MANY_TASKS_PER_THREAD = 4, 32
_FEW_ROWS_IN_TASK = 64
_L2_SHARE = 3 / 8  # for the queries and sums of one task
_SINGLE_ROWS = 4  # in a task of one row for each tile. Adjacent rows, such as heads, often share their keys.
_BLOCKS, _USUAL_BLOCK = (96, 128, 256), 128
_SHORT_BLOCK = 32  # Its keys stay in L1 for the next tile, which matters if a tile is only one row.
_LEAST_KEYS_IN_PART = 256
_PRODUCTS_PER_LOAD = 1.5  # A register tile with fewer multiplications for each load waits for its loads.
_MOST_UNROLLED = 8


def stream_softmax(draft: Draft) -> None:
    """Rewrite each softmax between two products as an online softmax, which stores no matrix of scores."""
    for name in [stage.name for stage in reversed(draft.operator.stages)]:
        if name in draft.operator.tensors:
            offer = draft.constant_analysis(("online", name), partial(_offer, draft, name))
            if offer and (offer.is_long or draft.choose(f"{name}.online", [False, True], offer.likely)):
                skip = draft.choose(f"{name}.skip", offer.skips)
                draft.add(OnlineSoftmax(name, skip))


@dataclass(frozen=True)
class _Offer:
    """How a stage may be rewritten. Over many keys, the rewrite and its skipping of keys are not knobs.

    A search times random masks, which leave nothing to skip, and it does not see the memory that is saved.
    """

    is_long: bool
    likely: bool  # the default of the rewrite
    skips: tuple[bool, ...] = (False,)  # the choices of whether to skip keys, the default first


def _offer(draft: Draft, name: str) -> _Offer | None:
    op, cpu = draft.operator, draft.target.cpu
    assert cpu
    with suppress(ScheduleError):
        rewritten = apply_rewrite(op, OnlineSoftmax(name))
        stage = rewritten.tensors[name]
        assert isinstance(stage, Online)
        if not stage.products or keeps_scores(op, stage):
            return None
        if not _lane_axis(stage, cpu):  # Testing the values before skipping would double the reads.
            return _Offer(is_long=False, likely=False)
        keys, skipping = stage.key.extent, apply_rewrite(op, OnlineSoftmax(name, skip_masked=True))
        skips = _skip_choices(skipping, name) if skipping.tensors[name] != stage else (False,)
        return _Offer(keys > _LONG_ROW, keys >= _SHORT_ROW or bool(stage.key.limit), skips)
    return None


def _skip_choices(op: Operator, name: str) -> tuple[bool, ...]:
    """Return whether to skip masked keys, or both answers if the tests before skipping may cost more."""
    stage = op.tensors[name]
    assert isinstance(stage, Online)
    fixed = {each.name for each in op.stages if not each.reads}
    sources = ({load.tensor for load in loads(bound)} for bound in stage.starts + stage.stops)
    by_index = any(not tensors or tensors & fixed for tensors in sources)
    if stage.key.extent > (2 * _SHORT_ROW if by_index else _LONG_ROW):
        return (True,)
    return by_index, not by_index


def keeps_scores(op: Operator, stage: Online) -> bool:
    """Return whether the stage's products must be stored anyway, as when the probabilities are an output."""
    sources = {each.source for each in stage.products}
    for name in [each.name for each in reversed(op.stages)]:
        if name in op.tensors and sources & op.tensors.keys():
            with suppress(ScheduleError):
                op = apply_rewrite(op, OnlineSoftmax(name))
    return bool(sources & op.tensors.keys())


def _shared_operands(stage: Online) -> list[tuple[Load, Axis]]:
    """Return the loads of the keys and values, each with the last axis of its product or sum."""
    terms: list[tuple[Expr, Axis]] = [(each.term, each.axes[-1]) for each in stage.products]
    terms += [(each.value, (stage.key, *each.columns)[-1]) for each in stage.sums if each.value]
    return [(x, axis) for term, axis in terms for x in loads(term) if stage.key.name in variables(x)]


def _lane_axis(stage: Online, cpu: Cpu) -> Axis | None:
    """Return the longest axis of rows that share their keys and values, if it fills most of a vector."""
    terms = [*(each.term for each in stage.products), *(each.value for each in stage.sums if each.value)]
    # A conditional counts as a whole, because the loads in its arms cannot be packed.
    reads = (node for term in terms for node in walk(term) if isinstance(node, Load | Select))
    used = mentioned(node for node in reads if stage.key.name in variables(node))
    axis = max((x for x in stage.rows if x.name not in used), key=lambda x: x.extent, default=None)
    return axis if axis and 2 * axis.extent > cpu.lanes(stage.maximum.dtype) else None


def tile_online(draft: Draft) -> None:
    """Tile the pass of each online softmax for registers, caches and threads."""
    for name in draft.unscheduled():
        if isinstance(stage := draft.plans[name].stage, Online):
            draft.scheduled.add(name)
            draft.add(_tiling(draft, stage))


def _tiling(draft: Draft, stage: Online) -> TileOnline:
    name, cpu = stage.name, draft.target.cpu
    assert cpu
    vector = cpu.lanes(stage.maximum.dtype)
    rows = math.prod(axis.extent for axis in stage.rows)
    widths = [math.prod(x.extent for x in each.axes) for each in stage.products]
    widths += [math.prod(x.extent for x in each.columns) for each in stage.sums]
    threads = choose_threads(draft, name, rows * stage.key.extent * sum(widths) / vector)
    if row := _lane_axis(stage, cpu):
        lanes, unroll = _register_tile(draft, name, row, vector, cpu)
    else:
        row = next((axis for axis in reversed(stage.rows) if axis.extent > 1), None)
        lanes, unroll = 1, cpu.registers // 2
    extent = row.extent if row else 1
    batch, most = rows // extent, ceil_div(extent, lanes)
    few, many = (rows / (threads * n) for n in (_FEW_TASKS_PER_THREAD, _MANY_TASKS_PER_THREAD))
    fitting = cpu.l2_bytes * _L2_SHARE / (sum(widths) * itemsize(stage.maximum.dtype))
    in_task = min(max(many, _FEW_ROWS_IN_TASK), few, fitting) if threads > 1 else fitting
    sizes = sorted({min(most, count) for count in (1, 2, 3, 4, 6, 8, 12, 16, 24)})
    tiles = draft.choose_near(
        f"{name}.tiles", sizes, in_task / lanes if lanes > 1 else min(few, _SINGLE_ROWS)
    )
    tasks = batch * ceil_div(most, tiles)
    counts = [n for n in (1, threads, 4 * threads) if n == 1 or n * _LEAST_KEYS_IN_PART <= stage.key.extent]
    parts = 1
    if threads > 1 and tasks < _FEW_TASKS_PER_THREAD * threads:
        parts = draft.choose_near(f"{name}.parts", counts, 1 if tasks % threads == 0 else threads)
    lengths = _BLOCKS if lanes > 1 else (_SHORT_BLOCK, *_BLOCKS)
    blocks = sorted({min(round_up(size, unroll), stage.key.extent) for size in lengths})
    block = draft.choose_near(f"{name}.block", blocks, _USUAL_BLOCK)
    # A copy reads memory in order, unlike the products. That repays it if few rows use each block.
    operand_bytes = batch * stage.key.extent * sum(widths) * itemsize(stage.maximum.dtype)
    waits = tiles * lanes <= _FEW_ROWS_IN_TASK and operand_bytes > threads * cpu.l2_bytes
    pack = lanes > 1 and draft.choose(f"{name}.pack", [False, True], waits or not _is_dense(draft, stage))
    return TileOnline(name, row.name if row else None, lanes, tiles, block, unroll, parts, pack, threads > 1)


def _register_tile(draft: Draft, name: str, row: Axis, vector: int, cpu: Cpu) -> tuple[int, int]:
    """Choose the rows of a register tile, and return them with the keys or columns that fit beside them."""
    most = min(ceil_div(row.extent, vector), cpu.registers // 5, 4)
    unrolled = {n: min(_MOST_UNROLLED, (cpu.registers - n - 1) // n) for n in range(1, most + 1)}

    def cost(count: int) -> float:
        """Return the rows that are computed, the unused lanes included, times the slowdown by loads."""
        lanes, per_load = count * vector, count * unrolled[count] / (count + unrolled[count])
        padded = row.extent + lanes / 2 if row.limit else round_up(row.extent, lanes)
        return padded * max(1, _PRODUCTS_PER_LOAD / per_load)

    count = draft.choose(f"{name}.vectors", list(unrolled), min(unrolled, key=cost))
    return count * vector, unrolled[count]


def _is_dense(draft: Draft, stage: Online) -> bool:
    """Return whether a block of the keys, and one of the values, can be read as fast as a packed copy."""
    tensors = draft.operator.tensors
    ranges: dict[affine.Term, affine.Interval] = {x.name: (0, x.extent - 1) for x in (*stage.axes, stage.key)}
    for load, last in _shared_operands(stage):
        value = expand(draft.plans, Stage(stage.name, (), load, load.dtype), {}, ranges)
        if not isinstance(value, Load) or value.dtype != stage.maximum.dtype:
            return False
        strides = affine.dense_strides(tensors[value.tensor].shape)
        offset = affine.flatten(map(Simplifier({}, ranges).index, value.indices), strides)
        if affine.stride(offset, stage.key.name) != last.extent:
            return False
    return True
