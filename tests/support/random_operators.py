"""Random operators on small odd shapes, over the whole language. `op.definition` shows the text of one."""

import math
import random

from pipeline.base.dtypes import BITS, is_float
from pipeline.language import parse_operator

EXTENTS = (1, 2, 3, 5, 7, 8, 9, 13, 17, 19, 33)
TYPES = ("float32",) * 10 + tuple(dtype for dtype in BITS if dtype != "bool")
DEFINED_EVERYWHERE = ("sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "expm1")
MOST_POINTS = 3000  # of one stage


def random_operator(rng, types=TYPES):
    """`rng` is a `random.Random` or a NumPy generator. A check meets no zero divisor or bad gather."""
    writer = Writer(random.Random(rng.random()), types)
    return parse_operator(writer.definition(), "random")


def random_irregular_operator(rng, types=TYPES):
    """Like `random_operator`, but most reductions are scatters, running reductions or `argmax`."""
    writer = _IrregularWriter(random.Random(rng.random()), types)
    return parse_operator(writer.definition(), "random")


class Writer:
    """Each method returns text. `axes` maps the names in scope to their extents."""

    def __init__(self, rng, types):
        self.rng = rng
        self.pick = rng.choice
        self.types = types
        self.dtype = self.pick(types)
        self.inputs = {}
        self.stages = {}  # name: (shape, dtype)
        self.unread = []

    def chance(self, probability):
        return self.rng.random() < probability

    def definition(self):
        lines, shape = [], ()
        for number in range(self.pick([1, 1, 2, 2, 3, 4])):
            if not shape or self.chance(0.5):
                shape = self.extents(self.pick([0, 1, 2, 2, 2, 3, 3, 4]), 400)
            axes = dict(zip("ijmn", shape, strict=False))
            dtype = self.dtype if self.chance(0.8) else self.pick(self.types)
            body = self.reduction(dtype, axes, 2) if self.chance(0.45) else self.value(dtype, axes, 3)
            if self.chance(0.05):
                body, dtype = f"bool({body} > 0)", "bool"
            head = ", ".join(f"{name}:{extent}" for name, extent in axes.items()) or "()"
            lines.append(f"T{number}[{head}] = {body}")
            self.stages[f"T{number}"] = shape, dtype
            self.unread.append(f"T{number}")
        outputs = [name for name in self.stages if name in self.unread or self.chance(0.2)]
        return {"dtype": self.dtype, "inputs": self.inputs, "compute": "\n".join(lines), "outputs": outputs}

    def extents(self, count, points):
        shape = []
        for _ in range(count):
            shape.append(self.pick([e for e in EXTENTS if e * math.prod(shape) <= max(points, 2)] or [1]))
        self.rng.shuffle(shape)
        return tuple(shape)

    def reduction(self, dtype, axes, depth):
        extents = self.extents(self.pick([1, 1, 1, 2, 3]), MOST_POINTS // math.prod(axes.values()))
        own = {f"r{len(axes) + position}": extent for position, extent in enumerate(extents)}
        inner = axes | own
        combiner = self.pick(["sum"] * 5 + ["max", "min", "prod"])
        if combiner == "sum" and self.chance(0.6):
            term = f"{self.load(dtype, inner)} * {self.load(dtype, inner)}"
        else:
            term = self.value(dtype, inner, depth - 1)
        loops = " ".join(f"for {name} in range({extent})" for name, extent in own.items())
        condition = f" if ({self.condition(inner, 1)})" if self.chance(0.2) else ""
        return f"{combiner}({term} {loops}{condition})"

    def value(self, dtype, axes, depth):
        """An expression of just this type."""
        if depth <= 0 or self.chance(0.15):
            return self.load(dtype, axes)

        def x():
            return self.value(dtype, axes, depth - 1)

        def other():
            return x() if self.chance(0.7) else self.weak(dtype, axes)

        forms = [
            *[lambda: f"({x()} {self.pick('+-*')} {other()})"] * 5,
            lambda: f"({other()} - {x()})",
            lambda: f"{self.pick(['max', 'min'])}({x()}, {other()})",
            lambda: f"{self.pick(['abs', '-'])}({x()})",
            lambda: f"({x()} if {self.condition(axes, depth - 1)} else {x()})",
            lambda: f"({x()} * ({self.condition(axes, 0)}))",
            lambda: f"({x()}) ** {self.pick([2, 3])}",
            lambda: f"{dtype}({self.value(self.pick(self.types), axes, depth - 1)})",
            lambda: f"({x()} {self.pick(['//', '%'])} {self.divisor(dtype, axes)})",
            lambda: f"fmod({x()}, {self.divisor(dtype, axes)})",
            lambda: f"{self.pick(['floor', 'ceil', 'trunc', 'round', 'sign'])}({x()})",
        ]
        if len(axes) < 6:
            forms += [lambda: self.reduction(dtype, axes, depth - 1)] * 2
        if is_float(dtype):
            forms += [
                lambda: f"{self.pick(['exp', 'tanh', 'erf'])}({x()})",
                lambda: f"{self.pick(['log', 'sqrt'])}(abs({x()}) + 0.5)",
                lambda: f"({x()} / {self.divisor(dtype, axes)})",
                lambda: f"(abs({x()}) + 1) ** {self.pick([0.5, -0.5, -1, 1.5])}",
                lambda: f"({x()} + {self.load('int8', axes)})",
                lambda: f"{self.pick(DEFINED_EVERYWHERE)}({x()})",
                lambda: f"{self.pick(['asin', 'acos', 'atanh', 'log1p'])}(tanh({x()}) * 0.5)",
                lambda: f"acosh(abs({x()}) + 2)",
                lambda: f"atan2({x()}, {x()})",
                lambda: f"(abs({x()}) + 1) ** {self.pick(['-2', f'sin({x()})'])}",
            ]
        else:
            forms += [
                lambda: f"({x()} {self.pick('&|^')} {other()})",
                lambda: f"({x()} {self.pick(['<<', '>>'])} {self.pick(['1', '5', x()])})",
                lambda: f"(~{x()})",
                lambda: f"({x()}) ** ({x()} & 7)",
            ]
        return self.pick(forms)()

    def weak(self, dtype, axes):
        numbers = ["0.5", "-1.25", "1e-3", "2"] if is_float(dtype) else ["1", "3", "100"]
        on_axes = [f"({name} / 8)" if is_float(dtype) else name for name in axes]
        return self.pick(numbers + on_axes[:1])

    def divisor(self, dtype, axes):
        if self.chance(0.5):
            return self.pick(["2", "3", "7"] + ["-3"] * (not dtype.startswith("u")))
        return self.new_input(dtype, axes, range=[1, 6])

    def condition(self, axes, depth):
        sign = self.pick(["<", "<=", ">", ">=", "==", "!="])
        if depth > 0 and self.chance(0.3):
            joined = f"({self.condition(axes, 0)} {self.pick(['and', 'or'])} {self.condition(axes, 0)})"
            return self.pick(["", "not "]) + joined
        if axes and self.chance(0.6):
            a, b = self.pick(list(axes)), self.pick(list(axes))
            return self.pick(
                [f"{a} {sign} {b} + 1", f"{a} % 3 {sign} 1", f"1 <= {a} < 6", f"{a} + {b} {sign} 7"]
            )
        dtype = self.pick([self.dtype, self.pick(self.types)])
        if self.chance(0.2):
            mask, other = (
                self.load("bool", axes),
                f"{self.pick(['isnan', 'isinf'])}({self.load(dtype, axes)})",
            )
            return self.pick([mask, f"(~{mask})", f"({mask} {self.pick('|^')} {other})"])
        return f"{self.load(dtype, axes)} {sign} {self.pick(['0', '1', self.load(self.dtype, axes)])}"

    def load(self, dtype, axes):
        known = self.stages | {name: (entry["shape"], entry["dtype"]) for name, entry in self.inputs.items()}
        if self.unread and self.chance(0.7):
            name = self.unread.pop()
        elif known and (self.chance(0.3) or len(self.inputs) >= 6):
            name = self.pick(list(known))
        else:
            return self.new_input(dtype, axes)
        shape, stored = known[name]
        unused = dict(axes)
        indices, guards = [], []
        for extent in shape:
            matching = [axis for axis in unused if unused[axis] == extent]
            if matching and self.chance(0.8):
                indices.append(matching[0])
                del unused[matching[0]]
            else:
                indices.append(self.index_into(extent, axes, guards))
        text = f"{name}[{', '.join(indices) or '()'}]"
        text = text if stored == dtype else f"{dtype}({text})"
        return f"({text} if {' and '.join(guards)} else {dtype}(0))" if guards else text

    def index_into(self, extent, axes, guards):
        if not axes or self.chance(0.1):
            return str(self.rng.randrange(extent))
        a, b = self.pick(list(axes)), self.pick(list(axes))
        if self.chance(0.3):
            index = self.pick([f"{a} - 1", f"{a} + {b} - 2", f"{a} - {b}", f"({a} - 1) // 2", f"2*{a} + 1"])
            guards.append(f"0 <= {index} < {extent}")
            return index
        if self.chance(0.15):
            return self.new_input(self.pick(["int32", "int64", "uint8"]), {a: axes[a]}, range=[0, extent])
        forms = [
            f"({a} + {b}) % {extent}", f"({a} - 2) % {extent}", f"min({a}, {extent - 1})",
            f"max(0, min({a} - {b}, {extent - 1}))", f"{a} * {extent} // {axes[a]}", f"{a} * {b} % {extent}",
        ]  # fmt: skip
        if axes[a] <= extent:
            forms += [a, a, f"{extent - 1} - {a}", f"abs({a} - {axes[a] // 2})"]
        return self.pick(forms)

    def new_input(self, dtype, axes, **keys):
        """An input shaped to fit its indices, as in a product or a convolution."""
        names = [name for name in axes if self.chance(0.7)][-4:]
        if self.chance(0.4):
            self.rng.shuffle(names)
        dimensions = []
        while names:
            a = names.pop(0)
            if names and self.chance(0.2):
                b, stride = names.pop(), self.pick([1, 1, 2])
                dimensions.append((f"{a}*{stride} + {b}", (axes[a] - 1) * stride + axes[b]))
            elif self.chance(0.1):
                dimensions += [(f"{a} // 4", (axes[a] + 3) // 4), (f"{a} % 4", 4)]
            else:
                dimensions.append((a, axes[a] + self.chance(0.1)))
        name = f"X{len(self.inputs)}"
        shape = [extent for _, extent in dimensions]
        self.inputs[name] = {"shape": shape, "dtype": dtype, "constant": self.chance(0.1), **keys}
        return f"{name}[{', '.join(index for index, _ in dimensions) or '()'}]"


class _IrregularWriter(Writer):
    def value(self, dtype, axes, depth):
        return self.reduction(dtype, axes, 2) if depth == 3 else super().value(dtype, axes, depth)

    def reduction(self, dtype, axes, depth):
        if not axes or depth < 2:
            return super().reduction(dtype, axes, depth)
        along, k = self.pick(list(axes)), f"r{len(axes)}"
        own = {k: axes[along] if self.chance(0.5) else self.pick(EXTENTS)}
        own |= {f"{k}b": self.pick([2, 3, 5])} if self.chance(0.2) else {}
        inner = {name: extent for name, extent in axes.items() if name != along} | own
        conditions = self.pick([self.scatter, self.scatter, self.running, self.running, self.rank])(
            along, k, axes | own, inner
        )
        if self.chance(0.3):
            conditions.insert(self.rng.randrange(2), f"({self.condition(self.pick([inner, axes]), 1)})")
        term = self.value(dtype, inner | ({along: axes[along]} if self.chance(0.1) else {}), 1)
        loops = " ".join(f"for {name} in range({extent})" for name, extent in own.items())
        combiner, test = (
            self.pick(["sum"] * 5 + ["max", "min", "prod", "argmax", "argmin"]),
            " and ".join(conditions),
        )
        forms = [
            f"{term} {loops} if {test}",
            f"{term} * ({test}) {loops}",
            f"({term} if {test} else 0) {loops}",
        ]
        return f"{dtype}({combiner}({self.pick(forms[:1] + forms)}))"

    def keys(self, axes, count):
        return self.new_input(self.pick(["int32", "int64", "int8"]), axes, range=[-2, count + 2])

    def scatter(self, along, k, axes, inner):
        key, other = self.keys(inner, axes[along]), self.pick(list(axes))
        return self.pick([
            [f"{key} == {along}"], [f"{along} == {key}"], [f"{key} // 2 == {along} - 1"],
            [f"{key} == 2 * {along}"],
            [f"floor(float32({key}) / 2) == {along}"], [f"{key} == {along} * {axes[other]} + {other}"],
            [f"{k} % 5 == {along}"], [f"{key} == {along}", f"{self.keys(inner, axes[other])} == {other}"],
        ])  # fmt: skip

    def running(self, along, k, axes, inner):
        position = self.pick([k] * 4 + [f"2 * {k}", self.keys(inner, axes[along])])
        ends = [f"{along} + 2", f"{along} - 1", f"{along} // 2", self.keys({along: axes[along]}, axes[k])]
        return [f"{position} {self.pick(['<', '<=', '>', '>='])} {self.pick([along] * 4 + ends)}"]

    def rank(self, along, k, axes, inner):
        name = f"X{len(self.inputs)}"
        self.inputs[name] = {
            "shape": [max(axes[along], axes[k])],
            "dtype": self.pick(["int32", "uint8"]),
            "range": [0, 3],
        }
        key = self.pick(["{}", "{}", "{} - 1"]).format
        return [
            f"{k} {self.pick(['<', '<=', '>'])} {along}",
            f"{key(f'{name}[{k}]')} == {key(f'{name}[{along}]')}",
        ]
