"""`mode=replay` for a network: rebuild it, check it, and time it and each of its kernels."""

from dataclasses import replace
from pathlib import Path

from pipeline.app.job import Job
from pipeline.app.network.file import find_network_file, read_network_file
from pipeline.app.network.loaded import LoadedNetwork, at_text
from pipeline.app.network.tables import kernel_rows, kernel_table
from pipeline.app.network.timing import speedup, time_kernels, time_whole
from pipeline.app.terminal.console import format_seconds
from pipeline.base.errors import ConfigError, TilewrightError
from pipeline.graph.plan import Lookup


def replay_network(job: Job) -> None:
    network, against, console = LoadedNetwork(job), job.config.against, job.console
    network.require_runnable()
    lookups = [network.stored, _rival(network, against)] if against else [network.stored]
    job.announce("Replaying", str(network))
    builds = [network.build(lookup) for lookup in lookups]
    network.warn_if_untuned(builds[0].compiled)
    for build, label in zip(builds, ("", f"{against}: "), strict=False):
        if verdict := network.check(build):
            console.print_fields({"Checked": label + verdict})
    if not (samples := network.samples(builds[0])):
        raise TilewrightError(f"{network.name} could not be timed.")
    with console.waiting("timing"):
        wholes = [time_whole(job, builds, sample) for sample in samples]
        seconds, *others = time_kernels(job, builds, samples[0]).tolist()
    for sample, (ours, *rival) in zip(samples, wholes, strict=True):
        text = format_seconds(ours.seconds) + at_text(sample.sizes)
        if rival:
            ratio = speedup(rival[0], ours)
            text += f", {ratio:.2f} times the speed of {against} ({format_seconds(rival[0].seconds)})"
        console.print_fields({"Time": text})
    rows = kernel_rows(network.kernels, seconds)
    if others:
        rows = [replace(row, other_seconds=time) for row, time in zip(rows, others[0], strict=True)]
    console.print(f"\nThe kernels in one run{at_text(samples[0].sizes)}:")
    console.print(kernel_table(rows, "Against" if against else None))


def _rival(network: LoadedNetwork, name: str) -> Lookup:
    if name == "untuned":
        return lambda op: None
    if name == "best":
        return network.job.compiler.stored
    if not (path := find_network_file(Path(name).expanduser())):
        raise ConfigError(
            f"against={name}: for a network, write untuned, best or the path of a network.yaml."
        )
    return network.lookup_in(read_network_file(path))
