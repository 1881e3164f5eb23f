"""Separate a reduction's term from the conditions that select it, however those are spelt.

    X[e] for e in range(E) if Ids[e] == v        0 if Ids[e] != v else X[e]
    X[e] * (Ids[e] == v)                         X[e] * OneHot[e, v], with OneHot[e, v] = Ids[e] == v

All four have the value `X[e]` and the condition `Ids[e] == v`. In the last two the condition is a mask: a
term that it leaves out is `X[e] * 0`, which still matters if `X[e]` is infinite or NaN.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.base.dtypes import BOOL, is_float
from pipeline.base.expr import (
    TRUE,
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    conjuncts,
    loads,
    variables,
)
from pipeline.language.linear.forms import compare, names
from pipeline.language.operator import Stage, identity
from pipeline.language.padding import counted_terms
from pipeline.language.structure import substituted

_MOST_EXPANSIONS = 8  # loads that are replaced by their stage's expression, in search of a condition
_OPPOSITES = {"lt": "le", "le": "lt"}  # with the operands exchanged


@dataclass(frozen=True)
class Terms:
    """A reduction's term, separated from its conditions.

    A term counts only where all `filters` hold. It then equals `value` if all `masks` hold too, and `masked`
    otherwise. `unsplit` is the term with its masks still in it.
    """

    filters: tuple[Expr, ...]
    masks: tuple[Expr, ...]
    value: Expr
    masked: Expr
    unsplit: Expr


def split_terms(stage: Stage, stages: Mapping[str, Stage]) -> Terms:
    return _Splitter(stage, stages).terms()


class _Splitter:
    def __init__(self, stage: Stage, stages: Mapping[str, Stage]) -> None:
        self.stage, self.stages = stage, stages
        self.padding = counted_terms(stage, stages)
        self.expansions = 0
        self.filters = [part for condition in self.padding for part in self.conditions(condition)]
        self.masks: list[Expr] = []
        self.masks_a_value = False

    def terms(self) -> Terms:
        value = self.stage.body
        nothing = identity(self.stage.combiner or "", value.dtype).value
        while (choice := self.choice(value)) and choice[2].value == nothing:
            self.filters += self.conditions(choice[0])
            value = choice[1]
        unsplit = masked = value
        if self.stage.combiner == "sum":
            value, masked = self.factors(value)
        elif choice and self.stage.combiner in ("max", "min"):
            self.masks, value, masked = self.conditions(choice[0]), choice[1], choice[2]
        return Terms(tuple(dict.fromkeys(self.filters)), tuple(self.masks), value, masked, unsplit)

    def choice(self, expr: Expr) -> tuple[Expr, Expr, Const] | None:
        """Match `expr` to `a if condition else constant`. Return `(condition, a, constant)` or None."""
        match self.expanded(expr):
            case Select(condition, Const() as a, Const() as b) if not a.value:
                return Unary("not", condition, BOOL), b, a
            case Select(condition, a, Const() as b):
                return condition, a, b
            case Select(condition, Const() as a, b):
                return Unary("not", condition, BOOL), b, a
        return None

    def expanded(self, expr: Expr) -> Expr:
        """Inline `expr` if it loads a stage that may be a mask, such as `OneHot[e, v]`.

        A possible mask is an element-wise stage that is indexed by both spatial and reduction axes.
        """
        if not isinstance(expr, Load) or self.expansions == _MOST_EXPANSIONS:
            return expr
        source, used = self.stages.get(expr.tensor), variables(expr)
        spans = used & names(self.stage.axes) and used & names(self.stage.reduce_axes)
        if not source or source.combiner or source.dtype != source.body.dtype or not spans:
            return expr
        self.expansions += 1
        point = dict(zip((axis.name for axis in source.axes), expr.indices, strict=True))
        return self.expanded(substituted(source.body, point))

    def factors(self, expr: Expr) -> tuple[Expr, Expr]:
        """Strip the masks, such as `(Ids[e] == v)`, from a product, and record their conditions.

        Return the product's value where the conditions hold, and its value where they do not.
        """
        match product := self.expanded(expr):
            case Binary("mul", a, b):
                (a_on, a_off), (b_on, b_off) = self.factors(a), self.factors(b)
                if (a_on, b_on) != (a, b):
                    return _times(a_on, b_on), _times(a_off, b_off)
            case Cast(a, dtype) if a.dtype != BOOL:
                on, off = self.factors(a)
                if on != a:
                    return Const(1, dtype) if on == Const(1, a.dtype) else Cast(on, dtype), Cast(off, dtype)
            case Select() if (choice := self.choice(product)) and choice[2].value == 0:
                return self.masked_factor(*choice) or (expr, expr)
        return expr, expr

    def masked_factor(self, condition: Expr, value: Expr, zero: Const) -> tuple[Expr, Expr] | None:
        if all(part in self.padding for part in conjuncts(condition)):
            return self.factors(value)
        parts = self.conditions(condition)
        if not is_float(self.stage.body.dtype):
            self.filters += parts
            return self.factors(value)
        # One `masked` value cannot describe several masks, unless each of them chooses between constants.
        several = self.masks and (self.masks_a_value or not isinstance(value, Const))
        if several or not any(map(self.may_select, parts)):
            return None
        self.masks += parts
        self.masks_a_value = not isinstance(value, Const)
        return value, zero

    def may_select(self, condition: Expr) -> bool:
        """Return whether a mask's condition may pick a term's output element, as `Ids[e] == v` does."""
        spatial = variables(condition) & names(self.stage.axes)
        in_loads = set().union(*map(variables, loads(condition)))
        is_equation = isinstance(condition, Binary) and condition.op == "eq"
        return bool(spatial - in_loads or (spatial and is_equation))

    def conditions(self, condition: Expr, holds: bool = True) -> list[Expr]:
        """Split `condition == holds` into a list of conjuncts, with negations pushed inward."""
        match condition:
            case Unary("not", inner):
                return self.conditions(inner, not holds)
            case Binary("and" | "or" as op, a, b) if (op == "and") == holds:
                return self.conditions(a, holds) + self.conditions(b, holds)
            case Binary("or", a, Binary("and", _, Const(0))):  # how "any" holds the conditions on its terms
                return self.conditions(a, holds)
            case Binary("ne", stored, Const(0)) if (choice := self.choice(stored)) and choice[2].value == 0:
                if isinstance(choice[1], Const) and choice[1].value:  # A stage holds the condition as 0 or 1.
                    return self.conditions(choice[0], holds)
        match condition:
            case _ if holds:
                return [] if condition == TRUE else [condition]
            case Binary("ne", a, b):
                return [compare("eq", a, b)]
            case Binary("lt" | "le" as order, a, b) if not is_float(a.dtype):
                return [compare(_OPPOSITES[order], b, a)]
        return [Unary("not", condition, BOOL)]


def _times(a: Expr, b: Expr) -> Expr:
    one = Const(1, a.dtype)
    return b if a == one else a if b == one else Binary("mul", a, b, a.dtype)
