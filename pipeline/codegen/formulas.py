"""Converts expressions over run-time sizes to the runtime's formulas, which are plain data."""

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.errors import OperatorError
from pipeline.base.expr import Binary, Cast, Const, Constraint, Expr, Index, Select, Unary
from pipeline.base.notation import format_expr
from pipeline.runtime.formula import Formula

# A condition is the number 0 or 1.
_OPERATIONS = {
    "add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "min": "min", "max": "max",
    "le": "<=", "eq": "==", "and": "min", "or": "max",
}  # fmt: skip


def as_formula(expr: Expr) -> Formula:
    """Convert a simplified expression over run-time sizes to a `Formula`, which the runtime can evaluate.

    For example, `2 * M` becomes `("*", "M", 2)`.
    """
    match expr:
        case Const(value, dtype) if dtype in (INDEX, BOOL):
            return int(value)
        case Index():
            return _sum(expr)
        case Constraint(index, equality):
            return "==" if equality else "<=", 0, _sum(index)
        case Binary("lt", a, b):
            return "-", 1, ("<=", as_formula(b), as_formula(a))
        case Binary("ne", a, b):
            return "-", 1, ("==", as_formula(a), as_formula(b))
        case Binary(op, a, b) if op in _OPERATIONS:
            return _OPERATIONS[op], as_formula(a), as_formula(b)
        case Unary("neg" | "not" as op, a):
            return "-", int(op == "not"), as_formula(a)
        case Unary("abs", a):
            return "max", as_formula(a), ("-", 0, as_formula(a))
        case Cast(a, dtype) if dtype == INDEX:
            return as_formula(a)
        case Select(condition, a, b):
            return "+", as_formula(b), ("*", as_formula(condition), ("-", as_formula(a), as_formula(b)))
    raise OperatorError(
        f"A call cannot compute the extent {format_expr(expr)}. The shape of an input or an output may "
        "combine run-time sizes with +, -, *, //, %, min, max and conditions."
    )


def _sum(index: Index) -> Formula:
    total: Formula = 0
    for term, weight in sorted(index.terms, key=lambda item: item[1] < 0):
        factor = term if isinstance(term, str) else as_formula(term.expr)
        scaled: Formula = factor if abs(weight) == 1 else ("*", factor, abs(weight))
        total = scaled if total == 0 and weight > 0 else ("+" if weight > 0 else "-", total, scaled)
    if total == 0 or index.offset == 0:
        return total or index.offset
    return "+" if index.offset > 0 else "-", total, abs(index.offset)
