"""The operations for which a CUDA chip has one instruction, where the portable code takes several."""

from pipeline.codegen.emitter.arithmetic import Arithmetic, constant
from pipeline.codegen.emitter.builder import Value


class CudaArithmetic(Arithmetic):
    def binary(self, op: str, a: Value, b: Value | float) -> Value:
        if op in ("min", "max") and a.dtype == "float32":  # These intrinsics propagate NaN.
            return self.call(f"llvm.{op}imum", a, b if isinstance(b, Value) else constant(b, a.dtype))
        return super().binary(op, a, b)

    def cast(self, a: Value, dtype: str) -> Value:
        if (a.dtype, dtype, a.width) == ("float32", "bfloat16", 1):
            return self.convert("bitcast", self.convert("fptrunc", a, "bfloat"), dtype)
        return super().cast(a, dtype)
