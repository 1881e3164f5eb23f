"""The statements of `compute`: constants, and stages with their reductions."""

import ast
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count

from pipeline.base import limits
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, HALVES, INDEX, computed_in, integer_range, is_float, itemsize
from pipeline.base.errors import suggestion
from pipeline.base.expr import (
    Cast,
    Checked,
    Const,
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
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.expressions import REDUCTIONS, Reader
from pipeline.language.folding import Number
from pipeline.language.operator import Axis, Input, Stage
from pipeline.language.precision import fits_float32, stages_needing_float64
from pipeline.language.source import TOO_DEEP, Refusal, Source

_FORMS = "A statement is 'name = expr' for a constant, or 'T[i:EXTENT, ...] = expr' for a stage."


def read_constants(
    source: Source, statements: list[ast.stmt], shape: Mapping[str, Number]
) -> dict[str, Number]:
    """The shape's values, then each `name = expr`. Assertions on them are checked."""
    constants = dict(shape)
    reader = Reader(source, constants)
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name) as target], value):
                if name in constants or name == "inf":
                    raise source.error(target, f"'{name}' is already defined. Choose another name.")
                if len(constants) >= limits.CONSTANTS:
                    raise source.error(target, f"This is past the limit of {limits.CONSTANTS:,} constants.")
                constants[name] = reader.number(value)
            case ast.Assign([ast.Subscript(ast.Name())]):
                pass
            case ast.Assert(test, None):
                if not reader.number(test):
                    raise source.error(test, "The shape does not meet this condition.")
            case ast.AugAssign():
                raise source.error(
                    statement, "A stage is defined once. Accumulate with sum(... for k in range(K))."
                )
            case _:
                raise source.error(statement, _FORMS)
    return constants


def check_size(name: str, shape: tuple[int, ...], dtype: str) -> None:
    if len(shape) > limits.AXES:
        raise Refusal(f"'{name}' is past the limit of {limits.AXES} axes.")
    if math.prod(shape) * itemsize(dtype) > limits.TENSOR_BYTES:
        limit = f"{limits.TENSOR_BYTES >> 30} GiB"
        raise Refusal(f"'{name}' of shape {list(shape)} is past the limit on a tensor's memory, {limit}.")


def _identity(combiner: str, dtype: str) -> Const:
    low, high = (-math.inf, math.inf) if is_float(dtype) else integer_range(dtype)
    value = {"sum": 0, "prod": 1, "max": low, "min": high}[combiner]
    return Const(float(value) if is_float(dtype) else value, dtype)


def _guarded(stage: Stage, guards: list[Expr]) -> Stage:
    if not guards:
        return stage
    assert stage.combiner
    dtype = stage.body.dtype
    return replace(
        stage, body=Select(conjunction(guards), stage.body, _identity(stage.combiner, dtype), dtype)
    )


def _indices(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def read_stages(
    source: Source,
    statements: list[ast.stmt],
    constants: Mapping[str, Number],
    inputs: Sequence[Input],
    dtype: str,
    outputs: Collection[str],
) -> "StageReader":
    """Read every stage. If a reader needs a weak stage in `float64`, read them again with that type."""
    widened: set[str] = set()
    while True:
        reader = StageReader(source, constants, inputs, dtype, widened)
        for statement in statements:
            match statement:
                case ast.Assign([ast.Subscript() as target], value):
                    reader.define(target, value)
        needed = stages_needing_float64(reader.stages, reader.types, outputs)
        if needed <= widened:
            return reader
        widened = widened | needed


class StageReader(Reader):
    """Reads stages in order. Half-precision ones come out as `float32`; `types` remembers them."""

    def __init__(
        self,
        source: Source,
        constants: Mapping[str, Number],
        inputs: Sequence[Input],
        dtype: str,
        widened: Collection[str] = (),
    ) -> None:
        super().__init__(source, constants)
        self.default = dtype
        self._widened = widened  # the weak stages that are stored as float64
        self.tensors: dict[str, Input | Stage] = {tensor.name: tensor for tensor in inputs}
        self.types = {tensor.name: (tensor.dtype, False) for tensor in inputs}  # as a reader of it sees it
        self.stages: list[Stage] = []
        self._owner = ""
        self._axes: list[Axis] = []  # that enclose the current node, outermost first
        self._scope: dict[str, Value] = {}
        self._written: dict[int, tuple[ast.expr, Expr]] = {}  # where each tree was written, by its id

    def define(self, target: ast.Subscript, node: ast.expr) -> None:
        assert isinstance(target.value, ast.Name)
        self._owner = name = target.value.id
        if name in self.tensors:
            raise self.source.error(target.value, f"'{name}' is already defined. Choose another name.")
        self._axes, self._scope = [], {}
        for index in _indices(target):
            match index:
                case ast.Slice(ast.Name() as axis, ast.expr() as extent, None):
                    self._open_axis(axis, range(self.extent(extent)), self._axes)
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
        return {axis.name: (0, axis.extent - 1) for axis in self._axes}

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
        """Give a nested reduction a stage of its own, over the enclosing axes that it uses."""
        stage, seen_as = self._reduce("", combiner, generator, [])
        guards = [part for guard in self.guards for part in conjuncts(guard)]
        # A guard on other axes would multiply the work, so it is kept only if the terms need it.
        used = variables(stage.body)
        lean = self._over_used_axes(_guarded(stage, [guard for guard in guards if variables(guard) <= used]))
        if guards and (can_fail(lean.body) or find_fault(lean, self.tensors)):
            lean = self._over_used_axes(_guarded(stage, guards))
        name = self._nested_name(combiner)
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
            Checked(index, extent)
            if loads(index) or any(is_float(part.dtype) for part in walk(index))
            else index
            for index, extent in zip(indices, tensor.shape, strict=True)
        )
        load = Load(name, checked, tensor.dtype)
        if node:
            self._written[id(load)] = node, load
        dtype, weak = self.types[name]
        if dtype == BOOL:
            return Typed(as_condition(Typed(load, tensor.dtype)), BOOL, weak)
        return Typed(Cast(load, "float32") if tensor.dtype in HALVES else load, dtype, weak)

    def _open_axis(self, node: ast.Name, values: range, siblings: Sequence[Axis]) -> None:
        """Bring an axis into scope. Like Python, it may hide an outer one, unless both are one stage's."""
        name = node.id
        if name in self.constants or name == "inf" or any(axis.name == name for axis in siblings):
            raise self.source.error(node, f"The name '{name}' is taken. Give this axis another.")
        if len(self._axes) >= limits.AXES:
            raise self.source.error(node, f"This is past the limit of {limits.AXES} axes in a stage.")
        while any(axis.name == name for axis in self._axes):
            name += "_"
        self._axes.append(Axis(name, -((values.start - values.stop) // values.step)))
        scaled = arithmetic.binary("mul", Typed(Var(name), INDEX, weak=True), values.step)
        self._scope[node.id] = arithmetic.binary("add", scaled, values.start)

    def _range(self, node: ast.expr) -> range:
        match node:
            case ast.Call(ast.Name("range"), arguments, []) if 1 <= len(arguments) <= 3:
                mend = "Extents are constants: for a triangular sum write 'for k in range(K) if k <= i'."
                bounds = [self.integer(argument, mend) for argument in arguments]
                if bounds[2:] != [0] and (values := range(*bounds)):
                    return values
                raise self.source.error(
                    node, f"range({', '.join(map(str, bounds))}) is empty. Check the shape."
                )
        raise self.source.error(node, "A reduction runs over range(stop) or range(start, stop[, step]).")

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        axes, scope = self._axes, self._scope
        self._axes, self._scope = list(axes), dict(scope)
        yield
        self._axes, self._scope = axes, scope

    def _reduce(
        self, name: str, combiner: str, generator: ast.GeneratorExp, axes: Sequence[Axis]
    ) -> tuple[Stage, tuple[str, bool]]:
        first = len(self._axes)
        filters: list[Expr] = []
        with self._inner_scope(), ExitStack() as assumptions:
            for clause in generator.generators:
                if not isinstance(clause.target, ast.Name) or clause.is_async:
                    raise self.source.error(clause.target, "Write one 'for k in range(K)' for each axis.")
                self._open_axis(clause.target, self._range(clause.iter), [*axes, *self._axes[first:]])
                for node in clause.ifs:
                    test = self.test(node)
                    if test is not True:
                        filters.append(as_condition(test))
                        self.limited(arithmetic.condition(conjunction(filters)))
                        assumptions.enter_context(self.assuming(arithmetic.condition(filters[-1])))
            term = self.value(generator.elt)
            reduce_axes = tuple(self._axes[first:])
        if type_of(term)[0] == BOOL and combiner == "sum":  # a count
            term = Typed(as_expr(term, INDEX), INDEX, weak=True)
        elif type_of(term)[0] == BOOL and filters:  # "any" or "all", whose identity is a truth value
            term = arithmetic.select(arithmetic.condition(conjunction(filters)), term, combiner != "max")
            filters = []
        body, seen_as = self._stored(name or self._nested_name(combiner), term, fill=False)
        return _guarded(Stage(name, tuple(axes), body, body.dtype, reduce_axes, combiner), filters), seen_as

    def _stored(self, name: str, value: Value, fill: bool) -> tuple[Expr, tuple[str, bool]]:
        """The tree that a stage stores for a value, and the type that its readers see."""
        dtype, weak = type_of(value)
        if dtype == BOOL:
            return as_expr(value, "uint8"), (BOOL, weak)
        if fill and isinstance(value, int):
            takes_default = self.default != BOOL and arithmetic.cast_number(value, self.default) == value
        else:
            takes_default = weak and is_float(dtype) and is_float(self.default)
        if name in self._widened and not (fill and fits_float32(as_expr(value, "float64"))):
            dtype = "float64"
        elif takes_default:
            dtype = self.default
        return as_expr(value, computed_in(dtype)), (dtype, weak)

    def _add(self, stage: Stage, seen_as: tuple[str, bool]) -> None:
        check_size(stage.name, stage.shape, stage.dtype)
        self.limited(Typed(stage.body, stage.dtype))
        if stage.iterations > limits.ITERATIONS:
            raise Refusal(
                f"'{stage.name}' is past the limit of {limits.ITERATIONS:.1e} iterations in a stage."
            )
        if len(self.stages) >= limits.STAGES:
            raise Refusal(f"This is past the limit of {limits.STAGES} stages.")
        if fault := find_fault(stage, self.tensors):
            if id(fault.node) not in self._written:
                raise Refusal(f"An expression here {fault.problem}")
            node = self._written[id(fault.node)][0]
            raise self.source.error(node, f"{self.source.quote(node)} {fault.problem}")
        self.stages.append(stage)
        self.tensors[stage.name] = stage
        self.types[stage.name] = seen_as
