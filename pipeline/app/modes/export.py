"""`mode=export`: a library and a C header that need nothing of the tuner."""

from pipeline import codegen
from pipeline.app import suites
from pipeline.app.folders import make_folder
from pipeline.app.job import Job
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_path, plural
from pipeline.runtime import Module


def run(job: Job) -> None:
    if job.config.many:
        suite = suites.read(job)
        job.console.print(f"Exporting {suite.name}, {plural(len(suite.entries), 'kernel')}, for {job.target}")
        _write_library(job, suites.build(job, suite), suite.name)
        job.console.print_fields({"Suite": format_path(suites.write(job, suite))})
        return
    module = codegen.build(job.func, job.target)
    what = describe.operator_text(job.operator)
    job.console.print(f"Exporting {what} for {job.target}: {job.choice.origin}")
    _write_library(job, module, module.entry_name)


def _write_library(job: Job, module: Module, name: str) -> None:
    """To `export.path`, which may be a folder; else into the run's folder."""
    path = job.config.export.path or job.run_dir
    if path.is_dir() or not path.suffix:
        path /= f"{name}.so"
    make_folder(path.parent, "export.path")
    module.export_library(path)
    job.console.print_fields({"Library": format_path(path), "Header": format_path(path.with_suffix(".h"))})
