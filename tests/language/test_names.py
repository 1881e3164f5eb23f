"""A file that uses the name of a function, a type or a key for something of its own reads like any other."""

import pytest

from pipeline.base.dtypes import BITS
from pipeline.base.functions import BUILTINS
from pipeline.language import load_operator, structural_hash

NAMES = [*BUILTINS, *BITS, "argmax", "argmin", "dynamic", "inplace", "offsets"]
FILE = """
shape: {{{parameter}: 6}}
inputs:
  {input}: [{parameter}, 3]
  {scalar}: []
constants: [{input}]
compute: |
  {constant} = {parameter} // 2
  {stage}[{axis}:{constant}] = sum({input}[2 * {axis}, {index}] * {index} for {index} in range(3))
  {output}[{axis}:{constant}] = max({stage}[{axis}], {scalar}) + {axis} * {parameter} - {constant}
outputs: [{output}]
"""
PLAIN = {
    "parameter": "N", "constant": "H", "input": "X", "scalar": "S", "stage": "T", "output": "Y", "axis": "i",
    "index": "k",
}  # fmt: skip
# The hash that release 1 gives this file, with any of these names.
RELEASED_HASH = "800976c2c2f0a058e5b934f49b417c99"


@pytest.mark.parametrize("role", PLAIN)
def test_a_new_name_in_any_role_gives_the_released_operator(role, tmp_path):
    path = tmp_path / "named.yaml"
    for name in NAMES:
        path.write_text(FILE.format_map({**PLAIN, role: name}))
        assert structural_hash(load_operator(path)) == RELEASED_HASH, name
