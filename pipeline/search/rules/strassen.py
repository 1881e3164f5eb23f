"""The CPU rule that offers one level of Strassen's algorithm for large matrix products."""

from pipeline.base.dtypes import itemsize
from pipeline.schedule.rewrites.strassen import find_product
from pipeline.schedule.steps import Strassen
from pipeline.search.rules.draft import Draft


def use_strassen(draft: Draft, least_extent: int) -> None:
    """Under fast math, offer the rewrite for each product whose three extents are at least `least_extent`.

    It saves an eighth of the multiplications, and adds a few passes over each matrix. Those cost too much in
    a smaller product. Narrow operands are left alone: their sums would be stored in `float32`, and could
    use no dot-product instruction.
    """
    is_wide = all(itemsize(tensor.dtype) >= itemsize("float32") for tensor in draft.operator.inputs)
    for name in draft.unscheduled() if draft.target.math == "fast" and is_wide else ():
        found = find_product(draft.plans[name].stage)
        large = found and min(x.extent for x in (found.row, found.column, found.summed)) >= least_extent
        if large and draft.choose(f"{name}.strassen", [False, True], True):
            draft.add(Strassen(name))
            # Distant quadrants share each product, so fusing by rows would compute it several times.
            draft.whole.update(f"{name}.{part}" for part in ("left", "right", "products"))
