"""Reading the workloads that `suite=` or `model=` names, and joining their kernels into one library."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from pipeline.app.job import Job
from pipeline.base.atomic import write_atomic
from pipeline.base.errors import ConfigError
from pipeline.models import Suite, format_suite, load_suite
from pipeline.runtime import Module


def read(job: Job) -> Suite:
    """Return the suite of workloads that `suite=` names, or extract one from the ONNX file in `model=`.

    For a model, print which of its nodes were left out.
    """
    config = job.config
    if config.suite:
        return load_suite(job.find("suite", config.suite))
    assert config.model
    if not find_spec("onnx"):
        raise ConfigError("model= needs the onnx package: pip install 'tilewright[onnx]'.")
    from pipeline.models.onnx_import import import_model

    imported = import_model(
        config.model, cast(dict[str, int], config.onnx.dims), config.onnx.layout == "channels_last"
    )
    job.console.print(imported.summary())
    return imported.suite


def write(job: Job, suite: Suite) -> Path:
    """Write the suite into the run's folder, where it can be reviewed or passed to `suite=`."""
    write_atomic(path := job.run_dir / "suite.yaml", format_suite(suite))
    return path


def named_for_sweep(job: Job, modules: Sequence[Module]) -> list[Module]:
    """Rename a sweep job's modules after the settings that the sweep varies, as in `gemm_M_64`."""
    return [module._renamed(module.entry_name + job.kernel_suffix) for module in modules]


def join(modules: Sequence[Module]) -> Module:
    """Combine modules into one library, by importing the others into the first, and return that one."""
    for module in modules[1:]:
        modules[0].import_module(module)
    return modules[0]
