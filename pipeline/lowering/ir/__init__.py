"""The loop-nest IR: its nodes, and the code that traverses, simplifies, prints and verifies it."""

from pipeline.lowering.ir.fields import blocks, expressions, statements, writes
from pipeline.lowering.ir.function import PrimFunc
from pipeline.lowering.ir.nodes import (
    BLOCK_AXES,
    PARALLEL,
    SERIAL,
    THREAD_AXES,
    UNROLL,
    VECTORIZE,
    VTHREAD,
    Allocate,
    Barrier,
    Block,
    Buffer,
    Call,
    Element,
    For,
    If,
    Stmt,
    Store,
)

__all__ = [
    "BLOCK_AXES",
    "PARALLEL",
    "SERIAL",
    "THREAD_AXES",
    "UNROLL",
    "VECTORIZE",
    "VTHREAD",
    "Allocate",
    "Barrier",
    "Block",
    "Buffer",
    "Call",
    "Element",
    "For",
    "If",
    "PrimFunc",
    "Stmt",
    "Store",
    "blocks",
    "expressions",
    "statements",
    "writes",
]
