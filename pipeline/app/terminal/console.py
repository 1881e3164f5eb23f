"""Everything that reaches the terminal. Results go to stdout; progress, warnings and errors to stderr."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import rich.box
import rich.console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

ShowProgress = Callable[[float, str], None]  # the share that is done, and a few words


class Console:
    """The command's. Text is never read as markup, and is plain when piped."""

    def __init__(self) -> None:
        self._out, self._err = _rich_console(stderr=False), _rich_console(stderr=True)

    def print(self, content: str | Table = "") -> None:
        if isinstance(content, str):
            print(content, flush=True)
        else:
            self._out.print(content)

    def print_fields(self, fields: dict[str, str]) -> None:
        for label, text in fields.items():
            self.print(f"  {label:<10} {text}")

    def warn(self, text: str) -> None:
        self._err.print(f"warning: {text}", style="yellow", soft_wrap=True)

    def error(self, text: str) -> None:
        self._err.print(f"error: {text}", style="red", soft_wrap=True)

    @contextmanager
    def progress(self) -> Iterator[ShowProgress]:
        """A bar that is drawn only when told to, since a drawing thread would disturb timings."""
        if not (self._err.is_terminal or self._err.is_jupyter):
            yield lambda done, text: None
            return
        columns = BarColumn(bar_width=24), TextColumn("{task.description}", markup=False)
        with Progress(
            *columns, console=self._err, auto_refresh=False, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task("starting", total=1)
            yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True)


class LibraryConsole(Console):
    """The Python API's: results are returned and not printed, and a warning is a Python warning."""

    def print(self, content: str | Table = "") -> None:
        pass

    def warn(self, text: str) -> None:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals["__name__"].split(".")[0] in ("pipeline", "functools"):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, stacklevel=level)


def _rich_console(stderr: bool) -> rich.console.Console:
    console = rich.console.Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a piped table is not squeezed to a terminal that is not there
    return console


def table(*headers: str, title: str | None = None) -> Table:
    """On a narrow terminal a cell is folded, never cut short."""
    columns = (Column(header, overflow="fold") for header in headers)
    return Table(*columns, title=title, title_justify="left", box=rich.box.SIMPLE_HEAD, show_edge=False)


def format_seconds(seconds: float) -> str:
    """Three figures, in the unit that suits."""
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{format_number(seconds * scale)} {unit}"
    return f"{format_number(seconds)} s"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_path(path: Path) -> str:
    """Relative, where it lies under the working directory."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith("..") else relative


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
