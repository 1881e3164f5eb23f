"""A job's network: its optimised graph and its distinct kernels, and how the modes build and check it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec

import numpy as np

from pipeline.app.job import Job
from pipeline.app.network.file import NetworkFile
from pipeline.app.terminal.console import format_path, plural
from pipeline.base.errors import ConfigError, DeviceError, KernelError, TilewrightError
from pipeline.codegen.hardware.host import why_not_runnable
from pipeline.compiler import Choice
from pipeline.database import Workload
from pipeline.frontends.cached import optimized_graph
from pipeline.graph import Array, Node
from pipeline.graph.check import Sizes, check_outputs, checkable_sizes, random_inputs, sample_sizes
from pipeline.graph.plan import CompiledGraph, Lookup, compile_graph, kernel_operators
from pipeline.language import Operator, flops
from pipeline.runtime import Network
from pipeline.schedule.accuracy import largest_error
from pipeline.schedule.steps import Steps


@dataclass(frozen=True)
class Kernel:
    """One distinct kernel of a network: its operator, and the graph nodes that call it.

    The operator's name is unique in the network.
    """

    operator: Operator
    nodes: Sequence[Node]

    @property
    def name(self) -> str:
        return self.operator.name


@dataclass(frozen=True)
class Build:
    """The network compiled with one schedule for each kernel."""

    compiled: CompiledGraph
    module: Network

    @property
    def schedules(self) -> list[Steps]:
        return [kernel.steps for kernel in self.compiled.kernels]

    def outputs(self, inputs: Sequence[Array]) -> list[Array]:
        result = self.module(*inputs)
        return [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]


@dataclass(frozen=True)
class Sample:
    """One set of inputs for a network, and the values of the run-time sizes that they have."""

    sizes: Sizes
    inputs: Sequence[Array]


class LoadedNetwork:
    """The model that `network=` names, imported and optimised into a graph of kernels.

    `kernels` is in the same order as in a compiled graph.
    """

    def __init__(self, job: Job) -> None:
        assert job.config.network
        if not find_spec("onnx"):
            raise ConfigError("network= needs the onnx package: pip install 'tilewright[onnx]'.")
        file = job.network_file
        self.job, self.model = job, file.model if file else job.config.network
        self.name, self.dims = self.model.stem, {**(file.dims if file else {}), **job.config.onnx.dims}
        with job.console.waiting(f"reading {self.model.name}"):
            self.graph = optimized_graph(self.model, self.dims, job.target, job.cache)
        self.kernels: list[Kernel] = []
        names = Counter[str]()
        for workload, nodes in kernel_operators(self.graph).items():
            op = workload.operator
            names[op.name] += 1
            name = op.name if names[op.name] == 1 else f"{op.name}.{names[op.name]}"
            self.kernels.append(Kernel(replace(op, name=name), nodes))

    def __str__(self) -> str:
        calls = sum(len(kernel.nodes) for kernel in self.kernels)
        return f"{self.name} ({plural(calls, 'call')} of {plural(len(self.kernels), 'kernel')})"

    @property
    def why_not_runnable(self) -> str:
        cpu, gpu = self.job.target.cpu, self.job.target.gpu
        reason = why_not_runnable(cpu.triple, cpu.features) if cpu else gpu and gpu.absent
        return (reason or "").rstrip(".")

    def require_runnable(self) -> None:
        job = self.job
        if job.config.runner.name != "local":
            raise ConfigError(f"mode={job.config.mode} runs a network on this machine. Leave runner= out.")
        if reason := self.why_not_runnable:
            raise DeviceError(f"Nothing can be timed on {job.target} here: {reason}.")

    @cached_property
    def stored(self) -> Lookup:
        return self.lookup_in(self.job.network_file) if self.job.network_file else self.job.compiler.stored

    def lookup_in(self, file: NetworkFile) -> Lookup:
        """Return a function that finds an operator's schedule in `file`, or else among the stored ones.

        Schedules in the file that do not suit the job's target are ignored.
        """
        compiler, target = self.job.compiler, self.job.target
        files = {
            workload: each
            for workload, each in file.read_schedules().items()
            if not each.target
            or (each.target.kind == target.kind and each.target.math in ("strict", target.math))
        }
        if missing := sum(Workload(kernel.operator) not in files for kernel in self.kernels):
            self.job.console.warn(
                f"{format_path(file.path)} has no schedule for {missing} of "
                f"{plural(len(self.kernels), 'kernel')}. It was written for another model, other dimensions, "
                "another target or another version of Tilewright. Tune the network again."
            )

        def lookup(op: Operator) -> Choice | None:
            found = files.get(Workload(op))
            return (
                compiler.given(op, found.steps_for(op), format_path(found.path))
                if found
                else compiler.stored(op)
            )

        return lookup

    def compile(self, lookup: Lookup | None = None) -> CompiledGraph:
        with self.job.console.waiting(f"compiling {self}"):
            return compile_graph(self.graph, self.job.compiler, self.job.cache, lookup=lookup or self.stored)

    def build(self, lookup: Lookup | None = None) -> Build:
        compiled = self.compile(lookup)
        return Build(compiled, compiled.bind(self.graph))

    def warn_if_untuned(self, compiled: CompiledGraph) -> None:
        """Warn if kernels that were never tuned do more than half of the network's arithmetic."""
        work = [len(kernel.nodes) * (1 + flops(kernel.operator)) for kernel in self.kernels]
        untuned = [amount for amount, kernel in zip(work, compiled.kernels, strict=True) if kernel.untuned]
        if 2 * sum(untuned) > sum(work):
            self.job.console.warn(
                f"{self.name} is untuned on {self.job.target}: {len(untuned)} of "
                f"{plural(len(work), 'kernel')} have schedules that were never measured. "
                "Tune it with the same overrides."
            )

    def samples(self, build: Build, points: Sequence[Sizes] | None = None) -> list[Sample]:
        """Return random inputs for the network, one set for each choice of run-time sizes in `points`.

        `points` defaults to the graph's sample sizes. Sizes at which the network fails are skipped with a
        warning.
        """
        samples = []
        for sizes in sample_sizes(self.graph) if points is None else points:
            try:
                samples.append(self._sample(build, sizes))
            except KernelError as error:
                self.job.console.warn(f"{self.name} does not run on random inputs{at_text(sizes)}: {error}")
        return samples

    def _sample(self, build: Build, sizes: Sizes) -> Sample:
        """Return random inputs on which the network runs: of both signs if possible, else positive."""
        signed = random_inputs(self.graph, sizes, self.job.config.seed)
        try:
            if not any(np.isnan(output).any() for output in build.outputs(signed)):
                return Sample(sizes, signed)
        except KernelError:
            pass
        positive = random_inputs(self.graph, sizes, self.job.config.seed, positive=True)
        build.outputs(positive)
        return Sample(sizes, positive)

    def check(self, build: Build) -> str | None:
        """Check the compiled network against the NumPy reference, and return a message that says so.

        A wrong result raises an error. An inconclusive check gives a warning and returns None.
        """
        from pipeline.frontends.onnx import import_model

        with self.job.console.waiting(f"checking {self.name}"):
            original = import_model(self.model, self.dims)
            samples, results = self.samples(build, checkable_sizes(self.graph)), []
            declared = largest_error(step for kernel in build.compiled.kernels for step in kernel.steps)
            for sample in samples:
                outputs = build.outputs(sample.inputs)
                results.append(result := check_outputs(original, sample.inputs, outputs, declared))
                if not result.passed:
                    raise TilewrightError(
                        f"{self.name} failed its check{at_text(sample.sizes)}: an output differs from the "
                        f"reference by {result.error:.2g} of its largest value, and rounding explains "
                        f"only {result.noise:.2g}."
                    )
        if not (results and all(result.conclusive for result in results)):
            reason = "rounding alone changes its outputs too much" if results else "it did not run"
            self.job.console.warn(f"{self.name} is not checked as a whole, because {reason}.")
            return None
        error, noise = max(each.error for each in results), max(each.noise for each in results)
        explained = f" (rounding alone moves it by {noise:.1e})" if noise else ""
        places = ";".join(at_text(sample.sizes) for sample in samples)
        return f"the whole network agrees with the reference to {error:.1e}{explained}{places}"


def sizes_text(sizes: Sizes) -> str:
    return " ".join(f"{name}={value}" for name, value in sizes.items())


def at_text(sizes: Sizes) -> str:
    """Format run-time sizes for a message, as in ` at batch=4`. No sizes give an empty string."""
    return f" at {sizes_text(sizes)}" if sizes else ""
