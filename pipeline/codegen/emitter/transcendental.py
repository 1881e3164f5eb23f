"""`exp`, `log`, `tanh`, `erf` and powers as branch-free code for any vector width, with no library behind it.

The coefficients, lowest power first, are weighted minimax fits of the function that each comment names.
"""

import math
from dataclasses import dataclass

from pipeline.base.dtypes import BITS
from pipeline.codegen.emitter.arithmetic import Arithmetic, constant
from pipeline.codegen.emitter.builder import Value


@dataclass(frozen=True)
class _Precision:
    integer: str
    fraction_bits: int
    exponent_bias: int
    exp_range: tuple[float, float]  # outside it the result is 0 or infinite
    ln2: tuple[float, float]  # a short head, exact when multiplied by an exponent, and the rest
    exp: tuple[float, ...]  # (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2
    log: tuple[float, ...]  # (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 0.1716
    tanh: tuple[float, ...]  # (tanh(x) / x - 1) / x^2, in x^2, for |x| <= 0.625
    erf: tuple[float, ...]  # erf(x) / x - 1, in x^2, for |x| <= 1
    erfc: tuple[float, ...]  # log(erfc(x)), in x - 1, for 1 <= x <= erf_end
    erf_end: float


_PRECISIONS = {
    "float32": _Precision(
        "int32", 23, 127, (-104.0, 89.0), (0.693359375, math.log(2) - 0.693359375),
        exp=(0.49999213, 0.16667056, 0.04189195, 0.008318068),
        log=(0.66666776, 0.3997751, 0.2987262),
        tanh=(-0.33333284, 0.13331488, -0.053743266, 0.020649904, -0.005716348),
        erf=(0.12837917, -0.37612626, 0.112836, -0.026854439, 0.005189525, -0.0008020751, 7.888822e-05),
        erfc=(-1.8496056, -2.6389656, -0.84313554, -0.041423913, 0.0097484505, -0.0017131144, 0.0001541461),
        erf_end=4.0,
    ),
    "float64": _Precision(
        "int64", 52, 1023, (-746.0, 710.0), (0.6931471803691238, 1.9082149292705877e-10),
        exp=(
            0.5000000000000011, 0.16666666666666424, 0.041666666666527886, 0.008333333333486346,
            0.0013888888944165129, 0.00019841269524038934, 2.4801492585605506e-05, 2.755757078247586e-06,
            2.763042143024136e-07, 2.500501753461037e-08,
        ),
        log=(
            0.6666666666666735, 0.39999999999412444, 0.2857142874289463, 0.22222198519643685,
            0.18183567200671832, 0.15313974478823306, 0.1479673707736483,
        ),
        tanh=(
            -0.33333333333332876, 0.13333333333264732, -0.05396825393240886, 0.021869487600482813,
            -0.00886322130184156, 0.0035919914428946555, -0.0014549698729701248, 0.0005863506532310529,
            -0.0002286297847642541, 7.721548694948303e-05, -1.6105840846700867e-05,
        ),
        erf=(
            0.12837916709551256, -0.3761263890318355, 0.11283791670945247, -0.026866170643275136,
            0.005223977607415065, -0.000854832598931575, 0.00012055295309692919, -1.4924744466194727e-05,
            1.644751536160455e-06, -1.6209158982131696e-07, 1.372290622735374e-08, -7.801063574573252e-10,
        ),
        erfc=(
            -1.8496055099332482, -2.638967514234791, -0.8431072563585029, -0.04156109804608195,
            0.01003382542857244, -0.001977902977136118, 0.00023732449046765701, 2.6271097042106176e-05,
            -2.7142785453919416e-05, 9.580070439353294e-06, -2.0217755135937056e-06, 1.0507175425403252e-07,
            1.2610031998489827e-07, -6.841107853984793e-08, 2.19976973782969e-08, -5.1483265196496455e-09,
            9.040450912989827e-10, -1.1675675631310695e-10, 1.0481941401577587e-11, -5.833478565836189e-13,
            1.5115455942361235e-14,
        ),
        erf_end=6.0,
    ),
}  # fmt: skip


class Transcendental:
    def __init__(self, ops: Arithmetic, avx512: bool) -> None:
        self.ops = ops
        self.avx512 = avx512

    def apply(self, name: str, x: Value) -> Value:
        if name == "sqrt":
            return self.ops.call("llvm.sqrt", x)
        return {"exp": self.exp, "log": self.log, "tanh": self.tanh, "erf": self.erf}[name](x)

    def _polynomial(self, x: Value, coefficients: tuple[float, ...]) -> Value:
        total = constant(coefficients[-1], x.dtype)
        for coefficient in coefficients[-2::-1]:
            total = self.ops.fma(total, x, coefficient)
        return total

    def exp(self, x: Value) -> Value:
        """`2^n * exp(r)`, where `n` is the integer nearest `x / ln(2)`."""
        ops, form = self.ops, _PRECISIONS[x.dtype]
        x = ops.binary("min", ops.binary("max", x, form.exp_range[0]), form.exp_range[1])
        rounder = 1.5 * 2.0**form.fraction_bits  # adding it leaves the nearest integer in the low bits
        shifted = ops.fma(x, 1 / math.log(2), rounder)
        n = ops.binary("sub", shifted, rounder)
        r = ops.fma(n, -form.ln2[1], ops.fma(n, -form.ln2[0], x))
        result = self._polynomial(r, (1.0, 1.0, *form.exp))
        if self.avx512 and x.width * BITS[x.dtype] >= 512:
            return self._scale(result, n)
        origin = ops.convert("bitcast", constant(rounder, x.dtype), form.integer)
        whole = ops.binary("sub", ops.convert("bitcast", shifted, form.integer), origin)
        half = ops.instruction("ashr", whole, 1)  # two factors, since 2^n itself may be out of range
        for exponent in (half, ops.binary("sub", whole, half)):
            bits = ops.instruction("shl", ops.binary("add", exponent, form.exponent_bias), form.fraction_bits)
            result = ops.binary("mul", result, ops.convert("bitcast", bits, x.dtype))
        return result

    def _scale(self, x: Value, n: Value) -> Value:
        """`x * 2^n`, in one instruction for each register."""
        ops, half = self.ops, x.width // 2
        if x.width * BITS[x.dtype] > 512:
            halves = range(half), range(half, x.width)
            low, high = (self._scale(ops.shuffle(x, x, lanes), ops.shuffle(n, n, lanes)) for lanes in halves)
            return ops.shuffle(low, high, range(x.width))
        function = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == 'float32' else 'd'}.512"
        text = f"call {x.type} @{function}({x}, {n}, {x}, i{x.width} -1, i32 4)"
        return ops.builder.pure(text, x.dtype, x.width, x, n)

    def log(self, x: Value) -> Value:
        """`n ln(2) + 2 atanh(f / (2 + f))`, where `x = 2^n (1 + f)` and `1 / 2 <= (1 + f)^2 < 2`."""
        ops, form, dtype = self.ops, _PRECISIONS[x.dtype], x.dtype
        subnormal = ops.compare("lt", x, 2.0 ** (1 - form.exponent_bias))
        normal = ops.select(subnormal, ops.binary("mul", x, 2.0**form.fraction_bits), x)
        bits = ops.convert("bitcast", normal, form.integer)
        least = ops.convert("bitcast", constant(math.sqrt(0.5), dtype), form.integer)
        exponent = ops.instruction("ashr", ops.binary("sub", bits, least), form.fraction_bits)
        mantissa = ops.binary("sub", bits, ops.instruction("shl", exponent, form.fraction_bits))
        n = ops.cast(ops.cast(exponent, "int32"), dtype)
        n = ops.select(subnormal, ops.binary("sub", n, form.fraction_bits), n)
        f = ops.binary("sub", ops.convert("bitcast", mantissa, dtype), 1.0)
        s = ops.binary("div", f, ops.binary("add", f, 2.0))
        square = ops.binary("mul", s, s)
        tail = ops.fma(square, self._polynomial(square, form.log), ops.negate(f))  # since 2s = f - s f
        result = ops.fma(
            n, form.ln2[0], ops.binary("add", f, ops.fma(s, tail, ops.binary("mul", n, form.ln2[1])))
        )
        result = ops.select(ops.compare("lt", x, math.inf), result, x)
        result = ops.select(ops.compare("lt", x, 0.0), constant(math.nan, dtype), result)
        return ops.select(ops.compare("eq", x, 0.0), constant(-math.inf, dtype), result)

    def tanh(self, x: Value) -> Value:
        ops, size = self.ops, self.ops.absolute(x)
        square = ops.binary("mul", x, x)
        near = ops.fma(
            ops.binary("mul", size, square), self._polynomial(square, _PRECISIONS[x.dtype].tanh), size
        )
        grown = ops.binary("add", self.exp(ops.binary("add", size, size)), 1.0)
        far = ops.binary("add", ops.binary("div", constant(-2.0, x.dtype), grown), 1.0)
        return ops.call("llvm.copysign", ops.select(ops.compare("lt", size, 0.625), near, far), x)

    def erf(self, x: Value) -> Value:
        ops, form, size = self.ops, _PRECISIONS[x.dtype], self.ops.absolute(x)
        near = ops.fma(size, self._polynomial(ops.binary("mul", x, x), form.erf), size)
        beyond = ops.binary("sub", ops.binary("min", size, form.erf_end), 1.0)
        far = ops.binary("sub", constant(1.0, x.dtype), self.exp(self._polynomial(beyond, form.erfc)))
        return ops.call("llvm.copysign", ops.select(ops.compare("lt", size, 1.0), near, far), x)

    def power(self, x: Value, exponent: float) -> Value:
        """`exp(exponent * log|x|)` in float64, which hides the logarithm's magnified error from a float32."""
        ops = self.ops
        size = ops.cast(ops.absolute(x), "float64")
        logarithm = self.log(size)
        product = ops.binary("mul", logarithm, exponent)
        result = ops.cast(self.exp(product), x.dtype)
        if x.dtype == "float64":  # nothing is wider, so add back what the two roundings lost
            missed = ops.fma(size, self.exp(ops.negate(logarithm)), -1.0)
            lost = ops.fma(missed, exponent, ops.fma(logarithm, exponent, ops.negate(product)))
            mended = ops.fma(result, lost, result)
            result = ops.select(ops.compare("lt", ops.absolute(mended), math.inf), mended, result)
        if not float(exponent).is_integer():
            undefined = ops.both(ops.compare("lt", x, 0.0), ops.compare("ne", x, -math.inf))
            return ops.select(undefined, constant(math.nan, x.dtype), result)
        return ops.call("llvm.copysign", result, x) if exponent % 2 else result
