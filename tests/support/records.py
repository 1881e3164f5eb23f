"""Small workloads, fixed targets and made-up records."""

from dataclasses import replace
from functools import cache

from pipeline.base.target import Cpu, Gpu, Target
from pipeline.database import TuningRecord, Workload
from pipeline.language import parse_operator

CPU = Target(
    "cpu",
    "haswell",
    2,
    cpu=Cpu("x86_64-unknown-linux-gnu", "+avx2,+fma", 32, 16, 1 << 15, 1 << 18, 1 << 23, 64),
)
_LIMITS = (
    132,
    32,
    1024,
    2048,
    (1024, 1024, 64),
    (2**31 - 1, 65535, 65535),
    49152,
    233472,
    255,
    65536,
    67e3,
    3350.0,
)
CUDA = Target("cuda", "NVIDIA H100", gpu=Gpu("sm_90", *_LIMITS))
ABSENT_CUDA = replace(CUDA, gpu=replace(CUDA.gpu, absent="no driver"))


def operator(compute, outputs=("C",), name="op", **inputs):
    definition = {
        "dtype": "float32",
        "shape": {},
        "inputs": inputs,
        "compute": compute,
        "outputs": list(outputs),
    }
    return parse_operator(definition, name)


@cache
def gemm(m=12, tensors="A B C", axes="i j k"):
    (a, b, c), (i, j, k) = tensors.split(), axes.split()
    definition = {
        "dtype": "float32",
        "shape": {"M": m, "N": 20, "K": 18},
        "inputs": {a: ["M", "K"], b: ["K", "N"]},
        "compute": f"{c}[{i}:M, {j}:N] = sum({a}[{i}, {k}] * {b}[{k}, {j}] for {k} in range(K))\n",
        "outputs": [c],
    }
    return Workload(parse_operator(definition, "gemm"))


def split(factor):
    return [
        {"split": {"stage": "C", "loop": "j", "factors": [factor], "into": ["j0", "j1"]}},
        {"reorder": {"stage": "C", "loops": ["j0", "k", "j1"]}},
    ]


def record(factor, *run_secs, workload=None, target=CPU, **others):
    """Make a record whose schedule is one split. Tests tell records apart by that split's factor."""
    return TuningRecord(split(factor), workload or gemm(), run_secs or None, target, **others)


def factors(records):
    return [record.trace[0].factors[0] for record in records]
