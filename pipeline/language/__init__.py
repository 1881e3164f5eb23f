"""The operator language: from a YAML file to a checked `Operator`, and what that operator must compute.

Read in this order: `definition` and `loader` (the file's keys), `extents` (constants and run-time sizes),
`compute` (stages and reductions), `expressions` (syntax), `arithmetic` (types), `bounds` (accesses), and
`reference`.
"""

from pipeline.language.expressions import evaluate
from pipeline.language.hashing import structural_hash
from pipeline.language.loader import load_operator, parameters, parse_operator
from pipeline.language.operator import Axis, Input, Operator, Size, Stage
from pipeline.language.reference import reference
from pipeline.language.sizes import at_sizes, narrowed
from pipeline.language.structure import canonical
from pipeline.language.work import flops
from pipeline.language.writer import operator_from_stages, operator_yaml

__all__ = [
    "Axis", "Input", "Operator", "Size", "Stage", "at_sizes", "canonical", "evaluate", "flops",
    "load_operator", "narrowed", "operator_from_stages", "operator_yaml", "parameters", "parse_operator",
    "reference", "structural_hash",
]  # fmt: skip
