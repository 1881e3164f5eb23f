"""Emits a dot-product instruction (a `Call` node) from the LLVM IR template in its YAML file."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Cast, Expr, Load, loads
from pipeline.base.functions import BUILTINS
from pipeline.base.target import Cpu
from pipeline.codegen.emitter.arithmetic import ALWAYS, Arithmetic, constant
from pipeline.codegen.emitter.builder import Value, llvm_type
from pipeline.codegen.emitter.expressions import ExpressionEmitter
from pipeline.codegen.emitter.functions import emit_function
from pipeline.lowering.instructions.catalog import Form, Instruction, shipped_instructions
from pipeline.lowering.ir import Call

_LANE_COUNT = re.compile(r"<(\d*)L x ")
_LOCAL = re.compile(r"%(\w+)")
_HALVES = "H"  # the operand of an instruction's `widen` code
_CACHE_LINE = 64


def emit_call(emitter: ExpressionEmitter, cpu: Cpu, call: Call, mask: Value, kept: Value) -> None:
    """Emit a dot-product instruction that updates its accumulator in the vector lanes that `mask` selects.

    An accumulator in registers is updated under the looser mask `kept`, because its other lanes there are
    never stored.
    """
    instruction, (accumulator,) = shipped_instructions()[call.function], call.writes
    form = instruction.form(cpu, emitter.width)
    assert form, f"{call.function} has no form of {emitter.width} lanes."
    values = _operands(emitter, instruction, call, mask)
    address = emitter.place(accumulator.buffer, accumulator, mask)
    in_registers = address.buffer.scope == "register"
    accessed = ALWAYS if in_registers else mask
    ops, total = emitter.ops, instruction.meaning.name
    earlier = emitter.memory.load(address, emitter.width, accessed)
    if not instruction.widen or call.in_halves:
        result = expand_template(ops, instruction, form, values | {total: earlier})
    else:
        if call.axes:
            zero = ops.widen(constant(0, earlier.dtype), earlier.width)
            values = {_HALVES: expand_template(ops, instruction, form, values | {total: zero})}
        result = expand_template(
            ops, replace(instruction, code=instruction.widen), form, values | {total: earlier}
        )
    emitter.memory.store(address, ops.select(kept, result, earlier) if in_registers else result, accessed)


def _operands(
    emitter: ExpressionEmitter, instruction: Instruction, call: Call, mask: Value
) -> dict[str, Value]:
    """Evaluate the call's operands and emit its prefetches. Return the values by their names in the code."""
    if not call.axes:
        return {_HALVES: emitter.value(call.reads[0], mask)}
    ((group_var, group),) = call.axes
    emitter.unrolled[group_var] = 0  # each operand is loaded from the address of its first element
    for load in (load for operand in call.reads for load in loads(operand)):
        if (distance := dict(call.prefetch).get(load.tensor)) is not None:
            place = emitter.place(load.tensor, load, mask)
            if place.stride and place.displacement * itemsize(load.dtype) % _CACHE_LINE == 0:
                emitter.memory.prefetch_once(emitter.memory.moved(place, distance))
    values = {
        name: _packed_operand(emitter, operand, group, mask)
        for name, operand in zip(instruction.operands, call.reads, strict=True)
    }
    del emitter.unrolled[group_var]
    return values


def _packed_operand(emitter: ExpressionEmitter, operand: Expr, group: int, mask: Value) -> Value:
    """Evaluate a dot-product operand as one vector that holds `group` consecutive elements for each lane."""
    ops, elements = emitter.ops, emitter.width * group
    match operand:
        case _ if not loads(operand):
            return ops.widen(emitter.value(operand), elements)
        case Cast():
            return ops.cast(_packed_operand(emitter, operand.a, group, mask), operand.dtype)
        case Binary():
            left, right = (_packed_operand(emitter, side, group, mask) for side in (operand.a, operand.b))
            if operand.op in BUILTINS:
                return emit_function(ops, operand.op, left, right)
            return ops.binary(operand.op, left, right)
        case Load():
            # A lane's group is loaded as one integer, so that it can be masked or broadcast as a unit.
            address = emitter.place(operand.tensor, operand, mask)
            units = replace(address.buffer, dtype=f"uint{8 * group * itemsize(operand.dtype)}")
            address = address._replace(
                buffer=units, stride=1 if address.stride else 0, align=itemsize(operand.dtype)
            )
            lanes = ops.widen(emitter.memory.load(address, emitter.width, mask), emitter.width)
            text = f"bitcast {lanes} to {llvm_type(operand.dtype, elements)}"
            return emitter.builder.pure(text, operand.dtype, elements, lanes)
    raise AssertionError(f"{operand} cannot be the operand of an instruction.")


def expand_template(
    ops: Arithmetic, instruction: Instruction, form: Form, operands: Mapping[str, Value]
) -> Value:
    """Emit an instruction's LLVM IR template with the given operands, and return its result.

    Each line is emitted separately, so that calls with a common operand share the work on it.
    """
    values = dict(operands)
    result = values[instruction.meaning.name]
    for name, line in _template_lines(instruction.code, form):
        depth = max((values[used].depth for used in _LOCAL.findall(line)), default=0)
        text = _LOCAL.sub(lambda used: values[used[1]].text, line)
        # Only the last line's type is known. The version keeps the others from being reused as typed values.
        result = values[name] = ops.builder.placed(text, result.dtype, result.width, depth, "template")
    return result


@functools.cache
def _template_lines(code: str, form: Form) -> list[tuple[str, str]]:
    """Parse an instruction's LLVM IR template into (result name, text) pairs, specialised for `form`."""
    code = _LANE_COUNT.sub(lambda count: f"<{int(count[1] or 1) * form.lanes} x ", code)
    code = code.replace("@intrinsic", f"@{form.intrinsic}").replace("@widening", f"@{form.widening}")
    lines = (line.partition(" = ") for line in code.splitlines())
    return [(name.removeprefix("%"), text) for name, _, text in lines]
