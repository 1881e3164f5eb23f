"""The CPU rules for products whose activations are rounded to 8 bits (see `schedule/rewrites/quantize.py`).

Such a product is a sum over blocks, each of which is an integer dot product. Both sums share a register tile:

    tasks                           a block of rows and a run of panels
      tiles                         by columns, so that a panel comes from memory once
        blocks of terms
          words of the block        Y.dot[rows, columns] <- instruction(Y.codes, Y.bytes)
          Y[rows, columns] += Y.dot[rows, columns] * the scales
"""

import math
from collections.abc import Sequence
from functools import partial

from pipeline.base.errors import Illegal
from pipeline.base.expr import loads, variables
from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.lowering.instructions.products import match_product
from pipeline.lowering.instructions.selection import Selection, select
from pipeline.schedule.rewrites.quantize import STORAGE_TYPES, TABLES, with_quantized_activations
from pipeline.schedule.rewrites.quantized_sums import match_sum
from pipeline.schedule.steps import (
    CacheWrite,
    ComputeAt,
    Prefetch,
    QuantizeActivations,
    Reorder,
    Split,
    Tensorize,
    Unroll,
    Vectorize,
)
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.loop_order import block_sizes, choose_threads, fuse_tasks

_LEAST_PANEL = 16  # columns, whose words then fill a cache line
_SHORTEST_BLOCK = 16  # With fewer terms, scaling a block costs more than the integers save.
_USUAL_BLOCK = 32  # terms of 4 bits, which fill the longest chain of `pmaddubsw`
_WIDENING_COST = 4  # An instruction file that costs this much widens its bytes before it multiplies.
_TASKS_PER_THREAD = 8
_MOST_UNROLLED = 8  # words
_LONG_PANEL_BYTES = 16384
_ROWS = (1, 2, 3, 4, 5, 6, 8, 10, 12)
_PREFETCH_BYTES = (0, 512, 1024, 2048, 4096)


def quantize_activations(draft: Draft, least_columns: int, longest_block: int) -> None:
    """Under `math=fast`, offer 8-bit activations for each product with quantised weights.

    Rounding an activation pays only if at least `least_columns` outputs use it. The activations share a step
    in blocks that are as long as the weights' own, but have at most `longest_block` terms.
    """
    cpu = draft.target.cpu
    for stage in draft.operator.stages if cpu and draft.target.math == "fast" else ():
        assert cpu
        find = partial(_find_step, draft.operator, stage, cpu, least_columns, longest_block)
        step = draft.constant_analysis(("quantize", stage.name, least_columns, longest_block), find)
        if step and draft.choose(f"{stage.name}.quantize", [False, True], True):
            draft.add(step)


def _find_step(
    operator: Operator, stage: Stage, cpu: Cpu, least_columns: int, longest_block: int
) -> QuantizeActivations | None:
    """Return the best rewrite of the stage, or None if it has none that a dot-product instruction serves."""
    if stage.combiner != "sum" or not any(tensor.constant for tensor in operator.inputs):
        return None
    columns = max(_LEAST_PANEL, 2 * cpu.lanes("int32"))
    length = math.prod(axis.extent for axis in stage.reduce_axes)
    blocks = range(longest_block // 8 * 8, _SHORTEST_BLOCK - 1, -8) if length >= _SHORTEST_BLOCK else ()
    # Blocks that pad the sum by more than an eighth come last. Multiples of the usual block come first.
    for block in sorted(blocks, key=lambda x: (-length % x > length // 8, x % _USUAL_BLOCK > 0)):
        try:
            found = match_sum(operator, stage, block)
        except Illegal:
            continue
        source = max(math.prod(operator.tensors[load.tensor].shape) for load in loads(found.activation))
        rows = [axis for axis in stage.axes if axis.name in variables(found.activation)]
        # A sliding window would round each activation many times.
        is_window = math.prod(axis.extent for axis in (*rows, *stage.reduce_axes)) > 2 * source
        if is_window or found.columns.extent < least_columns:
            return None
        steps = (QuantizeActivations(stage.name, block, columns, *types) for types in STORAGE_TYPES)
        costs = {step: cost for step in steps if (cost := _cost(operator, stage, step, cpu))}
        if costs:
            return min(costs, key=costs.__getitem__)
    return None


def _cost(operator: Operator, stage: Stage, step: QuantizeActivations, cpu: Cpu) -> float | None:
    """Return the instructions that a term takes after the step, or None if no dot product serves it."""
    try:
        dot = with_quantized_activations(operator, stage, step).tensors[f"{stage.name}.dot"]
    except Illegal:
        return None
    assert isinstance(dot, Stage)
    if not (selection := _instruction(dot, cpu)):
        return None
    # Bytes that the instruction must widen or shift are converted again for every tile.
    narrow = step.activations == "int8" and selection.instruction.cost >= _WIDENING_COST
    conversions = narrow + sum(factor.has_zero_point for factor in selection.factors)
    return (selection.instruction.cost + conversions) / selection.instruction.group


def _instruction(dot: Stage, cpu: Cpu) -> Selection | None:
    byte = dot.reduce_axes[-1]
    product = match_product(dot.body, byte.name)
    assert product
    codes = product.factors[0].load
    return select(product, cpu, cpu.lanes("int32"), lambda load: load == codes, byte.extent)


def tile_quantized(draft: Draft) -> None:
    """Tile each product whose activations are rounded to 8 bits, and fill its panels of weights."""
    for step in [step for step in draft.steps if isinstance(step, QuantizeActivations)]:
        _tile(draft, step)
        draft.stored.add(f"{step.stage}.bytes")
        for suffix in (".codes", *TABLES):
            if plan := draft.plans.get(step.stage + suffix):
                _fill_panels(draft, plan.stage)


def _tile(draft: Draft, step: QuantizeActivations) -> None:
    """Arrange the sum over the blocks. Its batch is the other axes that index the weights."""
    cpu = draft.target.cpu
    assert cpu
    dot, codes = (draft.plans[step.stage + suffix].stage for suffix in (".dot", ".codes"))
    (name,) = draft.readers(dot.name)
    stage = draft.plans[name].stage
    column = next(axis for axis in stage.axes if axis.name == codes.axes[-2].name)
    batch = [axis for axis in stage.axes if axis in codes.axes and axis != column]
    others = [axis for axis in stage.axes if axis not in (*batch, column)]
    row = [axis for axis in others if axis.extent > 1][-1:]
    threads = choose_threads(draft, name, dot.iterations / cpu.lanes("int32"))

    vectors = step.columns // cpu.lanes("int32")
    most_rows = row[0].extent if row else 1
    fitting = (
        cpu.registers // 2 // vectors
    )  # The other registers hold the unpacked codes and the activations.
    ideal = most_rows if most_rows <= fitting * 3 // 2 else fitting
    rows = draft.choose_near(f"{name}.rows", [count for count in _ROWS if count <= most_rows], ideal)
    # Each panel of a tile is a stream from memory. With AVX-512, one stream that is prefetched far ahead
    # loads fastest. Otherwise several long streams do, but short panels are best read in order, as one.
    is_wide = cpu.vector_bytes >= 64
    is_long = math.prod(codes.shape[len(batch) + 1 :]) >= _LONG_PANEL_BYTES
    counts = [count for count in (1, 2, 4) if count == 1 or (is_long and count * rows <= fitting)]
    streams = 1 if is_wide else codes.axes[len(batch)].extent / threads / 2
    panels = draft.choose_near(f"{name}.panels", counts, streams)
    tiles = ceil_div(column.extent, panels * step.columns)
    run = draft.choose_near(
        f"{name}.{column.name}.block", block_sizes(tiles), tiles / (threads * _TASKS_PER_THREAD)
    )
    j = [f"{column.name}.{level}" for level in range(4)]
    draft.add(Split(name, column.name, (run, panels, step.columns), tuple(j)))
    i = [f"{axis.name}.{level}" for axis in row for level in range(3)]
    for axis in row:  # The bytes of a block of rows stay in L2 while the panels pass by.
        cached = cpu.l2_bytes / 2 / (rows * dot.iterations // math.prod(stage.shape))
        block = draft.choose_near(f"{name}.{axis.name}.block", block_sizes(ceil_div(most_rows, rows)), cached)
        draft.add(Split(name, axis.name, (block, rows), tuple(i)))
    tasks = [*_names(batch), *i[:1], j[0]]
    tile_loops = [j[1], *_names([axis for axis in others if axis not in row]), *i[1:2]]
    blocks = _names(stage.reduce_axes)
    draft.add(Reorder(name, (*tasks, *tile_loops, *blocks, *i[2:], *j[2:])))
    fuse_tasks(draft, name, tasks, "all.tasks", threads > 1)
    draft.add(CacheWrite(name, tile_loops[-1]), *(Unroll(name, loop) for loop in (*i[2:], j[2])))
    draft.add(Vectorize(name, j[3]), ComputeAt(dot.name, name, blocks[-1]))
    _tile_dot(draft, step, row, column)
    likely = _PREFETCH_BYTES[-1] if is_wide else 512 if panels > 1 else 1024
    if distance := draft.choose(f"{name}.prefetch", _PREFETCH_BYTES, likely):
        draft.add(Prefetch(dot.name, codes.name, distance))
    draft.scheduled |= {name, dot.name}


def _tile_dot(draft: Draft, step: QuantizeActivations, row: list[Axis], column: Axis) -> None:
    """Arrange the dot product of one block for one register tile."""
    dot, cpu = draft.plans[f"{step.stage}.dot"].stage, draft.target.cpu
    assert cpu
    name, (word, field, byte) = dot.name, dot.reduce_axes
    selection = _instruction(dot, cpu)
    assert selection
    # The words' loops are: the chains of calls that share a widening, one such chain, and its unrolled part.
    most = selection.longest_chain // field.extent if selection.instruction.widen else word.extent
    chain = max(count for count in range(1, word.extent + 1) if word.extent % count == 0 and count <= most)
    counts = [count for count in range(1, _MOST_UNROLLED + 1) if chain % count == 0]
    unrolled = draft.choose_near(f"{step.stage}.unroll", counts, 2 // field.extent)
    words, columns = [f"{word.name}.{level}" for level in range(3)], [f"{column.name}.0", f"{column.name}.1"]
    draft.add(Split(name, word.name, (chain // unrolled, unrolled), tuple(words)))
    draft.add(Split(name, column.name, (step.columns,), tuple(columns)))
    single = _names([axis for axis in dot.axes if axis not in (*row, column)])
    tile = [words[2], field.name, *_names(row), columns[0]]
    draft.add(
        Reorder(name, (*single, *words[:2], *tile, byte.name, columns[1])), CacheWrite(name, single[-1])
    )
    draft.add(*(Unroll(name, loop) for loop in tile), Vectorize(name, columns[1]))
    draft.add(Tensorize(name, byte.name, selection.instruction.name))


def _fill_panels(draft: Draft, stage: Stage) -> None:
    """Share a constant stage's panels among the threads. It is then not inlined, and is computed once."""
    names = _names(stage.axes)
    panel = next(name for name in names if name.endswith(".panel"))
    if draft.target.threads > 1:
        fuse_tasks(draft, stage.name, [panel], panel, True)
    draft.scheduled.add(stage.name)


def _names(axes: Sequence[Axis]) -> list[str]:
    return [axis.name for axis in axes]
