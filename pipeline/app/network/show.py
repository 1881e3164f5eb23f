"""`mode=show` for a network: its arguments, and each kernel's source nodes, formula and steps."""

import textwrap

from pipeline.app.job import Job
from pipeline.app.network.loaded import Kernel, LoadedNetwork
from pipeline.app.terminal.console import plural
from pipeline.database.schedule_file import format_steps
from pipeline.graph.plan import CompiledKernel


def show_network(job: Job) -> None:
    network = LoadedNetwork(job)
    compiled = network.compile()
    network.warn_if_untuned(compiled)
    program, plan = compiled.program, compiled.program.network
    assert plan
    job.console.print(f"# {network} on {job.target}")
    for size in program.sizes:
        job.console.print_fields({"Size": f"{size.name}, from {size.low} to {size.high}"})
    for argument in program.arguments:
        job.console.print_fields({argument.role.capitalize(): argument.label})
    memory = f"{plan.weights_bytes / 1e6:,.1f} MB of weights, {plan.arena_bytes / 1e6:,.1f} MB of arena"
    job.console.print_fields({"Memory": memory})
    for kernel, built in zip(network.kernels, compiled.kernels, strict=True):
        job.console.print(f"\n{_describe(kernel, built)}")


def _describe(kernel: Kernel, built: CompiledKernel) -> str:
    calls = [f"  - {', '.join(node.sources or [node.outputs[0].name])}" for node in kernel.nodes]
    formula = textwrap.indent(kernel.operator.definition["compute"].rstrip(), "  ")
    title = f"# {kernel.name}, {plural(len(calls), 'call')}: {built.origin}"
    return "\n".join([title, "nodes:", *calls, "compute:", formula, format_steps(built.steps)])
