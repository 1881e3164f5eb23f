"""Keeps a network for each module instance that calls a region, and replaces it when a weight changes.

Dynamo passes parameters and buffers as arguments, and shares one graph among the instances of a module. An
instance is recognised by the identity of those tensors. A change shows in a tensor's address or its version.
A write through `.data` changes neither, so on a CPU a few elements of each tensor are compared too.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pipeline.graph import Array
from pipeline.runtime import Network
from pipeline.runtime.conversion import tensor_as_numpy

_SAMPLED = 4  # elements of each weight
_MOST_CHANGES = 3  # in consecutive calls, after which a tensor is no longer treated as a constant


def host_array(tensor: Any) -> Array:
    """Return the elements as a NumPy array, which shares the memory of a tensor on the CPU."""
    return tensor_as_numpy(tensor.detach().cpu())  # type: ignore[no-any-return]


class _Watch:
    """Reads the state of some weights. It keeps their memory alive, but not the tensors."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._memory = [tensor.detach() for tensor in weights]  # No other tensor can get these addresses.
        self._versioned = [not tensor.is_inference() for tensor in weights]
        self._samples = [_sample(host_array(each)) if each.is_cpu else np.empty(0) for each in weights]

    def state(self, weights: Sequence[Any]) -> list[tuple[int, int, bytes]]:
        return [
            (tensor.data_ptr(), versioned and tensor._version, sample.tobytes())
            for tensor, versioned, sample in zip(weights, self._versioned, self._samples, strict=True)
        ]


def _sample(array: Array) -> Array:
    """Return a view of a few elements that lie far apart."""
    ordered = array.transpose(np.argsort(array.strides)[::-1])
    line = ordered.reshape(-1) if ordered.flags.c_contiguous else ordered[(0,) * (array.ndim - 1)]
    return line[:: max((len(line) - 1) // (_SAMPLED - 1), 1)]


@dataclass(frozen=True)
class _Instance:
    network: Network
    watch: _Watch
    state: list[tuple[int, int, bytes]]
    references: Sequence[Any]  # to the weights. Their callbacks drop the instance.


class Instances:
    """`bind` makes a network from the weights. A network is dropped when one of its weights is."""

    def __init__(self) -> None:
        self.restless: list[int] = []  # the weights that change so often that packing them does not pay
        self._by_identity: dict[tuple[int, ...], _Instance] = {}
        self._last_bound: Sequence[Any] = ()  # weak references to the weights
        self._changes = 0  # in the latest calls, without a break

    def network(self, weights: Sequence[Any], bind: Callable[[Sequence[Any]], Network]) -> Network:
        key = tuple(map(id, weights))
        if old := self._by_identity.get(key):
            state = old.watch.state(weights)
            if state == old.state:
                self._changes = 0
                return old.network
            changed = [k for k, each in enumerate(state) if each != old.state[k]]
        else:
            changed = self._replaced(weights)
        self._changes = self._changes + 1 if changed else 0
        if self._changes >= _MOST_CHANGES:
            self.restless = changed
        watch, instances = _Watch(weights), self._by_identity
        references = [weakref.ref(tensor, lambda _: instances.pop(key, None)) for tensor in weights]
        instances[key] = new = _Instance(bind(weights), watch, watch.state(weights), references)
        self._last_bound = list(map(weakref.ref, weights))
        return new.network

    def _replaced(self, weights: Sequence[Any]) -> list[int]:
        """Return the weights that the last instance has replaced, as by `self.count = self.count + 1`.

        If one of that instance's parameters lives on elsewhere, the weights are another instance's.
        """
        earlier = {k: each() for k, each in enumerate(self._last_bound) if each() is not weights[k]}
        return [] if any(isinstance(each, torch.nn.Parameter) for each in earlier.values()) else list(earlier)
