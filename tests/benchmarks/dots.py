"""Times narrow matrix products with and without this machine's dot-product instructions, on one thread.

    python -m tests.benchmarks.dots

Both kernels are the automatic space's defaults. A product without an instruction here is left out.
"""

import timeit

import numpy as np

from pipeline.base.dtypes import numpy_dtype
from pipeline.codegen.hardware.host import host_target
from pipeline.schedule.steps import Tensorize
from tests.support.kernels import auto_steps, kernel
from tests.support.written import written

SIZE = 512
PRODUCTS = {
    "int8": ("int32(A[i, k]) * int32(B[k, j])", "int8", "int8"),
    "uint8 by int8": ("int32(A[i, k]) * int32(B[k, j])", "uint8", "int8"),
    "one zero point": ("(int32(A[i, k]) - 3) * int32(B[k, j])", "uint8", "int8"),
    "two zero points": ("(int32(A[i, k]) - 3) * (int32(B[k, j]) - int32(B[0, j]))", "uint8", "int8"),
    "int16": ("int32(A[i, k]) * int32(B[k, j])", "int16", "int16"),
    "bfloat16": ("A[i, k] * B[k, j]", "bfloat16", "bfloat16"),
}


def milliseconds(op, schedule, target):
    module = kernel(op, schedule, target)
    arrays = [np.ones(tensor.shape, numpy_dtype(tensor.dtype)) for tensor in op.arguments]
    return 1e3 * min(timeit.repeat(lambda: module(*arrays), number=1, repeat=30))


def main():
    target = host_target(1)
    print("| Product | Instruction | With | Without |\n" + "|---" * 4 + "|")
    for name, (term, first, second) in PRODUCTS.items():
        text = f"C[i:{SIZE}, j:{SIZE}] = sum({term} for k in range({SIZE}))"
        op = written(text, A=([SIZE, SIZE], first), B=([SIZE, SIZE], second))
        schedules = auto_steps(op, target), auto_steps(op, target, **{"C.dot": False})
        for step in schedules[0]:
            if isinstance(step, Tensorize):
                times = (f"{milliseconds(op, schedule, target):.2f} ms" for schedule in schedules)
                print(f"| {name} | {step.instruction} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
