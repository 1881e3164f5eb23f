"""Analyses ragged reductions, whose length differs from row to row as in a sparse matrix."""

from dataclasses import dataclass

from pipeline.base.expr import Var, variables
from pipeline.language.ragged import data_bounds
from pipeline.language.typical import typical_counts
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.view import dim_ranges


@dataclass(frozen=True)
class Rows:
    """For a variable-length reduction: the loops that its length depends on, and its typical length."""

    dims: frozenset[str]  # the dims that a bound depends on
    lengths: dict[str, float]  # the typical trip count of each bounded dim


def find_rows(draft: Draft, name: str) -> Rows | None:
    """Describe the stage's variable-length reduction, such as a sum over a sparse matrix's row.

    Return None if no reduction bound of the stage depends on another of its loops.
    """

    def analyse() -> Rows | None:
        stage, sizes = draft.plans[name].stage, draft.operator.sizes
        tensors = draft.operator.tensors | {other: plan.stage for other, plan in draft.plans.items()}
        reduced = {Var(axis.name) for axis in stage.reduce_axes}
        bounds = [bound for bound in data_bounds(stage, tensors, sizes) if bound.position in reduced]
        if not bounds:
            return None
        view = draft.view(name)
        in_dims = Simplifier(view.axes, dim_ranges(view.dims))
        used = {var for bound in bounds for var in variables(in_dims(bound.guarded_end(0)))}
        dims = frozenset(dim.name for dim in view.dims if dim.name in used and dim.extent > 1)
        lengths = {}
        for axis, count in typical_counts(stage, tensors, sizes).items():
            if Var(axis) in reduced and view.axes[axis].terms:
                outermost, weight = max(view.axes[axis].terms, key=lambda term: term[1])
                lengths[str(outermost)] = max(float(count) / weight, 1)
        return Rows(dims, lengths) if dims or any(bound.pointers for bound in bounds) else None

    return draft.remember_about([name], "rows", analyse) if draft.plans[name].stage.combiner else None
