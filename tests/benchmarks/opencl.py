"""A tuned GEMM on the OpenCL device, beside its simplest bound schedule: a thread for each element.

python tests/benchmarks/opencl.py [--side 512] [--seconds 60] [OVERRIDE ...]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import pipeline
from pipeline import runtime

SIMPLEST = """steps:
  - bind: {stage: C, loop: i, to: blockIdx.x}
  - split: {stage: C, loop: j, factors: [256], into: [j0, j1]}
  - bind: {stage: C, loop: j0, to: blockIdx.y}
  - bind: {stage: C, loop: j1, to: threadIdx.x}
"""
ROUNDS = 7


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--seconds", type=float, default=60, help="of tuning")
    parser.add_argument("overrides", nargs="*", help="such as target.device=1")
    options = parser.parse_args()
    job = [
        "op=gemm",
        *(f"op.shape.{name}={options.side}" for name in "MNK"),
        "target=opencl",
        *options.overrides,
    ]
    with tempfile.TemporaryDirectory() as folder:
        job += [f"output_dir={folder}", "tracking=none", "report=false"]
        Path(folder, "simplest.yaml").write_text(SIMPLEST)
        modules = {
            "simplest": pipeline.build(*job, f"schedule={folder}/simplest.yaml"),
            "tuned": pipeline.tune(*job, f"budget.seconds={options.seconds}", "budget.trials=null").module,
        }
        target = pipeline.target(*job)
    device = runtime.opencl(int(target.gpu.device))
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, options.side, options.side)).astype(np.float32)
    arrays = [runtime.array(array, device) for array in (a, b, np.empty_like(a))]
    times = {name: [] for name in modules}
    for _ in range(ROUNDS):
        for name, module in modules.items():
            times[name].append(module.time_evaluator(module.entry_name, device, 1, 1, 50)(*arrays).mean)
            np.testing.assert_allclose(arrays[2].numpy(), a @ b, atol=1e-3)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"{name:9} {seconds * 1e3:8.2f} ms {2 * options.side**3 / seconds / 1e9:8.1f} GFLOP/s")
    print(f"Tuned is {medians['simplest'] / medians['tuned']:.1f} times as fast on {target}.")


if __name__ == "__main__":
    main()
