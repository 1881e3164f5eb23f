"""The table of each kernel's share of a network's run time, for the terminal, result.json and the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table

from pipeline.app.network.loaded import Kernel
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_number, format_seconds, table


@dataclass(frozen=True)
class KernelRow:
    """One row of a network's table of kernels. Its times are totals over the kernel's calls in one run."""

    name: str
    calls: int
    nodes: Sequence[str]  # of its first call
    seconds: float | None
    share: float | None
    gflops: float | None
    other_seconds: float | None = None  # with the schedule that this one is compared with
    trials: int | None = None


def kernel_rows(kernels: Sequence[Kernel], seconds: Sequence[float] | None) -> list[KernelRow]:
    """Return the rows of a network's table of kernels. `seconds` has each kernel's time, if measured."""

    def row(kernel: Kernel, time: float | None) -> KernelRow:
        calls, share = len(kernel.nodes), time / sum(seconds) if time and seconds else None
        gflops = describe.gflops(kernel.operator, time and time / calls)
        return KernelRow(kernel.name, calls, kernel.nodes[0].sources, time, share, gflops)

    return [row(kernel, seconds[position] if seconds else None) for position, kernel in enumerate(kernels)]


def format_rows(rows: Sequence[KernelRow], other: str | None) -> tuple[list[str], list[list[str]]]:
    """Format a network's table of kernels as (headers, rows of cells), with the slowest kernel first.

    `other` is the header of the column for `other_seconds`. If it is None, that column is left out.
    """
    has_trials = any(row.trials is not None for row in rows)

    def cells(row: KernelRow) -> list[str]:
        more = f" and {len(row.nodes) - 1} more" if len(row.nodes) > 1 else ""
        return [
            row.name,
            f"{row.calls:,}",
            f"{row.share:.1%}" if row.share else "-",
            _time(row.seconds),
            *([_time(row.other_seconds)] if other else []),
            format_number(row.gflops) if row.gflops else "-",
            *([f"{row.trials:,}"] if has_trials else []),
            f"{row.nodes[0]}{more}" if row.nodes else "-",
        ]

    headers = [
        "Kernel",
        "Calls",
        "Share",
        "Time",
        other,
        "GFLOP/s",
        "Trials" if has_trials else None,
        "Nodes",
    ]
    ordered = sorted(rows, key=lambda row: -(row.seconds or 0))
    return [header for header in headers if header], [cells(row) for row in ordered]


def kernel_table(rows: Sequence[KernelRow], other: str | None) -> Table:
    headers, lines = format_rows(rows, other)
    grid = table(*headers)
    for line in lines:
        grid.add_row(*line)
    return grid


def _time(seconds: float | None) -> str:
    return format_seconds(seconds) if seconds else "-"
