"""The rule that puts matrix products on CUDA's tensor cores.

`gpu_matching` finds the instruction. This module declares the knobs: the sizes of the tiles, the depth of the
pipeline, and among how many blocks the sum is split (split-K). `gpu_matrix_tiles` picks their defaults.
"""

import math
from functools import partial

from pipeline.base.dtypes import is_float, itemsize
from pipeline.base.expr import loads
from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Gpu
from pipeline.language.operator import Axis, Stage
from pipeline.lowering.gpu.tensor_cores.context import has_asynchronous_copies
from pipeline.lowering.gpu.tensor_cores.legality import MOST_ADDITIONS
from pipeline.lowering.gpu.tensor_cores.tiles import can_load_matrices
from pipeline.lowering.ir.warps import ROW_BYTES
from pipeline.schedule.steps import CacheRead, Inline, SplitReduction, SplitWeights
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_matching import MAIN_LOOP, Match, find_match, tiling_steps
from pipeline.search.rules.gpu_matrix_tiles import MatrixTile, best_tile
from pipeline.search.rules.gpu_threads import gpu_of, powers_to, size_of
from pipeline.search.rules.gpu_tiling import as_product, fitting

_PART_TERMS = 128  # A part of a split sum has at least this many terms, which fill a tile of any depth.
_RUN = 16  # A sum's last axis is usually contiguous, so it is cut only at multiples of the widest copy.
_BAND = 8  # rows of tiles
_TF32_PAD = 8  # A fragment's loads take 8 columns of each of 4 terms, which this spreads over all the banks.


def use_tensor_cores(
    draft: Draft, per_warp: list[int], warps: list[int], depth_bytes: list[int], stages: list[int]
) -> None:
    """Schedule on tensor cores each stage that is like a matrix product, and whose types they accept.

    `per_warp` has the choices for one side of a warp's tile, and `warps` those for a block's warps along one
    side. `depth_bytes` has those for the terms in one row of a shared tile, and `stages` those for the number
    of such tiles in the pipeline.
    """
    gpu = gpu_of(draft)
    for name in draft.unscheduled():
        stage = draft.plans[name].stage
        match = draft.remember(("tensor cores", name), partial(find_match, draft, name))
        if not match or not (parts := _part_counts(stage, match, gpu)):
            continue
        if not _always_pays(match) and not draft.choose(f"{name}.tensor_cores", [False, True], True):
            continue
        instruction, asynchronous = match.instruction, has_asynchronous_copies(gpu)
        sides = size_of(match.product.rows), size_of(match.product.columns)
        size = itemsize(instruction.a.dtype)
        choices = [
            *(
                fitting(sorted({round_up(x, least) for x in per_warp}), side)
                for least, side in zip(instruction.c.shape, sides, strict=True)
            ),
            *(fitting(warps, ceil_div(side, x)) for x, side in zip(instruction.c.shape, sides, strict=True)),
            fitting(
                sorted({round_up(x, instruction.terms * size) for x in depth_bytes}),
                size_of(match.product.sums) * size,
            ),
            sorted({x if asynchronous else min(x, 2) for x in stages}),
            parts,
        ]
        best = partial(best_tile, choices, match, gpu, asynchronous)
        defaults = draft.remember(("tensor core tile", name, str(choices)), best)
        knobs = zip(MatrixTile._fields, choices, defaults, strict=True)
        tile = MatrixTile(
            *(draft.choose(f"{name}.{knob}", values, default) for knob, values, default in knobs)
        )
        _schedule(draft, name, match, tile)


def _always_pays(match: Match) -> bool:
    """Return whether the product fills an exact instruction, so that the ordinary cores need not be tried."""
    product, instruction = match.product, match.instruction
    extents = map(size_of, (product.rows, product.columns, product.sums))
    least = instruction.rows, instruction.columns, instruction.terms
    return not instruction.always_rounds and all(x >= y for x, y in zip(extents, least, strict=True))


def _axis_to_split(stage: Stage) -> tuple[Axis, int]:
    """Return the reduction axis that can be cut into the most parts, and the unit of a part's length."""
    terms = math.prod(axis.extent for axis in stage.reduce_axes)

    def with_unit(axis: Axis) -> tuple[Axis, int]:
        least = _RUN if axis is stage.reduce_axes[-1] else 1
        return axis, powers_to(max(ceil_div(_PART_TERMS * axis.extent, terms), least))[-1]

    return max(map(with_unit, stage.reduce_axes), key=lambda pair: pair[0].extent / pair[1])


def _part_length(stage: Stage, parts: int) -> int:
    axis, unit = _axis_to_split(stage)
    return min(round_up(ceil_div(axis.extent, parts), unit), axis.extent)


def _part_counts(stage: Stage, match: Match, gpu: Gpu) -> list[int]:
    """Return the numbers of parts that the sum may be split into. A very long sum must be, for accuracy."""
    (axis, unit), terms = _axis_to_split(stage), size_of(match.product.sums)
    longest = MOST_ADDITIONS * match.instruction.terms // 2 if is_float(stage.body.dtype) else terms
    least = ceil_div(terms, longest)
    has_few_outputs = math.prod(stage.shape) <= gpu.multiprocessors * gpu.threads_per_multiprocessor * 4
    most = min(max(axis.extent // unit, 1), max(gpu.multiprocessors if has_few_outputs else 1, least))
    return [x for x in powers_to(most) if terms // axis.extent * _part_length(stage, x) <= longest]


def _schedule(draft: Draft, name: str, match: Match, tile: MatrixTile) -> None:
    instruction, stage = match.instruction, draft.plans[name].stage
    if match.repacks:
        draft.add(SplitWeights(name))
        draft.stored.add(f"{name}.weights")
    draft.add(*(Inline(other) for other in match.inlined))
    axis, _ = _axis_to_split(stage)
    if (length := _part_length(stage, tile.split_k)) < axis.extent:
        draft.add(SplitReduction(name, axis.name, length, f"{axis.name}.part"))
        name = f"{name}.partial"
    view = draft.view(name)
    product = as_product(view)
    assert product, "Splitting a product's sum leaves a product."
    bands = ceil_div(size_of(product.rows), tile.sides[0])
    # Bands of a varying number of rows would launch blocks that have no work.
    band = 1 if any(map(view.varies, product.rows)) else math.gcd(bands, _BAND)
    steps = tile.depth_bytes // itemsize(instruction.a.dtype) // instruction.terms
    fragments = tile.warp_rows // instruction.rows, tile.warp_columns // instruction.columns, steps
    warps = tile.warps_y, tile.warps_x
    draft.add(*tiling_steps(view, product, instruction, match.rounds, warps, fragments, band))
    cached: set[str] = set()
    for chunks in match.operands:
        sources, dtype = [load.tensor for load in loads(chunks.value)], chunks.value.dtype
        if cached.isdisjoint(sources):
            cached.add(sources[0])
            swizzle = can_load_matrices(dtype, chunks.prefers_transposed_tile)
            pad, vector = 0 if swizzle else _TF32_PAD, ROW_BYTES // itemsize(dtype)
            draft.add(
                CacheRead(name, sources[0], MAIN_LOOP, (), "shared", pad, vector, False, tile.stages, swizzle)
            )
    draft.scheduled.add(name)
