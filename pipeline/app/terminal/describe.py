"""Descriptions of operators, targets and results, shared by the terminal, MLflow and the report."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pipeline.app.terminal.console import format_number, format_seconds, plural
from pipeline.base.target import Target
from pipeline.language import flops
from pipeline.language.operator import Operator
from pipeline.measure import Measurement
from pipeline.runtime import Module
from pipeline.search import Outcome, Trial
from pipeline.search.sampling.points import COMPILER_CRASH

_SOURCES = {
    "cpu": {"kernel.s": "asm", "kernel.ll": "ll"},
    "cuda": {"kernel.ptx": "ptx"},
    "opencl": {"kernel.cl": "cl"},
}
_STOPS = {
    "trials": "budget.trials was reached",
    "seconds": "the time was up",
    "patience": "nothing improved within budget.patience",
    "stalled": "nothing improved any more",
    "exhausted": "the space is used up",
    "interrupted": "interrupted",
    "error": "stopped by an error",
}


def shape_text(op: Operator) -> str:
    """Format an operator's shape, as in `M=64[1..512] N=64`. Brackets hold a run-time size's range."""
    ranges = {size.name: f"[{size.low}..{size.high}]" for size in op.sizes}
    values = op.definition.get("shape", {})
    return " ".join(f"{name}={value}{ranges.get(name, '')}" for name, value in values.items())


def operator_text(op: Operator) -> str:
    """Format an operator's name, shape and types, as in `gemm M=64 N=64 K=64 float32`."""
    dtypes = dict.fromkeys(tensor.dtype for tensor in op.inputs or op.arguments)
    return " ".join(filter(None, (op.name, shape_text(op), "/".join(dtypes))))


def absence(target: Target) -> str | None:
    """Return a notice that nothing can be timed if the target's GPU is absent, and otherwise None."""
    if not (target.gpu and target.gpu.absent):
        return None
    return (
        f"No {target.kind.upper()} device: {target.gpu.absent.rstrip('.')}.\n"
        f"Assuming an {target.chip}. Kernels are built, and checked by running their code on this host, "
        "but none is timed."
    )


def gflops(op: Operator, seconds: float | None) -> float | None:
    return flops(op) / seconds / 1e9 if seconds else None


def speed_text(op: Operator, seconds: float) -> str:
    """Format a time, followed by the GFLOP/s unless the operator only moves data."""
    rate = gflops(op, seconds)
    return format_seconds(seconds) + (f", {format_number(rate)} GFLOP/s" if rate else "")


def failures(trials: Sequence[Trial]) -> Counter[str]:
    return Counter(trial.measurement.status for trial in trials if trial.measurement.error)


def crash_text(outcome: Outcome) -> str | None:
    """Say how many candidates the search skipped because the compiler crashed on them, if any."""
    count = sum(count for reason, count in outcome.refused.items() if reason.startswith(COMPILER_CRASH))
    return f"the compiler crashed on {plural(count, 'candidate')}" if count else None


def agreement(measurement: Measurement) -> str:
    """Return the message for a kernel that passed its check, such as `agrees with the reference`."""
    shape = measurement.notes.get("checked_shape")
    return "agrees with the reference" + (f" on a smaller shape, {shape}" if shape else "")


def memory_text(notes: Mapping[str, object]) -> str:
    """Describe the memory transactions that the GPU emulator counted, or return "" if it did not run."""
    forms = {
        "bank_conflicts": "{} shared-memory wavefronts are bank conflicts",
        "wasted_sectors": "{} global-memory sectors are uncoalesced",
    }
    parts = [form.format(notes[name]) for name, form in forms.items() if name in notes]
    return f"in one emulated block of each kernel, {' and '.join(parts)}" if parts else ""


def search_text(outcome: Outcome) -> str:
    """Summarise a search's trials and why it stopped, as in `40 trials (2 timeout); the time was up`."""
    failed = ", ".join(f"{count} {status}" for status, count in failures(outcome.trials).most_common())
    trials = plural(len(outcome.trials), "trial") + (f" ({failed})" if failed else "")
    return "; ".join(filter(None, (trials, crash_text(outcome), _STOPS[outcome.stop])))


def source_names(target: Target) -> list[str]:
    return list(_SOURCES[target.kind])


def sources(module: Module, target: Target) -> dict[str, str]:
    """Return the generated code by file name, the most readable form first."""
    return {name: module.get_source(form) for name, form in _SOURCES[target.kind].items()}
