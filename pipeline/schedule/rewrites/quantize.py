"""The rewrite that rounds a product's activations to 8 bits, so that quantised weights multiply as integers.

    Y[i, j] = sum(X[i, k] * (Code[j, k] - 8) * Scale[j, k // 32] for k)

becomes, with `k` counting blocks of 32 terms and `t` the terms of a block:

    Y.step[i, k] = max(abs(X[i, 32 * k + t]) for t) / 127
    Y.bytes[i, k, t] = int8(round(X[i, 32 * k + t] / Y.step[i, k]))
    Y.sums[i, k] = sum(Y.bytes[i, k, t] for t)
    Y.dot[i, j, k] = sum(int32(Code[j, 32 * k + t]) * int32(Y.bytes[i, k, t]) for t)
    Y[i, j] = sum((Y.dot[i, j, k] - 8 * Y.sums[i, k]) * Scale[j, k] * Y.step[i, k] for k)

The codes, scales and zero points are first copied into constant stages, in *panels* of a few columns. A
*word* of `Y.codes` is the bytes that one lane of a dot-product instruction reads. If a byte holds several
*fields*, the same field of a word's bytes holds consecutive terms, so a shift and a mask unpack them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from pipeline.base.dtypes import BOOL, HALVES, INDEX, integer_range, itemsize
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    conjunction,
    variables,
)
from pipeline.base.integers import ceil_div
from pipeline.language.bounds import find_fault
from pipeline.language.editing import load_of, product, replace_stages
from pipeline.language.linear.forms import position
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.structure import substituted
from pipeline.schedule.rewrites.codes import FLOAT, integer_values
from pipeline.schedule.rewrites.quantized_sums import QuantizedSum, match_sum
from pipeline.schedule.steps import QuantizeActivations

# The types of the codes and of the activations. A lane of a dot-product instruction holds four bytes of each.
STORAGE_TYPES = (("uint8", "int8"), ("int8", "int8"), ("uint8", "int16"))
_LANE_BYTES = 4
LONGEST_BLOCK = 256  # The dot product of a block is then exact in float32.
_MOST_COLUMNS = 256
_LARGEST_BYTE = 127
TABLES = (".scale", ".zero", ".bias")  # the stages with one value for each block and column


def with_quantized_activations(operator: Operator, stage: Stage, step: QuantizeActivations) -> Operator:
    if not 0 < step.block <= LONGEST_BLOCK or not 0 < step.columns <= _MOST_COLUMNS:
        raise Illegal(f"`block` must be from 1 to {LONGEST_BLOCK}, and `columns` from 1 to {_MOST_COLUMNS}.")
    found = match_sum(operator, stage, step.block)
    if (step.codes, step.activations) not in STORAGE_TYPES[: 1 if found.weight.fields > 1 else None]:
        raise Illegal(
            f"these weights cannot be stored as {step.codes} beside {step.activations} activations."
        )
    if step.block % (terms := _LANE_BYTES * found.weight.fields):
        raise Illegal(f"`block` must be a multiple of {terms} for these weights.")
    stages = _Rewriter(found, step).build() + ([found.unmerged] if found.unmerged else [])
    tensors = operator.tensors | {each.name: each for each in stages}
    if any(find_fault(each, tensors, operator.sizes) for each in stages if each.name.endswith(TABLES)):
        raise Illegal("the scales stay in bounds only through the sum's condition.")
    return replace_stages(operator, {stage.name: stages})


class _Rewriter:
    def __init__(self, found: QuantizedSum, step: QuantizeActivations) -> None:
        self._stage, self._found, self._step = found.stage, found, step
        self._blocks = Axis(found.terms.name, ceil_div(found.terms.extent, step.block))
        self._stages: list[Stage] = []

    def build(self) -> list[Stage]:
        """Return the new stages, and last the sum itself."""
        weight = self._found.weight
        shift = (
            integer_range(self._step.codes)[0] - weight.values[0]
        )  # from a code to the integer that is stored
        weight = replace(weight, scale=None).plus("sub", Const(shift, FLOAT))
        step, quantized = self._quantize()
        dot = self._dot(shift, quantized)

        def sums(name: str, factor: float = 1.0) -> Load:
            term: Expr = Cast(load_of(quantized), FLOAT)
            term = term if factor == 1 else _float("mul", term, Const(factor, FLOAT))
            return load_of(self._add(name, quantized.axes[:-1], term, quantized.axes[-1:], "sum"))

        total: Expr = Cast(dot, FLOAT)
        if isinstance(weight.zero, Const):
            total = _float("sub", total, sums("offset", weight.zero.value))
        elif weight.zero:
            total = _float("sub", total, _float("mul", self._table("zero", weight.zero), sums("offset")))
        scale = self._found.weight.scale
        total = _float("mul", total, _float("mul", self._table("scale", scale), step) if scale else step)
        if weight.bias:
            total = _float("add", total, product([self._table("bias", weight.bias), sums("sums"), step]))
        return [*self._stages, replace(self._stage, body=total, reduce_axes=(self._blocks,))]

    def _add(
        self,
        name: str,
        axes: Sequence[Axis],
        body: Expr,
        over: Sequence[Axis] = (),
        combiner: str | None = None,
    ) -> Stage:
        stage = Stage(f"{self._step.stage}.{name}", tuple(axes), body, body.dtype, tuple(over), combiner)
        self._stages.append(stage)
        return stage

    def _axis(self, purpose: str, extent: int) -> Axis:
        return Axis(f"{self._blocks.name}.{purpose}", extent)

    def _in_block(self, value: Expr, term: Expr) -> Expr:
        """Return `value` at one term of the current block, or zero if the sum leaves that term out."""
        axis, conditions = self._found.terms, list(self._found.conditions)
        if axis.extent % self._step.block:
            conditions.insert(0, _is_below(axis))
        if conditions:
            value = Select(conjunction(conditions), value, Const(0, value.dtype), value.dtype)
        return substituted(value, {axis.name: position(Var(axis.name), self._step.block, term)})

    def _quantize(self) -> tuple[Load, Stage]:
        """Add the stages that round the activations. Return a block's step, and the stage of the bytes."""
        term, used = self._axis("term", self._step.block), variables(self._found.activation)
        blocks = [*(axis for axis in self._stage.axes if axis.name in used), self._blocks]
        value = self._in_block(self._found.activation, Var(term.name))
        value = load_of(self._add("activations", [*blocks, term], value))
        peak = load_of(self._add("peak", blocks, Unary("abs", value, FLOAT), [term], "max"))
        step = load_of(self._add("step", blocks, _float("div", peak, Const(float(_LARGEST_BYTE), FLOAT))))
        # In a block of zeros the quotient is NaN, which the cast turns into 0.
        rounded = Cast(Unary("round", _float("div", value, step), FLOAT), self._step.activations)
        return step, self._add("bytes", [*blocks, term], rounded)

    def _dot(self, shift: int, quantized: Stage) -> Load:
        """Add the stages of the packed codes and of each block's dot product. Return that product."""
        weight, dtype = self._found.weight, self._step.codes
        length = _LANE_BYTES // itemsize(quantized.dtype)  # of a word
        fields, bits = weight.fields, 8 // weight.fields
        word = self._axis("word", self._step.block // (length * fields))
        field, byte = self._axis("field", fields), self._axis("byte", length)

        def term(field: Expr) -> Expr:
            return position(position(Var(word.name), fields, field), length, Var(byte.name))

        code = Cast(Binary("add", Cast(weight.code, "int32"), Const(shift, "int32"), "int32"), dtype)
        parts = (
            Binary("mul", self._in_block(code, term(Const(at, INDEX))), Const(1 << at * bits, dtype), dtype)
            for at in range(fields)
        )
        packed = reduce(lambda a, b: Binary("add", a, b, dtype), parts)
        stored: Expr = self._panels("codes", packed, [word], [byte])
        if fields > 1:
            count = Cast(Binary("mul", Var(field.name), Const(bits, INDEX), INDEX), dtype)
            stored = Binary(
                "bitand", Binary("rshift", stored, count, dtype), Const((1 << bits) - 1, dtype), dtype
            )
        activation = substituted(load_of(quantized), {quantized.axes[-1].name: term(Var(field.name))})
        body = Binary("mul", Cast(stored, "int32"), Cast(activation, "int32"), "int32")
        return load_of(self._add("dot", [*self._stage.axes, self._blocks], body, [word, field, byte], "sum"))

    def _table(self, name: str, value: Expr) -> Expr:
        """Add a stage that holds `value` for each block and column, in a narrow type if that is exact."""
        axis = self._found.terms
        value = substituted(value, {axis.name: position(Var(axis.name), self._step.block, Const(0, INDEX))})
        if isinstance(value, Const):
            return value
        if isinstance(value, Cast) and value.a.dtype in HALVES:
            return Cast(self._panels(name, value.a), FLOAT)
        if values := integer_values(value, self._found.ranges):
            for dtype in ("uint8", "int8"):
                if integer_range(dtype)[0] <= values[0] and values[1] <= integer_range(dtype)[1]:
                    return Cast(self._panels(name, Cast(value, dtype)), FLOAT)
        return self._panels(name, value)

    def _panels(self, name: str, value: Expr, outer: Sequence[Axis] = (), inner: Sequence[Axis] = ()) -> Load:
        """Add a constant stage that holds `value` in panels of columns, and return the load of its element.

        The axes `outer` and `inner` come just before and after the columns of a panel.
        """
        column, width, used = self._found.columns, self._step.columns, variables(value)
        panel, lane = Axis(f"{column.name}.panel", ceil_div(column.extent, width)), Axis(column.name, width)
        batch = [axis for axis in self._stage.axes if axis.name in used and axis != column]
        blocks = [self._blocks] if self._blocks.name in used else []
        if column.extent % width:
            value = Select(_is_below(column), value, Const(0, value.dtype), value.dtype)
        value = substituted(value, {column.name: position(Var(panel.name), width, Var(column.name))})
        stage = self._add(name, [*batch, panel, *blocks, *outer, lane, *inner], value)
        parts = (Binary(op, Var(column.name), Const(width, INDEX), INDEX) for op in ("floordiv", "mod"))
        load = substituted(load_of(stage), dict(zip((panel.name, lane.name), parts, strict=True)))
        assert isinstance(load, Load)
        return load


def _is_below(axis: Axis) -> Expr:
    return Binary("lt", Var(axis.name), Const(axis.extent, INDEX), BOOL)


def _float(op: str, a: Expr, b: Expr) -> Expr:
    return Binary(op, a, b, FLOAT)
