"""`mode=features`: a schedule's knobs, and both families of its features as tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.table import Table

from pipeline import features
from pipeline.app.config.schema import NAMED_SCHEDULES
from pipeline.app.job import Choice, Job
from pipeline.app.terminal.console import table
from pipeline.base.errors import ConfigError, UserError
from pipeline.database.exchange import numbered_lines, parse_line
from pipeline.database.schedule_file import read_schedule_file
from pipeline.features.per_loop import LOOP_KINDS, Row
from pipeline.features.per_store import written_buffers
from pipeline.lowering.ir import PrimFunc
from pipeline.schedule import steps_from_data, steps_to_data
from pipeline.search.space.interface import Knobs


def run(job: Job) -> None:
    if job.config.trial is not None:
        job.choice = _trial(job, job.config.trial)
    func = job.func
    job.announce(f"Features of {job.choice.origin}, for")
    rows = features.get_itervar_feature(func)
    knobs = job.choice.knobs or _recorded_knobs(job)
    for content in (_knobs(knobs), _loops(rows), _accesses(rows), _stores(func)):
        job.console.print()
        job.console.print(content)


def _log(job: Job) -> Path:
    """The trials of the run that `schedule=` names, by its folder or by a file in it."""
    path = Path(job.config.schedule).expanduser()
    return (path if path.is_dir() else path.parent) / "trials.jsonl"


def _trials(path: Path) -> Iterator[dict[str, Any]]:
    """A killed run may have left half a line, which is passed over."""
    for _, line in numbered_lines(path):
        try:
            data = parse_line(line)
        except UserError:
            continue
        if isinstance(data, dict) and isinstance(data.get("knobs"), dict):
            yield data


def _trial(job: Job, number: int) -> Choice:
    path = _log(job)
    if job.config.schedule in NAMED_SCHEDULES or not path.is_file():
        raise ConfigError(f"trial={number} needs the folder of an earlier run: add schedule=outputs/RUN.")
    trials = list(_trials(path))
    found = next((trial for trial in trials if trial.get("trial") == number), None)
    if found is None:
        numbers = [trial.get("trial") for trial in trials]
        known = f"its trials are {numbers[0]} to {numbers[-1]}" if trials else "it is empty"
        raise ConfigError(f"trial={number}: {path} has no such trial; {known}.")
    best = path.with_name("best.yaml")
    if not (best.exists() or job.config.op.name):
        raise ConfigError(f"The run in {path.parent} left no best.yaml. Give its op= and target= too.")
    job.schedule_file = read_schedule_file(best) if best.exists() else None
    origin = f"trial {number}"
    return Choice(steps_from_data(found.get("steps"), f"{path}, {origin}"), found["knobs"], origin)


def _recorded_knobs(job: Job) -> Knobs:
    """A schedule file holds no knobs, but the run or the database that it came from does."""
    if not job.schedule_file:
        return {}
    steps = steps_to_data(job.steps)
    logged = (trial["knobs"] for trial in _trials(_log(job)) if trial.get("steps") == steps)
    if _log(job).is_file() and (knobs := next(logged, None)):
        return dict(knobs)
    best = job.database.query_tuning_record(job.workload, job.target)
    return best.knobs if best and best.trace == job.steps else {}


def _knobs(knobs: Knobs) -> Table | str:
    rows = [(name, str(value)) for name, value in knobs.items()]
    return _table("Knobs", ("knob", "value"), rows) if rows else "Knobs: none are known for this schedule."


def _loops(rows: list[Row]) -> Table:
    headers = "loop", "kind", "extent", "depth", "top-down", "bottom-up", "add", "mul", "div"
    lines = [
        ("  " * (attr[2] - 1) + name, LOOP_KINDS[attr[5:].index(1)], *attr[1:5], *arith[1:])
        for (_, name), attr, arith, *_ in rows
    ]
    return _table("Per loop (itervar)", headers, lines)


def _accesses(rows: list[Row]) -> Table:
    headers = "loop", "access", "stride", "count", "reuse", "thread count", "thread reuse"
    lines = [
        ("" if position else loop, name, stride, *rest)
        for (_, loop), _, _, *accesses in rows
        for position, (name, stride, _, *rest) in enumerate(accesses)
    ]
    return _table("Per loop, by access", headers, lines)


def _stores(func: PrimFunc) -> Table:
    columns = features.named_features_from_primfunc(func)
    lines = [(name, *values.tolist()) for name, values in columns.items() if values.any()]
    return _table("Per store (zeros left out)", ("feature", *written_buffers(func)), lines)


def _table(title: str, headers: tuple[str, ...], rows: list[Any]) -> Table:
    result = table(*headers, title=title)
    for column, value in zip(result.columns, rows[0] if rows else (), strict=False):
        column.justify = "left" if isinstance(value, str) else "right"
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() or value >= 1000 else f"{value:.4g}"
    return str(value)
