"""Recognises a stage that is a function of a maximum, and of sums of exponentials that are shifted by it.

    M[i] = max(S[i, j] for j)                     score   S[i, j]
    Z[i] = sum(exp(S[i, j] - M[i]) for j)    ->   sums    z: of the exponentials, t: of those times V[j, d]
    Y[i, d] = sum(exp(S[i, j] - M[i]) / Z[i] * V[j, d] for j)        result  t / z

Element-wise stages are looked through, so it does not matter how the formula is divided into stages. With
`m` for the maximum, each sum `sum(exp(x - shift) * value)` is `sum(exp(x - m) * value) * exp(m - shift)`.
Usually `shift` is `m`, and the last factor is 1. It is NaN if `m` is infinite, as the formula's result is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pipeline.base.dtypes import BOOL
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Unary,
    Var,
    loads,
    map_operands,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.language.demand import implied_filters
from pipeline.language.editing import load_of, product
from pipeline.language.linear.forms import filtered, fresh, mentioned, names
from pipeline.language.online.factors import Factors
from pipeline.language.online.stage import Online, Product, WeightedSum
from pipeline.language.online.terms import (
    Scaling,
    assuming,
    body_at,
    chosen,
    magnitude,
    meaning,
    regrouped,
    rescaled,
    term_over,
    unmasked,
    unscaled,
    without_broadcasts,
)
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import is_safe_everywhere

_MOST_EXPANSIONS = 64  # of stages, in one stage's formula
_MOST_SUMS = 4
_LEAST_SCALE = 2.0**-12  # A smaller scale inside a product may be what keeps its sum from overflowing.


@dataclass(frozen=True)
class Softmax:
    """What the recogniser finds in a stage. The fields mean what those of `Online` do.

    The score is -inf unless all the conditions in `mask` hold.
    """

    key: Axis
    rows: tuple[Axis, ...]
    products: tuple[Product, ...]
    score: Expr
    mask: tuple[Expr, ...]
    scale: float
    maximum: Load
    sums: tuple[WeightedSum, ...]
    result: Expr
    helpers: tuple[Stage, ...]  # new stages that the result reads


@dataclass(frozen=True)
class _Maximum:
    """An element of a max reduction, whose term is `score` with `scaling`, where the `mask` holds."""

    load: Load
    key: Axis
    mask: list[Expr]
    score: Expr
    scaling: Scaling


class _TooLarge(Exception):
    pass


def find_softmax(op: Operator, stage: Stage) -> Softmax | None:
    """Describe `stage` as a function of one online softmax, or return None if it is not one."""
    try:
        return _Recogniser(op, stage).run()
    except _TooLarge:
        return None


class _Recogniser:
    def __init__(self, op: Operator, stage: Stage) -> None:
        self.op, self.stage, self.dtype = op, stage, stage.body.dtype
        self.stages = {x.name: x for x in op.stages if not isinstance(x, Online) and not x.finish}
        self.taken = names(stage.axes) | {size.name for size in op.sizes}
        self.key = self._new_name("key")
        self.after_maximum: set[str] = set()  # the max reductions, and the stages that depend on one
        for each in self.stages.values():
            if each.combiner == "max" or each.reads & self.after_maximum:
                self.after_maximum.add(each.name)
        self.symbol = Load(f"{stage.name}.maximum", (), self.dtype)
        self.maximum: _Maximum | None = None
        self.scale = 0.0
        self.sums: list[WeightedSum] = []
        self.helpers: list[Stage] = []
        self.known: dict[Load, Expr] = {}
        self.expansions = 0

    def run(self) -> Softmax | None:
        stage = self.stage
        if stage.name not in self.after_maximum or self.dtype not in ("float32", "float64"):
            return None
        result = self._sum(load_of(stage)) if stage.combiner else self._resolve(stage.body)
        if not result or not (found := self.maximum) or len(self.sums) > _MOST_SUMS:
            return None
        result = _map_loads(result, lambda x: rescaled(self.symbol, found.scaling) if x == found.load else x)
        used = mentioned([found.load, found.score, *found.mask])
        rows = tuple(axis for axis in stage.axes if axis.name in used or axis.extent == 1)
        if not all(axis.extent == 1 or Var(axis.name) in found.load.indices for axis in rows):
            return None  # Several of the stage's rows would each compute the same softmax.
        products: list[Product] = []
        score = _map_loads(found.score, lambda load: self._product(load, rows, found.key, products))
        score = assuming(score, set(map(meaning, found.mask)))
        others = [axis for axis in stage.axes if axis not in rows]
        sums = tuple(
            replace(x, columns=tuple(a for a in others if x.value and a.name in variables(x.value)))
            for x in self.sums
        )
        mask, parts = tuple(found.mask), tuple(products)
        return Softmax(
            found.key, rows, parts, score, mask, self.scale, self.symbol, sums, result, tuple(self.helpers)
        )

    def _new_name(self, name: str) -> str:
        self.taken.add(name := fresh(name, self.taken))
        return name

    def _opened(self, expr: Expr, wanted: Callable[[Load], bool]) -> Expr:
        """Substitute the element-wise stages for the loads that are `wanted`, at any depth."""

        def substitute(load: Load) -> Expr:
            if stage := self.stages.get(load.tensor):
                load = without_broadcasts(load, stage)
            if not stage or stage.combiner or stage.dtype != stage.body.dtype or not wanted(load):
                return load
            if stage.name in dict(self.op.inplace) or can_fail(stage.body) or can_fail(load):
                return load
            self.expansions += 1
            if self.expansions > _MOST_EXPANSIONS:
                raise _TooLarge
            return _map_loads(body_at(stage, load), substitute)

        return _map_loads(expr, substitute)

    def _varies(self, expr: Expr) -> bool:
        return self.key in variables(expr)

    def _follows_maximum(self, load: Load) -> bool:
        return load.tensor in self.after_maximum

    def _is_weight(self, load: Load) -> bool:
        return self._follows_maximum(load) and self._varies(load)

    def _with_nan_tests_by_row(self, expr: Expr) -> Expr:
        """Replace `isnan(e / Z)` by `isnan(Z / Z)`, if `Z` is the sum of the weights `e`.

        Exported models use that test to give 0 for a row whose keys are all masked.
        """
        match expr:
            case Unary("isnan", Binary("div", Unary("exp") as weight, Load(name) as total)):
                stage = self.stages.get(name)
                over = (
                    stage and stage.combiner == "sum" and term_over(stage, total, self.key, self.op.tensors)
                )
                if over and not over[1] and self._opened(over[2], self._is_weight) == weight:
                    return Unary("isnan", Binary("div", total, total, total.dtype), BOOL)
        return map_operands(expr, self._with_nan_tests_by_row)

    def _resolve(self, expr: Expr) -> Expr:
        """Write an expression that is the same for all keys in terms of the online sums that it reads."""

        def as_sum(load: Load) -> Expr:
            if load not in self.known:
                self.known[load] = (self._follows_maximum(load) and self._sum(load)) or load
            return self.known[load]

        return _map_loads(self._opened(expr, self._follows_maximum), as_sum)

    def _sum(self, load: Load) -> Expr | None:
        """If `load` reads a sum of shifted exponentials, record that sum and return the load's value."""
        stage = self.stages[load.tensor]
        is_sum = stage.combiner == "sum" and stage.body.dtype == self.dtype and not can_fail(load)
        if not is_sum or (stage.dtype != self.dtype and stage is not self.stage):
            return None
        if not (over := term_over(stage, load, self.key, self.op.tensors)):
            return None
        key, ends, term = over
        parts = Factors(key, [x.name for x in self.op.inputs], list(ends), list(ends))
        parts.add(self._with_nan_tests_by_row(self._opened(term, self._is_weight)), tuple(ends))
        for weight in parts.varying if parts.can_be_separated() else ():
            is_exp = isinstance(weight, Unary) and weight.op == "exp"
            if is_exp and (correction := self._correction(weight, parts)):
                parts.varying.remove(weight)
                return self._record(parts, correction)
        return None

    def _record(self, parts: Factors, correction: Expr) -> Expr:
        name = f"{self.stage.name}.total{len(self.sums)}"
        symbol, is_empty = Load(name, (), self.dtype), Load(f"{name}.empty", (), BOOL)
        value = product(parts.varying) if parts.varying else None
        guards = tuple(parts.guards) if value else ()
        self.sums.append(WeightedSum(symbol, (), value, guards, is_empty, tuple(parts.filters)))
        zeros: Expr = Const(0.0, self.dtype)
        if value and not all(parts.gates.values()):  # Zero times a value that is not finite is NaN.
            axes = tuple(axis for axis in self.stage.axes if axis.name in variables(value))
            name = f"{self.stage.name}.zeros{len(self.helpers)}"
            self.helpers.append(Stage(name, axes, product([value, zeros]), self.dtype, (parts.key,), "sum"))
            zeros = load_of(self.helpers[-1])
        return parts.applied(symbol, correction, is_empty, zeros, self._resolve)

    def _correction(self, weight: Expr, parts: Factors) -> Expr | None:
        """Match `weight` to `exp(x - shift)`, where the shift reads the maximum of `x` over the same keys.

        Return the factor `exp(m - shift)`.
        """
        assert isinstance(weight, Unary)
        x, outer = unscaled(self._opened(weight.a, self._varies))
        shifts: list[Expr] = []
        while isinstance(x, Binary) and x.op == "sub" and not self._varies(x.b):
            shifts.insert(0, self._opened(x.b, self._follows_maximum))
            x = x.a
            conditions, value = unmasked(x)
            score, scaling = unscaled(value)
            scale = magnitude(outer) * magnitude(scaling)
            mask = {meaning(self._opened(each, self._varies)) for each in conditions + parts.filters}
            gates = set(map(meaning, parts.gates))
            for found in filter(None, map(self._maximum, loads(shifts[0]))):
                same = (found.key, found.score) == (parts.key, score)
                same &= set(map(meaning, found.mask)) | gates == mask | gates
                if same and (not self.maximum or (self.maximum.load, self.scale) == (found.load, scale)):
                    self.maximum, self.scale = found, scale
                    greatest = rescaled(self.symbol, scaling)
                    if shifts == [found.load] and scaling == found.scaling:
                        zero = Binary("sub", greatest, greatest, self.dtype)
                        return Binary("add", zero, Const(1.0, self.dtype), self.dtype)
                    for shift in shifts:
                        greatest = Binary("sub", greatest, self._resolve(shift), self.dtype)
                    return Unary("exp", rescaled(greatest, outer), self.dtype)
        return None

    def _maximum(self, load: Load) -> _Maximum | None:
        stage = self.stages.get(load.tensor)
        if not stage or stage.combiner != "max" or stage.dtype != self.dtype:
            return None
        if not (over := term_over(stage, load, self.key, self.op.tensors)):
            return None
        key, ends, term = over
        conditions, value = unmasked(self._opened(term, self._varies))
        return _Maximum(load, key, ends + conditions, *unscaled(value))

    def _product(self, load: Load, rows: tuple[Axis, ...], key: Axis, products: list[Product]) -> Expr:
        """If `load` reads a sum with an element for each row and key, record that sum and return its value.

        A mask and a literal scale move out of the sum, because they would slow every term.
        """
        stage = self.stages.get(load.tensor)
        each = {self.key, *(axis.name for axis in rows if axis.extent > 1)}
        if not stage or stage.combiner != "sum" or each - variables(load) or stage.name in self.op.outputs:
            return load
        if stage.dtype != self.dtype or can_fail(stage.body) or can_fail(load):
            return load
        if counted_terms(stage, self.stages) or stage.name in implied_filters(self.op):
            return load  # The pass would multiply the zeros of padding, which the stage leaves out.
        if load not in self.known:
            axes = {x.name: replace(x, name=self._new_name("term")) for x in stage.reduce_axes}
            term = body_at(stage, load, {name: Var(axis.name) for name, axis in axes.items()})
            term = self._opened(term, lambda x: each <= variables(x))
            # A sum that is written inside a conditional has that condition on each of its terms.
            conditions, kept = chosen(term, 0) or ([], term)
            domain = replace(self.stage, reduce_axes=(key, *axes.values()))
            is_outer = conditions and not mentioned(conditions) & names(axes.values())
            if not (is_outer and is_safe_everywhere(kept, domain, self.op.tensors, self.op.sizes)):
                conditions, kept = [], term
            bare, scaling = unscaled(kept)
            if not _LEAST_SCALE <= magnitude(scaling) <= 1:
                bare, scaling = kept, ()
            symbol = Load(f"{self.stage.name}.product{len(products)}", (), self.dtype)
            products.append(Product(symbol, stage.name, tuple(axes.values()), regrouped(bare, self.key)))
            value = rescaled(symbol, scaling)
            self.known[load] = filtered(conditions, value, "sum") if conditions else value
        return self.known[load]


def _map_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    return change(expr) if isinstance(expr, Load) else map_operands(expr, lambda x: _map_loads(x, change))
