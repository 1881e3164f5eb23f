"""Maps PyTorch's symbolic shape variables (symbols) to our bounded run-time sizes.

A symbol has no upper bound, and a size needs one, so a `SizeChoice` gives each symbol a range well beyond the
value that it was seen to have. Symbols that have always been equal share one size. Dynamo makes a symbol for
the length of each tensor of a KV cache, and with 60 sizes no two layers would share a kernel.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch

from pipeline.frontends.library import NotCompilable
from pipeline.graph import Dim, Shape, Size, symbol
from pipeline.graph.dims import maximum, minimum

_OPERATIONS: dict[str, Callable[[Any, Any], Dim]] = {
    "Add": operator.add, "Mul": operator.mul, "Max": maximum, "Min": minimum, "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv, "Mod": operator.mod, "PythonMod": operator.mod,
}  # fmt: skip
_LEAST_TYPICAL = 8  # The headroom multiplies at least this, so that a small first value gets a useful range.
_GREATEST_NUMBER = 1 << 24  # An integer argument is passed as the length of an array.


@dataclass(frozen=True)
class Symbol:
    """One of Dynamo's symbolic sizes: which argument gives its value, and the range that Dynamo allows."""

    name: str
    argument: int
    axis: int | None  # None if the argument is the number itself
    low: float
    high: float

    def read(self, arguments: Sequence[Any]) -> int:
        value = arguments[self.argument]
        return int(value if self.axis is None else value.shape[self.axis])


def find_symbols(examples: Sequence[Any]) -> list[Symbol]:
    found: dict[str, Symbol] = {}
    for argument, example in enumerate(examples):
        places = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
        for axis, number in places:
            if isinstance(number, torch.SymInt) and (expr := number.node.expr).is_Symbol:
                allowed = number.node.shape_env.var_to_range[expr]
                low, high = (float(end) for end in (allowed.lower, allowed.upper))
                if expr.name not in found or found[expr.name].axis is None:
                    found[expr.name] = Symbol(expr.name, argument, axis, low, high)
    return list(found.values())


@dataclass(frozen=True)
class SizeChoice:
    """A map from each of PyTorch's symbolic sizes to one of our run-time sizes, which has a range.

    A symbol that has been negative maps to None, and the nodes that use it run in PyTorch.
    """

    by_symbol: Mapping[Symbol, Size | None]

    @classmethod
    def covering(
        cls, values: Mapping[Symbol, int], earlier: "SizeChoice | None", headroom: int
    ) -> "SizeChoice":
        """Choose run-time sizes whose ranges reach about `headroom` times the symbols' current `values`.

        Symbols with equal values share a size, unless the `earlier` choice had separated them.
        """
        groups: dict[object, list[Symbol]] = {}
        for each, value in values.items():
            before = earlier.by_symbol[each] if earlier else "new"
            if before and value >= 0 and (each.axis is not None or value <= _GREATEST_NUMBER):
                groups.setdefault((value, before, each.low, each.high), []).append(each)
        chosen: dict[Symbol, Size | None] = dict.fromkeys(values)
        for number, group in enumerate(groups.values()):
            first, value = group[0], values[group[0]]
            # Round numbers let another process find the same kernels in the cache and in the database.
            typical = 1 << max(value - 1, 0).bit_length()
            high = max(typical, _LEAST_TYPICAL) * headroom if headroom > 1 else typical
            if earlier and (old := earlier.by_symbol[first]) and value <= old.high:
                high = old.high if headroom > 1 else high
            low, high = int(max(first.low, 0)), int(min(first.high, high))
            chosen |= dict.fromkeys(group, Size(f"n{number}", low, high, min(max(typical, low), high)))
        return cls(chosen)

    @cached_property
    def sizes(self) -> list[Size]:
        return [size for size in dict.fromkeys(self.by_symbol.values()) if size and size.low < size.high]

    def values(self, arguments: Sequence[Any]) -> dict[str, int] | None:
        """Read each run-time size from a call's arguments, or return None if one is out of its range.

        None is also returned if two symbols that share a size have different values.
        """
        values: dict[str, int] = {}
        for each, size in self.by_symbol.items():
            if size:
                value = each.read(arguments)
                if values.setdefault(size.name, value) != value or not size.low <= value <= size.high:
                    return None
        return values

    def dim(self, number: Any) -> Dim:
        """Convert an `int` or a `SymInt` to a `Dim`, without making Dynamo add a guard."""
        return number if isinstance(number, int) else self._of_expression(number.node.expr)

    def shape(self, numbers: Sequence[Any]) -> Shape:
        return tuple(map(self.dim, numbers))

    @cached_property
    def _symbols(self) -> dict[str, Dim]:
        return {each.name: symbol(size) for each, size in self.by_symbol.items() if size}

    def _of_expression(self, expr: Any) -> Dim:
        kind = type(expr).__name__
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol and expr.name in self._symbols:
            return self._symbols[expr.name]
        if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            return math.prod([self._of_expression(expr.args[0])] * int(expr.args[1]))
        try:
            return reduce(_OPERATIONS[kind], map(self._of_expression, expr.args))
        except (KeyError, ZeroDivisionError):
            raise NotCompilable("it has a size that does not follow from the inputs' shapes") from None
