"""A kernel as a `torch.nn.Module`. Importing this module imports PyTorch.

Every kernel is called through one custom operator, so that `torch.compile` can trace it. An operator takes no
Python object, so it is given a key under which it finds the kernel.
"""

import uuid
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from pipeline.runtime.errors import ArgumentTypeError
from pipeline.runtime.formula import Formula
from pipeline.runtime.function import KernelFunction

_KERNELS: "weakref.WeakValueDictionary[str, KernelFunction]" = weakref.WeakValueDictionary()
_OPERATIONS = {
    "+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b, "//": lambda a, b: a // b,
    "%": lambda a, b: a % b, "min": torch.sym_min, "max": torch.sym_max,
}  # fmt: skip


class KernelModule(torch.nn.Module):  # type: ignore[misc]
    """A kernel as a PyTorch module, without gradients.

    It takes the kernel's unbound inputs, and returns the output or a tuple of outputs.
    """

    def __init__(self, function: KernelFunction) -> None:
        super().__init__()
        self._function = function
        self._register()

    def _register(self) -> None:
        self._key = (
            uuid.uuid4().hex
        )  # PyTorch caches compiled graphs on disk, so no process may repeat a key.
        _KERNELS[self._key] = self._function

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._register()

    def forward(self, *inputs: Any) -> Any:
        results = torch.ops.tilewright.call(self._key, list(inputs))
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        return f"{self._function.name}({', '.join(each.name for each in self._function.arguments)})"


def _call(key: str, inputs: list[Any]) -> list[Any]:
    function = _KERNELS[key]
    _check_count(function, inputs)
    on_gpu = [each.device for each in inputs if each.is_cuda]
    options = {"stream": torch.cuda.current_stream(on_gpu[0])} if on_gpu else {}
    results = function(*(each.contiguous() for each in inputs), **options)
    return list(map(torch.as_tensor, results if isinstance(results, tuple) else [results]))


def _traced_call(key: str, inputs: list[Any]) -> list[Any]:
    """Return empty tensors with the kernel's output shapes, for `torch.compile` to trace with.

    A run-time size that is a whole dimension of an input stays symbolic.
    """
    function = _KERNELS[key]
    _check_count(function, inputs)
    shown = {
        dim: extent
        for argument, tensor in zip(function.arguments, inputs, strict=False)
        for dim, extent in zip(argument.dims or (), tensor.shape, strict=False)
    }
    outputs = function.arguments[len(inputs) :]
    try:
        shapes = [[_evaluate(dim, shown) for dim in each.dims or each.shape] for each in outputs]
    except KeyError:  # The sizes must be solved for, which fixes the inputs' shapes in the traced graph.
        shapes = function._output_shapes([[int(dim) for dim in tensor.shape] for tensor in inputs])
    device = inputs[0].device if inputs else "cpu"
    return [
        torch.empty(shape, dtype=getattr(torch, each.dtype), device=device)
        for each, shape in zip(outputs, shapes, strict=True)
    ]


def _evaluate(formula: Formula, shown: Mapping[Formula, Any]) -> Any:
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str) or formula in shown:
        return shown[formula]
    return _OPERATIONS[formula[0]](_evaluate(formula[1], shown), _evaluate(formula[2], shown))


def _check_count(function: KernelFunction, inputs: list[Any]) -> None:
    names = [each.name for each in function.arguments if each.role != "output"]
    if len(inputs) != len(names):
        raise ArgumentTypeError(
            f"'{function.name}' takes {len(names)} tensors ({', '.join(names)}), but was given {len(inputs)}."
        )


torch.library.custom_op(
    "tilewright::call", _call, mutates_args=(), schema="(str key, Tensor[] inputs) -> Tensor[]"
).register_fake(_traced_call)
