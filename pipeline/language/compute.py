"""Parses an operator's `compute` block into stages."""

import ast
from collections.abc import Collection, Mapping, Sequence

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import (
    Var,
)
from pipeline.language.arithmetic import Typed, Value
from pipeline.language.expressions import REDUCTIONS
from pipeline.language.operator import Axis, Input, Size, Stage
from pipeline.language.precision import stages_needing_float64
from pipeline.language.ranges import Loop
from pipeline.language.reductions import ReductionReader
from pipeline.language.source import TOO_DEEP, Refusal, Source
from pipeline.language.tensors import subscripts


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


class StageReader(ReductionReader):
    """Parses the tensor definitions in an operator's `compute` block into typed, bounds-checked stages."""

    def define(self, target: ast.Subscript, node: ast.expr) -> None:
        assert isinstance(target.value, ast.Name)
        self._owner = name = target.value.id
        if name in self.tensors:
            raise self.source.error(target.value, f"'{name}' is already defined. Choose another name.")
        self._axes, self._scope = [], {}
        for index in subscripts(target):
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
