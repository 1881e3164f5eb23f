"""Rendering the report's figures and tables as HTML. The template escapes all text."""

from collections import Counter
from pathlib import Path

from pipeline import search
from pipeline.app.report.data import Report
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_number, format_seconds
from pipeline.search import Outcome

_CODE_LINES = 5000  # the most lines shown of one file; the run's folder has the complete file


def render_page(template: str, **values: object) -> str:
    """Render one of this folder's templates."""
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.get_template(template).render(**values)


def render_report(report: Report, config: str) -> str:
    from pipeline.app.report.charts import draw_charts  # matplotlib is slow to load

    return render_page(
        "report.html.j2",
        title=describe.operator_text(report.operator),
        target=report.target,
        summary=describe.search_text(report.outcome),
        notice=describe.absence(report.target) or report.outcome.error or report.warning,
        stages=[(name, format_seconds(seconds), f"{share:.0%}") for name, seconds, share in report.stages],
        figures=_figures(report),
        charts=draw_charts(report),
        failures=_failures(report.outcome),
        refused=Counter(report.outcome.refused).most_common(12),
        compute=report.operator.definition.get("compute", ""),
        files={name: _clip(text, name) for name, text in report.files.items()} | {"config": config},
    )


def _figures(report: Report) -> list[tuple[str, str]]:
    figures = []
    if report.seconds:
        figures.append((format_seconds(report.seconds), "per call of the winner"))
    if rate := describe.gflops(report.operator, report.seconds):
        figures.append((format_number(rate), "GFLOP/s"))
    if report.numpy_ratio:
        figures.append((f"{report.numpy_ratio:.2f}\N{MULTIPLICATION SIGN}", "the speed of NumPy"))
    figures.append((f"{len(report.outcome.trials):,}", "trials"))
    timed = report.timed
    accuracy = search.pairwise_accuracy([t.predicted for t in timed], [t.measurement.seconds for t in timed])
    if accuracy is not None:
        figures.append((f"{accuracy:.0%}", "ranking accuracy"))
    return figures


def _failures(outcome: Outcome) -> list[tuple[str, int, str]]:
    """Return (status, number of trials, first error message) for each way in which trials failed."""
    first = {trial.measurement.status: trial.measurement.error for trial in reversed(outcome.trials)}
    counts = describe.failures(outcome.trials).most_common()
    return [(status, count, f"{first[status]:.300}") for status, count in counts]


def _clip(text: str, name: str) -> str:
    lines = text.splitlines()
    if len(lines) > _CODE_LINES:
        lines[_CODE_LINES:] = [f"... {len(lines) - _CODE_LINES:,} more lines in {name}"]
    return "\n".join(lines)
