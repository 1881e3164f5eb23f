"""Parses an operator's `compute` block into stages. A nested reduction becomes a stage of its own."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, count

from pipeline.base import affine, limits
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, HALVES, INDEX, computed_in, is_float
from pipeline.base.errors import suggestion
from pipeline.base.expr import (
    Cast,
    Checked,
    Expr,
    Load,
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
from pipeline.language.bounds import can_fail, find_fault, is_inside
from pipeline.language.data_loops import DataRange, widened
from pipeline.language.expressions import REDUCTIONS
from pipeline.language.extents import ExtentReader, check_size
from pipeline.language.operator import Axis, Input, Size, Stage, dimensions, identity
from pipeline.language.positions import POSITIONS, first_position, found_position
from pipeline.language.precision import fits_float32, stages_needing_float64
from pipeline.language.ranges import Loop, reduction_loop
from pipeline.language.source import TOO_DEEP, Refusal, Source


def _guarded(stage: Stage, guards: list[Expr]) -> Stage:
    if not guards:
        return stage
    assert stage.combiner
    dtype = stage.body.dtype
    return replace(
        stage, body=Select(conjunction(guards), stage.body, identity(stage.combiner, dtype), dtype)
    )


def _indices(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def read_stages(
    source: Source,
    statements: list[ast.stmt],
    constants: Mapping[str, Value],
    sizes: Sequence[Size],
    inputs: Sequence[Input],
    dtype: str,
    outputs: Collection[str],
) -> "StageReader":
    """Parse an operator's `compute` statements into stages, and return the reader that holds them.

    If a weakly typed stage turns out to need `float64`, the statements are parsed again with that type.
    """
    widened: set[str] = set()
    while True:
        reader = StageReader(source, constants, sizes, inputs, dtype, widened)
        for statement in statements:
            match statement:
                case ast.Assign([ast.Subscript() as target], value):
                    reader.define(target, value)
        needed = stages_needing_float64(reader.stages, reader.types, outputs)
        if needed <= widened:
            return reader
        widened = widened | needed


class StageReader(ExtentReader):
    """Parses the tensor definitions in an operator's `compute` block into typed, bounds-checked stages.

    A half-precision stage is stored as `float32`, and `types` records the type that the user sees.
    """

    def __init__(
        self,
        source: Source,
        constants: Mapping[str, Value],
        sizes: Sequence[Size],
        inputs: Sequence[Input],
        dtype: str,
        widened: Collection[str] = (),
    ) -> None:
        super().__init__(source, constants, sizes)
        self.default = dtype
        self._widened = widened  # the weak stages that are stored as float64
        self.tensors: dict[str, Input | Stage] = {tensor.name: tensor for tensor in inputs}
        # The type that the readers of each tensor see, and whether that type is weak.
        self.types = {tensor.name: (tensor.dtype, False) for tensor in inputs}
        self.stages: list[Stage] = []
        self._owner = ""  # the name that the current statement defines
        self._axes: list[Axis] = []  # the axes that enclose the current node, outermost first
        self._scope: dict[str, Value] = {}
        self._written: dict[int, tuple[ast.expr, Expr]] = {}  # where each tree was written, by its id
        self._data_ranges: dict[int, DataRange] = {}  # each range with an end from data, by its node's id
        self._observing: list[DataRange] = []  # the enclosing ones whose bodies are read for the first time
        self._data_axes: set[str] = set()  # the enclosing axes of such ranges

    def define(self, target: ast.Subscript, node: ast.expr) -> None:
        assert isinstance(target.value, ast.Name)
        self._owner = name = target.value.id
        if name in self.tensors:
            raise self.source.error(target.value, f"'{name}' is already defined. Choose another name.")
        self._axes, self._scope = [], {}
        for index in _indices(target):
            match index:
                case ast.Slice(ast.Name() as axis, ast.expr() as extent, None):
                    dimension = Axis(self._axis_name(axis, self._axes), *self.extent(extent))
                    self._open(axis, Loop(dimension, Typed(Var(dimension.name), INDEX, weak=True)))
                case _:
                    raise self.source.error(index, f"Give each axis a name and an extent: {name}[i:M, j:N].")
        try:
            match node:
                case ast.Call(ast.Name(combiner), [ast.GeneratorExp() as terms], []) if (
                    combiner in REDUCTIONS
                ):
                    self._add(*self._reduce(name, combiner, terms, self._axes))
                case _:
                    body, seen_as = self._stored(name, self.value(node), fill=True)
                    self._add(Stage(name, tuple(self._axes), body, body.dtype), seen_as)
        except Refusal as refusal:
            raise self.source.error(target, str(refusal)) from None
        except RecursionError:  # indices within indices take more of Python's stack for each level
            raise self.source.error(target, TOO_DEEP) from None

    def value(self, node: ast.expr) -> Value:
        value = super().value(node)
        if isinstance(value, Typed):
            self._written.setdefault(id(value.expr), (node, value.expr))
        return value

    def name(self, name: str) -> Value:
        if name in self._scope:
            return self._scope[name]
        if name in self.tensors and name not in self.constants:
            return self._load(name, [])
        return super().name(name)

    def known_names(self) -> list[str]:
        return [*self._scope, *self.constants]

    def axis_ranges(self) -> Ranges:
        return self.size_ranges | {axis.name: (0, axis.extent - 1) for axis in self._axes}

    def cast(self, value: Value, dtype: str) -> Value:
        return arithmetic.cast(value, dtype)

    def access(self, node: ast.Subscript) -> Value:
        if not isinstance(node.value, ast.Name):
            raise Refusal("Only a tensor's name takes indices, all in one pair of brackets: A[i, j].")
        name = node.value.id
        if name == self._owner:
            raise Refusal(f"'{name}' reads itself. A stage reads only inputs and earlier stages.")
        if name not in self.tensors:
            hint = suggestion(name, (known for known in self.tensors if "." not in known))
            raise self.source.error(node.value, f"'{name}' is no input and no earlier stage.{hint}")
        return self._load(name, [self._index(index) for index in _indices(node)], node)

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

    def _index(self, node: ast.expr) -> Expr:
        value = self.value(node)
        if is_float(type_of(value)[0]):
            raise self.source.error(node, "An index must be an integer. Divide with '//', or cast: int32(x).")
        return as_expr(value, INDEX)

    def _load(self, name: str, indices: list[Expr], node: ast.expr | None = None) -> Typed:
        tensor = self.tensors[name]
        if len(indices) != len(tensor.shape):
            raise Refusal(
                f"'{name}' has {len(tensor.shape)} dimensions, but {len(indices)} indices are given."
            )
        checked = tuple(
            Checked(index, bound) if self._needs_check(index, extent, "." not in name) else index
            for index, bound, extent in zip(indices, tensor.shape, dimensions(tensor), strict=True)
        )
        load = Load(name, checked, tensor.dtype)
        if node:
            self._written[id(load)] = node, load
        dtype, weak = self.types[name]
        if dtype == BOOL:
            return Typed(as_condition(Typed(load, tensor.dtype)), BOOL, weak)
        return Typed(Cast(load, "float32") if tensor.dtype in HALVES else load, dtype, weak)

    def _needs_check(self, index: Expr, extent: Expr, is_written: bool) -> bool:
        """Return whether an index needs a run-time bounds check because it depends on tensor data.

        That includes the variable of a loop whose length comes from data. `is_written` says that the user
        wrote the access, which may then also limit that loop's length.
        """
        if self._observing and is_written:
            counts = {axis.name: axis.count for axis in self._axes if axis.name not in self._data_axes}
            for data_range in self._observing:
                if data_range.name in variables(index) & self._data_axes:
                    data_range.observe(index, extent, self.guards, counts, self.axis_ranges())
        if loads(index) or any(is_float(part.dtype) for part in walk(index)):
            return True
        in_data_loop = not self._observing and bool(variables(index) & self._data_axes)
        return in_data_loop and not is_inside(index, extent, self._axes, self.guards, self.sizes)

    def _axis_name(self, node: ast.Name, siblings: Sequence[Axis]) -> str:
        """Validate the name of a new axis, and return a name for it that is unique in the current scope.

        As in Python, an axis may shadow an outer axis, but not one of its `siblings` in the same stage.
        """
        name = node.id
        if name in self.constants or name == "inf" or any(axis.name == name for axis in siblings):
            raise self.source.error(node, f"The name '{name}' is taken. Give this axis another.")
        if len(self._axes) >= limits.AXES:
            raise self.source.error(node, f"This is past the limit of {limits.AXES} axes in a stage.")
        while name in self.axis_ranges():
            name += "_"
        return name

    def _open(self, node: ast.Name, loop: Loop) -> None:
        self._axes.append(loop.axis)
        self._scope[node.id] = loop.value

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

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        axes, scope, data_axes = self._axes, self._scope, self._data_axes
        self._axes, self._scope = list(axes), dict(scope)
        yield
        self._axes, self._scope, self._data_axes = axes, scope, data_axes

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

    def _stored(self, name: str, value: Value, fill: bool) -> tuple[Expr, tuple[str, bool]]:
        """Choose the storage type of the stage `name`, and return `value` converted to that type.

        Also return the type that the stage's readers see, and whether it is weak. `fill` says that `value` is
        the whole stage, and not a reduction's term.
        """
        dtype, weak = type_of(value)
        if dtype == BOOL:
            return as_expr(value, "uint8"), (BOOL, weak)
        if fill and dtype == INDEX and weak and self.depends_on_sizes_alone(value):
            takes_default = self.default != BOOL and self._fits_default(value)
        else:
            takes_default = weak and is_float(dtype) and is_float(self.default)
        if name in self._widened and not (fill and fits_float32(as_expr(value, "float64"))):
            dtype = "float64"
        elif takes_default:
            dtype = self.default
        return as_expr(value, computed_in(dtype)), (dtype, weak)

    def _fits_default(self, integer: Value) -> bool:
        """Return whether the operator's default dtype exactly represents the extreme values of `integer`."""
        if not isinstance(integer, Typed):
            return arithmetic.cast_number(integer, self.default) == integer
        low, high = affine.bounds(integer.expr, self.size_ranges)
        return all(map(self._fits_default, (low, low + 1, high - 1, high)))

    def _add(self, stage: Stage, seen_as: tuple[str, bool]) -> None:
        check_size(stage.name, stage.shape, stage.dtype)
        self.limited(Typed(stage.body, stage.dtype))
        if stage.iterations > limits.ITERATIONS:
            raise Refusal(
                f"'{stage.name}' is past the limit of {limits.ITERATIONS:.1e} iterations in a stage."
            )
        if len(self.stages) >= limits.STAGES:
            raise Refusal(f"This is past the limit of {limits.STAGES} stages.")
        if not self._observing and (fault := find_fault(stage, self.tensors, self.sizes)):
            if id(fault.node) not in self._written:
                raise Refusal(f"An expression here {fault.problem}")
            node = self._written[id(fault.node)][0]
            raise self.source.error(node, f"{self.source.quote(node)} {fault.problem}")
        self.stages.append(stage)
        self.tensors[stage.name] = stage
        self.types[stage.name] = seen_as
