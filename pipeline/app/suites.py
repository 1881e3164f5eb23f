"""The workloads that `suite=` or `model=` names, and the one library that holds their kernels."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from pipeline import codegen, lowering
from pipeline.app.job import Job
from pipeline.app.terminal.console import plural
from pipeline.base.atomic import write_atomic
from pipeline.base.errors import ConfigError
from pipeline.models import Suite, format_suite, load_suite
from pipeline.runtime import Module


def read(job: Job) -> Suite:
    """For a model, this also says which nodes were left out."""
    config = job.config
    if config.suite:
        return load_suite(job.find("suite", config.suite))
    assert config.model
    if not find_spec("onnx"):
        raise ConfigError("model= needs the onnx package: pip install 'tilewright[onnx]'.")
    from pipeline.models.onnx_import import import_model

    imported = import_model(config.model, config.onnx.dims, config.onnx.layout == "channels_last")
    job.console.print(imported.summary())
    return imported.suite


def write(job: Job, suite: Suite) -> Path:
    """Into the run's folder, for review and for `suite=`."""
    write_atomic(path := job.run_dir / "suite.yaml", format_suite(suite))
    return path


def build(job: Job, suite: Suite) -> Module:
    """Every workload's kernel, under the schedule that `schedule=` names."""
    children = [job.child(entry.op) for entry in suite.entries]
    if untuned := [child.operator.name for child in children if child.choice.untuned]:
        job.console.warn(
            f"untuned on {job.target}: {plural(len(untuned), 'workload')} ({', '.join(untuned)}). Their "
            "schedules are first picks that were never measured. Tune with the same overrides."
        )
    funcs = [lowering.lower(child.operator, child.choice.steps, job.target) for child in children]
    return join([codegen.build(func, job.target) for func in funcs])


def join(modules: Sequence[Module]) -> Module:
    """The first, importing the rest: `library[name]` is any of the kernels."""
    for module in modules[1:]:
        modules[0].import_module(module)
    return modules[0]
