"""The report's charts. They use neither pyplot nor rcParams, whose state belongs to the host program."""

import base64
import io
import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from pipeline.app.report.data import Report
from pipeline.app.report.importance import knob_importances
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_number, format_seconds
from pipeline.bench.rows import bytes_touched
from pipeline.language import flops

_TEXT, _MARKER, _ACCENT, _GRID = "#39424e", "#8fb0d6", "#d9590b", "#e4e7eb"
_lock = threading.Lock()  # matplotlib's font cache is not thread-safe


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str  # how to read the chart, or why there is none
    image: str | None  # a data URI


class _NotEnoughData(Exception):
    """Raised when there is too little data to draw a chart. The message says what is missing."""


def draw_charts(report: Report) -> list[Chart]:
    if not report.timed and not report.seconds:
        return []
    with _lock:
        return [
            _chart("Best so far", partial(_progress, report=report)),
            _chart("Roofline", partial(_roofline, report=report)),
            _chart("Predicted against measured", partial(_predictions, report=report)),
            _chart("Which knobs mattered", partial(_importances, report=report)),
        ]


def draw_bars(
    title: str,
    caption: str,
    labels: Sequence[str],
    values: Sequence[float | None],
    text: Callable[[float], str],
) -> Chart:
    """Draw a horizontal bar chart of `values`. `text` formats the value that is written beside each bar."""

    def draw(axes: Axes) -> str:
        if not any(values):
            raise _NotEnoughData("Nothing was timed.")
        axes.set_position((0.3, 0.02, 0.66, 0.96))
        bars = axes.barh(range(len(values)), [value or 0 for value in values], height=0.65, color=_MARKER)
        axes.bar_label(bars, [text(x) if x else "-" for x in values], padding=3, color=_TEXT, fontsize=8)
        axes.set_yticks(range(len(labels)), [label[-26:] for label in labels], parse_math=False)
        axes.set(xticks=[], xlim=(0, 1.25 * max(filter(None, values))), ylim=(len(labels) - 0.4, -0.6))
        axes.grid(False)
        return caption

    with _lock:
        return _chart(title, draw, height=min(0.4 + 0.25 * len(labels), 200))


def _chart(title: str, draw: Callable[[Axes], str], height: float = 3.1) -> Chart:
    figure = Figure(figsize=(5.4, height), dpi=160, facecolor="white")
    axes = figure.add_axes((0.15, 0.16, 0.81, 0.8), facecolor="white", axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GRID)
    axes.tick_params(colors=_TEXT, labelsize=8, length=0)
    axes.grid(color=_GRID, linewidth=0.6)
    try:
        caption = draw(axes)
    except _NotEnoughData as reason:
        return Chart(title, str(reason), None)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set(color=_TEXT, fontsize=8.5)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi="figure", metadata={"Software": None})
    return Chart(title, caption, f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}")


def _label_log_axis(axis: Axis, label: str, text: Callable[[float], str]) -> None:
    low, high = axis.get_view_interval()
    span = high / low
    steps = (1.0,) if span > 300 else (1.0, 2.0, 5.0)
    axis.set_major_locator(LogLocator(subs=steps) if span > 6 else MaxNLocator(5))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_locator(NullLocator())
    axis.set_label_text(label)


def _progress(axes: Axes, report: Report) -> str:
    if not report.timed:
        raise _NotEnoughData("No new trial was timed: the winner was already in the database.")
    elapsed = [trial.elapsed for trial in report.timed]
    seconds = [trial.measurement.seconds or 0.0 for trial in report.timed]
    axes.scatter(elapsed, seconds, s=10, color=_MARKER, linewidths=0)
    axes.step(elapsed, list(itertools.accumulate(seconds, min)), where="post", color=_ACCENT)
    axes.set(yscale="log", xlabel="seconds of search", xlim=(0, None))
    _label_log_axis(axes.yaxis, "time per call", format_seconds)
    return "A dot is a trial; the line is the fastest so far."


def _roofline(axes: Axes, report: Report) -> str:
    op, peaks = report.operator, report.peaks
    if not (rate := describe.gflops(op, report.seconds)):
        raise _NotEnoughData("The winner was not timed, or the operator does no arithmetic.")
    if not peaks:
        raise _NotEnoughData("The peaks of the machine were not measured in this run.")
    intensity = flops(op) / bytes_touched(op)
    ridge = peaks.gflops / peaks.gbytes_per_second
    left, right = min(intensity, ridge) / 8, max(intensity, ridge) * 8
    roof = [left * peaks.gbytes_per_second, peaks.gflops, peaks.gflops]
    axes.loglog([left, ridge, right], roof, color=_TEXT)
    axes.scatter([intensity], [rate], s=50, color=_ACCENT, zorder=3)
    axes.annotate(
        "winner", (intensity, rate), (6, -12), textcoords="offset points", color=_ACCENT, fontsize=8.5
    )
    axes.set(xlim=(left, right), ylim=(None, max(peaks.gflops, rate) * 1.8))
    _label_log_axis(axes.xaxis, "flops per byte of arguments", "{:g}".format)
    _label_log_axis(axes.yaxis, "GFLOP/s", "{:g}".format)
    share = rate / min(peaks.gflops, intensity * peaks.gbytes_per_second)
    remark = " Data that stays in cache can exceed the roof." if share > 1 else ""
    if rate > peaks.gflops:
        remark = " Either it uses narrow integers, or the machine was busy while the roof was measured."
    return (
        f"The winner is at {share:.0%} of the roof, measured here as {format_number(peaks.gflops)} GFLOP/s "
        f"of float32 FMAs and {format_number(peaks.gbytes_per_second)} GB/s from memory.{remark}"
    )


def _predictions(axes: Axes, report: Report) -> str:
    points = [(t.predicted, t.measurement.seconds, t.number) for t in report.timed if t.predicted is not None]
    if len(points) < 2:
        raise _NotEnoughData("The cost model scored fewer than two timed trials.")
    scores, seconds, order = zip(*points, strict=True)
    axes.scatter(scores, seconds, c=order, cmap="Blues", vmin=-max(order) / 2, s=14, linewidths=0)
    axes.set(yscale="log", xlabel="the model's score before measuring (higher is better)")
    _label_log_axis(axes.yaxis, "measured time", format_seconds)
    return "A good model gives a falling line. Later trials are darker."


def _importances(axes: Axes, report: Report) -> str:
    shares = dict(itertools.islice(knob_importances(report.timed).items(), 10))
    if not shares:
        raise _NotEnoughData("Too few trials differed for Optuna's importances.")
    axes.set_position((0.3, 0.16, 0.66, 0.8))
    axes.barh(range(len(shares)), list(shares.values()), height=0.65, color=_MARKER)
    axes.set_yticks(range(len(shares)), [name[-24:] for name in shares], parse_math=False)
    axes.set(xlabel="importance", ylim=(max(len(shares), 4) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(False, axis="y")
    return "Optuna's importances: how strongly each knob separates the fastest trials from the rest."
