"""Random operators with run-time sizes, and a check of their kernels at chosen sizes."""

import random
from functools import partial

from pipeline.base.errors import OperatorError
from pipeline.language import at_sizes, parse_operator
from pipeline.measure.check.checker import Checker
from pipeline.schedule import format_step
from tests.support.random_operators import TYPES, Writer


class _Varying(int):
    """An extent that is written as the name of a size. Arithmetic on it gives its upper bound."""

    def __format__(self, _):
        return f"S{int(self)}"

    def __add__(self, other):
        return int(self) + other if other else self


class DynamicWriter(Writer):
    def __init__(self, rng, types):
        super().__init__(rng, types)
        self.varies = {}

    def extents(self, count, points):
        shape = super().extents(count, points)
        return tuple(_Varying(n) if self.varies.setdefault(n, self.chance(0.6)) else n for n in shape)


def random_dynamic_operator(rng, types=TYPES, kind=DynamicWriter):
    """Draw until an operator has a size, and stays inside its tensors at all sizes."""
    while True:
        writer = kind(random.Random(rng.random()), types)
        definition = writer.definition()
        for entry in definition["inputs"].values():
            entry["shape"] = [f"{extent}" for extent in entry["shape"]]
            if "offsets" in entry:
                entry["offsets"] = f"{entry['offsets']}"
            if "range" in entry:
                entry["range"] = [f"{end}" for end in entry["range"]]
        highs = {f"S{n}": n for n, varies in writer.varies.items() if varies}
        dynamic = {name: [rng.choice([0, 1, 1]), high] for name, high in highs.items()}
        try:
            op = parse_operator(definition | {"shape": highs, "dynamic": dynamic}, "random")
        except OperatorError:
            continue
        if any(any(stage.limits) or any(x.limit for x in stage.reduce_axes) for stage in op.stages):
            return op


def size_samples(op, rng, count=2):
    """Return both ends of the ranges, and some random points."""
    ends = [{size.name: getattr(size, end) for size in op.sizes} for end in ("low", "high")]
    return ends + [{size.name: rng.randint(size.low, size.high) for size in op.sizes} for _ in range(count)]


def assert_right_at(op, run, samples, schedule=()):
    for sizes in samples:
        try:
            checker = Checker(at_sizes(op, sizes), 0)
        except OperatorError:  # A gather from an empty tensor always fails.
            assert 0 in sizes.values()
            continue
        problem = checker.check(partial(run, sizes=sizes))
        assert problem is None, "\n".join(
            [problem, str(sizes), str(op.definition), *map(format_step, schedule)]
        )
