"""Lowers the graph that Dynamo captures to a functional graph of core ATen operators."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from pipeline.frontends.pytorch.operators import CONVERTERS
from pipeline.frontends.pytorch.region import Builder
from pipeline.frontends.pytorch.specialized import AtenFunction
from pipeline.frontends.pytorch.table import tensors_in

# Core ATen keeps these whole. We have no converter for them, but we have for their parts.
_ALSO_DECOMPOSED = (
    "_adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional "
    "_batch_norm_no_update diagonal_scatter linalg_vector_norm"
)


def compile_module(module: Any, example_inputs: Sequence[Any], builder: Builder) -> Callable[..., Any]:
    """Compile the `GraphModule` that Dynamo captured, and return a function that runs it.

    A graph that needs gradients is left to PyTorch, with a warning.
    """

    def for_inference(aten: Any, _: Sequence[Any]) -> Any:
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return AtenFunction(aten, static, builder)

    def for_training(aten: Any, _: Sequence[Any]) -> Any:
        _warn_of_gradients()
        return make_boxed_func(aten.forward)

    results = [node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes]
    if any(tensor.grad_fn for tensor in tensors_in(results)):
        _warn_of_gradients()
        return module.forward  # type: ignore[no-any-return]
    backend = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    return backend(module, example_inputs)  # type: ignore[no-any-return]


@cache
def decompositions() -> dict[Any, Any]:
    """Return PyTorch's own definitions of the operators that have no converter.

    Random operators stay whole, so that they draw the same numbers as they do in eager mode.
    """
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    return {
        op: definition
        for op, definition in {**core_aten_decompositions(), **further}.items()
        if str(op) not in CONVERTERS and torch.Tag.nondeterministic_seeded not in op.tags
    }


@cache
def _warn_of_gradients() -> None:
    warnings.warn(
        "Tilewright compiles only inference, so a graph that needs gradients runs in PyTorch. "
        "If you need none, call the model inside `with torch.no_grad():`.",
        stacklevel=2,
    )
