"""Random legal schedules and random points of a space, for property tests."""

import itertools
import math
from functools import partial

from pipeline.base.dtypes import itemsize
from pipeline.base.errors import ScheduleError
from pipeline.language.editing import factors
from pipeline.language.linear import Sweep, linear_stages
from pipeline.language.online import Online, find_softmax
from pipeline.lowering import lower
from pipeline.lowering.instructions.catalog import shipped_instructions
from pipeline.lowering.ir.traversal import unrolled_size
from pipeline.schedule import apply_steps
from pipeline.schedule import steps as s
from pipeline.schedule.dataflow import readers, tensors_read
from pipeline.schedule.rewrites import apply_rewrites

FACTORS = (1, 2, 3, 4, 5, 7, 8, 16, 19, 32)


def random_point(space, rng):
    return space.derive(lambda name, choices, default=None: rng.choice(list(choices)))


def default_point(space, **knobs):
    def choose(name, choices, default=None):
        return knobs.get(name, choices[0] if default is None else default)

    return space.derive(choose)


def random_schedule(operator, target, rng, start=()):
    """Steps are drawn blindly, and each is kept if the schedule still lowers.

    Dropping refused steps could hide a kind of step that is always refused, so tests/schedule/test_random.py
    checks that every kind survives.
    """
    steps = list(start)
    # Large tiles compile slowly, so few schedules have them.
    most_stores, unroll_chance = (160, 0.8) if rng.random() < 0.1 else (64, 0.2)
    names = (f"x{number}" for number in itertools.count())

    def attempt(step):
        try:
            func = lower(operator, [*steps, step], target)
        except ScheduleError:
            return
        if unrolled_size(func.body) <= most_stores:
            steps.append(step)

    for draw in REWRITES if not start else ():
        for step in draw(lambda: apply_rewrites(operator, steps)[0], rng):
            attempt(step)
    for step in draw_linearize(operator, rng):
        attempt(step)
    for stage in operator.stages if any(tensor.constant for tensor in operator.inputs) else ():
        if stage.combiner and rng.random() < 0.5:
            attempt(s.SplitWeights(stage.name))
    tensorize, placement = partial(_tensorize, operator, target), partial(_placement, unroll_chance)
    for draw in (draw_structure, draw_loops, tensorize, placement):
        for name in reversed(list(apply_steps(operator, steps).plans)):
            for step in draw(name, lambda: apply_steps(operator, steps).plans, rng, names):
                attempt(step)
    return tuple(steps)


def draw_contractions(current, rng):
    """Yield steps for the operator that `current()` returns, which reflects the steps that were kept."""
    for _ in range(2):
        sums = [stage for stage in current().stages if stage.combiner == "sum"]
        for stage in sums:
            if len(factors(stage.body)) > 2 and len(stage.reduce_axes) > 1 and rng.random() < 0.8:
                yield s.Contract(stage.name, (rng.choice(stage.reduce_axes).name,))
            for producer in sums:
                if producer.name in stage.reads and rng.random() < 0.3:
                    yield s.MergeSums(stage.name, producer.name)


def draw_online_softmax(current, rng):
    for stage in reversed(current().stages):
        if stage.name in current().tensors and find_softmax(current(), stage) and rng.random() < 0.4:
            yield s.OnlineSoftmax(stage.name, rng.random() < 0.7)


def draw_online_tiling(stage, rng):
    rows = rng.choice([axis.name for axis in stage.rows] or [None])
    lanes, tiles = rng.choice([1, 1, 3, 8, 16]) if rows else 1, rng.choice([1, 2, 3])
    block, unroll, parts = rng.choice(FACTORS), rng.choice([1, 2, 3]), rng.choice([1, 1, 2, 3])
    flags = rng.random() < 0.5, rng.random() < 0.5
    return s.TileOnline(stage.name, rows, lanes, tiles, block, unroll, parts, *flags)


def draw_respellings(current, rng):
    for name in [stage.name for stage in current().stages] if rng.random() < 0.5 else ():
        if (stage := current().tensors.get(name)) is None:
            continue
        loops = tuple(axis.name for axis in stage.axes + stage.reduce_axes if rng.random() < 0.6)
        read = rng.choice(sorted(stage.reads) or [name])
        steps = [s.Share(name, other.name) for other in current().stages if other.reads & stage.reads]
        steps += [s.SearchByChunks(name, rng.choice(FACTORS)), s.DropAxes(name), s.SolveConditions(name)]
        steps += [s.Hoist(name, loops), s.Tabulate(name, read), s.Absorb(name, read), s.Reindex(name, read)]
        yield from rng.sample([*steps, s.StoreEdges(name)], len(steps) // 2)


def draw_image_rewrites(current, rng):
    for stage in current().stages:
        if len(stage.reduce_axes) > 1 and rng.random() < 0.5:
            yield s.SeparateFilter(stage.name, rng.choice(stage.reduce_axes).name)
        if stage.combiner and stage.iterations <= 12 * math.prod(stage.shape) and rng.random() < 0.15:
            yield s.ExpandReduction(stage.name)
    if rng.random() < 0.5:
        yield s.NarrowIntegers(current().stages[-1].name)


REWRITES = [draw_respellings, draw_online_softmax, draw_contractions, draw_image_rewrites]


def draw_linearize(operator, rng):
    return [s.Linearize(name) for name in linear_stages(operator) if rng.random() < 0.8]


def draw_structure(name, plans, rng, names):
    stage = plans()[name].stage
    if isinstance(stage, Online):
        yield draw_online_tiling(stage, rng)
    if rng.random() < 0.4:
        yield s.Inline(name)
    for producer in sorted(tensors_read(plans(), name)):
        if rng.random() < 0.6:
            yield s.FuseEpilogue(name, producer)
    if stage.reduce_axes and rng.random() < 0.15:
        yield s.SplitReduction(name, rng.choice(stage.reduce_axes).name, rng.choice(FACTORS), next(names))


def draw_loops(name, plans, rng, names):
    for _ in range(rng.randrange(6) if plans()[name].loops else 0):
        loops = plans()[name].names
        kind = rng.choice(["split", "split", "split", "reorder", "reorder", "fuse", "tile"])
        if kind == "split":
            factors = tuple(rng.choices(FACTORS, k=rng.choice([1, 1, 2])))
            yield s.Split(name, rng.choice(loops), factors, tuple(itertools.islice(names, len(factors) + 1)))
        elif kind == "reorder":
            yield s.Reorder(name, tuple(rng.sample(loops, len(loops))))
        elif kind == "fuse":
            start = rng.randrange(len(loops))
            yield s.Fuse(name, tuple(loops[start : start + rng.choice([2, 3])]), next(names))
        elif len(loops) > 1:
            factors = tuple(rng.choices(FACTORS, k=2))
            yield s.Tile(name, tuple(rng.sample(loops, 2)), factors, tuple(itertools.islice(names, 4)))


def _tensorize(operator, target, name, plans, rng, names):
    """The steps that prepare a reduction for one of the target's instructions, and then `tensorize`."""
    read = sorted(tensors_read(plans(), name))
    sizes = {itemsize(operator.tensors[tensor].dtype) for tensor in read if tensor in operator.tensors}
    fitting = [
        instruction
        for instruction in shipped_instructions().values()
        if instruction.form(target.cpu, 4) and sizes & set(map(itemsize, instruction.operands.values()))
    ]
    reducing = [loop.name for loop in plans()[name].loops if loop.reduces]
    if not fitting or not reducing or rng.random() < 0.2:
        return
    instruction, (outer, group) = rng.choice(fitting), itertools.islice(names, 2)
    yield s.Split(name, rng.choice(reducing), (instruction.group,), (outer, group))
    others = [loop for loop in plans()[name].names if loop != group]
    yield s.Reorder(name, (*others[:-1], group, others[-1]))
    for tensor in read:
        yield s.CacheRead(name, tensor, rng.choice([None, *others[:-1]]), (group,))
    yield s.Vectorize(name, others[-1])
    yield s.Tensorize(name, group, instruction.name)


def _placement(unroll_chance, name, plans, rng, names):
    loops = plans()[name].names
    if loops and rng.random() < 0.7:
        yield s.Vectorize(name, loops[-1])
    for loop in loops[-3:]:
        if rng.random() < unroll_chance:
            yield s.Unroll(name, loop)
    if rng.random() < 0.6:
        copies = tuple(loop.name for loop in plans()[name].loops[-3:] if loop.reduces and rng.random() < 0.3)
        yield s.CacheWrite(name, rng.choice([None, *loops]), copies)
    for tensor in sorted(tensors_read(plans(), name)):
        if rng.random() < 0.3:
            layout = tuple(rng.sample(loops[-2:], rng.randrange(len(loops[-2:]) + 1)))
            yield s.CacheRead(name, tensor, rng.choice([None, *loops]), layout, pad=rng.choice([0, 0, 1]))
            if len(layout) == 1:
                yield s.Prefetch(name, tensor, 1, loops[0])
        elif rng.random() < 0.2:
            yield s.Prefetch(name, tensor, rng.choice([-64, 16, 1 << 30]))
    hosts = [other for other, plan in plans().items() if plan.has_loops and plan.loops and other != name]
    direct = [other for other in readers(plans(), name) if other in hosts]
    for consumer in (direct + hosts)[:3] if rng.random() < 0.7 else ():
        yield s.ComputeAt(name, consumer, rng.choice(plans()[consumer].names))
    if plans()[name].placement and rng.random() < 0.5:
        yield s.Slide(name)
    if isinstance(plans()[name].stage, Sweep):
        yield from (s.Overlap(name, other) for other in hosts if isinstance(plans()[other].stage, Sweep))
    if loops and rng.random() < 0.5:
        yield s.Parallel(name, rng.choice(loops))
