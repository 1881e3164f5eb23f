"""Everything that reaches the terminal. Results go to stdout; progress, warnings and errors to stderr."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import rich.box
import rich.console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

ShowProgress = Callable[[float, str], None]  # takes the fraction that is done, and a short status

_REMINDER_SECONDS = 15.0
_LINE_SECONDS = 30.0  # between the lines that replace the bar in piped output


class Console:
    """Prints the command's output. Text is never interpreted as markup, and has no styling when piped."""

    def __init__(self) -> None:
        self._out, self._err = _rich_console(stderr=False), _rich_console(stderr=True)

    def print(self, content: str | Table = "") -> None:
        if isinstance(content, str):
            print(content, flush=True)
        else:
            self._out.print(content)

    def print_fields(self, fields: dict[str, str]) -> None:
        for label, text in fields.items():
            self.print(f"  {label:<10} " + text.replace("\n", "\n" + 13 * " "))

    def note(self, text: str) -> None:
        """Tell the user what the command is doing during a long wait."""
        self._err.print(text, style="dim", soft_wrap=True)

    def warn(self, text: str) -> None:
        self._err.print(f"warning: {text}", style="yellow", soft_wrap=True)

    def error(self, text: str) -> None:
        self._err.print(f"error: {text}", style="red", soft_wrap=True)

    @contextmanager
    def progress(self) -> Iterator[ShowProgress]:
        """Show a progress bar, or an occasional line if the output is piped."""
        has_bar = self._err.is_terminal or self._err.is_jupyter
        with self._bar() if has_bar else self._lines() as draw, self.waiting("starting") as restart:

            def show(done: float, text: str) -> None:
                restart(text)
                draw(done, text)

            yield show

    @contextmanager
    def waiting(self, status: str) -> Iterator[Callable[[str], None]]:
        """Print "Still working" reminders while the `with` block goes a long time without a new status.

        Yield a function that sets the status.
        """
        updated, finished = time.monotonic(), threading.Event()

        def restart(text: str) -> None:
            nonlocal status, updated
            status, updated = text, time.monotonic()

        def remind() -> None:
            while not finished.wait(_REMINDER_SECONDS):
                if (waited := time.monotonic() - updated) >= _REMINDER_SECONDS:
                    self.note(f"Still working, {waited:.0f} s after the last step ({status})")

        thread = threading.Thread(target=remind, daemon=True)
        thread.start()
        try:
            yield restart
        finally:
            finished.set()
            thread.join()

    @contextmanager
    def _bar(self) -> Iterator[ShowProgress]:
        """Show a progress bar. It is redrawn only on an update, since animation would disturb timings."""
        columns = BarColumn(bar_width=24), TextColumn("{task.description}", markup=False)
        with Progress(
            *columns, console=self._err, auto_refresh=False, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task("starting", total=1)
            yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True)

    @contextmanager
    def _lines(self) -> Iterator[ShowProgress]:
        printed = time.monotonic()

        def draw(done: float, text: str) -> None:
            nonlocal printed
            if time.monotonic() - printed >= _LINE_SECONDS:
                printed = time.monotonic()
                self.note(f"{done:.0%} done: {text}")

        yield draw


class LibraryConsole(Console):
    """The console for the Python API. It prints no results or notes, and warns through `warnings`."""

    def print(self, content: str | Table = "") -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in ("pipeline", "functools"):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, stacklevel=level)


def _rich_console(stderr: bool) -> rich.console.Console:
    console = rich.console.Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # the default of 80 would fold the cells of a piped table
    return console


def table(*headers: str, title: str | None = None) -> Table:
    """Return an empty table whose cells wrap on a narrow terminal instead of being truncated."""
    columns = (Column(header, overflow="fold") for header in headers)
    return Table(*columns, title=title, title_justify="left", box=rich.box.SIMPLE_HEAD, show_edge=False)


def format_seconds(seconds: float) -> str:
    """Format a time with three significant figures and a suitable unit."""
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{format_number(seconds * scale)} {unit}"
    return f"{format_number(seconds)} s"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_path(path: Path) -> str:
    """Format a path as relative if it lies under the working directory, and otherwise as absolute."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith("..") else relative


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
