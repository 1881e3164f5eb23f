"""Prints a digest of the generated code of every shipped operator on five targets.

    python -m tests.digest [OPERATOR ...] [TARGET ...]

A refactor that changes no generated code prints the same lines before and after. Each line covers the naive
schedule and the untuned pick, so it also covers the rules and the analytic model. No device is needed.
"""

import hashlib
import sys
from pathlib import Path

import pipeline
from pipeline.base.errors import ScheduleError
from pipeline.codegen.cpu import emit_kernel
from pipeline.codegen.gpu import cuda, opencl, plan

OPERATORS = sorted(path.stem for path in (Path(__file__).parents[1] / "operators").glob("*.yaml"))
TARGETS = {
    "avx2": ("target=haswell", "target.threads=4"),
    "avx512": ("target=skylake_avx512", "target.threads=4"),
    "aarch64": ("target=neoverse_n1", "target.threads=4"),
    "cuda": ("target=h100",),
    "opencl": ("target=h100", "target.kind=opencl"),
}


def generated_code(func, target):
    if target.cpu:
        return repr(emit_kernel(func, target))
    kernels, launches = plan.plan_launches(func)
    source = opencl.emit_source(kernels) if target.kind == "opencl" else cuda.emit_llvm(kernels)
    return f"{source}\n{launches}"


def digest(operator, overrides):
    target, hashed = pipeline.target(*overrides), hashlib.sha256()
    for schedule in ("naive", "best"):
        try:
            func = pipeline.lower(f"op={operator}", f"schedule={schedule}", "database=none", *overrides)
        except ScheduleError:
            if schedule == "best":
                raise
            continue  # A GPU refuses a naive schedule that binds no loop.
        hashed.update(generated_code(func, target).encode())
    return hashed.hexdigest()[:10]


def main(names):
    targets = [name for name in names if name in TARGETS] or list(TARGETS)
    operators = [name for name in names if name not in TARGETS] or OPERATORS
    print(f"{'':24}", *(f"{name:10}" for name in targets))
    for operator in operators:
        print(f"{operator:24}", *(digest(operator, TARGETS[name]) for name in targets), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
