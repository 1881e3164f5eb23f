"""Random operators whose reductions have bounds from data."""

import math
import random

from pipeline.language import parse_operator
from tests.support.dynamic import DynamicWriter, random_dynamic_operator
from tests.support.random_operators import MOST_POINTS, TYPES, Writer

_INTEGERS = ("int32", "int32", "int64", "uint8", "int16")


class _RaggedWriter(Writer):
    def __init__(self, rng, types):
        super().__init__(rng, types)
        self.bounds = {}  # the inputs that hold lengths and row pointers

    def definition(self):
        definition = super().definition()
        return definition | {"inputs": self.inputs | self.bounds}

    def value(self, dtype, axes, depth):
        if depth == 3 and axes and self.chance(0.4):
            along = self.pick(list(axes))
            rows = {name: extent for name, extent in axes.items() if name != along}
            test = f"{along} {self.pick(['<', '<='])} {self.length(rows, axes[along])}"
            return f"({super().value(dtype, axes, 2)} if {test} else 0)"
        return self.reduction(dtype, axes, 2) if depth == 3 else super().value(dtype, axes, depth)

    def length(self, axes, most):
        """Lengths are reused, so that several stages share a bound."""
        names = [name for name in axes if self.chance(0.3)][:2]
        entry = {"shape": [axes[x] for x in names], "dtype": "int32", "range": [0, f"{most} + 1"]}
        name = next((name for name, other in self.bounds.items() if other == entry), f"L{len(self.bounds)}")
        self.bounds[name] = entry
        return f"{name}[{', '.join(names) or '()'}]"

    def pointers(self, axes, entries):
        name, row = f"P{len(self.bounds)}", self.pick(list(axes))
        self.bounds[name] = {"shape": [f"{axes[row]} + 1"], "dtype": self.pick(_INTEGERS), "offsets": entries}
        row = self.pick([row, row, row, f"{row} // 2"])
        return f"{name}[{row}], {name}[{row} + 1]"

    def loop(self, k, extent, axes):
        def length():
            return self.length(axes, extent)

        forms = [
            lambda: f"range({length()})",
            lambda: f"range({length()})",
            lambda: f"range({length()}, {length()})",
            lambda: f"range(max(0, {(end := length())} - 3), {end})",
            lambda: f"range({self.pick([0, 1])}, {length()}, {self.pick([1, 2, 3])})",
            lambda: f"range({length()} - 1, -1, -1)",
            lambda: f"range({extent}) if {k} {self.pick(['<', '<=', '+ 2 <'])} {length()}",
            lambda: f"range({extent})",
            *[lambda: f"range({self.pointers(axes, extent)})"] * (5 if axes else 0),
        ]
        return f"for {k} in {self.pick(forms)()}"

    def reduction(self, dtype, axes, depth):
        extents = self.extents(self.pick([1, 1, 1, 2]), MOST_POINTS // math.prod(axes.values()))
        inner, clauses = dict(axes), []
        for extent in extents:
            k = f"r{len(inner)}"
            clauses.append(self.loop(k, extent, inner))
            inner[k] = extent
            clauses += [f"if ({self.condition(inner, 1)})"] if self.chance(0.15) else []
        combiner = self.pick(["sum"] * 6 + ["max", "min", "prod", "argmax"])
        is_product = combiner == "sum" and self.chance(0.6)
        term = (
            f"{self.load(dtype, inner)} * {self.load(dtype, inner)}"
            if is_product
            else self.value(dtype, inner, depth - 1)
        )
        total = f"{combiner}({term} {' '.join(clauses)})"
        return f"{dtype}({total})" if combiner == "argmax" else total


class _DynamicRaggedWriter(_RaggedWriter, DynamicWriter):
    pass


def random_ragged_operator(rng, types=TYPES):
    return parse_operator(_RaggedWriter(random.Random(rng.random()), types).definition(), "random")


def random_dynamic_ragged_operator(rng, types=TYPES):
    return random_dynamic_operator(rng, types, _DynamicRaggedWriter)
