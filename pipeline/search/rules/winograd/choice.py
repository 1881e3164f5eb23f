"""Declares the knobs of Winograd's algorithm: whether a convolution uses it, and its tiles and blocks."""

import math
from dataclasses import replace
from functools import partial

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Const, Var, loads, walk
from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu
from pipeline.schedule.rewrites.winograd.convolution import Convolution, find_convolution
from pipeline.schedule.steps import Winograd
from pipeline.schedule.weights import constant_tensors
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.loop_order import block_sizes
from pipeline.search.rules.winograd.cost import (
    DIRECT,
    Layer,
    Tile,
    channel_parts,
    points,
    rank_blocks,
    rank_tiles,
)

_PRODUCTS_SHARE = 1 / 4  # of L2, for the products of one block of tiles and channels
_SMALLEST_TILE = (2, 2)
_USUAL_BATCH = 4  # Blocks for a run-time batch are chosen for at most this many images.


def use_winograd(draft: Draft) -> None:
    """Under fast math, offer Winograd's algorithm for each convolution with 3 by 3 taps and a stride of 1."""
    for name in draft.unscheduled() if draft.target.math == "fast" else ():
        op, stage = draft.operator, draft.plans[name].stage
        conv = draft.constant_analysis(("convolution", name), partial(find_convolution, op, stage))
        if conv and (layer := _describe(draft, conv)) and (step := _choose_step(draft, name, layer)):
            draft.add(step)
            draft.winograd[name] = conv
            draft.scheduled.update(new for new in draft.plans if new not in op.tensors)


def _choose_step(draft: Draft, name: str, layer: Layer) -> Winograd | None:
    cpu, threads = draft.target.cpu, draft.target.threads
    assert cpu
    varies = bool(draft.operator.sizes)
    rank = _rank_tiles_for_any_batch if varies else rank_tiles
    ranked = draft.constant_analysis(("winograd", name), partial(rank, layer, cpu, threads))
    tiles = {"direct" if tile == DIRECT else "x".join(map(str, tile)): tile for tile in ranked}
    if (tile := tiles[draft.choose(f"{name}.winograd", list(tiles))]) == DIRECT:
        return None
    best = draft.constant_analysis(("blocks", name, tile), partial(rank_blocks, layer, tile, cpu, threads))
    blocks = {"x".join(map(str, block)): block for block in best}
    block = blocks[draft.choose(f"{name}.tiles", list(blocks))]
    ideal = cpu.l2_bytes * _PRODUCTS_SHARE / (points(tile) * math.prod(block) * layer.strip * layer.size)
    part = ceil_div(layer.strips, channel_parts(layer.blocks(tile, block), layer.strips, threads))
    counts = [count for count in block_sizes(part) if layer.strips % count == part % count == 0]
    width = layer.strip * draft.choose_near(f"{name}.strips", counts, 1 if varies else ideal)
    return Winograd(name, tile, block, (width, layer.strip))


def _rank_tiles_for_any_batch(layer: Layer, cpu: Cpu, threads: int) -> list[Tile]:
    """Rank the tiles for a single image, and let the batch decide only the place of the plain sum.

    The variants for a run-time batch share their transformed weights only if their tiles and panels agree.
    """
    single, own = (
        rank_tiles(x, cpu, threads) for x in (replace(layer, extents=(1, *layer.extents[1:])), layer)
    )
    tiles = [tile for tile in single if tile != DIRECT] or [_SMALLEST_TILE]
    if DIRECT in own:
        tiles.insert(own.index(DIRECT), DIRECT)
    return tiles


def _describe(draft: Draft, conv: Convolution) -> Layer | None:
    """Return a convolution's sizes, or None if a vector of its results would not share their data."""
    assert draft.target.cpu
    lanes, channels = draft.target.cpu.lanes(conv.data.dtype), _sharing_channels(conv)
    if channels < lanes or (channels < conv.channel.extent and channels % min(channels, 2 * lanes)):
        return None
    images = draft.least_extent(conv.batch) if conv.batch else 1
    if conv.batch and conv.batch.limit:
        images = min(images, _USUAL_BATCH)
    constants = constant_tensors(draft.operator, draft.plans)
    return Layer(
        extents=(images, conv.image[0].extent, conv.image[1].extent),
        terms=math.prod(axis.extent for axis in conv.summed),
        channels=channels,
        copies=math.prod(axis.extent for axis in conv.others) * ceil_div(conv.channel.extent, channels),
        lanes=lanes,
        size=itemsize(conv.data.dtype),
        constant=all(load.tensor in constants for load in loads(conv.weights)),
        channels_last=conv.stage.axes[-1] == conv.channel,
    )


def _sharing_channels(conv: Convolution) -> int:
    """Return how many adjacent channels of the result read the same data: all, or those of one group."""
    k, nodes = Var(conv.channel.name), [node for index in conv.coordinates.values() for node in walk(index)]
    divisions = [x for x in nodes if isinstance(x, Binary) and (x.op, x.a) == ("floordiv", k)]
    divisors = [int(x.b.value) for x in divisions if isinstance(x.b, Const)]
    return 1 if nodes.count(k) > len(divisors) else math.gcd(*divisors) or conv.channel.extent
