"""`mode=features`: print a schedule's knobs, and its per-loop and per-store features, as tables."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.table import Table

from pipeline import features
from pipeline.app.config.schema import NAMED_SCHEDULES
from pipeline.app.job import Job
from pipeline.app.network.loaded import LoadedNetwork
from pipeline.app.schedules import choose, warn_if_untuned
from pipeline.app.terminal.console import table
from pipeline.base.errors import ConfigError, UserError
from pipeline.compiler import Choice
from pipeline.database.exchange import numbered_lines, parse_line
from pipeline.features.per_loop import LOOP_KINDS, Row
from pipeline.features.per_store import written_buffers
from pipeline.lowering.ir import PrimFunc
from pipeline.schedule import steps_from_data, steps_to_data
from pipeline.search.space.interface import Knobs


def run(job: Job) -> None:
    if job.config.trial is not None:
        _show_trial(job, job.config.trial)
        return
    if job.config.network:
        _show_network(job)
        return
    choice = choose(job)
    warn_if_untuned(job, [choice])
    _show(job, choice, choice.knobs or _recorded_knobs(job, choice))


def _show_network(job: Job) -> None:
    network = LoadedNetwork(job)
    for position, kernel in enumerate(network.kernels):
        choice = network.stored(kernel.operator) or job.compiler.untuned(kernel.operator)
        if position:
            job.console.print()
        _show(job, choice, choice.knobs, kernel.name)


def _show(job: Job, choice: Choice, knobs: Knobs, subject: str = "") -> None:
    func = choice.func
    job.announce(f"Features of {choice.origin}, for", subject)
    rows = features.get_itervar_feature(func)
    for content in (_knobs(knobs), _loops(rows), _accesses(rows), _stores(func)):
        job.console.print()
        job.console.print(content)


def _trial_log(job: Job) -> Path:
    """Return the path of a run's `trials.jsonl`. `schedule=` names the run's folder, or a file in it."""
    path = Path(job.config.schedule).expanduser()
    return (path if path.is_dir() else path.parent) / "trials.jsonl"


def _trials(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the logged trials, skipping the partial line that a killed run may have left."""
    for _, line in numbered_lines(path):
        try:
            data = parse_line(line)
        except UserError:
            continue
        if isinstance(data, dict) and isinstance(data.get("knobs"), dict):
            yield data


def _show_trial(job: Job, number: int) -> None:
    path = _trial_log(job)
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
    origin = f"trial {number}"
    steps = steps_from_data(found.get("steps"), f"{path}, {origin}")
    config = replace(job.config, schedule=str(best) if best.exists() else "best")
    with Job(
        replace(job.request, config=config), job.console
    ) as earlier:  # with that run's operator and target
        _show(earlier, earlier.compiler.given(earlier.operator, steps, origin), found["knobs"])


def _recorded_knobs(job: Job, choice: Choice) -> Knobs:
    """Return the knob values that produced a schedule file, from its run's trial log or the database."""
    if not job.schedule_file:
        return {}
    steps = steps_to_data(choice.steps)
    logged = (trial["knobs"] for trial in _trials(_trial_log(job)) if trial.get("steps") == steps)
    if _trial_log(job).is_file() and (knobs := next(logged, None)):
        return dict(knobs)
    best = job.database.query_tuning_record(job.workload, job.target)
    return best.knobs if best and best.trace == choice.steps else {}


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
