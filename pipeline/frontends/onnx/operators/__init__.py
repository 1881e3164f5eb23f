"""The converters of ONNX operators. Importing this package registers them in `CONVERTERS`."""

from pipeline.frontends.onnx.operators import (  # noqa: F401
    arithmetic,
    layers,
    microsoft_fused,
    microsoft_quantized,
    quantized,
    recurrent,
    reductions,
    resampling,
    tensors,
)
from pipeline.frontends.onnx.table import CONVERTERS

__all__ = ["CONVERTERS", "KEEP_PRECISION", "TAKE_PACKED", "reason_for_refusing"]

TAKE_PACKED = ("QuantizeLinear", "DequantizeLinear", "Cast", "Shape")  # These accept integers of 2 or 4 bits.

# Half-precision values pass unrounded between these, as they do in ONNX Runtime on a CPU. Exporters spell out
# norms and activations with them, whose intermediate values half precision often cannot hold.
KEEP_PRECISION = {
    "Abs", "Add", "Div", "Erf", "Exp", "Log", "Mul", "Neg", "Pow", "Reciprocal", "Sigmoid", "Sqrt",
    "Sub", "Tanh", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum",
}  # fmt: skip

_REASONS = {
    "control flow is not supported": ("If", "Loop", "Scan"),
    "its shape depends on data": ("Compress", "ImageDecoder", "NonMaxSuppression", "Unique"),
    "strings are not supported": ("String", "RegexFullMatch", "TfIdfVectorizer"),
    "sequences and optional values are not supported": (
        "Sequence",
        "SplitToSequence",
        "ConcatFromSequence",
        "Optional",
    ),
    "random numbers are not supported": ("Random", "Multinomial"),
}


def reason_for_refusing(name: str) -> str:
    """Return the explanation to show the user for why the ONNX operator `name` is not supported."""
    reasons = (reason for reason, prefixes in _REASONS.items() if name.startswith(prefixes))
    return next(reasons, "this operator is not supported")
