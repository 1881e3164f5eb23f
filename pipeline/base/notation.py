"""Prints expressions in the notation of the operator language."""

from collections.abc import Callable

from pipeline.base.dtypes import BOOL, is_float
from pipeline.base.expr import (
    Atom,
    Binary,
    Cast,
    Checked,
    Const,
    Constraint,
    Expr,
    Index,
    Load,
    Select,
    Unary,
    Var,
)

# Python's precedence levels, loosest first.
_SELECT, _OR, _AND, _NOT, _COMPARE, _BIT_OR, _BIT_XOR, _BIT_AND = range(8)
_SHIFT, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(8, 14)
_INFIX = {
    "or": ("or", _OR), "and": ("and", _AND),
    "lt": ("<", _COMPARE), "le": ("<=", _COMPARE), "eq": ("==", _COMPARE), "ne": ("!=", _COMPARE),
    "add": ("+", _SUM), "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT), "floordiv": ("//", _PRODUCT), "mod": ("%", _PRODUCT),
    "bitor": ("|", _BIT_OR), "bitxor": ("^", _BIT_XOR), "bitand": ("&", _BIT_AND),
    "lshift": ("<<", _SHIFT), "rshift": (">>", _SHIFT),
}  # fmt: skip


def format_expr(expr: Expr, least: int = _SELECT) -> str:
    """Return the expression's text, in parentheses if its precedence level is below `least`."""
    text, precedence = _format(expr)
    return text if precedence >= least else f"({text})"


def _format(expr: Expr) -> tuple[str, int]:
    match expr:
        case Index():
            return _format_index(expr)
        case Const(value, dtype):
            text = repr(bool(value) if dtype == BOOL else float(value) if is_float(dtype) else value)
            return text, _SIGN if text[0] == "-" else _ATOM
        case Var(name):
            return name, _ATOM
        case Load(tensor, indices):
            return f"{tensor}[{', '.join(map(format_expr, indices)) or '()'}]", _ATOM
        case Binary("pow", a, b):
            return f"{format_expr(a, _ATOM)} ** {format_expr(b, _SIGN)}", _POWER
        case Binary(op, a, b) if op in _INFIX:
            sign, level = _INFIX[op]
            left_level = level + 1 if level == _COMPARE else level  # `a < b < c` would read as a chain
            return f"{format_expr(a, left_level)} {sign} {format_expr(b, level + 1)}", level
        case Binary(op, a, b):
            return f"{op}({format_expr(a)}, {format_expr(b)})", _ATOM
        case Unary("neg", a):
            return f"-{format_expr(a, _POWER)}", _SIGN
        case Unary("not", a):
            return f"not {format_expr(a, _NOT)}", _NOT
        case Unary(name, a) | Cast(a, name):
            return f"{name}({format_expr(a)})", _ATOM
        case Checked(a, extent):
            return f"checked({format_expr(a)}, {extent})", _ATOM
        case Select(condition, a, b):
            return f"{format_expr(a, _OR)} if {format_expr(condition, _OR)} else {format_expr(b)}", _SELECT
        case Constraint(index, equality):
            if not equality and index.terms and max(index.terms, key=lambda item: abs(item[1]))[1] < 0:
                negated = Index(tuple((term, -value) for term, value in index.terms), 0)
                return f"{format_expr(negated)} < {index.offset + 1}", _COMPARE
            return (
                f"{format_expr(Index(index.terms, 0))} {'==' if equality else '>='} {-index.offset}",
                _COMPARE,
            )


def _format_index(index: Index) -> tuple[str, int]:
    if len(index.terms) == 1 and index.terms[0][1] == 1 and not index.offset:
        term = index.terms[0][0]
        return (term, _ATOM) if isinstance(term, str) else _format(term.expr)

    def format_term(term: str | Atom, weight: int) -> str:
        return term if isinstance(term, str) else format_expr(term.expr, _PRODUCT if weight == 1 else _SIGN)

    level = _SUM if index.terms else _SIGN if index.offset < 0 else _ATOM
    return format_affine(index, format_term), level


def format_affine(index: Index, format_term: Callable[[str | Atom, int], str]) -> str:
    """Print an affine form as a sum, such as `i * 4 + j - 1`. `format_term` gives each term's text.

    Added terms come before subtracted ones, and larger weights before smaller ones.
    """
    parts = []
    for term, weight in sorted(index.terms, key=lambda item: (item[1] < 0, -abs(item[1]))):
        name = format_term(term, weight)
        parts.append((weight, name if abs(weight) == 1 else f"{name} * {abs(weight)}"))
    if index.offset or not parts:
        parts.append((index.offset, str(abs(index.offset))))
    (first_weight, first), *rest = parts
    signed = (f" - {text}" if weight < 0 else f" + {text}" for weight, text in rest)
    return "".join([f"-{first}" if first_weight < 0 else first, *signed])
