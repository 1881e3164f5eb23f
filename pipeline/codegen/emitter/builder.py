"""Build the text of one LLVM function.

Each loop and branch opens a scope. An instruction without side effects is placed in the outermost scope that
defines all its operands, and is emitted only once there. Loop nests need no other loop-invariant code motion
or common-subexpression elimination, so LLVM can run very few passes and compiles quickly.
"""

import functools
import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipeline.base.dtypes import DTYPES

_SCALARS = {name: dtype.llvm for name, dtype in DTYPES.items()}


@functools.cache
def llvm_type(dtype: str, width: int = 1) -> str:
    """Return the LLVM type of `width` lanes of `dtype`, such as `<8 x float>`. A name like `ptr` is kept."""
    scalar = _SCALARS.get(dtype, dtype)
    return scalar if width == 1 else f"<{width} x {scalar}>"


class Value(NamedTuple):
    """An LLVM value: a register or a constant."""

    text: str
    dtype: str
    width: int = 1
    depth: int = 0  # the depth of the scope that defines it
    known: tuple[Any, ...] | None = None  # the value of each lane, if it is a constant

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


@dataclass
class Scope:
    """The body of the function, of a loop or of a branch, while it is being emitted.

    For a loop that runs at least once, `writes` names the buffers that the loop stores to, and loads of other
    buffers may be hoisted out of it. For any other scope `writes` is None, and no load is hoisted.
    """

    writes: set[str] | None = None
    lines: list[str] = field(default_factory=list)
    cache: dict[Hashable, Any] = field(default_factory=dict)
    hoisted: int = 0  # the number of loads hoisted out of this scope
    is_branch: bool = False


class IRBuilder:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        self._allocas: list[str] = []
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def finish(self, header: str, ending: str) -> str:
        return "\n".join([f"{header} {{", *self._allocas, *self.scopes[0].lines, f"  {ending}", "}", ""])

    def alloca(self, type_: str, align: int) -> Value:
        name = f"%s{next(self._numbers)}"
        self._allocas.append(f"  {name} = alloca {type_}, align {align}")
        return Value(name, "ptr")

    def pure(self, instruction: str, dtype: str, width: int, *operands: Value) -> Value:
        """Emit a side-effect-free instruction, deduplicated and hoisted as far as its operands allow."""
        return self.placed(instruction, dtype, width, max([operand.depth for operand in operands], default=0))

    def placed(self, instruction: str, dtype: str, width: int, depth: int, version: Hashable = None) -> Value:
        """Emit an instruction at the end of the scope at nesting level `depth`, and return its result.

        If that scope already has the same instruction with the same `version`, that result is reused.
        """
        scope = self.scopes[depth]
        value: Value | None = scope.cache.get((instruction, version))
        if value is None:
            value = scope.cache[instruction, version] = Value(f"%v{next(self._numbers)}", dtype, width, depth)
            scope.lines.append(f"  {value.text} = {instruction}")
        # LLVM's types have no sign, so one instruction may serve two element types.
        return value if value.dtype == dtype else value._replace(dtype=dtype)

    def here(self, instruction: str, dtype: str, width: int = 1) -> Value:
        """Emit an instruction at the current point. It is neither hoisted nor reused."""
        return self.placed(instruction, dtype, width, self.depth, next(self._numbers))

    def do(self, instruction: str, depth: int = -1) -> None:
        """Emit an instruction that has no result, at the current end of the scope at `depth`."""
        self.scopes[depth].lines.append(f"  {instruction}")

    @contextmanager
    def loop(self, count: Value, writes: set[str]) -> Iterator[Value]:
        """Emit a counted loop around the `with` body, and yield its counter, which runs from 0 up to `count`.

        `writes` names the buffers that the body stores to, so that loads of other buffers can be hoisted.
        """
        label = f"loop{next(self._numbers)}"
        certain = count.known is not None and count.known[0] > 0
        enters = "true" if certain else self.pure(f"icmp sgt {count}, 0", "bool", 1, count).text
        counter, step = f"%{label}.i", f"%{label}.j"
        self.scopes.append(Scope(writes if certain else None))
        yield Value(counter, count.dtype, 1, self.depth)
        body = self.scopes.pop().lines
        self.scopes[-1].lines += [
            f"  br i1 {enters}, label %{label}.start, label %{label}.end",
            f"{label}.start:\n  br label %{label}",
            f"{label}:\n  {counter} = phi {count.type} [0, %{label}.start], [{step}, %{label}.next]",
            *body,
            f"  br label %{label}.next",
            f"{label}.next:\n  {step} = add nuw nsw {count.type} {counter}, 1",
            f"  %{label}.more = icmp slt {count.type} {step}, {count.text}",
            f"  br i1 %{label}.more, label %{label}, label %{label}.end",
            f"{label}.end:",
        ]

    @contextmanager
    def repeat(self) -> Iterator[list[Value]]:
        """Emit a do-while loop. The `with` body must append its exit condition to the yielded list."""
        label, until = f"repeat{next(self._numbers)}", list[Value]()
        self.scopes.append(Scope())
        yield until
        body = self.scopes.pop().lines
        self.scopes[-1].lines += [
            f"  br label %{label}\n{label}:",
            *body,
            f"  br {until[0]}, label %{label}.end, label %{label}\n{label}.end:",
        ]

    def branches(self, condition: Value, likely: bool = False) -> Iterator[bool]:
        """Emit an if-else as a generator: the caller emits the then-arm on True, and the else-arm on False.

        `likely` marks the condition as usually true.
        """
        label = f"if{next(self._numbers)}"
        weights = ', !prof !{!"branch_weights", i32 99, i32 1}' if likely else ""
        lines = [f"  br {condition}, label %{label}.True, label %{label}.False{weights}"]
        for arm in (True, False):
            self.scopes.append(Scope(is_branch=True))
            yield arm
            lines += [f"{label}.{arm}:", *self.scopes.pop().lines, f"  br label %{label}.end"]
        self.scopes[-1].lines += [*lines, f"{label}.end:"]
