"""Count the instructions that an expression takes. The rules and both analytic models use this count."""

import math
from collections.abc import Mapping

from pipeline.base.dtypes import is_float
from pipeline.base.expr import (
    Binary,
    Const,
    Constraint,
    Expr,
    Index,
    Load,
    Select,
    Unary,
    loads,
    operands,
    variables,
    walk,
)
from pipeline.base.functions import BUILTINS
from pipeline.base.powers import expand_reciprocal_power

# The cost of each operation that takes longer than an addition, in additions. No vector unit divides
# integers, so `//` and `%` run one lane at a time.
_COSTS = {"div": 6, "floordiv": 30, "mod": 30} | {name: each.cost for name, each in BUILTINS.items()}


def count_instructions(expr: Expr, tile: Mapping[str, int] | None = None) -> int:
    """Estimate the vector instructions that an expression needs, apart from loads and index tests.

    `tile` maps unrolled loops to their extents. With it, all their iterations are counted, but an operation
    that is the same in several iterations counts once.
    """
    if isinstance(expr, Load | Index | Constraint) or (expr.dtype in ("int64", "bool") and not loads(expr)):
        return 0
    expr = expand_reciprocal_power(expr)
    own = _COSTS.get(expr.op, 1) if isinstance(expr, Binary | Unary) else 0
    if _is_shift_or_mask(expr):
        own = 1
    if isinstance(expr, Select) and loads(expr.condition):
        own = 1
    if own and tile:
        own *= math.prod(tile.get(name, 1) for name in variables(expr))
    return own + sum(count_instructions(operand, tile) for operand in operands(expr))


def count_unrolled(expr: Expr, tile: Mapping[str, int]) -> float:
    """Estimate the instructions that an expression needs in each iteration of the unrolled loops in `tile`.

    Where those loops choose among the arms of a `Select`, each iteration computes only its own arm, and the
    arms share their common parts.
    """
    choosing = variables(expr.condition) if isinstance(expr, Select) and not loads(expr.condition) else set()
    if len(choosing) != 1 or not choosing <= tile.keys() - list(tile)[-1:]:
        return count_instructions(expr)
    distinct = {node for node in walk(expr) if isinstance(node, Binary | Unary) and is_float(node.dtype)}
    own = (count_instructions(x) - sum(map(count_instructions, operands(x))) for x in distinct)
    return sum(own) / tile[choosing.pop()]


def _is_shift_or_mask(expr: Expr) -> bool:
    match expr:
        case Binary("floordiv" | "mod", _, Const(int(divisor))):
            return divisor > 0 and divisor.bit_count() == 1 and not is_float(expr.dtype)
    return False
