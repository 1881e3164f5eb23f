"""Tuned GEMM and conv2d on an NVIDIA GPU, beside PyTorch's (cuBLAS and cuDNN) with TF32 off.

python tests/benchmarks/gpu.py [--seconds 120]
"""

import argparse
import statistics
import sys
import tempfile

import torch

import pipeline

ROUNDS, CALLS = 9, 20


def gemm(m, n, k):
    a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")
    return {"M": m, "N": n, "K": k}, (a, b), lambda: a @ b


def conv2d(batch, side, channels):
    x = torch.randn(batch, side, side, channels, device="cuda")
    f = torch.randn(3, 3, channels, channels, device="cuda")
    image, weights = (
        x.permute(0, 3, 1, 2),
        f.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last),
    )
    shape = {"N": batch, "H": side, "W": side, "C": channels, "K": channels}
    return shape, (x, f), lambda: torch.nn.functional.conv2d(image, weights, padding=1).permute(0, 2, 3, 1)


CASES = [
    (gemm, (1024, 1024, 1024)),
    (gemm, (4096, 4096, 4096)),
    (conv2d, (1, 56, 64)),
    (conv2d, (32, 14, 256)),
]


def seconds_of(call):
    """By the device's events, as a module's own timer measures."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / CALLS


def compare(case, sizes, seconds, folder):
    shape, inputs, theirs = case(*sizes)
    module = pipeline.tune(
        f"op={case.__name__}", *(f"op.shape.{name}={value}" for name, value in shape.items()),
        "target=cuda", "target.require_device=true", f"budget.seconds={seconds}", "budget.trials=null",
        f"output_dir={folder}", "tracking=none", "report=false",
    ).module  # fmt: skip
    expected = theirs()
    output = torch.empty(expected.shape, device="cuda")
    module(*inputs, output)
    torch.testing.assert_close(output, expected, rtol=1e-3, atol=1e-2)
    timer = module.time_evaluator(module.entry_name, "cuda", CALLS)
    rounds = [(timer(*inputs, output).mean, seconds_of(theirs)) for _ in range(ROUNDS)]
    ours, peer = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"{case.__name__} {sizes}: {ours * 1e6:.1f} us, PyTorch {peer * 1e6:.1f} us, speed {peer / ours:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=120, help="of tuning, for each case")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU, and a PyTorch that is built for CUDA.")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as folder:
        for case, sizes in CASES:
            compare(case, sizes, options.seconds, folder)


if __name__ == "__main__":
    main()
