"""Fit a product to the operand types of an instruction, and choose the best instruction for it.

An integer factor of the wrong sign still fits. Adding 128 to an `int8`, with wraparound, makes it a `uint8`,
and its zero point grows by 128 to keep the factor's value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pipeline.base.dtypes import integer_range, is_float, itemsize
from pipeline.base.expr import Binary, Cast, Const, Load
from pipeline.base.target import Cpu
from pipeline.lowering.instructions.catalog import Instruction, shipped_instructions
from pipeline.lowering.instructions.products import Factor, Product

IsVector = Callable[[Load], bool]  # whether the lanes load different elements, or share a broadcast


@dataclass(frozen=True)
class Selection:
    """A chosen dot-product instruction, with the product's factors in its operand order and types."""

    instruction: Instruction
    factors: tuple[Factor, Factor]

    def rank(self, is_vector: IsVector) -> tuple[int, int, int, int]:
        """Return a sort key by which the cheapest selection comes first.

        A zero point costs an extra sum of the other factor. A sum of a broadcast factor takes a register for
        each row of a tile, so a zero point is cheaper on the broadcast factor.
        """
        shifted = [factor for factor in self.factors if factor.has_zero_point]
        converted = [factor for factor in self.factors if factor.narrow.dtype != factor.load.dtype]
        on_vectors = [factor for factor in shifted if is_vector(factor.load)]
        return self.instruction.cost, len(shifted), len(on_vectors), len(converted)

    @property
    def longest_chain(self) -> int:
        """How many calls may add to the halves of a lane before those could overflow (see `Instruction`)."""
        sizes = (x.mask or max(map(abs, integer_range(x.narrow.dtype))) for x in self.factors)
        half = (1 << 4 * itemsize(self.instruction.meaning.dtype) - 1) - 1
        return half // (math.prod(sizes) * self.instruction.group // 2)


def fit(product: Product, instruction: Instruction, is_vector: IsVector) -> Selection | None:
    """Assign a product's factors to an instruction's operands, or return None if the types do not fit.

    `is_vector` says whether a load differs between lanes, rather than being broadcast.
    """
    if not _same_but_for_sign(product.dtype, instruction.meaning.dtype):
        return None
    first_type, second_type = instruction.operands.values()

    def suits(factor: Factor, operand: str) -> bool:
        largest = instruction.largest.get(operand)
        is_small = largest is None or (factor.mask is not None and factor.mask <= largest)
        return is_small and _same_but_for_sign(factor.load.dtype, instruction.operands[operand])

    options = [
        Selection(instruction, (_convert(first, first_type), _convert(second, second_type)))
        for first, second in (product.factors, product.factors[::-1])
        if all(map(suits, (first, second), instruction.operands))
    ]
    return min(options, key=lambda option: option.rank(is_vector), default=None)


def select(
    product: Product, cpu: Cpu, lanes: int, is_vector: IsVector, group: int | None = None
) -> Selection | None:
    """Return the CPU's cheapest dot-product instruction of `lanes` lanes for the product, or None.

    `group`, if given, is the number of products that each lane must sum. `is_vector` says whether a load
    differs between lanes.
    """
    options = [
        fit(product, instruction, is_vector)
        for instruction in shipped_instructions().values()
        if instruction.form(cpu, lanes) and group in (None, instruction.group)
    ]
    return min(filter(None, options), key=lambda option: option.rank(is_vector), default=None)


def _same_but_for_sign(first: str, second: str) -> bool:
    if is_float(first) or is_float(second):
        return first == second
    return itemsize(first) == itemsize(second)


def _convert(factor: Factor, dtype: str) -> Factor:
    if factor.load.dtype == dtype:
        return factor
    if factor.mask is not None and factor.mask <= integer_range(dtype)[1]:
        return replace(factor, narrow=Cast(factor.narrow, dtype))
    shift = integer_range(dtype)[0] - integer_range(factor.load.dtype)[0]
    narrow = Binary("add", Cast(factor.narrow, dtype), Const(shift, dtype), dtype)
    converted = replace(factor, narrow=narrow, mask=None)
    return converted.with_zero_point_moved("add", Const(shift, factor.zero_point.dtype))
