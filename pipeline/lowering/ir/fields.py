"""Find the blocks, expressions and writes of any statement from the declared types of its fields.

Every traversal is built on these functions, so a new kind of statement is visited without further code. A
field whose type is not listed here fails when the module is imported, instead of being skipped in silence.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from pipeline.base.expr import Expr, Index
from pipeline.lowering.ir.nodes import Block, Buffer, Element, Stmt, Store
from pipeline.schedule.steps import Tensorize

_PLAIN_DATA = (str, int, bool, Buffer, Tensorize, type(None), Ellipsis)
_OPERANDS = (*get_args(Expr), Element)


class _Fields(NamedTuple):
    """The names of a statement's fields that hold blocks, and of those that hold operands."""

    blocks: tuple[str, ...]
    operands: tuple[str, ...]


def _leaf_types(hint: Any) -> set[Any]:
    return set().union(*map(_leaf_types, get_args(hint))) if get_origin(hint) else {hint}


def classify_fields(node: type) -> _Fields:
    blocks, operands = [], []
    for name, hint in get_type_hints(node).items():
        leaves = _leaf_types(hint)
        if hint == Block:
            blocks.append(name)
        elif leaves - {Ellipsis, type(None)} <= set(_OPERANDS):
            operands.append(name)
        elif not leaves <= set(_PLAIN_DATA):
            raise TypeError(f"The traversals cannot look inside {node.__name__}.{name}, of type {hint}.")
    return _Fields(tuple(blocks), tuple(operands))


_FIELDS = {node: classify_fields(node) for node in get_args(Stmt)}


def blocks(stmt: Stmt) -> list[Block]:
    """Return the statement lists directly nested in `stmt`, such as a loop's body or both arms of an `If`."""
    return [getattr(stmt, name) for name in _FIELDS[type(stmt)].blocks]


def map_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """Return the statement with `change` applied to each block directly inside it."""
    changed: dict[str, Any] = {name: change(getattr(stmt, name)) for name in _FIELDS[type(stmt)].blocks}
    return replace(stmt, **changed) if changed else stmt


def statements(block: Block) -> Iterator[Stmt]:
    """Yield every statement at any depth, in program order."""
    stack = list(block[::-1])
    while stack:
        stmt = stack.pop()
        yield stmt
        for name in _FIELDS[type(stmt)].blocks[::-1]:
            stack += getattr(stmt, name)[::-1]


def _operands(stmt: Stmt) -> list[Expr | Element]:
    found: list[Expr | Element] = []
    for name in _FIELDS[type(stmt)].operands:
        value = getattr(stmt, name)
        if isinstance(value, tuple):
            found += value
        elif value is not None:
            found.append(value)
    return found


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """Return the expressions that the statement itself evaluates, without those of nested statements."""
    found: list[Expr] = []
    for operand in _operands(stmt):
        if isinstance(operand, Element):
            found += operand.indices
        else:
            found.append(operand)
    return tuple(found)


def writes(stmt: Stmt) -> list[Element]:
    """Return the buffer elements that `stmt` itself writes, not counting the statements nested in it."""
    if isinstance(stmt, Store):
        return [Element(stmt.buffer, stmt.indices)]
    return [operand for operand in _operands(stmt) if isinstance(operand, Element)]


def rename_elements(stmt: Stmt, rename: Callable[[str], str]) -> Stmt:
    """Rename the buffer of each `Element` that the statement itself writes."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        return Element(rename(value.buffer), value.indices) if isinstance(value, Element) else value

    changed = {name: visit(getattr(stmt, name)) for name in _FIELDS[type(stmt)].operands}
    return replace(stmt, **changed) if changed else stmt


def map_operands(stmt: Stmt, change: Callable[[Expr], Expr], change_index: Callable[[Index], Index]) -> Stmt:
    """Apply `change_index` to the statement's own `Index` operands, and `change` to its other expressions.

    Nested statements are left unchanged.
    """

    def visit(value: Any) -> Any:
        match value:
            case None:
                return None
            case tuple():
                return tuple(map(visit, value))
            case Element():
                return Element(value.buffer, visit(value.indices))
            case Index():
                return change_index(value)
        return change(value)

    changed = {name: visit(getattr(stmt, name)) for name in _FIELDS[type(stmt)].operands}
    return replace(stmt, **changed) if changed else stmt
