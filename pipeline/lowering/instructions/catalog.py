"""Read the instruction files that ship in instructions/."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.base.documents import read_yaml
from pipeline.base.dtypes import itemsize
from pipeline.base.errors import ConfigError
from pipeline.base.expr import Var
from pipeline.base.files import data_folder
from pipeline.base.schema import READER
from pipeline.base.target import Cpu
from pipeline.language.loader import parse_operator
from pipeline.language.operator import Stage
from pipeline.lowering.instructions.products import match_product


@dataclass(frozen=True)
class Form:
    """The variant of an instruction for one vector width. A CPU needs all of `features` to run it."""

    lanes: int
    features: tuple[str, ...]
    intrinsic: str
    widening: str = ""  # the intrinsic of the instruction's `widen` code


@dataclass(frozen=True)
class _File:
    doc: str
    meaning: dict[str, Any]
    layouts: dict[str, str]
    forms: tuple[Form, ...]
    code: str
    cost: int
    widen: str = ""


@dataclass(frozen=True)
class Instruction:
    """A dot-product instruction: each vector lane adds a sum of `group` products to an accumulator.

    `meaning` is that sum, written as a stage. If there is `widen` code, then `code` adds the products to the
    two halves of each lane, and `widen` adds such halves to the real accumulator.
    """

    name: str
    meaning: Stage
    operands: Mapping[str, str]  # the element type of each of the two factors, by name
    forms: tuple[Form, ...]
    code: str  # a template of LLVM instructions
    cost: int  # in simple vector instructions
    largest: Mapping[str, int]  # the greatest value allowed, for each operand that may not fill its type
    widen: str

    @property
    def group(self) -> int:
        """The number of products that the instruction sums in each vector lane, such as 4 for `vpdpbusd`."""
        return self.meaning.reduce_axes[0].extent

    def form(self, cpu: Cpu, lanes: int) -> Form | None:
        """Return this instruction's variant for `lanes` lanes, or None if the CPU supports none."""
        available = (form for form in self.forms if form.lanes == lanes and all(map(cpu.has, form.features)))
        return next(available, None)


@functools.cache
def shipped_instructions() -> dict[str, Instruction]:
    return {path.stem: read_instruction(path) for path in sorted(data_folder("instructions").glob("*.yaml"))}


def read_instruction(path: Path) -> Instruction:
    file = READER.read(_File, read_yaml(path), str(path))
    operator = parse_operator(file.meaning, path.stem)
    stages = operator.stages
    meaning = stages[-1]
    operands = _dot_product_operands(meaning) if len(stages) == 1 else None
    if operands is None:
        raise ConfigError(
            f"{path}: `meaning` must be a dot product in each lane, such as "
            "C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(4))."
        )
    widest = max(map(itemsize, operands.values()))
    fills_a_lane = meaning.reduce_axes[0].extent * widest == itemsize(meaning.dtype)
    if file.layouts != {**dict.fromkeys(operands, "packed"), meaning.name: "lanes"} or not fills_a_lane:
        raise ConfigError(
            f"{path}: `layouts` must give the result `lanes` and each factor `packed`, and the elements that "
            "one lane reads from the wider factor must be as large together as the lane."
        )
    largest = {tensor.name: int(tensor.range[1]) - 1 for tensor in operator.inputs if tensor.range}
    return Instruction(path.stem, meaning, operands, file.forms, file.code, file.cost, largest, file.widen)


def _dot_product_operands(meaning: Stage) -> dict[str, str] | None:
    """If an instruction's formula is a dot product in each lane, return the type of each operand, by name.

    The formula must have the form `C[l] = sum(wide(A[l, r]) * wide(B[l, r]))`. Otherwise return None.
    """
    if meaning.combiner != "sum" or len(meaning.axes) != 1 or len(meaning.reduce_axes) != 1:
        return None
    lane, term = Var(meaning.axes[0].name), Var(meaning.reduce_axes[0].name)
    product = match_product(meaning.body, term.name)
    if not product or any(x.has_zero_point or x.load.indices != (lane, term) for x in product.factors):
        return None
    operands = {factor.load.tensor: factor.load.dtype for factor in product.factors}
    return operands if len(operands) == 2 else None
