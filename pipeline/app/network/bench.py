"""`mode=bench` for a network: time it end to end, beside ONNX Runtime and OpenVINO."""

import json
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from pipeline import bench
from pipeline.app.job import Job
from pipeline.app.network.loaded import LoadedNetwork, Sample, at_text, sizes_text
from pipeline.app.terminal.bench_tables import write_markdown
from pipeline.app.terminal.console import format_number, format_path, format_seconds, table
from pipeline.base.atomic import write_atomic
from pipeline.base.errors import TilewrightError
from pipeline.bench.arena import OURS
from pipeline.bench.networks import NetworkArena, peer_model
from pipeline.bench.results import Contest, Ratio
from pipeline.graph.check import Sizes, difference, is_close
from pipeline.language import at_sizes, flops
from pipeline.measure.child import ChildError


@dataclass(frozen=True)
class _Row:
    sizes: Sizes
    contest: Contest
    gflops: float
    differences: dict[str, float]  # between each library's outputs and ours
    confirmed: bool  # whether some library's outputs match ours, within rounding

    def as_data(self) -> dict[str, Any]:
        contest = self.contest
        peers = {
            name: {
                "seconds": times.seconds,
                "rounds": times.rounds,
                "ratio": asdict(Ratio.of(contest.ours, times)),
                "difference": min(self.differences[name], 1e300),  # JSON has no infinity
            }
            for name, times in contest.peers.items()
        }
        return {
            "sizes": self.sizes,
            "seconds": contest.ours.seconds,
            "rounds": contest.ours.rounds,
            "gflops": self.gflops,
            "peers": peers,
            "fastest": contest.fastest,
            "ratio": contest.ratio and asdict(contest.ratio),
            "left_out": contest.left_out,
        }


def bench_network(job: Job, libraries: dict[str, str]) -> None:
    """Time the network and the libraries. `libraries` maps the name of each library to its version."""
    network = LoadedNetwork(job)
    beside = ", ".join(f"{name} {version}" for name, version in libraries.items())
    job.console.print(f"Benchmarking {network} on {job.target}" + (f", beside {beside}" if beside else ""))
    build = network.build()
    network.warn_if_untuned(build.compiled)
    if not (samples := network.samples(build)):
        raise TilewrightError(f"{network.name} could not be timed.")
    model = peer_model(network.model, network.dims, build.module)
    arena = NetworkArena(build.module, model, list(libraries), job.target.threads)
    with closing(arena), job.console.waiting("timing"):
        rows = [_time(network, arena, sample) for sample in samples]
    notes = [note for row in rows for note in _notes(row)]
    if not all(row.confirmed for row in rows) and (verdict := network.check(build)):
        notes.append(f"Checked: {verdict}.")
    _publish(network, rows, libraries, notes)


def _time(network: LoadedNetwork, arena: NetworkArena, sample: Sample) -> _Row:
    settings, names = network.job.config.bench, (value.name for value in network.graph.inputs)
    try:
        inputs = dict(zip(names, sample.inputs, strict=True))
        contest, outputs = arena.contest(inputs, settings.seconds, settings.rounds)
    except ChildError as error:
        raise TilewrightError(f"{network.name} could not be timed{at_text(sample.sizes)}: {error}") from None
    ours = outputs.pop(OURS)
    work = sum(
        len(kernel.nodes) * flops(at_sizes(kernel.operator, sample.sizes)) for kernel in network.kernels
    )
    differences = {name: max(map(difference, theirs, ours)) for name, theirs in outputs.items()}
    confirmed = any(is_close(ours, theirs) for theirs in outputs.values())
    return _Row(sample.sizes, contest, work / contest.ours.seconds / 1e9, differences, confirmed)


def _notes(row: _Row) -> list[str]:
    place = at_text(row.sizes)
    notes = [f"{name} is left out{place}, {why['all']}" for name, why in row.contest.left_out.items()]
    if found := ", ".join(f"{name} {error:.1e}" for name, error in row.differences.items()):
        notes.append(f"Difference from our outputs{place}: {found}.")
    return notes


def _publish(network: LoadedNetwork, rows: list[_Row], libraries: dict[str, str], notes: list[str]) -> None:
    job = network.job
    peaks = bench.peaks(job.target) if job.target.cpu else None

    def cells(row: _Row) -> list[str]:
        contest = row.contest
        return [
            f"{network.name} {sizes_text(row.sizes)}".strip(),
            format_seconds(contest.ours.seconds),
            format_number(row.gflops),
            f"{row.gflops / peaks.gflops:.0%}" if peaks else "-",
            *(
                format_seconds(contest.peers[name].seconds) if name in contest.peers else "-"
                for name in libraries
            ),
            str(contest.ratio or "-"),
        ]

    headers, lines = (
        ["Network", "Ours", "GFLOP/s", "Of FMA peak", *libraries, "Ratio"],
        list(map(cells, rows)),
    )
    if libraries:
        notes = ["Ratio: our speed over the fastest library's, with its range over the rounds.", *notes]
    write_markdown(job, [headers, *lines], notes)
    data = {
        "network": network.name,
        "target": str(job.target),
        "threads": job.target.threads,
        "libraries": libraries,
        "peaks": peaks and asdict(peaks),
        "rows": [row.as_data() for row in rows],
    }
    write_atomic(job.run_dir / "bench.json", json.dumps(data, indent=2) + "\n")
    grid = table(*headers)
    for line in lines:
        grid.add_row(*line)
    job.console.print(grid)
    job.console.print(
        "\n".join([*notes, f"Written to {format_path(job.run_dir / 'bench.md')} and bench.json."])
    )
