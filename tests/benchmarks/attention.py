"""Time untuned attention kernels beside PyTorch's `scaled_dot_product_attention`, and show their workspace.

    python -m tests.benchmarks.attention [CASE ...] [--rounds N]

A ratio is the median over alternating rounds of PyTorch's time divided by ours.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml

import pipeline
from pipeline import runtime

SPELLINGS = """
shape: {H: 8, T: 1024, D: 128, W: 256}
inputs: {Q: [T, H, D], K: [T, H, D], V: [T, H, D]}
compute: |
  S[h:H, i:T, j:T] = sum(Q[i, h, d] * D**-0.5 * K[j, h, d] for d in range(D))
  M[h:H, i:T] = max(S[h, i, j] for j in KEYS)
  Z[h:H, i:T] = sum(exp(S[h, i, j] - M[h, i]) for j in KEYS)
  Y[i:T, h:H, d:D] = sum(exp(S[h, i, j] - M[h, i]) / Z[h, i] * V[j, h, d] for j in KEYS)
outputs: [Y]
"""
WRITTEN = {"range": "range(i + 1)", "window": "range(max(0, i - W + 1), i + 1)"}
CASES = {
    "causal_128": ["op=causal_attention", "op.shape.seq=128"],
    "causal_1024": ["op=causal_attention"],
    "causal_4096": ["op=causal_attention", "op.shape.seq=4096"],
    "causal_odd": ["op=causal_attention", "op.shape={heads: 5, groups: 5, seq: 1500, size: 80}"],
    "plain_128": ["op=attention"],
    "plain_1024": ["op=attention", "op.shape.seq=1024"],
    "range": [],
    "window": [],
}
SAMPLE_SECONDS = 0.01


def prepare(case, folder):
    """Return our kernel, its call, and PyTorch's call on the same data."""
    overrides = CASES[case]
    if case in WRITTEN:
        path = Path(folder, f"{case}.yaml")
        path.write_text(SPELLINGS.replace("KEYS", WRITTEN[case]))
        overrides = [f"op={path}"]
    module = pipeline.build(*overrides, "database=none")
    rng = np.random.default_rng(0)
    arrays = [runtime.array(rng.standard_normal(each.shape, np.float32)) for each in module.arguments]
    order = (1, 0, 2) if case in WRITTEN else (0, 1, 2)
    q, k, v = (torch.from_numpy(array.numpy()).permute(order)[None] for array in arrays[:3])
    options = {"is_causal": not case.startswith("plain"), "enable_gqa": k.shape[1] != q.shape[1]}
    if case == "window":
        visible = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
        options = {"attn_mask": visible.triu(1 - yaml.safe_load(SPELLINGS)["shape"]["W"])}
    ours = partial(module, *arrays)
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, **options)
    ours()
    np.testing.assert_allclose(arrays[3].numpy(), theirs()[0].permute(order), rtol=1e-3, atol=1e-4)
    return module, ours, theirs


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
        f"{case:12} {own:9.3f} ms, PyTorch {other:9.3f} ms, ratio {statistics.median(ratios):.2f} "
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
            report(case, *prepare(case, folder), options.rounds)


if __name__ == "__main__":
    main()
