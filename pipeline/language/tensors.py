"""Parses accesses to tensors, and keeps the stages and the axes that are in scope while parsing."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pipeline.base import affine, limits
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, HALVES, INDEX, computed_in, is_float
from pipeline.base.errors import suggestion
from pipeline.base.expr import (
    Cast,
    Checked,
    Expr,
    Load,
    loads,
    variables,
    walk,
)
from pipeline.language import arithmetic
from pipeline.language.arithmetic import Typed, Value, as_condition, as_expr, type_of
from pipeline.language.bounds import find_fault, is_inside
from pipeline.language.data_loops import DataRange
from pipeline.language.extents import ExtentReader, check_size
from pipeline.language.operator import Axis, Input, Size, Stage, dimensions
from pipeline.language.precision import fits_float32
from pipeline.language.ranges import Loop
from pipeline.language.source import Refusal, Source


def subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


class TensorReader(ExtentReader):
    """An expression reader that also knows the operator's tensors, and the axes around the current node.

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
        return self._load(name, [self._index(index) for index in subscripts(node)], node)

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

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        axes, scope, data_axes = self._axes, self._scope, self._data_axes
        self._axes, self._scope = list(axes), dict(scope)
        yield
        self._axes, self._scope, self._data_axes = axes, scope, data_axes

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
