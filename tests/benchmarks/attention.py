"""Time untuned attention kernels beside PyTorch's `scaled_dot_product_attention`, and show their workspace.

    python -m tests.benchmarks.attention [CASE ...] [--rounds N]

A ratio is the median over alternating rounds of PyTorch's time divided by ours.
"""

import argparse
import math
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml

import pipeline
from pipeline import runtime

FORMULA = """
S[h:H, i:T, j:U] = sum(Q[{query}, d] * K[{key}, d] for d in range(D)) * D**-0.5
M[h:H, i:T] = max(S[h, i, j] for j in {keys})
Z[h:H, i:T] = sum(exp(S[h, i, j] - M[h, i]) for j in {keys})
Y[{result}, d:D] = sum(exp(S[h, i, j] - M[h, i]) / Z[h, i] * V[{key}, d] for j in {keys})
"""
SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Case:
    """One workload. A query sees the `window` keys that end at its own, or all keys if that is 0."""

    heads: int
    groups: int
    queries: int
    size: int
    keys: int = 0  # if they differ from the queries
    window: float = math.inf
    tokens_first: bool = False
    longest: int = 0  # for a sequence length that is given at run time
    shipped: bool = False  # whether the formula is that of `op=causal_attention`


CASES = {
    "causal_128": Case(9, 3, 128, 64, shipped=True),
    "causal_1024": Case(9, 3, 1024, 64, shipped=True),
    "causal_4096": Case(9, 3, 4096, 64, shipped=True),
    "size_32": Case(8, 8, 1024, 32, shipped=True),
    "size_80": Case(5, 5, 1501, 80, shipped=True),
    "size_96": Case(8, 2, 777, 96, shipped=True),
    "size_128": Case(8, 8, 1024, 128, shipped=True),
    "plain_128": Case(12, 12, 128, 64, window=0),
    "plain_1024": Case(12, 12, 1024, 64, window=0),
    "tokens_first": Case(8, 8, 1024, 128, tokens_first=True),
    "window": Case(8, 8, 2048, 64, window=256),
    "run_time": Case(9, 3, 1000, 64, longest=4096),
    "decode": Case(12, 12, 1, 64, keys=4096, window=0),
    "decode_grouped": Case(32, 8, 1, 128, keys=4096, window=0),
    "few_queries": Case(16, 4, 5, 64, keys=4096, window=0),
}


def definition(case):
    """Return the case as an operator whose mask is the range of its reductions."""
    first = "0" if case.window == math.inf else f"max(0, i - {case.window - 1})"
    keys = "U" if case.keys else "T"

    def axes(head, token):
        return [token, head] if case.tokens_first else [head, token]

    compute = FORMULA.replace("j:U", f"j:{keys}").format(
        query=", ".join(axes("h", "i")),
        key=", ".join(axes("h // (H // G)", "j")),
        result=", ".join(axes("h:H", "i:T")),
        keys=f"range({first}, i + 1)" if case.window else f"range({keys})",
    )
    shape = {"H": case.heads, "G": case.groups, "T": case.queries, "D": case.size}
    return {
        "shape": shape | ({"U": case.keys} if case.keys else {}),
        "dynamic": {"T": [1, case.longest]} if case.longest else {},
        "inputs": {"Q": [*axes("H", "T"), "D"], "K": [*axes("G", keys), "D"], "V": [*axes("G", keys), "D"]},
        "compute": compute,
        "outputs": ["Y"],
    }


def overrides(name, folder):
    case = CASES[name]
    if case.shipped:
        shape = f"heads: {case.heads}, groups: {case.groups}, seq: {case.queries}, size: {case.size}"
        return ["op=causal_attention", f"op.shape={{{shape}}}"]
    path = Path(folder, f"{name}.yaml")
    path.write_text(yaml.safe_dump(definition(case), sort_keys=False))
    return [f"op={path}"]


def calls(case, module):
    """Return our call and PyTorch's on the same data, after checking that they agree."""
    rng, order = np.random.default_rng(0), (1, 0, 2) if case.tokens_first else (0, 1, 2)
    queries, keys = (case.heads, case.queries, case.size), (case.groups, case.keys or case.queries, case.size)
    shapes = ([shape[axis] for axis in order] for shape in (queries, keys, keys, queries))
    arrays = [runtime.array(rng.standard_normal(shape, np.float32)) for shape in shapes]
    q, k, v, y = (torch.from_dlpack(array).permute(order)[None] for array in arrays)
    options = {"is_causal": case.window == math.inf}
    if 0 < case.window < math.inf:
        options["attn_mask"] = torch.ones(queries[1], keys[1], dtype=torch.bool).tril().triu(1 - case.window)
    if case.window or case.heads == case.groups:
        options["enable_gqa"] = case.heads != case.groups
    else:  # Without a mask, PyTorch is faster if the heads of a group are given as more queries.
        q, y = (x.reshape(1, case.groups, -1, case.size) for x in (q, y))
    ours = partial(module, *arrays)
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, **options)
    ours()
    np.testing.assert_allclose(y, theirs(), rtol=1e-3, atol=1e-4)
    return ours, theirs


def seconds(call):
    """Return the time of one call, after a warm-up during which the other side's threads go to sleep."""
    for _ in range(2):
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SAMPLE_SECONDS:
            call()
            calls += 1
    return elapsed / calls


def report(case, module, ours, theirs, rounds):
    times = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    ratios = [b / a for a, b in times]
    own, other = (statistics.median(side) * 1e3 for side in zip(*times, strict=True))
    workspace = module._program.cpu.workspace_bytes / 2**20
    print(
        f"{case:14} {own:9.3f} ms, PyTorch {other:9.3f} ms, ratio {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f}-{max(ratios):.2f}), workspace {workspace:.2f} MiB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* is untuned")
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        for case in options.cases or CASES:
            module = pipeline.build(*overrides(case, folder), "database=none")
            report(case, module, *calls(CASES[case], module), options.rounds)


if __name__ == "__main__":
    main()
