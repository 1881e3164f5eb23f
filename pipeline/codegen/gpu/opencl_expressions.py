"""Expressions as OpenCL C, with the language's meaning where C has another or none."""

import math
from collections.abc import Callable
from string import Template

import numpy as np

from pipeline.base import affine
from pipeline.base.affine import Ranges, Term
from pipeline.base.dtypes import BITS, BOOL, HALVES, INDEX, integer_range, is_float, is_signed, numpy_dtype
from pipeline.base.expr import Binary, Cast, Checked, Const, Constraint, Expr, Index, Load, Select, Unary
from pipeline.codegen.emitter.expressions import DIVISION_FAULT, GATHER_FAULT
from pipeline.lowering.gpu import Kernel

C_TYPES = {
    "float16": "ushort", "bfloat16": "ushort",  # halves travel as their bits, so no extension is needed
    "float32": "float", "float64": "double", "int8": "char", "uint8": "uchar",
    "int32": "int", "uint32": "uint", "int64": "long", "uint64": "ulong", BOOL: "bool",
}  # fmt: skip
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "/", "mod": "%",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&&", "or": "||",
}  # fmt: skip
# Each helper's result, parameters and statements. $T is its type, and $U the unsigned one.
_HELPERS = {
    "max": ("$T", "$T a, $T b", "return isnan(a) || a > b ? a : b;"),
    "min": ("$T", "$T a, $T b", "return isnan(a) || a < b ? a : b;"),
    "mod": ("$T", "$T a, $T b", "$T r = b == -1 ? 0 : a % b;", "return r != 0 && (r ^ b) < 0 ? r + b : r;"),
    "floordiv": (
        "$T", "$T a, $T b", "if (b == -1) return -($U)a;", "return a / b - (a % b != 0 && (a ^ b) < 0);",
    ),
    "fmod": (
        "$T", "$T a, $T b", "$T r = fmod(a, b);",
        "return copysign(r != 0 && (r < 0) != (b < 0) ? r + b : r, b);",
    ),
    "ffloordiv": (
        "$T", "$T a, $T b", "$T r = fmod(a, b);",
        "return b == 0 ? a / b : copysign(rint((a - r) / b) - (r != 0 && (r < 0) != (b < 0)), a / b);",
    ),
    "divisor": ("$T", "$T b, int *faults", "if (b) return b;", f"*faults |= {DIVISION_FAULT};", "return 1;"),
    "checked": (
        "$T", "$T index, $T extent, int *faults", "if (0 <= index && index < extent) return index;",
        f"*faults |= {GATHER_FAULT};", "return 0;",
    ),
    "number": ("$T", "$T x", "return isnan(x) ? 0 : x;"),  # some drivers saturate a NaN
    "from_float16": ("$T", "ushort bits", "return vload_half(0, (const half *)&bits);"),
    "to_float16": ("ushort", "$T x", "ushort bits;", "vstore_half_rte(x, 0, (half *)&bits);", "return bits;"),
    "from_bfloat16": ("$T", "ushort bits", "return as_float((uint)bits << 16);"),
    "to_bfloat16": (
        "ushort", "$T x", "return isnan(x) ? 0x7FC0 : (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16;",
    ),
}  # fmt: skip


class Expressions:
    """Adds the definitions of the functions that it calls to `helpers`."""

    def __init__(self, kernel: Kernel, names: Callable[[str, str], str], helpers: dict[str, str]) -> None:
        self._kernel, self._names, self._helpers = kernel, names, helpers
        self._ranges: Ranges = {}

    def bare(self, expr: Expr, ranges: Ranges) -> str:
        self._ranges = ranges
        return self._write(expr)[0]

    def _operand(self, expr: Expr) -> str:
        text, compound = self._write(expr)
        return f"({text})" if compound else text

    def _call(self, function: str, *arguments: Expr | str) -> tuple[str, bool]:
        return (
            f"{function}({', '.join(x if isinstance(x, str) else self._write(x)[0] for x in arguments)})",
            False,
        )

    def _helper(self, helper: str, dtype: str) -> str:
        name = f"tw_{helper}_{C_TYPES[dtype]}"
        result, parameters, *lines = _HELPERS[helper]
        text = "\n    ".join([f"{result} {name}({parameters}) {{", *lines]) + "\n}"
        self._helpers[name] = Template(text).substitute(T=C_TYPES[dtype], U=_unsigned(dtype))
        return name

    def _write(self, expr: Expr) -> tuple[str, bool]:
        """The text, and whether an operand would need brackets round it."""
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
                return (
                    (text, True)
                    if BITS.get(expr.dtype, 32) >= 32
                    else (f"({C_TYPES[expr.dtype]})({text})", False)
                )
            case Checked(a, extent):
                return self._call(self._helper("checked", INDEX), a, str(extent), "&faults")
            case Cast():
                return self._cast(expr.a, expr.dtype)
            case Unary():
                return self._unary(expr)
            case Binary():
                return self._binary(expr)
        raise AssertionError(f"{expr} is not in normal form.")

    def _sum(self, index: Index) -> str:
        if affine.may_wrap(index, self._ranges):  # which only an unsigned sum may do in C
            parts = (f"{self._term(term)} * {_word(weight)}" for term, weight in index.terms)
            return f"(long)({' + '.join([*parts, _word(index.offset)])})"
        text = ""
        for term, weight in sorted(index.terms, key=lambda item: (item[1] < 0, -abs(item[1]))):
            text += f" {'-+'[weight > 0]} {self._term(term)}{f' * {abs(weight)}' if abs(weight) != 1 else ''}"
        if index.offset or not text:
            text += f" {'-+'[index.offset >= 0]} {abs(index.offset)}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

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
            source = a.dtype if (a.dtype, dtype) == ("float64", "float16") else "float32"
            return self._call(
                self._helper(f"to_{dtype}", source), a if a.dtype == source else Cast(a, source)
            )
        if dtype == BOOL:
            return f"{self._operand(a)} != 0", True
        if is_float(a.dtype) and not is_float(dtype):
            return self._call(
                f"convert_{C_TYPES[dtype]}_sat", self._call(self._helper("number", a.dtype), a)[0]
            )
        return f"({C_TYPES[dtype]}){self._operand(a)}", False

    def _unary(self, expr: Unary) -> tuple[str, bool]:
        op, a, dtype = expr.op, expr.a, expr.dtype
        if op == "not":
            return f"!{self._operand(a)}", False
        if is_float(dtype):
            return (
                (f"-{self._operand(a)}", True)
                if op == "neg"
                else self._call("fabs" if op == "abs" else op, a)
            )
        value = f"-({_unsigned(dtype)}){self._operand(a)}" if op == "neg" else self._call("abs", a)[0]
        return f"({C_TYPES[dtype]})({value})", False

    def _binary(self, expr: Binary) -> tuple[str, bool]:
        op, a, b, dtype = expr.op, expr.a, expr.b, expr.dtype
        if op == "pow":
            assert isinstance(b, Const)
            return self._call("pow", a, Const(b.value, dtype))
        if op in ("min", "max"):
            return self._call(self._helper(op, dtype) if is_float(dtype) else op, a, b)
        if op in ("floordiv", "mod") and is_float(dtype):
            return self._call(self._helper(f"f{op}", dtype), a, b)
        x, y = self._operand(a), self._operand(b)
        if is_float(dtype) or dtype == BOOL:
            return f"{x} {_INFIX[op]} {y}", True
        if op in ("floordiv", "mod"):
            if not (isinstance(b, Const) and b.value):
                y, _ = self._call(self._helper("divisor", dtype), y, "&faults")
            if is_signed(dtype):
                return self._call(self._helper(op, dtype), x, y)
        # Signed overflow is undefined in C, and narrow operands are widened.
        return f"({C_TYPES[dtype]})(({_unsigned(dtype)}){x} {_INFIX[op]} {y})", False


def _unsigned(dtype: str) -> str:
    return "ulong" if BITS[dtype] == 64 else "uint"


def _word(value: int) -> str:
    return _literal(Const(value, "uint64"))


def _literal(const: Const) -> str:
    value, dtype = const.value, const.dtype
    if dtype == BOOL:
        return "true" if value else "false"
    if not is_float(dtype):
        low, high = integer_range(dtype)
        whole = (int(value) - low) % (high - low + 1) + low
        if low and whole == low:
            return f"({C_TYPES[dtype]}){C_TYPES[dtype].upper()}_MIN"
        suffix = {"int32": "", "uint32": "u", "int64": "L", "uint64": "UL"}.get(dtype)
        return f"({C_TYPES[dtype]}){whole}" if suffix is None else f"{whole}{suffix}"
    with np.errstate(over="ignore"):
        rounded = np.array(value).astype(numpy_dtype(dtype))[()]
    if dtype in HALVES:
        return f"(ushort){rounded.view(np.uint16):#x}"
    if math.isfinite(rounded):
        return f"{rounded!s}{'f' * (dtype == 'float32')}"
    return f"{'-' * bool(rounded < 0)}({C_TYPES[dtype]}){'NAN' if math.isnan(rounded) else 'INFINITY'}"
