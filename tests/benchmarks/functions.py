"""Times each built-in function on one thread, beside NumPy.

python -m tests.benchmarks.functions [float32 | float64]
"""

import sys
import timeit
from functools import partial

import numpy as np

from pipeline.base.functions import BUILTINS
from pipeline.codegen.hardware.host import host_target
from tests.support.kernels import kernel
from tests.support.written import written

SIZE = 1 << 14


def nanoseconds(call):
    return min(timeit.repeat(call, number=10, repeat=10)) / 10 / SIZE * 1e9


def main(dtype="float32"):
    x, z = np.random.default_rng(0).uniform(0.1, 0.9, (2, SIZE)).astype(dtype)
    print(f"{'ns per element':16}{'ours':>8}{'NumPy':>8}")
    for name, builtin in BUILTINS.items():
        if builtin.integers == "only":
            continue
        operands = ["X[i]", "Z[i]"][: builtin.arity]
        text = f" {builtin.symbol} ".join(operands) if builtin.symbol else f"{name}({', '.join(operands)})"
        module = kernel(
            written(f"Y[i:{SIZE}] = {text}", None, dtype, X=[SIZE], Z=[SIZE]), None, host_target(1)
        )
        a = x + 1 if name == "acosh" else x
        ours = nanoseconds(partial(module, a, z, module(a, z)))
        theirs = nanoseconds(partial(getattr(np, name, builtin.numpy), *(a, z)[: builtin.arity]))
        print(f"{name:16}{ours:8.2f}{theirs:8.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
