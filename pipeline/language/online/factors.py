"""Separates the term of a sum over the keys into what varies with the key, and what applies to all.

    sum(exp(...) / Z[i] * V[j, d] for j if j <= i)    ->    sum(exp(...) * V[j, d] for j if j <= i) / Z[i]

The right side is NaN for a row without keys, where the left is 0, so such a row is treated separately.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from pipeline.base.expr import Binary, Const, Expr, Select, loads, variables
from pipeline.language.linear.forms import compare, number
from pipeline.language.online.terms import chosen, meaning
from pipeline.language.operator import Axis
from pipeline.language.ragged import as_bound


@dataclass
class Factors:
    """The term of a sum, as a product that is 0 outside some conditions.

    `filters` are the conditions on the key, and `guards` are those whose zero counts as padding (see
    `language/padding.py`). `gates` are the other conditions, each with whether its zero is padding.
    `fixed` has the factors that are the same for all keys, each with "mul" or "div" and its conditions.
    """

    key: Axis
    inputs: Collection[str]
    filters: list[Expr] = field(default_factory=list)
    guards: list[Expr] = field(default_factory=list)
    gates: dict[Expr, bool] = field(default_factory=dict)
    varying: list[Expr] = field(default_factory=list)
    fixed: list[tuple[str, Expr, tuple[Expr, ...]]] = field(default_factory=list)

    def add(self, expr: Expr, within: tuple[Expr, ...], whole: bool = True, padding: bool = True) -> None:
        """Add the factors of `expr`, which counts only `within` those conditions.

        `whole` says that it is the whole term, and `padding` that a zero in it can be padding.
        """
        if self.key.name not in variables(expr):
            self.fixed.append(("mul", expr, within))
        elif found := chosen(expr, 0):
            conditions, kept = found
            on_indices = not any(map(loads, conditions))
            for condition in conditions:
                is_guard = whole or (padding and (on_indices or self._is_bound(condition)))
                if self.key.name in variables(condition):
                    self.filters.append(condition)
                    self.guards += [condition] if is_guard else []
                else:
                    self.gates.setdefault(condition, is_guard)
            padding &= on_indices or (whole and any(map(as_bound, conditions)))
            self.add(kept, (*within, *conditions), whole, padding)
        elif isinstance(expr, Binary) and expr.op == "mul":
            self.add(expr.a, within, False, padding)
            self.add(expr.b, within, False, padding)
        elif isinstance(expr, Binary) and expr.op == "div" and self.key.name not in variables(expr.b):
            self.fixed.append(("div", expr.b, within))
            self.add(expr.a, within, False, False)
        else:
            self.varying.append(expr)

    def _is_bound(self, condition: Expr) -> bool:
        return bool(as_bound(condition)) and all(load.tensor in self.inputs for load in loads(condition))

    def can_be_separated(self) -> bool:
        """Return whether the `fixed` factors and the `gates` can be applied to the finished sum.

        Each factor must be inside all the gates, and inside either all the filters or none.
        """
        filters, gates = set(map(meaning, self.filters)), set(map(meaning, self.gates))
        enclosing = (set(map(meaning, within)) for _, _, within in self.fixed)
        are_placed = all(each in (gates, gates | filters) for each in enclosing)
        return are_placed and (not self.filters or all(self.gates.values()))

    def applied(
        self, total: Expr, correction: Expr, is_empty: Expr, zeros: Expr, resolve: Callable[[Expr], Expr]
    ) -> Expr:
        """Return the whole sum, given the sum of the `varying` factors as `total * correction`.

        `zeros` is the sum if each weight is 0. `resolve` is applied to the fixed factors and the gates.
        """
        dtype, filters = total.dtype, set(map(meaning, self.filters))
        zero = Const(0.0, dtype)
        inside = [(op, x) for op, x, within in self.fixed if filters <= set(map(meaning, within))]
        outside = [(op, x) for op, x, within in self.fixed if not filters <= set(map(meaning, within))]
        value: Expr = Binary("mul", total, correction, dtype)
        for op, factor in inside:
            value = Binary(op, value, resolve(factor), dtype)
        if self.filters or self.key.limit:
            value = Select(is_empty, total, value, dtype)
        for op, factor in outside:
            value = Binary(op, value, resolve(factor), dtype)
        if self.key.limit and outside:
            value = Select(compare("lt", number(0), self.key.limit), value, zero, dtype)
        for gate, is_padding in reversed(self.gates.items()):
            value = Select(resolve(gate), value, zero if is_padding else zeros, dtype)
        return value
