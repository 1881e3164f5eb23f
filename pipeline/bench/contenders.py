"""The code that runs in a benchmark's child processes: one for our kernel, and one for each library.

In each process, `load` sets up and checks a workload, and `time` times it for one round.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from pipeline import codegen, lowering, runtime
from pipeline.base.errors import KernelError
from pipeline.base.expr import Var
from pipeline.base.target import Target
from pipeline.bench.calls import Array
from pipeline.bench.clock import Timer, pinned_threads, time_calls, wait_until_idle
from pipeline.bench.cuda_clock import captured, time_flushed
from pipeline.bench.peers import OPENVINO, Form, Problem
from pipeline.language import Operator
from pipeline.measure.check.sizes import RangeChecker
from pipeline.measure.workloads import device_of
from pipeline.schedule.steps import Steps

# Relative to the largest expected value. These are loose, as libraries approximate functions and sum naively.
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-3, "float64": 1e-9}
_SELECTION_SECONDS = 0.02  # for each form in each round, while choosing a library's fastest form
_SELECTION_ROUNDS = 3
_DROP_RATIO = 1.6  # after two rounds, a form that is this many times slower than the fastest is dropped

Clock = Callable[
    [Callable[[], object], float], float
]  # times a function for some seconds, as `time_calls` does


class Ours:
    def load(self, op: Operator, target: Target, steps: Steps, seed: int) -> list[Array]:
        """Build and check the kernel. Return the timing inputs, followed by the kernel's outputs for them."""
        module = codegen.build(lowering.lower(op, steps, target), target)
        checker = RangeChecker(op, seed, device_of(target))
        if problem := checker.check(
            lambda *arrays, **sizes: bound_call(module, op, arrays)(**sizes), steps=steps
        ):
            raise KernelError(f"the kernel is wrong: {problem}")
        arrays = checker.timing_arrays()
        bound_call(module, op, arrays)()
        self._timer = _timer(module, op, target, arrays)
        wait_until_idle()
        return arrays

    def time(self, seconds: float) -> float:
        return self._timer(seconds)


def _timer(module: runtime.Module, op: Operator, target: Target, arrays: Sequence[Array]) -> Timer:
    if target.kind == "opencl":
        return partial(_time_on_device, module, op, target, arrays)
    device = device_of(target)
    placed: Sequence[Any] = arrays if target.cpu else [runtime.array(array, device) for array in arrays]
    by_name = {tensor.name: array for tensor, array in zip(op.arguments, placed, strict=True)}
    by_name |= {output: by_name[source] for output, source in op.inplace}  # as in real use
    run = bound_call(module, op, list(by_name.values()))
    if target.cpu:
        return partial(time_calls, run)
    run()  # The first call packs the constant inputs, which a graph cannot do.
    return partial(time_flushed, device.index, captured(device.index, run))


def bound_call(module: runtime.Module, op: Operator, arrays: Sequence[Array]) -> Callable[..., object]:
    """Return a function that calls the kernel on `arrays`, with its constant inputs bound in advance."""
    inputs = zip(op.inputs, arrays, strict=False)
    constants = {tensor.name: array for tensor, array in inputs if tensor.constant}
    rest = [array for tensor, array in zip(op.arguments, arrays, strict=True) if tensor.name not in constants]
    return partial(module.bind(**constants) if constants else module.entry_func, *rest, **_hidden_sizes(op))


def _hidden_sizes(op: Operator) -> dict[str, Any]:
    """Return `{"sizes": ...}` with the typical run-time sizes that no argument's shape gives, or `{}`."""
    shown = {limit.name for tensor in op.arguments for limit in tensor.limits if isinstance(limit, Var)}
    hidden = {size.name: size.typical for size in op.sizes if size.name not in shown}
    return {"sizes": hidden} if hidden else {}


def _time_on_device(
    module: runtime.Module, op: Operator, target: Target, arrays: Sequence[Array], seconds: float
) -> float:
    device = device_of(target)
    return module.time_evaluator(module.entry_name, device, 1, 3, seconds * 1e3 / 3)(
        *arrays, **_hidden_sizes(op)
    ).median


class Peer:
    def __init__(self, module: str) -> None:
        self._name = f"pipeline.bench.peers.{module}"
        self._places_its_threads = module == OPENVINO.module

    def warm_up(self) -> None:
        import_module(self._name)

    def load(self, problem: Problem) -> tuple[str | None, dict[str, str]]:
        """Set up the library's implementations of a problem, and keep the fastest correct one for timing.

        Return its name (or None), and the reason why each rejected implementation failed.
        """
        correct: dict[str, Form] = {}
        errors = {}
        for name, make in import_module(self._name).forms(problem).items():
            try:
                form = make()
                reason = disagreement(form.result(), problem.expected, problem.declared_error)
            except Exception as error:  # libraries reject a type or a shape with any kind of exception
                reason = f"unsupported: {str(error).strip().partition(chr(10))[0][:160]}"
            if reason:
                errors[name] = reason
            else:
                correct[name] = form
        wait_until_idle()
        if not correct:
            return None, errors
        self._threads = 0 if self._places_its_threads else problem.threads
        self._clock: Clock = time_calls if problem.gpu is None else partial(time_flushed, problem.gpu)
        with pinned_threads(self._threads):
            fastest = _fastest(correct, self._clock)
        self._form = correct[fastest]
        return fastest, errors

    def time(self, seconds: float) -> float:
        with pinned_threads(self._threads):
            return self._clock(self._form.run, seconds)


def _fastest(forms: dict[str, Form], clock: Clock) -> str:
    best = dict.fromkeys(forms, np.inf)
    for number in range(_SELECTION_ROUNDS if len(forms) > 1 else 0):
        for name, form in forms.items():
            if number < 2 or best[name] < _DROP_RATIO * min(best.values()):
                best[name] = min(best[name], clock(form.run, _SELECTION_SECONDS))
    return min(best, key=best.__getitem__)


def disagreement(output: Array, expected: Array, declared_error: float = 0.0) -> str | None:
    """Describe how a library's output differs from our checked output, or return None if they agree.

    `declared_error` is the relative error that our kernel has under fast math.
    """
    if output.size != expected.size:
        return f"wrong: it has {output.size:,} elements, not {expected.size:,}"
    got, wanted = (array.astype(np.float64).reshape(-1) for array in (output, expected))
    tolerance = _TOLERANCES.get(expected.dtype.name, 0) + declared_error
    margin = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    wrong = np.count_nonzero(~np.isclose(got, wanted, rtol=0, atol=margin, equal_nan=True))
    return f"wrong: {wrong:,} of {wanted.size:,} elements differ" if wrong else None
