"""Eager PyTorch on a GPU, which calls cuBLAS, cuDNN and its own kernels. The formulas are those for a CPU."""

from collections.abc import Callable
from functools import partial

import torch

from pipeline.base.errors import DeviceError
from pipeline.bench.peers import Form, Forms, Problem, with_torch

_CPU_LIBRARIES = ("oneDNN", "MKL")
_WARM_UP_CALLS = 3  # The first calls choose an algorithm and allocate workspaces, which no graph may do.


def forms(problem: Problem) -> Forms:
    use_gpu(problem)
    usable = {
        name: make for name, make in with_torch.forms(problem).items() if not name.startswith(_CPU_LIBRARIES)
    }
    return as_graphs(usable)


def use_gpu(problem: Problem) -> None:
    """Make the problem's GPU the default device, and allow TF32 only if our kernel may use it too."""
    if not torch.cuda.is_available():
        raise DeviceError("this PyTorch cannot use the GPU")
    torch.cuda.set_device(problem.gpu)
    torch.set_default_device(f"cuda:{problem.gpu}")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = problem.fast_math
    torch.backends.cudnn.benchmark = True


def as_graphs(makers: Forms) -> Forms:
    return {name: partial(_as_graph, make) for name, make in makers.items()}


def _as_graph(make: Callable[[], Form]) -> Form:
    """Capture a form as a CUDA graph, so that the time of launching its kernels from Python is not measured.

    A form that waits for the GPU, as `bincount` does, cannot be captured and is called directly.
    """
    form = make()
    for _ in range(_WARM_UP_CALLS):
        form.run()
    if _waits_for_the_gpu(form):
        return form
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        form.run()
    return Form(graph.replay, form.result)  # `result` keeps the form's tensors alive.


def _waits_for_the_gpu(form: Form) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        form.run()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False
