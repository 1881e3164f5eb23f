"""The back end that `torch.compile(model, backend="tilewright")` finds by its entry point.

This module turns the user's options into jobs. `frontends/pytorch/` does the rest.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from pipeline.app import api
from pipeline.app.config.compose import Request, compose
from pipeline.app.config.overrides import expand
from pipeline.app.job import Job
from pipeline.app.terminal.console import LibraryConsole
from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.target import Target
from pipeline.codegen.hardware.host import usable_cores
from pipeline.frontends.pytorch.capture import compile_module
from pipeline.frontends.pytorch.region import Updates
from pipeline.graph import Graph
from pipeline.graph.plan import CompiledGraph, compile_graph, kernel_operators
from pipeline.models import Suite, SuiteEntry, format_suite
from pipeline.models.suite import merge

_OPTIONS = ("overrides", "tune_seconds")


def backend(
    module: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] = {}, mode: str | None = None
) -> Callable[..., Any]:
    """Compile an FX graph for `torch.compile`, and return the function that runs it.

    `options` may hold `overrides` and `tune_seconds`. `mode`, which selects Inductor's presets, is ignored.
    """
    for name in options.keys() - set(_OPTIONS):
        raise ConfigError(f"The tilewright back end has no option '{name}'.{suggestion(name, _OPTIONS)}")
    overrides, seconds = options.get("overrides", ()), options.get("tune_seconds") or 0
    if not isinstance(overrides, list | tuple) or not all(isinstance(each, str) for each in overrides):
        raise ConfigError(f"overrides is a list such as ['schedules=winners'], not {overrides!r:.60}.")
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise ConfigError(f"tune_seconds is a number of seconds, not {seconds!r:.60}.")
    return compile_module(module, example_inputs, _JobBuilder(tuple(overrides), seconds))


class _JobBuilder:
    def __init__(self, overrides: tuple[str, ...], tune_seconds: float) -> None:
        self._given, self._tune_seconds = overrides, tune_seconds
        self._requests: dict[Any, Request] = {}

    def _overrides(self, device: Any) -> tuple[str, ...]:
        """Return the config overrides for compiling on a PyTorch `device`.

        Unless the user's overrides say otherwise, the target follows that device and PyTorch's thread count.
        """
        if device.type == "cuda":
            return "target=cuda", f"target.device={device.index}", *self._given
        [given] = expand(self._given, sweep=False)
        if torch.get_num_threads() < usable_cores() and all(each.key != "target" for each in given):
            return f"target.threads={torch.get_num_threads()}", *self._given
        return self._given

    def _job(self, device: Any) -> Job:
        if device not in self._requests:
            [parsed] = expand(self._overrides(device), sweep=False)
            self._requests[device] = compose(parsed)
        return Job(self._requests[device], LibraryConsole())

    def target(self, device: Any) -> Target:
        with self._job(device) as job:
            return job.target

    def tune(self, device: Any, graphs: Sequence[tuple[Graph, Updates]]) -> None:
        """Tune, as one suite, the kernels that have no stored schedule."""
        if not self._tune_seconds:
            return
        with self._job(device) as job:
            entries = [
                SuiteEntry(workload.operator, len(nodes))
                for graph, updates in graphs
                for workload, nodes in kernel_operators(graph, updates).items()
                if not job.compiler.stored(workload.operator)
            ]
        if entries:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "torch_compile.yaml"
                path.write_text(format_suite(Suite(path.stem, merge(entries))), encoding="utf-8")
                api.tune(*self._overrides(device), f"suite={path}", f"budget.seconds={self._tune_seconds}")

    def compile(self, device: Any, graph: Graph, updates: Updates) -> CompiledGraph:
        with self._job(device) as job:
            return compile_graph(graph, job.compiler, job.cache, updates)
