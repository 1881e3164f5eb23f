"""Writes expressions as OpenCL C."""

import math
from collections.abc import Callable

import numpy as np

from pipeline.base import affine
from pipeline.base.affine import Ranges, Term
from pipeline.base.dtypes import (
    BITS,
    BOOL,
    DTYPES,
    HALVES,
    INDEX,
    integer_range,
    is_float,
    is_signed,
    numpy_dtype,
)
from pipeline.base.expr import (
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
    operands,
)
from pipeline.base.functions import BUILTINS
from pipeline.base.notation import format_affine
from pipeline.base.powers import is_reciprocal_power, overflow_scale
from pipeline.codegen.gpu.opencl_helpers import define_helper, unsigned_type
from pipeline.language.bounds import is_nonzero
from pipeline.language.reference.values import rounds_twice_through_float32
from pipeline.lowering.gpu import Kernel

C_TYPES = {name: dtype.opencl for name, dtype in DTYPES.items()}
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "/", "mod": "%",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&&", "or": "||",
}  # fmt: skip


class Expressions:
    """Prints one kernel's expressions as OpenCL C, and adds the C functions that they call to `helpers`."""

    def __init__(self, kernel: Kernel, names: Callable[[str, str], str], helpers: dict[str, str]) -> None:
        self._kernel, self._names, self._helpers = kernel, names, helpers
        self._ranges: Ranges = {}

    def bare(self, expr: Expr, ranges: Ranges) -> str:
        """Return the expression as OpenCL C, without enclosing parentheses."""
        self._ranges = ranges
        return self._write(expr)[0]

    def atomic(self, op: str, element: Load, value: Expr, ranges: Ranges) -> str:
        """Return an OpenCL C statement that atomically does `element = element op value` in global memory."""
        dtype, address, operand = value.dtype, f"&{self.bare(element, ranges)}", self.bare(value, ranges)
        family = "atom" if BITS[dtype] == 64 else "atomic"
        if op == "add" and not is_float(dtype):
            return f"{family}_add({address}, {operand});"
        # OpenCL 1.2 has few other atomic operations, so this compares and swaps.
        type_, bits = C_TYPES[dtype], unsigned_type(dtype)
        a, b = (
            (f"as_{type_}(seen)", "value") if is_float(dtype) or op != "mul" else ("seen", f"({bits})value")
        )
        combined = f"{a} {_INFIX[op]} {b}" if op in _INFIX else f"{self._helper(op, dtype)}({a}, {b})"
        name = f"tw_atomic_{op}_{type_}"
        self._helpers[name] = "\n    ".join([
            f"void {name}(__global {type_} *element, {type_} value) {{",
            f"volatile __global {bits} *bits = (volatile __global {bits} *)element;",
            f"{bits} seen;",
            f"do seen = *bits; while ({family}_cmpxchg(bits, seen, as_{bits}({combined})) != seen);",
        ]) + "\n}"  # fmt: skip
        return f"{name}({address}, {operand});"

    def _operand(self, expr: Expr) -> str:
        text, compound = self._write(expr)
        return f"({text})" if compound else text

    def _call(self, function: str, *arguments: Expr | str) -> tuple[str, bool]:
        return (
            f"{function}({', '.join(x if isinstance(x, str) else self._write(x)[0] for x in arguments)})",
            False,
        )

    def _helper(self, helper: str, dtype: str) -> str:
        """Return the name of the C function for the operation `helper` on `dtype`.

        If the project defines its own version, its source is added to the program. Otherwise this is OpenCL's
        built-in.
        """
        if definition := define_helper(helper, dtype):
            helper, self._helpers[definition[0]] = definition
        return helper

    def _write(self, expr: Expr) -> tuple[str, bool]:
        """Return the expression as OpenCL C, and whether it needs parentheses when it is an operand."""
        match expr:
            case Const():
                text = _literal(expr)
                return text, text[0] == "-"
            case Load():
                return f"{self._names('tensor', expr.tensor)}[{self._sum(self._kernel.flat(expr))}]", False
            case Index():
                return f"(long)({self._sum(expr)})", False
            case Constraint(index, equality):
                return self._constraint(index, equality), True
            case Select(condition, a, b):
                text = f"{self._operand(condition)} ? {self._operand(a)} : {self._operand(b)}"
                if expr.dtype == BOOL or BITS[expr.dtype] >= 32:
                    return text, True
                return f"({C_TYPES[expr.dtype]})({text})", False  # C widens narrower operands.
            case Checked(a, extent):
                return self._call(self._helper("checked", INDEX), a, str(extent), "&faults")
            case Cast():
                return self._cast(expr.a, expr.dtype)
            case Unary(op) | Binary(op) if op in BUILTINS:
                return self._builtin(op, operands(expr))
            case Unary():
                return self._unary(expr)
            case Binary():
                return self._binary(expr)
        raise AssertionError(f"{expr} is not in normal form.")

    def _sum(self, index: Index) -> str:
        if affine.may_wrap(index, self._ranges):  # In C, only an unsigned sum may wrap.
            parts = (f"{self._term(term)} * {_unsigned_literal(weight)}" for term, weight in index.terms)
            return f"(long)({' + '.join([*parts, _unsigned_literal(index.offset)])})"
        return format_affine(index, lambda term, _: self._term(term))

    def _term(self, term: Term) -> str:
        if isinstance(term, str):
            return self._names("loop", term)
        if (parts := affine.division(term)) and affine.bounds(parts[1], self._ranges)[0] >= 0:
            op, dividend, divisor = parts
            text = self._sum(dividend)
            return f"({text if text.isidentifier() else f'({text})'} {_INFIX[op]} {divisor})"
        return self._operand(term.expr)

    def _constraint(self, index: Index, equality: bool) -> str:
        moving = Index(index.terms, 0)
        if not equality and all(weight < 0 for _, weight in index.terms):
            return f"{self._sum(affine.scale(moving, -1))} < {index.offset + 1}"
        return f"{self._sum(moving)} {'==' if equality else '>='} {-index.offset}"

    def _cast(self, a: Expr, dtype: str) -> tuple[str, bool]:
        if a.dtype in HALVES and dtype == "float32":
            return self._call(self._helper(f"from_{a.dtype}", dtype), a)
        if a.dtype in HALVES:
            return self._cast(Cast(a, "float32"), dtype)
        if dtype in HALVES:
            source: Expr | str = a if a.dtype == "float32" else Cast(a, "float32")
            if rounds_twice_through_float32(a.dtype, dtype):
                source, _ = self._call(self._helper("round_to_odd", a.dtype), a)
            return self._call(self._helper(f"to_{dtype}", "float32"), source)
        if dtype == BOOL:
            return f"{self._operand(a)} != 0", True
        if is_float(a.dtype) and not is_float(dtype):
            return self._call(
                f"convert_{C_TYPES[dtype]}_sat", self._call(self._helper("number", a.dtype), a)[0]
            )
        return f"({C_TYPES[dtype]}){self._operand(a)}", False

    def _builtin(self, name: str, arguments: tuple[Expr, ...]) -> tuple[str, bool]:
        dtype = arguments[0].dtype
        match arguments:
            case (x, Const(exponent)) if name == "pow" and is_float(dtype) and is_reciprocal_power(exponent):
                if exponent == -0.5:
                    return self._call(self._helper("reciprocal_root", dtype), x)
                scale = Const(overflow_scale(int(-exponent), dtype), dtype)
                return self._call(self._helper("reciprocal_power", dtype), x, str(int(-exponent)), scale)
        return self._call(self._helper(BUILTINS[name].opencl, dtype), *arguments)

    def _unary(self, expr: Unary) -> tuple[str, bool]:
        op, a, dtype = expr.op, expr.a, expr.dtype
        if op == "not":
            return f"!{self._operand(a)}", False
        if is_float(dtype):
            return (f"-{self._operand(a)}", True) if op == "neg" else self._call("fabs", a)
        value = f"-({unsigned_type(dtype)}){self._operand(a)}" if op == "neg" else self._call("abs", a)[0]
        return f"({C_TYPES[dtype]})({value})", False

    def _binary(self, expr: Binary) -> tuple[str, bool]:
        op, a, b, dtype = expr.op, expr.a, expr.b, expr.dtype
        if op in ("min", "max") or (op in ("floordiv", "mod") and is_float(dtype)):
            return self._call(self._helper(op, dtype), a, b)
        x, y = self._operand(a), self._operand(b)
        if is_float(dtype) or dtype == BOOL:
            return f"{x} {_INFIX[op]} {y}", True
        if op in ("floordiv", "mod"):
            if not is_nonzero(b):
                y, _ = self._call(self._helper("divisor", dtype), y, "&faults")
            if is_signed(dtype):
                return self._call(self._helper(op, dtype), x, y)
        # Signed overflow is undefined in C, and narrow operands are widened.
        return f"({C_TYPES[dtype]})(({unsigned_type(dtype)}){x} {_INFIX[op]} {y})", False


def _unsigned_literal(value: int) -> str:
    return _literal(Const(value, "uint64"))


def _literal(const: Const) -> str:
    value, dtype = const.value, const.dtype
    if dtype == BOOL:
        return "true" if value else "false"
    if not is_float(dtype):
        low, high = integer_range(dtype)
        whole = (int(value) - low) % (high - low + 1) + low
        if whole == low < 0 and BITS[dtype] >= 32:  # Its magnitude is too large for a literal of the type.
            return f"({C_TYPES[dtype]}){C_TYPES[dtype].upper()}_MIN"
        suffix = {"int32": "", "uint32": "u", "int64": "L", "uint64": "UL"}.get(dtype)
        return f"({C_TYPES[dtype]}){whole}" if suffix is None else f"{whole}{suffix}"
    with np.errstate(over="ignore"):
        rounded = np.array(value).astype(numpy_dtype(dtype))[()]
    if dtype in HALVES:
        return f"({C_TYPES[dtype]}){rounded.view(f'uint{BITS[dtype]}'):#x}"
    if math.isfinite(rounded):
        return f"{rounded!s}f" if dtype == "float32" else str(rounded)
    return f"{'-' if rounded < 0 else ''}({C_TYPES[dtype]}){'NAN' if math.isnan(rounded) else 'INFINITY'}"
