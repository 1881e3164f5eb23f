"""`mode=bench`: time our kernels against other libraries, for one workload or a suite."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from pipeline import bench
from pipeline.app import suites
from pipeline.app.job import Job
from pipeline.app.network.bench import bench_network
from pipeline.app.schedules import choose
from pipeline.app.terminal import describe
from pipeline.app.terminal.bench_tables import Results
from pipeline.app.terminal.console import format_path, plural
from pipeline.base.errors import ConfigError, DeviceError, TilewrightError, UserError
from pipeline.bench.arena import REFERENCE
from pipeline.bench.counterparts import find_counterpart
from pipeline.bench.networks import NETWORK_LIBRARIES
from pipeline.bench.peers import CUDA_LIBRARIES, LIBRARIES, PeerLibrary
from pipeline.bench.rows import Roof, Row
from pipeline.codegen.hardware.host import why_not_runnable
from pipeline.compiler import Choice
from pipeline.language import Operator, at_sizes, parse_operator
from pipeline.measure.child import ChildError
from pipeline.models import SuiteEntry


def run(job: Job) -> None:
    if job.config.network:
        _require_device(job)
        libraries = _libraries(job, NETWORK_LIBRARIES if job.target.cpu else ())
        bench_network(job, {library.name: library.version for library in libraries})
        return
    entries = suites.read(job).entries if job.config.many else (SuiteEntry(job.operator),)
    _require_device(job)
    if not job.config.many:
        choose(job)  # an illegal schedule is refused before any process starts
    calls = [found.call for entry in entries if (found := find_counterpart(at_sizes(entry.op)))]
    known = {"cpu": LIBRARIES, "cuda": CUDA_LIBRARIES}.get(job.target.kind, ())
    relevant = [library for library in known if not library.only or any(map(library.covers, calls))]
    libraries, rows = _libraries(job, relevant), list[Row]()
    what = plural(len(entries), "workload") if job.config.many else describe.operator_text(job.operator)
    versions = {library.name: library.version for library in libraries}
    versions |= {REFERENCE: job.config.bench.reference} if job.config.bench.reference else {}
    beside = ", ".join(f"{name} {version}" for name, version in versions.items())
    job.console.print(f"Benchmarking {what} on {job.target}" + (f", beside {beside}" if beside else ""))
    try:
        with (
            closing(bench.Arena(job.target, libraries, job.config.seed, job.config.bench.reference)) as arena,
            job.console.progress() as show,
        ):
            for number, entry in enumerate(entries):
                show(number / len(entries), entry.name)
                rows.append(_row(job, arena, entry))
    finally:
        if rows:
            results = Results(job, rows, versions, bench.peaks(job.target) if job.target.cpu else None)
            results.write()
            if not job.config.many and rows[0].contest:
                seconds = rows[0].contest.ours.seconds
                job.result = {"seconds": seconds, "gflops": describe.gflops(job.operator, seconds)}
            results.show()
            job.console.print(f"Written to {format_path(job.run_dir / 'bench.md')} and bench.json.")
    if job.config.bench.reference and not any(
        row.error or (row.contest and REFERENCE in row.contest.peers) for row in rows
    ):
        raise ConfigError("bench.reference was not timed. The reason is under the table.")
    if failed := [row.op.name for row in rows if row.error or (row.bound and row.bound.error)]:
        raise TilewrightError(f"Not timed: {', '.join(failed)}. The reasons are under the table.")


def _require_device(job: Job) -> None:
    target = job.target
    if job.config.runner.name != "local":
        raise ConfigError("mode=bench times on this machine. Leave runner= out, or run it on the worker.")
    reason = why_not_runnable(target.cpu.triple, target.cpu.features) if target.cpu else ""
    if reason := reason or (target.gpu.absent if target.gpu else ""):
        raise DeviceError(f"Nothing can be timed on {target} here: {reason.rstrip('.')}.")


def _libraries(job: Job, known: Sequence[PeerLibrary]) -> list[PeerLibrary]:
    wanted = [library for library in known if library.key in job.config.bench.peers]
    if not known:
        job.console.warn(f"no library is compared here on {job.target.kind}, so our kernels are timed alone.")
        return []
    if missing := [library.name for library in wanted if not library.installed]:
        job.console.warn(
            f"not installed, so left out: {', '.join(missing)}. pip install 'tilewright[bench]'."
        )
    return [library for library in wanted if library.installed]


def _row(job: Job, arena: bench.Arena, entry: SuiteEntry) -> Row:
    op = entry.op
    counterpart = find_counterpart(at_sizes(op)) if job.config.bench.constants else None
    weights = [tensor.name for tensor in op.inputs if tensor.constant]
    weights = weights or (counterpart.weights(op) if counterpart else [])
    if not (job.config.bench.constants and weights):
        return _time_row(job, arena, entry, op)
    plain, bound = (parse_operator(op.definition, op.name, constants=names) for names in ([], weights))
    row = _time_row(job, arena, SuiteEntry(plain, entry.count), bound)
    return replace(row, bound=_time_row(job, arena, SuiteEntry(bound, entry.count), plain))


def _time_row(job: Job, arena: bench.Arena, entry: SuiteEntry, variant: Operator) -> Row:
    op, settings, row = entry.op, job.config.bench, Row(entry.op, entry.count, "", tuned=True)
    try:
        choice = _choose(job, op, variant)
        row = replace(row, schedule=choice.origin, tuned=not choice.untuned)
        arena.enter(op, choice.steps)
        contest = arena.contest(settings.seconds, settings.rounds)
    except (ChildError, UserError) as error:
        if not job.config.many and (isinstance(error, UserError) or error.by_user):
            raise UserError(str(error)) from None
        return replace(row, error=str(error))
    roof = Roof.of(op, job.target, contest.ours.seconds) if job.target.cpu else None
    return replace(row, contest=contest, roof=roof)


def _choose(job: Job, op: Operator, variant: Operator) -> Choice:
    """Return the schedule to benchmark for `op`. If `op` is untuned but `variant` is tuned, use that one's.

    The two operators differ only in which inputs are constant.
    """
    choice = choose(job, op)
    if choice.untuned and variant != op and not (other := choose(job, variant)).untuned:
        return other
    return choice
