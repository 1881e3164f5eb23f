"""LLVM code for the built-in functions, for any vector width and with no library behind it.

Each function is a Python function of `Number`s that is registered with `@emits(name)`.
"""

from pipeline.base.functions import BUILTINS
from pipeline.codegen.emitter.arithmetic import Arithmetic
from pipeline.codegen.emitter.builder import Value
from pipeline.codegen.emitter.functions import exact, exponential, power, trigonometric  # noqa: F401
from pipeline.codegen.emitter.functions.number import EMITTERS, Number

assert BUILTINS.keys() <= EMITTERS.keys(), f"No LLVM code is registered for {BUILTINS.keys() - EMITTERS}."


def emit_function(ops: Arithmetic, name: str, *operands: Value) -> Value:
    """Emit a built-in function, or the `floordiv` or `mod` of floats."""
    return EMITTERS[name](*(Number(ops, operand) for operand in operands)).value
