"""PyTorch formulas of the image operators, for benchmarks in eager mode and under Inductor."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from pipeline.bench.calls import Image
from pipeline.bench.peers.torch_decoders import Tensor


def image_formula(call: Image, shape: tuple[int, ...]) -> Callable[..., Tensor]:
    """Return a function of the operator's inputs, whose result has `shape`."""
    match call.name:
        case "blur":
            return _blur
        case "resize_bilinear":
            return partial(functional.interpolate, size=shape[2:], mode="bilinear")
        case "grid_sample":
            return partial(functional.grid_sample, align_corners=False)


def _blur(x: Tensor) -> Tensor:
    total = x.int()
    for axis, length in enumerate(x.shape[:2]):
        padded = total.index_select(axis, torch.arange(-2, length + 2).clamp(0, length - 1))
        a, b, c, d, e = (padded.narrow(axis, start, length) for start in range(5))
        total = (a + e).add_(b + d, alpha=4).add_(c, alpha=6)
    return ((total + 128) >> 8).to(x.dtype)
