"""Parses the source text of an operator, and formats errors with a line number and a caret."""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass

from pipeline.base import limits
from pipeline.base.errors import OperatorError

TOO_DEEP = (
    f"The expression is nested past the limit on depth, {limits.EXPRESSION_DEPTH}. Split it into stages."
)
_SHOWN = 100  # how many characters of a long line are shown on each side of an error


class Refusal(Exception):
    """An error in an operator, raised by code that does not know where in the text it is.

    A caller that has the syntax node turns it into an `OperatorError` with a position.
    """


@dataclass(frozen=True)
class Source:
    text: str
    where: str  # the file, and the key if there is no line
    first_line: int | None = None

    def statements(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self._dedented).body
        except SyntaxError as error:
            problem = TOO_DEEP if "too many nested" in error.msg else f"Syntax error: {error.msg}."
            raise self._point(error.lineno or 1, (error.offset or 1) - 1, 1, problem) from None
        except (RecursionError, MemoryError):
            raise self.error(None, TOO_DEEP) from None
        except ValueError as error:
            raise self.error(None, f"Syntax error: {error}.") from None

    def expression(self) -> ast.expr:
        match self.statements():
            case [ast.Expr(value)]:
                return value
        raise self._point(1, 0, len(self.text), "Expected one expression.")

    def quote(self, node: ast.AST) -> str:
        written = ast.get_source_segment(self._dedented, node) or ""
        return textwrap.shorten(written, _SHOWN, placeholder=" ...")

    def error(self, node: ast.AST | None, problem: str) -> OperatorError:
        if not isinstance(node, ast.expr | ast.stmt):
            return OperatorError(f"{self._place(1)}: {problem}")
        line = self._lines[node.lineno - 1].encode()  # columns count bytes
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before, marked = line[: node.col_offset].decode(), line[node.col_offset : end].decode()
        return self._point(node.lineno, len(before), len(marked), problem)

    @property
    def _dedented(self) -> str:
        return textwrap.dedent(self.text)

    @property
    def _lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self._dedented)

    def _place(self, number: int) -> str:
        if self.first_line is not None:
            return f"{self.where}, line {self.first_line + number - 1}"
        return f"{self.where}, line {number}" if "\n" in self.text else self.where

    def _point(self, number: int, column: int, width: int, problem: str) -> OperatorError:
        lines = self._lines
        start = max(0, column - _SHOWN)
        shown = lines[min(number, len(lines)) - 1][start : column + _SHOWN]
        shown = "".join(character if character.isprintable() else " " for character in shown)
        caret = " " * (column - start) + "^" * max(1, min(width, _SHOWN))
        return OperatorError(f"{self._place(number)}: {problem}\n    {shown}\n    {caret}")
