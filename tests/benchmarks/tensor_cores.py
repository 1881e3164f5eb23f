"""Checks random points of the tensor-core space: each runs in the emulator, and assembles with ptxas.

    python -m tests.benchmarks.tensor_cores [--points 400] [--first 0] [--no-ptxas] [--attention]

A point's number is its seed, so `--first N --points 1` repeats a failure. This measures no speed.
"""

import argparse
import random
import sys
import traceback
from collections import Counter

from pipeline import codegen
from pipeline.codegen.gpu import ptx
from pipeline.lowering import lower
from pipeline.schedule.steps import BindOnline, Tensorize
from tests.support.gpu_attention import assert_spreads_like_formula, random_attention_case
from tests.support.tensor_cores import FAMILIES, FLOATS, describe, emulated_problem, random_case

CHIPS = ("a100", "l4", "h100", "t4")  # sm_80, sm_89, sm_90 and sm_75


def check_point(seed, assembles, attention):
    """Return the name of the point's instruction, or raise an error."""
    rng = random.Random(seed)
    name = rng.choice(CHIPS)
    if attention:
        case = random_attention_case(rng, name, rng.choice(FLOATS))
    else:
        dtype = "float16" if name == "t4" else rng.choice(FLOATS)
        case = random_case(rng, FAMILIES[seed % len(FAMILIES)], name, dtype)
    op, steps, target = case
    try:
        assert (problem := emulated_problem(*case)) is None, problem
        if attention and target.math == "strict" and not op.sizes:
            assert_spreads_like_formula(rng, *case)
        if assembles:
            assert "registers" in codegen.build(lower(*case), target).notes, "ptxas did not run."
    except Exception as error:
        error.add_note(describe(op, steps, target))
        raise
    names = (step.instruction or "none" for step in steps if isinstance(step, Tensorize | BindOnline))
    return next(names, "separate kernels")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=400)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--no-ptxas", action="store_true")
    parser.add_argument("--attention", action="store_true", help="check attention instead of products")
    options = parser.parse_args()
    ptx._PTXAS_SECONDS = 300  # A tuner gives up much sooner, which a busy machine would turn into failures.
    right = Counter()
    for seed in range(options.first, options.first + options.points):
        try:
            right[check_point(seed, not options.no_ptxas, options.attention)] += 1
        except Exception:
            print(f"Point {seed} failed:\n{traceback.format_exc(-3)}", flush=True)
    print(f"{right.total()} of {options.points} points are right:", dict(sorted(right.items())))
    return int(right.total() < options.points)


if __name__ == "__main__":
    sys.exit(main())
