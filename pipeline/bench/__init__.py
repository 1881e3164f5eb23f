"""Benchmarks Tilewright's kernels against other libraries, such as NumPy, PyTorch and ONNX Runtime.

`counterparts` finds the library call that computes the same thing as an operator. `peers/` holds each
library's forms of that call, which are its alternative implementations. `arena` times our kernel and each
library's fastest form in interleaved rounds, and `networks` does the same for a whole network. The compiler
does not depend on this package.
"""

from pipeline.bench.arena import Arena, numpy_ratio
from pipeline.bench.machine import Peaks, fma_peak, peaks

__all__ = ["Arena", "Peaks", "fma_peak", "numpy_ratio", "peaks"]
