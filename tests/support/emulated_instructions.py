"""Runs an instruction that this machine lacks, by emitting its declared meaning in place of its code."""

from dataclasses import replace

from pipeline.base.expr import Binary, Cast, Load
from pipeline.codegen.emitter import instructions as emitter
from pipeline.lowering.instructions.catalog import shipped_instructions
from tests.support.kernels import narrowed


def emulate(name, monkeypatch):
    """Make the named instruction the only one, and return a target for this machine at its widest form."""
    catalog = shipped_instructions()
    instruction = catalog[name]
    for other in list(catalog):
        monkeypatch.setitem(catalog, other, replace(catalog[other], forms=()))
    catalog[name] = replace(
        instruction, forms=tuple(replace(form, features=()) for form in instruction.forms)
    )
    monkeypatch.setattr(emitter, "expand_template", _emit_meaning)
    return narrowed(4 * max(form.lanes for form in instruction.forms))


def _emit_meaning(ops, instruction, form, operands):
    def evaluate(expr, term):
        match expr:
            case Load(tensor):
                packed = operands[tensor]
                assert packed.dtype == expr.dtype
                return ops.shuffle(packed, packed, range(term, packed.width, instruction.group))
            case Cast(operand, dtype):
                return ops.cast(evaluate(operand, term), dtype)
            case Binary(op, left, right):
                return ops.binary(op, evaluate(left, term), evaluate(right, term))
        raise AssertionError(expr)

    total = operands[instruction.meaning.name]
    for term in range(instruction.group):
        total = ops.binary("add", total, evaluate(instruction.meaning.body, term))
    return total
