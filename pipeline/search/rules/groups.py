"""Prepare a sum of products of narrow types, such as int8, for a dot-product instruction.

An instruction sums a *group* of consecutive terms in each lane, such as four products of bytes. One reduction
dimension is split by the group size, and the outer part takes its place in the view:

    k: 1024 terms, A[i, k] in bytes    ->    k.hi: 256 groups, A[i, k.hi] in units of four bytes

The stage then looks like an ordinary product of 32-bit elements, and the tiling rule treats it as one. The
instruction files say which products qualify; nothing here knows a particular instruction.
"""

import math
from dataclasses import dataclass, replace

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Expr, Load, variables
from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu
from pipeline.language.operator import Stage
from pipeline.lowering.instructions.products import Factor, Product, match_product
from pipeline.lowering.instructions.selection import Selection, select
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.passes.identities import without_identities
from pipeline.lowering.passes.vectors import vector_width
from pipeline.schedule.steps import Inline, Split, Tensorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.view import Dim, Group, Read, View, dim_ranges, make_view

_LEAST_REUSE = 8  # an operand whose groups are not contiguous is packed only if it is read this often
_REGISTERS_FOR_DOTS = 4  # kept free for widening a dot product's operands, or correcting their signs
_PRODUCT_COST = 2  # what `View.cost` is for one multiplication and one addition


@dataclass(frozen=True)
class GroupedStage:
    """A reduction stage, prepared for a dot-product instruction that sums several terms per lane.

    In `view`, one reduction loop counts such groups of terms. `product` is the term that is summed.
    """

    view: View
    product: Product

    def tensorize_step(self, cpu: Cpu, vector: str, extent: int) -> Tensorize | None:
        """Return the `Tensorize` step for the best dot-product instruction, or None if none fits.

        `vector` names the vectorised loop, and `extent` is its extent in the register tile.
        """
        group = self.view.group
        assert group
        if any(vector in factor.shifted_by for factor in self.product.factors):
            return None
        vectors = {read.load for read in self.view.reads if vector in read.strides}
        lanes = vector_width(extent, self.product.dtype, cpu)
        selection = select(self.product, cpu, lanes, vectors.__contains__, group.size)
        return Tensorize(self.view.stage.name, group.loop, selection.instruction.name) if selection else None


def group_terms(draft: Draft, name: str) -> GroupedStage | None:
    """Split a sum's reduction loop into the groups of terms that a dot-product instruction adds at once.

    Return None unless the target has such an instruction, and both factors can be read in groups: as they lie
    in memory, or from a packed copy that is worth making.
    """
    plans, stage, cpu = draft.plans, draft.plans[name].stage, draft.target.cpu
    assert cpu
    wide = itemsize(stage.body.dtype)
    types = {tensor.name: tensor.dtype for tensor in draft.operator.tensors.values()}
    if stage.combiner != "sum" or all(itemsize(dtype) >= wide for dtype in types.values()):
        return None
    # An inlined stage that widens its operand is looked through, so that the narrow tensor is what is packed.
    widening = frozenset(
        other
        for other, plan in plans.items()
        if isinstance(plan.placement, Inline) and itemsize(plan.stage.dtype) >= wide
    )
    view = make_view(draft.operator, plans, name, widening)
    body = expand(
        plans,
        stage,
        view.axes,
        dim_ranges(view.dims),
        lambda load, _: None if load.tensor in widening else load,
    )
    term, reads = _nonzero_term(body), {read.load: read for read in view.reads}
    for dim in reversed(view.dims):
        if not dim.reduces or dim.name in view.guarded or not view.is_affine(dim):
            continue
        product = match_product(term, dim.name)
        selection = product and select(product, cpu, cpu.lanes(product.dtype), lambda load: False)
        if not product or not selection or dim.extent < 2 * selection.instruction.group:
            continue
        size = selection.instruction.group
        outer = Dim(f"{dim.name}.hi", ceil_div(dim.extent, size), True)
        grouped = {x.load: _count_in_groups(reads[x.load], x, dim, outer, size) for x in product.factors}
        if all(not read.needs_packing or _pays_to_pack(view, read) for read in grouped.values()):
            group = Group(f"{dim.name}.lo", size, _spare_registers(selection))
            view = replace(
                view,
                splits=(*view.splits, Split(name, dim.name, (size,), (outer.name, group.loop))),
                dims=tuple(outer if other == dim else other for other in view.dims),
                reads=tuple(grouped.values()),
                cost=_PRODUCT_COST,
                group=group,
            )
            return GroupedStage(view, product)
    return None


def _spare_registers(selection: Selection) -> int:
    """Return how many vector registers to reserve for the temporaries of a dot-product instruction.

    A plain multiply and add needs one. A longer sequence, or a zero-point correction, needs several.
    """
    corrected = any(factor.has_zero_point for factor in selection.factors)
    return 1 if selection.instruction.cost == _PRODUCT_COST and not corrected else _REGISTERS_FOR_DOTS


def is_widened_factor(stage: Stage, cpu: Cpu) -> bool:
    """Return whether the stage only widens a tensor that a dot-product instruction could read directly.

    An example is `int32(A[i, k]) - 128`. Such a stage should be inlined, or the instruction cannot be used.
    """
    value = _nonzero_term(stage.body)
    squares = (match_product(Binary("mul", value, value, value.dtype), axis.name) for axis in stage.axes)
    square = next(filter(None, squares), None)
    return bool(square and select(square, cpu, cpu.lanes(square.dtype), lambda load: False))


def _nonzero_term(term: Expr) -> Expr:
    """Strip the zero padding from a sum's term, as lowering does: `x if inside else 0` gives `x`."""
    return without_identities(term, "sum")[0]


def _count_in_groups(read: Read, factor: Factor, dim: Dim, outer: Dim, size: int) -> Read:
    """Rewrite an operand's strides for the split of the loop `dim` into `outer` groups of `size` terms.

    Strides are then counted in groups. If a group is not contiguous in memory, they stay in elements and the
    operand is marked as needing a packed copy.
    """
    strides = {outer.name if name == dim.name else name: stride for name, stride in read.strides.items()}
    # Padding with zeros becomes a guard, unless a zero point is subtracted from the padded value.
    in_memory = isinstance(read.value if factor.has_zero_point else _nonzero_term(read.value), Load)
    others = [stride for name, stride in read.strides.items() if name != dim.name]
    groups_overlap = any(stride and abs(stride) < size for stride in others)
    if not in_memory or read.strides[dim.name] != 1 or groups_overlap:
        return replace(read, strides=strides, needs_packing=True)
    return replace(
        read, strides={name: stride and ceil_div(stride, size) for name, stride in strides.items()}
    )


def _pays_to_pack(view: View, read: Read) -> bool:
    indices = variables(read.load)
    reuse = math.prod(dim.extent for dim in view.dims if not dim.reduces and dim.name not in indices)
    return read.cacheable and (reuse >= _LEAST_REUSE or read.constant)
