"""Count the instructions that an expression takes. The rules and both analytic models use this count."""

from pipeline.base.expr import Binary, Constraint, Expr, Index, Load, Unary, loads, operands
from pipeline.base.functions import BUILTINS
from pipeline.base.powers import expand_reciprocal_power

# The cost of each operation that takes longer than an addition, in additions. No vector unit divides
# integers, so `//` and `%` run one lane at a time.
_COSTS = {"div": 6, "floordiv": 30, "mod": 30} | {name: each.cost for name, each in BUILTINS.items()}


def count_instructions(expr: Expr) -> int:
    """Estimate the vector instructions of one evaluation, leaving out loads and conditions on indices."""
    if isinstance(expr, Load | Index | Constraint) or (expr.dtype in ("int64", "bool") and not loads(expr)):
        return 0
    expr = expand_reciprocal_power(expr)
    own = _COSTS.get(expr.op, 1) if isinstance(expr, Binary | Unary) else 0
    return own + sum(map(count_instructions, operands(expr)))
