"""Random legal schedules and random points of a space, for property tests."""

import itertools

from pipeline.base.errors import ScheduleError
from pipeline.lowering import lower
from pipeline.lowering.ir.traversal import unrolled_size
from pipeline.schedule import apply_steps
from pipeline.schedule import steps as s
from pipeline.schedule.dataflow import readers, tensors_read

FACTORS = (1, 2, 3, 4, 5, 7, 8, 16, 19, 32)


def random_point(space, rng):
    return space.derive(lambda name, choices, default=None: rng.choice(list(choices)))


def default_point(space, **knobs):
    def choose(name, choices, default=None):
        return knobs.get(name, choices[0] if default is None else default)

    return space.derive(choose)


def random_schedule(operator, target, rng, start=()):
    """Steps are drawn blindly, and each is kept if the schedule still lowers."""
    steps = list(start)
    names = (f"x{number}" for number in itertools.count())

    def attempt(step):
        try:
            func = lower(operator, [*steps, step], target)
        except ScheduleError:
            return
        if unrolled_size(func.body) <= 64:  # larger ones only compile more slowly
            steps.append(step)

    for draw in (draw_structure, draw_loops, _placement):
        for name in reversed(list(apply_steps(operator, steps).plans)):
            for step in draw(name, lambda: apply_steps(operator, steps).plans, rng, names):
                attempt(step)
    return tuple(steps)


def draw_structure(name, plans, rng, names):
    stage = plans()[name].stage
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


def _placement(name, plans, rng, names):
    loops = plans()[name].names
    if loops and rng.random() < 0.7:
        yield s.Vectorize(name, loops[-1])
    for loop in loops[-3:]:
        if rng.random() < 0.2:
            yield s.Unroll(name, loop)
    if rng.random() < 0.6:
        partial = tuple(loop.name for loop in plans()[name].loops[-3:] if loop.reduces and rng.random() < 0.3)
        yield s.CacheWrite(name, rng.choice([None, *loops]), partial)
    for tensor in sorted(tensors_read(plans(), name)):
        if rng.random() < 0.3:
            layout = tuple(rng.sample(loops[-2:], rng.randrange(len(loops[-2:]) + 1)))
            yield s.CacheRead(name, tensor, rng.choice([None, *loops]), layout, pad=rng.choice([0, 0, 1]))
        elif rng.random() < 0.2:
            yield s.Prefetch(name, tensor, rng.choice([-64, 16, 1 << 30]))
    hosts = [other for other, plan in plans().items() if plan.has_loops and plan.loops and other != name]
    direct = [other for other in readers(plans(), name) if other in hosts]
    for consumer in (direct + hosts)[:3] if rng.random() < 0.7 else ():
        yield s.ComputeAt(name, consumer, rng.choice(plans()[consumer].names))
    if loops and rng.random() < 0.5:
        yield s.Parallel(name, rng.choice(loops))
