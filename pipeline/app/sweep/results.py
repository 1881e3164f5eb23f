"""A sweep's table, with one row for each job: for the terminal, as CSV, and as a report with charts."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.table import Table

from pipeline.app.job import Job
from pipeline.app.report import render_page
from pipeline.app.terminal.console import format_number, format_path, format_seconds, plural, table
from pipeline.base.atomic import write_atomic


@dataclass(frozen=True)
class Row:
    varied: Mapping[str, str]
    status: str
    seconds: float | None
    gflops: float | None
    gain: float | None  # the untuned pick's time divided by the winner's
    folder: Path | None

    @classmethod
    def of(cls, job: Job, status: str) -> "Row":
        seconds, gflops, untuned = map(job.result.get, ("seconds", "gflops", "untuned_seconds"))
        gain = untuned / seconds if untuned and seconds else None
        folder = job.run_dir if job.has_run_dir else None
        return cls(job.request.varied_values, status, seconds, gflops, gain, folder)


class SweepTable:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._keys = list(dict.fromkeys(key for row in rows for key in row.varied))
        self._headers = [*self._keys, "Time", "GFLOP/s", "Gain over untuned"]

    @property
    def records(self) -> list[dict[str, Any]]:
        return [
            {key: row.varied.get(key) for key in self._keys}
            | {"seconds": row.seconds, "gflops": row.gflops, "gain_over_untuned": row.gain}
            | {"status": row.status, "run_dir": row.folder and format_path(row.folder)}
            for row in self._rows
        ]

    def for_terminal(self) -> Table:
        grid = table(*self._headers)
        for row in self._rows:
            grid.add_row(*self._cells(row))
        return grid

    def write_csv(self, folder: Path) -> Path:
        text, records = io.StringIO(), self.records
        writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
        write_atomic(path := folder / "sweep.csv", text.getvalue())
        return path

    def write_report(self, folder: Path) -> Path:
        from pipeline.app.report.charts import draw_bars  # matplotlib is slow to load

        rows = self._rows
        labels = [", ".join(row.varied.values()) for row in rows]
        caption = f"By {', '.join(self._keys) or 'job'}."
        charts = [
            draw_bars("Time per call", caption, labels, [row.seconds for row in rows], format_seconds),
            draw_bars("GFLOP/s", caption, labels, [row.gflops for row in rows], format_number),
            draw_bars("Gain over untuned", caption, labels, [row.gain for row in rows], _gain_text),
        ]
        unfinished = sum(row.status != "ok" for row in rows)
        page = render_page(
            "sweep.html.j2",
            title=f"Sweep of {', '.join(self._keys)}" if self._keys else "Sweep",
            target=None,
            summary=plural(len(rows), "job"),
            notice=f"{plural(unfinished, 'job')} failed." if unfinished else None,
            figures=[],
            headers=[*self._headers, "Folder"],
            lines=[[*self._cells(row), row.folder.name if row.folder else "-"] for row in rows],
            charts=[chart for chart in charts if chart.image],
        )
        write_atomic(path := folder / "report.html", page)
        return path

    def _cells(self, row: Row) -> list[str]:
        time = format_seconds(row.seconds) if row.seconds else "-"
        return [
            *(row.varied.get(key, "-") for key in self._keys),
            time if row.status == "ok" else row.status,
            format_number(row.gflops) if row.gflops else "-",
            _gain_text(row.gain) if row.gain else "-",
        ]


def _gain_text(gain: float) -> str:
    return f"{gain:.2f}x"
