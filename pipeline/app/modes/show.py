"""`mode=show`: the steps, the loop nest and the generated code. The same schedule gives the same text."""

from pipeline import codegen
from pipeline.app import describe
from pipeline.app.job import Job
from pipeline.schedule import format_step


def run(job: Job) -> None:
    source = codegen.build(job.func, job.target).get_source()
    steps = "".join(f"\n  - {format_step(step)}" for step in job.steps)
    job.console.print(f"# {describe.operator_text(job.operator)} on {job.target}\nsteps:{steps or ' []'}")
    job.console.print(f"\n# Loop nest\n{job.func}")
    job.console.print(f"\n# Generated code\n{source.rstrip()}")
