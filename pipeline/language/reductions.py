"""Parses reductions. One that is nested in a larger expression becomes a stage of its own."""

import ast
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, count

from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import (
    Expr,
    Select,
    Var,
    conjunction,
    conjuncts,
    loads,
    variables,
    walk,
)
from pipeline.language import arithmetic
from pipeline.language.arithmetic import Typed, Value, as_condition, as_expr, type_of
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.data_loops import DataRange, widened
from pipeline.language.operator import Axis, Stage, identity
from pipeline.language.positions import POSITIONS, first_position, found_position
from pipeline.language.ranges import Loop, reduction_loop
from pipeline.language.source import Refusal
from pipeline.language.tensors import TensorReader


def _guarded(stage: Stage, guards: list[Expr]) -> Stage:
    if not guards:
        return stage
    assert stage.combiner
    dtype = stage.body.dtype
    return replace(
        stage, body=Select(conjunction(guards), stage.body, identity(stage.combiner, dtype), dtype)
    )


class ReductionReader(TensorReader):
    """An expression reader that also parses `sum`, `max`, `argmax` and the like, over their generators."""

    def reduction(self, combiner: str, generator: ast.GeneratorExp) -> Value:
        if combiner in POSITIONS:
            return self._position(combiner, generator)
        return self._nest(combiner, *self._reduce("", combiner, generator, []))

    def _position(self, function: str, generator: ast.GeneratorExp) -> Value:
        """Parse `argmax` or `argmin` into two reductions: the extreme value, and its first position."""
        loops, filters, value = self._terms(generator, [])
        combiner, axes = POSITIONS[function], tuple(loop.axis for loop in loops)
        term, seen_as = self._stored(self._nested_name(combiner), value, fill=False)
        self._nest(combiner, _guarded(Stage("", (), term, term.dtype, axes, combiner), filters), seen_as)
        ranges = dict(self.axis_ranges())
        ranges.update((axis.name, (0, axis.extent - 1)) for axis in axes)
        variable = as_expr(loops[0].value, INDEX)
        first = first_position(self.stages[-1], term, filters, variable, loops[0].descends, ranges)
        self._nest(function, first, (first.dtype, False))
        return Typed(found_position(self.stages[-1], bool(filters)), INDEX)

    def _nest(self, function: str, stage: Stage, seen_as: tuple[str, bool]) -> Value:
        """Hoist a reduction that is nested in an expression into its own stage, and return its load.

        The new stage has the enclosing axes that the reduction uses. `seen_as` is the type that its readers
        see, and whether that type is weak.
        """
        guards = [part for guard in self.guards for part in conjuncts(guard)]
        # A guard on other axes would multiply the work, so it is kept only if the terms need it.
        used = variables(stage.body) | self.size_ranges.keys()
        lean = self._over_used_axes(_guarded(stage, [guard for guard in guards if variables(guard) <= used]))
        if guards and (can_fail(lean.body) or find_fault(lean, self.tensors, self.sizes)):
            lean = self._over_used_axes(_guarded(stage, guards))
        name = self._nested_name(function)
        self._add(replace(lean, name=name), seen_as)
        return self._load(name, [Var(axis.name) for axis in lean.axes])

    def _nested_name(self, combiner: str) -> str:
        names = (f"{self._owner}.{combiner}{number if number > 1 else ''}" for number in count(1))
        return next(name for name in names if name not in self.tensors)

    def _over_used_axes(self, stage: Stage) -> Stage:
        used = variables(stage.body)
        return replace(stage, axes=tuple(axis for axis in self._axes if axis.name in used))

    def _loop(self, name: str, node: ast.expr) -> Loop:
        match node:
            case ast.Call(ast.Name("range"), arguments, []) if 1 <= len(arguments) <= 3:
                ends = [self._range_end(argument) for argument in arguments[:2]]
                start, stop = ends if len(ends) == 2 else (0, ends[0])
                step = self.integer(arguments[2], "A range's step cannot vary.") if arguments[2:] else 1
                if step == 0:
                    raise self.source.error(node, "A range's step cannot be 0.")
                if isinstance(start, int) and isinstance(stop, int) and (stop - start) * step < 0:
                    problem = f"This range's ends, {start} and {stop}, are out of order. Check the shape."
                    raise self.source.error(node, problem)
                if any(isinstance(end, Typed) and loads(end.expr) for end in ends):
                    return self._data_loop(name, node, as_expr(start, INDEX), as_expr(stop, INDEX), step)
                loop = reduction_loop(name, start, stop, step, self._axes, self.axis_ranges())
                return replace(loop, descends=step < 0)
        raise self.source.error(node, "A reduction runs over range(stop) or range(start, stop[, step]).")

    def _data_loop(self, name: str, node: ast.expr, start: Expr, stop: Expr, step: int) -> Loop:
        self._data_axes = self._data_axes | {name}
        data_range = DataRange(name, widened(start), widened(stop), step, len(self.guards) + 1)
        if not (seen := self._data_ranges.get(id(node))):
            self._data_ranges[id(node)] = data_range
            self._observing.append(data_range)
            return data_range.trial_loop()
        try:
            data_range = replace(data_range, spans=seen.spans, entries=seen.entries)
            return data_range.loop(self.tensors, self.axis_ranges())
        except Refusal as refusal:
            raise self.source.error(node, str(refusal)) from None

    def _range_end(self, node: ast.expr) -> Value:
        value = self.value(node)
        if not isinstance(value, Typed):
            return self.integer(node)
        if is_float(value.dtype) or (
            not loads(value.expr) and any(is_float(x.dtype) for x in walk(value.expr))
        ):
            raise self.source.error(node, "The ends of a range are integers. Divide with '//'.")
        return Typed(as_expr(value, INDEX), INDEX, weak=True)

    def _terms(
        self, generator: ast.GeneratorExp, axes: Sequence[Axis]
    ) -> tuple[list[Loop], list[Expr], Value]:
        """Parse a reduction's generator expression, and return its loops, its filter conditions and its term.

        If a `range` has data-dependent ends, the body is parsed twice, because its accesses determine the
        extent.
        """
        observing, count = len(self._observing), len(self.stages)
        terms = self._read_terms(generator, axes)
        if len(self._observing) == observing:
            return terms
        for stage in self.stages[count:]:
            del self.tensors[stage.name], self.types[stage.name]
        del self._observing[observing:], self.stages[count:]
        return self._read_terms(generator, axes)

    def _read_terms(
        self, generator: ast.GeneratorExp, axes: Sequence[Axis]
    ) -> tuple[list[Loop], list[Expr], Value]:
        first = len(self._axes)
        loops: list[Loop] = []
        filters: list[Expr] = []
        with self._inner_scope(), ExitStack() as assumptions:
            for clause in generator.generators:
                if not isinstance(clause.target, ast.Name) or clause.is_async:
                    raise self.source.error(clause.target, "Write one 'for k in range(K)' for each axis.")
                loop = self._loop(self._axis_name(clause.target, [*axes, *self._axes[first:]]), clause.iter)
                self._open(clause.target, loop)
                loops.append(loop)
                for test in chain(loop.conditions, map(self.test, clause.ifs)):
                    if test is not True:
                        filters.append(as_condition(test))
                        self.limited(arithmetic.condition(conjunction(filters)))
                        assumptions.enter_context(self.assuming(arithmetic.condition(filters[-1])))
            return loops, filters, self.value(generator.elt)

    def _reduce(
        self, name: str, combiner: str, generator: ast.GeneratorExp, axes: Sequence[Axis]
    ) -> tuple[Stage, tuple[str, bool]]:
        loops, filters, term = self._terms(generator, axes)
        reduce_axes = tuple(loop.axis for loop in loops)
        if type_of(term)[0] == BOOL and combiner == "sum":  # a count
            term = Typed(as_expr(term, INDEX), INDEX, weak=True)
        elif type_of(term)[0] == BOOL and filters:  # "any" or "all", whose identity is a truth value
            term = arithmetic.select(arithmetic.condition(conjunction(filters)), term, combiner != "max")
            filters = []
        body, seen_as = self._stored(name or self._nested_name(combiner), term, fill=False)
        return _guarded(Stage(name, tuple(axes), body, body.dtype, reduce_axes, combiner), filters), seen_as
