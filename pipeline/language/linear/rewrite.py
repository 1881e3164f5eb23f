"""Rewrite a reduction as stages that take linear time, and give exactly the result of its formula.

A mask needs care. In `sum(X[e] * (Ids[e] == v) ...)`, an infinite `X[e]` makes every other output NaN,
because `inf * 0` is NaN. So the rewrite counts such terms, both in total and among those that each output
selects. An output is NaN if it masks out at least one of them:

    Y.selected[v] = sum(X[e] if Ids[e] == v)         Y.spoiling[()] = sum(isnan(X[e] * 0))
    Y.exempt[v] = sum(isnan(X[e] * 0) if Ids[e] == v)
    Y[v] = NaN if Y.exempt[v] < Y.spoiling else Y.selected[v]
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from pipeline.base.expr import Binary, Const, Expr, Select, loads, variables
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import load_of
from pipeline.language.linear.forms import compare, filtered, mentioned, names
from pipeline.language.linear.intervals import with_bin_key
from pipeline.language.linear.scans import as_running
from pipeline.language.linear.scatters import as_scatter
from pipeline.language.linear.sweeps import KeyedScan, Scan, Sweep
from pipeline.language.linear.terms import Terms, split_terms
from pipeline.language.operator import Input, Operator, Stage


@lru_cache(maxsize=64)
def linear_stages(op: Operator, exact: bool = True) -> Mapping[str, tuple[Stage, ...]]:
    """Map each reduction that is really a scatter or a scan to the stages that compute it in linear time.

    The last of those stages keeps the reduction's name. Without `exact`, a masked term is simply skipped,
    even if it is infinite or NaN. That form shows how much work the formula needs.
    """
    rewriter = _Rewriter(op, exact)
    return {stage.name: found for stage in op.stages if (found := rewriter.stages(stage))}


def linearized(op: Operator, least_iterations: int = 0, exact: bool = True) -> Operator:
    """Rewrite the operator's scatters and scans to take linear time, and drop the unused stages.

    Stages with fewer than `least_iterations` iterations stay as written. `exact` is as in `linear_stages`.
    """
    large = {stage.name for stage in op.stages if stage.combiner and stage.iterations >= least_iterations}
    if not large or large.isdisjoint(found := linear_stages(op, exact)):
        return op
    stages: list[Stage] = []
    needed = set(op.outputs)
    for written in reversed(op.stages):
        for stage in reversed(found.get(written.name, (written,)) if written.name in large else (written,)):
            if stage.name in needed:
                stages.append(stage)
                needed |= stage.reads
    return replace(op, stages=tuple(reversed(stages)))


class _Rewriter:
    def __init__(self, op: Operator, exact: bool) -> None:
        self.op, self.exact = op, exact
        self.written = {stage.name: stage for stage in op.stages}
        self.tensors: dict[str, Input | Stage] = dict(op.tensors)

    def stages(self, stage: Stage) -> tuple[Stage, ...] | None:
        axes = stage.axes + stage.reduce_axes
        limits = [axis.limit for axis in axes if axis.limit]
        irregular = any(isinstance(x, Const) or loads(x) or variables(x) & names(axes) for x in limits)
        if not stage.combiner or irregular or math.prod(stage.shape) == 1:
            return None
        terms = split_terms(stage, self.written)
        if not terms.masks:
            return self.selected(stage, terms.filters, terms.value)
        if self.exact and (found := self.masked(stage, terms)):
            return found
        if not self.exact and (found := self.selected(stage, terms.filters + terms.masks, terms.value)):
            return found
        return self.selected(stage, terms.filters, terms.unsplit)

    def selected(self, stage: Stage, conditions: Sequence[Expr], term: Expr) -> tuple[Stage, ...] | None:
        """Return scatter or scan stages that compute a reduction of `term` under `conditions`, or None."""
        if not conditions:
            return None
        if scatter := as_scatter(stage, conditions, term, self.is_safe):
            return (scatter,)
        if (keyed := with_bin_key(stage, conditions)) and (scatter := as_scatter(*keyed, term, self.is_safe)):
            return (scatter,)
        parts = as_running(stage, conditions, term, self.op) or []
        self.tensors |= {part.name: part for part in parts[:-1]}
        if not parts or not all(map(self.is_safe, parts)):
            return None
        return tuple(stage for part in parts for stage in self.again(part))

    def again(self, stage: Stage) -> tuple[Stage, ...]:
        return (stage,) if isinstance(stage, Sweep) else self.stages(stage) or (stage,)

    def is_safe(self, stage: Stage) -> bool:
        """Return whether a rewritten stage, which may have lost a guard, has only in-bounds loads."""
        if isinstance(stage, KeyedScan):
            keys = (filtered([stage.guard], stage.key, "sum"), stage.lookup)
            if not all(self.is_safe(replace(stage.loops, body=key)) for key in keys):
                return False
        return not find_fault(stage.loops if isinstance(stage, Scan) else stage, self.tensors, self.op.sizes)

    def masked(self, stage: Stage, terms: Terms) -> tuple[Stage, ...] | None:
        dtype, conditions = stage.body.dtype, terms.filters + terms.masks
        if can_fail(terms.value):
            return None
        spoils = [compare("ne", terms.masked, terms.masked)] if stage.combiner == "sum" else []
        one = Const(1, "int32" if stage.iterations // math.prod(stage.shape) < 1 << 31 else "int64")

        def part(suffix: str, conditions: Sequence[Expr], term: Expr, combiner: str | None) -> Stage:
            body = filtered(conditions, term, combiner)
            return Stage(f"{stage.name}.{suffix}", stage.axes, body, term.dtype, stage.reduce_axes, combiner)

        selected = part("selected", conditions, terms.value, stage.combiner)
        spoiling = part("spoiling", [*terms.filters, *spoils], one, "sum")
        used = mentioned([spoiling.body])
        spoiling = replace(spoiling, axes=tuple(axis for axis in stage.axes if axis.name in used))
        # Most data has no such term, and one test of this scalar then skips a whole row of `exempt`.
        most = Stage(f"{stage.name}.most_spoiling", (), load_of(spoiling), one.dtype, spoiling.axes, "max")
        totals = (most,) if spoiling.axes else ()
        self.tensors |= {each.name: each for each in (spoiling, most)}
        needed = compare("lt", Const(0, one.dtype), load_of(most if totals else spoiling))
        exempt = part("exempt", [needed, *terms.filters, *spoils, *terms.masks], one, "sum")
        found = [self.selected(selected, conditions, terms.value), self.stages(exempt), self.again(spoiling)]
        if not found[0] or not found[1] or not found[2] or found[2][0].iterations >= stage.iterations:
            return None
        spoiled: Expr = Const(math.nan, dtype)
        if stage.combiner in ("max", "min"):
            spoiled = Binary(stage.combiner, load_of(selected), terms.masked, dtype)
        value = Select(compare("lt", load_of(exempt), load_of(spoiling)), spoiled, load_of(selected), dtype)
        result = replace(stage, body=value, reduce_axes=(), combiner=None)
        return *found[0], *found[2], *totals, *found[1], result
