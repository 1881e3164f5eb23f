"""Schedules the stages of Winograd's algorithm, so that a block of tiles stays in cache from input to output.

    parallel for each block of tiles, and each part of the channels:
        transform the block's data
        for each block of the part's channels:
            for each point: multiply the block's data by the weights, in register tiles
            transform the products
            apply the epilogue, and store

The channels are cut into parts only if there are too few blocks of tiles for the threads. Each part then
transforms the same data again. That is cheaper than sharing the transformed data, which is up to four times
as large as the input, and would travel between the cores' caches in every call.
"""

import math
from collections.abc import Sequence

from pipeline.base.integers import ceil_div
from pipeline.language.operator import Axis, Stage
from pipeline.schedule.dataflow import elementwise_axes
from pipeline.schedule.rewrites.winograd.convolution import Convolution
from pipeline.schedule.steps import (
    CacheWrite,
    ComputeAt,
    Inline,
    Prefetch,
    Reorder,
    Split,
    Unroll,
    Vectorize,
    Winograd,
)
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.loop_order import block_sizes, fuse_tasks
from pipeline.search.rules.winograd.cost import channel_parts, register_rows

_CHUNK_VECTORS = 8  # The data is transformed this many vectors of channels at a time.
# A register tile of this many vectors hides its loop's overhead. If it is unrolled, LLVM interleaves the
# copies and spills the accumulators.
_LARGE_TILE = 16


def tile_winograd(draft: Draft) -> None:
    """Arrange the loops of all stages that a `winograd` step has made."""
    for step in [step for step in draft.steps if isinstance(step, Winograd)]:
        _Scheduler(draft, step, draft.winograd[step.stage]).add_steps()


def _names(axes: Sequence[Axis]) -> list[str]:
    return [axis.name for axis in axes]


class _Scheduler:
    def __init__(self, draft: Draft, step: Winograd, conv: Convolution) -> None:
        assert draft.target.cpu
        self.draft, self.step, self.conv, self.cpu = draft, step, conv, draft.target.cpu
        self.lanes, self.parallel = self.cpu.lanes(conv.data.dtype), draft.target.threads > 1
        products = self.stage("products")
        self.blocks = products.axes[: len(conv.tiled)]
        *_, self.first, self.second, self.tile, self.channel = _names(products.axes)

    def stage(self, purpose: str) -> Stage:
        return self.draft.plans[f"{self.step.stage}.{purpose}"].stage

    def add_steps(self) -> None:
        draft = self.draft
        self._weights()
        host, tiles_loop, channels_loop = self._result()
        self._products()
        for purpose in ("output", "products"):
            if (name := self.stage(purpose).name) != host:
                draft.add(ComputeAt(name, host, channels_loop))
        self._data()
        draft.add(ComputeAt(self.stage("data").name, host, tiles_loop))

    def _split(self, stage: Stage, loop: str, factor: int, outer: str) -> str:
        """Split a loop, whose inner part keeps its name. Return the outer part's name."""
        self.draft.add(Split(stage.name, loop, (factor,), (f"{loop}.{outer}", loop)))
        return f"{loop}.{outer}"

    def _transform(self, stage: Stage, outer: Sequence[str], unrolled: str, channel: str) -> None:
        """Order the loops of a transform, so that one vector of each of its points is computed at a time."""
        vectors = self._split(stage, channel, self.lanes, "vector")
        every = [loop for loop in _names(stage.axes) if loop not in (*outer, unrolled, channel)]
        self.draft.add(Reorder(stage.name, (*outer, *every, vectors, unrolled, channel)))
        self.draft.add(Unroll(stage.name, unrolled), Vectorize(stage.name, channel))

    def _weights(self) -> None:
        taps, half, weights = map(self.stage, ("taps", "half_weights", "weights"))
        *loops, lane = (x for x in _names(weights.axes) if x not in (self.first, self.second))
        self._transform(weights, loops, self.second, lane)
        fuse_tasks(self.draft, weights.name, loops[: -len(self.conv.summed)], "task", self.parallel)
        self._transform(half, (), self.first, lane)
        self.draft.add(Vectorize(taps.name, lane))
        self.draft.add(*(ComputeAt(x.name, weights.name, loops[-1]) for x in (half, taps)))

    def _data(self) -> None:
        draft = self.draft
        padded, source, half, data = map(self.stage, ("padded", "input", "half_data", "data"))
        channel = data.axes[-1]
        column = padded.axes[-1].name
        vectors = ceil_div(channel.extent, self.lanes)
        chunk = self._split(data, channel.name, min(vectors, _CHUNK_VECTORS) * self.lanes, "chunk")
        self._transform(data, [*_names(data.axes[:-4]), chunk, self.tile], self.second, channel.name)
        self._transform(half, (), self.first, channel.name)
        draft.add(ComputeAt(half.name, data.name, self.tile), ComputeAt(source.name, data.name, chunk))
        draft.add(Vectorize(source.name, channel.name))
        if all(abs(read.strides.get(column) or 0) != 1 for read in draft.view(padded.name).reads):
            draft.add(Inline(padded.name))
        else:  # The channels come first. Rows are padded, and then transposed in registers.
            draft.add(Vectorize(padded.name, column), ComputeAt(padded.name, data.name, chunk))

    def _products(self) -> None:
        draft, products, strip = self.draft, self.stage("products"), self.step.panel[1]
        tiles, vectors = products.axes[-2].extent, ceil_div(strip, self.lanes)
        best = register_rows(tiles, vectors, self.cpu)
        heights = sorted({min(max(best + change, 1), tiles) for change in (-1, 0, 1, 2)})
        rows = self._split(products, self.tile, draft.choose(f"{products.name}.rows", heights, best), "rows")
        strips = self._split(products, self.channel, strip, "strip")
        *summed, last = _names(products.reduce_axes)
        unroll = draft.choose(f"{products.name}.unroll", [1, 2, 4], 1 if best * vectors >= _LARGE_TILE else 4)
        steps = self._split(products, last, unroll, "step")
        inner = (strips, rows, *summed, steps, last, self.tile, self.channel)
        draft.add(Reorder(products.name, inner), CacheWrite(products.name, rows))
        draft.add(Unroll(products.name, last), Unroll(products.name, self.tile))
        draft.add(Vectorize(products.name, self.channel))
        if distance := draft.choose(f"{products.name}.prefetch", [0, 1, 2], 1):
            draft.add(Prefetch(products.name, self.stage("weights").name, distance, strips))

    def _result(self) -> tuple[str, str, str]:
        """Schedule the output transform, and the stage whose loops all others are computed in (the host).

        Return the host, its loop over the blocks of tiles, and its loop over the blocks of channels.
        """
        draft, conv, output = self.draft, self.conv, self.stage("output")
        host, names = self._host(output)
        spans = [count * size for count, size in zip(self.step.block, (1, *self.step.tile), strict=True)]
        factors = [1] * len(conv.others) + spans[-len(conv.tiled) :] + [self.step.panel[0]]
        split = [(name, factor) for name, factor in zip(names, factors, strict=True) if name]
        *tasks, channels = [self._split(host, name, factor, "task") for name, factor in split]
        tasks.append(self._split(host, channels, self._blocks_in_part(), "part"))
        outer = [*tasks, channels]
        *_, p, q, k = _names(output.axes)
        tiles = [self._split(output, x, size, "tile") for x, size in zip((p, q), self.step.tile, strict=True)]
        self._transform(output, [*(outer if host is output else ()), *_names(output.axes[:-3]), *tiles], q, k)
        half = self.stage("half_output")
        self._transform(half, (), half.axes[-4].name, k)
        draft.add(ComputeAt(half.name, output.name, tiles[-1]))
        if host is not output:
            *inner, last = _names(host.axes)
            inner.sort(key=lambda name: name == names[-1])  # A transpose needs its two loops innermost.
            draft.add(Reorder(host.name, (*outer, *inner, last)), Vectorize(host.name, last))
            draft.scheduled.add(host.name)
        return host.name, fuse_tasks(draft, host.name, tasks, "task", self.parallel)[-1], channels

    def _blocks_in_part(self) -> int:
        """Choose into how many parts the channels are cut, and return the blocks of channels in one part."""
        count = ceil_div(self.conv.channel.extent, self.step.panel[0])
        tasks = math.prod(map(self.draft.least_extent, (*self.blocks, *self.conv.others)))
        choices = sorted({ceil_div(count, size) for size in block_sizes(count)}) if self.parallel else [1]
        ideal = channel_parts(tasks, count, self.draft.target.threads)
        return ceil_div(count, self.draft.choose_near(f"{self.step.stage}.parts", choices, ideal))

    def _host(self, output: Stage) -> tuple[Stage, Sequence[str | None]]:
        """Return the epilogue that alone reads the result, with its name for each axis, or else `output`."""
        reader, *others = self.draft.readers(output.name)
        stage = self.draft.plans[reader].stage
        names = elementwise_axes(self.draft.plans, stage, output)
        is_free = not others and reader not in self.draft.scheduled
        is_cut = names and names[-1] and any(names[:-1])
        return (stage, names) if is_free and names and is_cut else (output, _names(output.axes))
