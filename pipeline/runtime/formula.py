"""Integer formulas over a program's run-time sizes, such as the extent `M + 1` or a GPU grid's width.

A formula is a number, the name of a size, or a tuple `(operation, a, b)`. It is plain data, so that an
exported library can store it as JSON. codegen/native/c/sizes.c evaluates the same formulas in native code.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import TypeAlias

Formula: TypeAlias = "int | str | tuple[str, Formula, Formula]"
SizeValues = Mapping[str, int]

# In the order of Operation in codegen/native/c/kernel.h. A division by zero gives 0, as it does there.
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "<=": lambda a, b: int(a <= b),
    "==": lambda a, b: int(a == b),
}
_PRECEDENCE = {"<=": 1, "==": 1, "+": 2, "-": 2, "*": 3, "//": 3, "%": 3}


@functools.lru_cache(maxsize=4096)
def evaluator(formula: Formula) -> Callable[[SizeValues], int]:
    """Return a function that evaluates a size formula, such as `("+", "M", 1)`, given the sizes' values."""
    if isinstance(formula, int):
        return lambda values: formula
    if isinstance(formula, str):
        return operator.itemgetter(formula)
    operation, a, b = OPERATIONS[formula[0]], evaluator(formula[1]), evaluator(formula[2])
    return lambda values: operation(a(values), b(values))


def sizes_in(formula: Formula) -> frozenset[str]:
    if isinstance(formula, tuple):
        return sizes_in(formula[1]) | sizes_in(formula[2])
    return frozenset([formula] if isinstance(formula, str) else [])


def format_formula(formula: Formula, least_precedence: int = 0) -> str:
    if not isinstance(formula, tuple):
        return str(formula)
    operation, a, b = formula
    if operation not in _PRECEDENCE:
        return f"{operation}({format_formula(a)}, {format_formula(b)})"
    level = _PRECEDENCE[operation]
    text = f"{format_formula(a, max(level, _PRECEDENCE['+']))} {operation} {format_formula(b, level + 1)}"
    return text if level >= least_precedence else f"({text})"
