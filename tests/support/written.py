"""A helper that makes an operator from a line or two of a test."""

import re

from pipeline.language import parse_operator


def written(compute, outputs=None, dtype="float32", shape=None, **inputs):
    """Parse an operator from its `compute` text. The last stage is the output, unless others are named.

    Each input is given as a shape, as `(shape, dtype)`, or in the long form of an operator file.
    """
    inputs = {
        name: {"shape": entry[0], "dtype": entry[1]} if isinstance(entry, tuple) else entry
        for name, entry in inputs.items()
    }
    outputs = outputs or re.findall(r"^(\w+)\[", compute, re.MULTILINE)[-1:] or ["Y"]
    definition = {"dtype": dtype, "shape": shape, "inputs": inputs, "compute": compute, "outputs": outputs}
    return parse_operator(definition, "written")
