"""The function that lowering produces: arguments and a loop nest."""

from dataclasses import dataclass
from functools import cached_property

from pipeline.base.affine import Ranges
from pipeline.language.operator import Size, size_ranges
from pipeline.lowering.ir.fields import statements
from pipeline.lowering.ir.nodes import Allocate, Block, Buffer
from pipeline.lowering.ir.printer import format_function


@dataclass(frozen=True)
class Update:
    """An in-place output, which starts with the values of the input `source` and may alias it."""

    output: str
    source: str
    snapshot: bool  # whether `source` is still read after the first store, and so must be separate memory


@dataclass(frozen=True)
class PrimFunc:
    """A lowered operator: its argument buffers and its loop nest, `body`.

    `setup` precomputes what depends only on constant inputs, so it runs once for many runs of `body`.
    """

    name: str
    arguments: tuple[Buffer, ...]
    body: Block
    setup: Block = ()
    constants: tuple[str, ...] = ()  # the inputs that are marked constant
    sizes: tuple[Size, ...] = ()
    updates: tuple[Update, ...] = ()

    @cached_property
    def ranges(self) -> Ranges:
        return size_ranges(self.sizes)

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        allocated = (stmt.buffer for stmt in statements(self.setup + self.body) if isinstance(stmt, Allocate))
        return {buffer.name: buffer for buffer in (*self.arguments, *allocated)}

    def __str__(self) -> str:
        return format_function(self.name, self.arguments, self.constants, self.setup, self.body)
