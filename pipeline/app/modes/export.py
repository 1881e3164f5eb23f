"""`mode=export`: check the kernels, then write a library and a C header that work without the tuner."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import measure
from pipeline.app import suites
from pipeline.app.folders import make_folder
from pipeline.app.job import Job
from pipeline.app.network.loaded import LoadedNetwork
from pipeline.app.schedules import choose, warn_if_untuned
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import Console, format_path, plural
from pipeline.base.errors import OperatorError, TilewrightError
from pipeline.codegen.hardware.host import why_not_runnable
from pipeline.compiler import Choice
from pipeline.measure.runner import TIMEOUT, is_untimed
from pipeline.runtime import Module


def run(job: Job) -> None:
    if job.config.network:
        _export_network(job)
        return
    suite = suites.read(job) if job.config.many else None
    choices = [choose(job, entry.op) for entry in suite.entries] if suite else [choose(job)]
    warn_if_untuned(job, choices, checked=True)
    modules = [job.compiler.build(choice) for choice in choices]
    if suite:
        job.console.print(f"Exporting {suite.name}, {plural(len(choices), 'kernel')}, for {job.target}")
    else:
        what = describe.operator_text(job.operator)
        job.console.print(f"Exporting {what} for {job.target}: {choices[0].origin}")
    _check_kernels(job, choices)
    _export(job, modules, suite.name if suite else choices[0].func.name)
    if suite:
        job.console.print_fields({"Suite": format_path(suites.write(job, suite))})


def _export_network(job: Job) -> None:
    """Build, check and export a network. If it cannot be checked whole, check its kernels singly."""
    network = LoadedNetwork(job)
    job.console.print(f"Exporting {network} for {job.target}")
    build = network.build()
    network.warn_if_untuned(build.compiled)
    if not network.why_not_runnable and (verdict := network.check(build)):
        job.console.print_fields({"Checked": verdict})
    else:
        pairs = zip(network.kernels, build.compiled.kernels, strict=True)
        _check_kernels(job, [job.compiler.given(kernel.operator, x.steps, x.origin) for kernel, x in pairs])
    _export(job, [build.module], build.module.entry_name)


def _check_kernels(job: Job, choices: Sequence[Choice]) -> None:
    """Check the kernels that tuning has not checked. Raise if one is wrong, and warn if one cannot run."""
    target, console = job.target, job.console
    pending = [choice for choice in choices if not job.compiler.is_checked(choice)]
    if earlier := len(choices) - len(pending):
        console.print_fields({"Checked": f"{plural(earlier, 'kernel')}, during tuning"})
    if not pending:
        return
    if target.cpu and (reason := why_not_runnable(target.cpu.triple, target.cpu.features)):
        console.warn(
            f"{plural(len(pending), 'kernel')} not checked, because code for {target.chip} cannot run here: "
            f"{reason}. Run the same command on such a machine to check."
        )
        return
    where = ", run on this host because the GPU is absent" if is_untimed(target) else ""
    settings = replace(job.config.runner, name="local", address=None, repeats=1)
    with measure.open_runner(settings, job.config.seed) as runner:
        for choice in pending:
            name = choice.operator.name
            try:
                with console.waiting(f"checking {name}"):
                    result = runner.measure(choice.operator, target, choice.steps)
            except (OperatorError, measure.WorkloadError, measure.RunnerError) as error:
                console.warn(f"{name} is not checked: {error}")
                continue
            if result.status == TIMEOUT:
                console.warn(f"{name} is not checked, because it took too long: {result.error}")
            elif result.failed:
                raise TilewrightError(
                    f"{name} failed its check, so nothing was exported ({result.status}): {result.error}"
                )
            else:
                console.print_fields({"Checked": f"{name} {describe.agreement(result)}{where}"})


def _export(job: Job, modules: list[Module], name: str) -> None:
    """Export the modules as one library to `export.path` (a file or a folder), or to the run's folder.

    The jobs of a sweep that name one path share a library, which is written when the sweep ends.
    """
    path = job.config.export.path or job.run_dir
    if path.is_dir() or not path.suffix:
        path /= f"{name}.so"
    if job.sweep and job.config.export.path:
        job.sweep.libraries.setdefault(path.resolve(), []).extend(suites.named_for_sweep(job, modules))
    else:
        write_library(job.console, modules, path)


def write_library(console: Console, modules: list[Module], path: Path) -> None:
    make_folder(path.parent, "export.path")
    suites.join(modules).export_library(path)
    console.print_fields({"Library": format_path(path), "Header": format_path(path.with_suffix(".h"))})
    if any(module.program.network for module in modules) and path.with_suffix(".weights").exists():
        console.print_fields({"Weights": format_path(path.with_suffix(".weights"))})
