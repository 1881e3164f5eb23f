"""C helper functions for generated OpenCL code, for operations that OpenCL C lacks or defines differently.

Each entry holds a result type, the parameters and the statements. `$T` stands for the element type, `$U` for
the unsigned type in which it is computed, and `$BITS` for its size.
"""

from string import Template

from pipeline.base.dtypes import DTYPES
from pipeline.codegen.emitter.expressions import DIVISION_FAULT, GATHER_FAULT
from pipeline.codegen.narrow_floats import NARROW_FLOATS

_FLOAT_HELPERS: dict[str, tuple[str, ...]] = {
    "max": ("$T", "$T a, $T b", "return isnan(a) || a > b ? a : b;"),
    "min": ("$T", "$T a, $T b", "return isnan(a) || a < b ? a : b;"),
    "sign": ("$T", "$T x", "return x > 0 ? 1 : x < 0 ? -1 : fabs(x);"),
    "mod": (
        "$T", "$T a, $T b", "$T r = fmod(a, b);",
        "return copysign(r != 0 && (r < 0) != (b < 0) ? r + b : r, b);",
    ),
    "floordiv": (
        "$T", "$T a, $T b", "$T r = fmod(a, b), q = (a - r) / b - (r != 0 && (r < 0) != (b < 0));",
        "return b == 0 ? a / b : copysign(floor(q) + (2 * (q - floor(q)) > 1), a / b);",
    ),
    # The built-in pow may be 16 ulp off. A power is representable only if the roots and products that give it
    # are all exact, so these are tried first. `fma` shows whether an operation rounded.
    "power": (
        "$T", "$T x, $T y",
        "$T base = x, count = fabs(y), result = 1;",
        "bool exact = isfinite(x) && x != 0 && count < 2048;",
        "for (int roots = 0; exact && count != trunc(count); roots++, count *= 2) {",
        "    $T root = sqrt(base);",
        "    exact = roots < 10 && fma(root, root, -base) == 0;",
        "    base = root;",
        "}",
        "if (y < 0) {",
        "    exact = exact && fma(1 / base, base, -1) == 0;",
        "    base = 1 / base;",
        "}",
        "for (int bit = exact ? 1 << 31 - clz((int)count | 1) : 0; exact && bit; bit /= 2) {",
        "    $T factor = (int)count & bit ? base : 1, square = result * result;",
        "    exact = fma(result, result, -square) == 0 && fma(square, factor, -(square * factor)) == 0;",
        "    result = square * factor;",
        "}",
        "return exact ? result : pow(x, y);",
    ),
    "reciprocal_root": ("$T", "$T x", "return x == -INFINITY ? 0 : 1 / sqrt(x == 0 ? 0 : x);"),
    "reciprocal_power": (
        "$T", "$T x, int count, $T scale",
        "$T factor = fabs(x) > 1 ? scale : 1 / scale, dividend = 1, divisor = 1;",
        "for (int n = 0; n < count; n++) dividend *= factor, divisor *= x * factor;",
        "return dividend / divisor;",
    ),
    "number": ("$T", "$T x", "return isnan(x) ? 0 : x;"),  # Some drivers saturate a NaN.
    # See `Arithmetic._round_to_odd` in the LLVM emitter.
    "round_to_odd": (
        "float", "$T x", "float nearest = x;",
        "return as_float(as_uint(nearest) - (fabs(($T)nearest) > fabs(x)) | (nearest != x));",
    ),
}  # fmt: skip
for _name, _format in NARROW_FLOATS.items():
    _FLOAT_HELPERS[f"from_{_name}"] = ("$T", f"{DTYPES[_name].opencl} bits", *_format.opencl_widen)
    _FLOAT_HELPERS[f"to_{_name}"] = (DTYPES[_name].opencl, "$T x", *_format.opencl_narrow)
_INTEGER_HELPERS = {
    "mod": ("$T", "$T a, $T b", "$T r = b == -1 ? 0 : a % b;", "return r != 0 && (r ^ b) < 0 ? r + b : r;"),
    "floordiv": (
        "$T", "$T a, $T b", "if (b == -1) return -($U)a;", "return a / b - (a % b != 0 && (a ^ b) < 0);",
    ),
    "divisor": ("$T", "$T b, int *faults", "if (b) return b;", f"*faults |= {DIVISION_FAULT};", "return 1;"),
    "checked": (
        "$T", "$T index, $T extent, int *faults", "if (0 <= index && index < extent) return index;",
        f"*faults |= {GATHER_FAULT};", "return 0;",
    ),
    "power": (
        "$T", "$T x, $T y", "if (y < 0 && abs(x) != 1) return 0;", "$U result = 1, square = x;",
        "for ($U bits = y; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;",
        "return result;",
    ),
    "bitand": ("$T", "$T a, $T b", "return a & b;"),
    "bitor": ("$T", "$T a, $T b", "return a | b;"),
    "bitxor": ("$T", "$T a, $T b", "return a ^ b;"),
    "lshift": ("$T", "$T x, $T count", "return ($U)count < $BITS ? ($U)x << count : 0;"),
    "rshift": ("$T", "$T x, $T count", "return ($U)count < $BITS ? x >> count : -(x < 0);"),
    "round_to_odd": (
        "float", "$T x", "$U size = abs(x);", "int digits = 8 * sizeof size - clz(size);",
        "$U dropped = (($U)1 << max(digits - 24, 0)) - 1;",
        "float odd = (size | (size & dropped) + dropped) & ~dropped;", "return x < 0 ? -odd : odd;",
    ),
}  # fmt: skip


def unsigned_type(dtype: str) -> str:
    """Return the unsigned C type in which to compute on `dtype`, since signed overflow is undefined."""
    return "ulong" if DTYPES[dtype].bits == 64 else "uint"


def define_helper(helper: str, dtype: str) -> tuple[str, str] | None:
    """Return the name and the OpenCL C source of a helper function for `dtype`, or None if there is none."""
    record = DTYPES[dtype]
    helpers = _FLOAT_HELPERS if record.kind == "float" else _INTEGER_HELPERS
    if helper not in helpers:
        return None
    name = f"tw_{helper}_{record.opencl}"
    result, parameters, *lines = helpers[helper]
    text = "\n    ".join([f"{result} {name}({parameters}) {{", *lines]) + "\n}"
    return name, Template(text).substitute(T=record.opencl, U=unsigned_type(dtype), BITS=record.bits)
