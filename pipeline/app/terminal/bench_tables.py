"""Formatting a benchmark's results for the terminal, as Markdown and as JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from pipeline.app.job import Job
from pipeline.app.terminal.console import format_number, format_seconds, plural, table
from pipeline.base.atomic import write_atomic
from pipeline.bench.counterparts import find_counterpart
from pipeline.bench.machine import Peaks
from pipeline.bench.rows import Row, Total, geometric_mean, speedups
from pipeline.language import flops

_CAP = 3  # A second mean limits each ratio to this, so that a few large wins cannot hide the other rows.


@dataclass(frozen=True)
class Results:
    job: Job
    rows: Sequence[Row]
    libraries: Mapping[str, str]  # the version of each library, by name
    peaks: Peaks | None

    def show(self) -> None:
        grid = table(*self._headers())
        for row in self.rows:
            grid.add_row(*self._cells(row))
        self.job.console.print(grid)
        self.job.console.print("\n".join(self._summary()))

    def write(self) -> None:
        write_markdown(self.job, [self._headers(), *map(self._cells, self.rows)], self._summary())
        data = {
            "target": str(self.job.target),
            "threads": self.job.target.threads,
            "libraries": self.libraries,
            "peaks": self.peaks and asdict(self.peaks),
            "geometric_mean": geometric_mean(self.rows),
            "geometric_mean_capped": geometric_mean(self.rows, _CAP),
            "geometric_mean_constant_weights": geometric_mean(self._constant_rows),
            "totals": {name: asdict(Total.of(self.rows, name)) for name in self.libraries},
            "rows": [row.as_data() for row in self.rows],
        }
        write_atomic(self.job.run_dir / "bench.json", json.dumps(data, indent=2) + "\n")

    @property
    def _constant_rows(self) -> list[Row]:
        return [row.bound for row in self.rows if row.bound]

    @property
    def _has_counts(self) -> bool:
        return any(row.count > 1 for row in self.rows)

    def _headers(self) -> list[str]:
        headers = ["Workload", "Count"] if self._has_counts else ["Workload"]
        headers += ["Ours", "GFLOP/s", "Of peak", *self.libraries, "Ratio"]
        return [*headers, "Constant weights", "Ratio"] if self._constant_rows else headers

    def _cells(self, row: Row) -> list[str]:
        constant = any(tensor.constant for tensor in row.op.inputs)
        cells = [f"{row.op.name} (c)" if constant else row.op.name]
        if self._has_counts:
            cells.append(str(row.count))
        cells.append(_ours(row))
        rate = flops(row.op) / row.contest.ours.seconds / 1e9 if row.contest else 0
        cells += [format_number(rate) if rate else "-", str(row.roof or "-")]
        peers = row.contest.peers if row.contest else {}
        cells += [format_seconds(peers[name].seconds) if name in peers else "-" for name in self.libraries]
        cells.append(_ratio(row))
        if self._constant_rows:
            cells += [_ours(row.bound), _ratio(row.bound)] if row.bound else ["-", "-"]
        return cells

    def _summary(self) -> list[str]:
        lines = []
        if mean := geometric_mean(self.rows):
            lines.append("Ratio: our speed over the fastest library's, with its range over the rounds.")
            bound = geometric_mean(self._constant_rows)
            constant = f"; with constant weights {bound:.2f}" if bound else ""
            if len(self.rows) > 1:
                lines.append(f"Geometric mean: {mean:.2f}{constant}.")
                capped, (lowest, name) = geometric_mean(self.rows, _CAP), min(speedups(self.rows))
                lines.append(
                    f"With no row counting for more than {_CAP}: {capped:.2f}. Lowest: {lowest:.2f}, {name}."
                )
        if self._has_counts or self.job.config.model:
            totals = {name: Total.of(self.rows, name) for name in self.libraries}
            lines += [_total(name, total) for name, total in totals.items() if total.rows]
        if self.job.target.kind == "cuda":
            lines.append("Every call is timed on the GPU, with its L2 cache flushed beforehand.")
        if self.peaks:
            rates = format_number(self.peaks.gflops), format_number(self.peaks.gbytes_per_second)
            lines.append("Measured peaks: {} GFLOP/s in float32, {} GB/s from memory.".format(*rates))
        if any(tensor.constant for row in self.rows for tensor in row.op.inputs):
            lines.append("(c): its constant inputs are packed beforehand, by us and by the libraries.")
        if untuned := sum(not row.tuned for row in self.rows):
            lines.append(f"Untuned: {plural(untuned, 'row')}. Run the same command with mode=tune first.")
        return lines + [note for row in (*self.rows, *self._constant_rows) for note in self._notes(row)]

    def _notes(self, row: Row) -> list[str]:
        if not row.contest:
            return [f"{row.op.name}: {row.error}"]
        if self.libraries and not self.job.config.bench.reference and not find_counterpart(row.op):
            return [
                f"{row.op.name}: no library is known to have this operator. bench.reference names your own."
            ]
        return [
            f"{row.op.name}: {library} ({form}) is left out, {reason}"
            for library, reasons in row.contest.left_out.items()
            for form, reason in reasons.items()
            if library not in row.contest.peers or not reason.startswith("unsupported")
        ]


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Format a table whose first row holds the headers."""
    grid = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(_escaped, cells))} |" for cells in grid)


def write_markdown(job: Job, rows: Sequence[Sequence[str]], notes: Sequence[str]) -> None:
    """Write bench.md: a table whose first row holds the headers, and a list of notes."""
    lines = [markdown_table(rows)]
    lines += ["", f"- On {job.target}.", *(f"- {_escaped(line)}" for line in notes)]
    write_atomic(job.run_dir / "bench.md", "\n".join(lines) + "\n")


def _ours(row: Row) -> str:
    if not row.contest:
        return "failed"
    return format_seconds(row.contest.ours.seconds) + ("" if row.tuned else " untuned")


def _ratio(row: Row) -> str:
    return str((row.contest and row.contest.ratio) or "-")


def _total(library: str, total: Total) -> str:
    return (
        f"Weighted total of {plural(total.rows, 'row')}: {format_seconds(total.ours)}, against "
        f"{format_seconds(total.theirs)} for {library}: {total.theirs / total.ours:.2f} times its speed."
    )


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<>`*\[\]]", r"\\\g<0>", " ".join(text.split()))
