"""Our kernels beside NumPy, PyTorch and ONNX Runtime.

`counterparts` says which library call does an operator's work, `peers/` holds each library's forms of that
call, and `arena` times them all in turns. The compiler knows nothing of this package.
"""

from pipeline.bench.arena import Arena, numpy_ratio
from pipeline.bench.machine import Peaks, fma_peak, peaks

__all__ = ["Arena", "Peaks", "fma_peak", "numpy_ratio", "peaks"]
