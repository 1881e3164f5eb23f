"""`mode=show`: print the steps, the loop nest and the generated code. The output is deterministic."""

from pipeline.app import suites
from pipeline.app.job import Job
from pipeline.app.network.show import show_network
from pipeline.app.schedules import choose, warn_if_untuned
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_path, table
from pipeline.database.schedule_file import format_steps
from pipeline.lowering import specialize
from pipeline.lowering.ir import Call, statements


def run(job: Job) -> None:
    if job.config.network:
        show_network(job)
        return
    if job.config.many:
        _list_workloads(job)
        return
    choice = choose(job)
    warn_if_untuned(job, [choice])
    source = job.compiler.build(choice).get_source()
    job.console.print(
        f"# {describe.operator_text(job.operator)} on {job.target}\n{format_steps(choice.steps)}"
    )
    job.console.print(f"\n# Loop nest\n{choice.func}")
    if job.target.cpu:
        special = specialize(choice.func, job.target)
        if any(isinstance(stmt, Call) for stmt in statements(special.setup + special.body)):
            job.console.print(f"\n# Loop nest with instructions\n{special}")
    job.console.print(f"\n# Generated code\n{source.rstrip()}")


def _list_workloads(job: Job) -> None:
    suite, grid = suites.read(job), table("Layer", "Count", "Constant", "Shape")
    for entry in suite.entries:
        constants = ", ".join(tensor.name for tensor in entry.op.inputs if tensor.constant)
        grid.add_row(entry.name, f"{entry.count:,}", constants, describe.shape_text(entry.op))
    job.console.print(grid)
    if job.config.model:
        job.console.print_fields({"Suite": format_path(suites.write(job, suite))})
