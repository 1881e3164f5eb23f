"""Operators written in a line of a test."""

import re

from pipeline.language import parse_operator


def written(compute, outputs=None, dtype="float32", shape=None, **inputs):
    """An input is a shape, the long form, or `(shape, dtype)`. The last stage is the output, unless named."""
    inputs = {
        name: {"shape": entry[0], "dtype": entry[1]} if isinstance(entry, tuple) else entry
        for name, entry in inputs.items()
    }
    outputs = outputs or re.findall(r"^(\w+)\[", compute, re.MULTILINE)[-1:] or ["Y"]
    definition = {"dtype": dtype, "shape": shape, "inputs": inputs, "compute": compute, "outputs": outputs}
    return parse_operator(definition, "written")
