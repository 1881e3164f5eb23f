"""Keeps a network for each module instance that calls a region, and replaces it when a weight changes.

Dynamo passes parameters and buffers as arguments, and shares one graph among the instances of a module. An
instance is recognised by the identity of those tensors. A change shows in a tensor's address or its version.
A write through `.data` changes neither, so on a CPU a few elements of each tensor are compared too.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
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
    """Detects changes to a set of PyTorch weights. It keeps their memory alive, but not the tensors.

    It is read at every call, when the network has pushed it out of the processor's caches. The samples are
    therefore read by one gather, from an array that spans the addresses of all the weights.
    """

    def __init__(self, weights: Sequence[Any]) -> None:
        self._kept = [tensor.detach() for tensor in weights]
        self._addresses = [tensor.data_ptr() for tensor in weights]
        self._versioned = [not tensor.is_inference() for tensor in weights]
        self._versions = self._read_versions(weights)
        sampled = [(k, address) for k, tensor in enumerate(weights) for address in _sampled_bytes(tensor)]
        self._owners, addresses = np.array(sampled, np.int64).reshape(-1, 2).T
        first, last = (int(addresses.min()), int(addresses.max())) if sampled else (1, 0)
        span = {"version": 3, "typestr": "|u1", "data": (first, True), "shape": (last + 1 - first,)}
        self._memory, self._offsets = np.asarray(SimpleNamespace(__array_interface__=span)), addresses - first
        self._samples = self._memory.take(self._offsets)

    def changed(self, weights: Sequence[Any]) -> list[int]:
        """Return the positions in `weights` of tensors that have changed. The list may be incomplete.

        It is empty only if no change was detected.
        """
        if (addresses := [tensor.data_ptr() for tensor in weights]) != self._addresses:
            return _differences(addresses, self._addresses)  # The old memory may be gone.
        if (versions := self._read_versions(weights)) != self._versions:
            return _differences(versions, self._versions)
        return list(self._owners[self._memory.take(self._offsets) != self._samples])

    def _read_versions(self, weights: Sequence[Any]) -> list[int]:
        return [
            versioned and tensor._version for tensor, versioned in zip(weights, self._versioned, strict=True)
        ]


def _differences(now: Sequence[int], before: Sequence[int]) -> list[int]:
    return [k for k, value in enumerate(now) if value != before[k]]


def _sampled_bytes(tensor: Any) -> list[int]:
    """Return the byte addresses of a few widely spaced elements of a CPU tensor, to watch for writes."""
    if not tensor.is_cpu or not tensor.numel():
        return []
    positions = np.linspace(0, tensor.numel() - 1, _SAMPLED).astype(np.int64)
    indices = np.unravel_index(positions, tuple(tensor.shape) or (1,))
    offsets, size = np.dot(tensor.stride() or (1,), indices).tolist(), tensor.element_size()
    return [tensor.data_ptr() + offset * size + byte for offset in offsets for byte in range(size)]


@dataclass(frozen=True)
class _Instance:
    network: Network
    watch: _Watch
    references: Sequence[Any]  # to the weights. Their callbacks drop the instance.


class Instances:
    """A cache of networks, one for each `nn.Module` instance, keyed by the identity of its weights.

    `bind` makes a network from the weights. A network is dropped when one of its weights is freed.
    """

    def __init__(self) -> None:
        self.volatile: list[int] = []  # the weights that change so often that packing them does not pay
        self._by_identity: dict[tuple[int, ...], _Instance] = {}
        self._last_bound: Sequence[Any] = ()  # weak references to the weights
        self._changes = 0  # in the latest calls, without a break

    def network(self, weights: Sequence[Any], bind: Callable[[Sequence[Any]], Network]) -> Network:
        key = tuple(map(id, weights))
        if old := self._by_identity.get(key):
            if not (changed := old.watch.changed(weights)):
                self._changes = 0
                return old.network
        else:
            changed = self._replaced(weights)
        self._changes = self._changes + 1 if changed else 0
        if self._changes >= _MOST_CHANGES:
            self.volatile = changed
        watch, instances = _Watch(weights), self._by_identity
        references = [weakref.ref(tensor, lambda _: instances.pop(key, None)) for tensor in weights]
        instances[key] = new = _Instance(bind(weights), watch, references)
        self._last_bound = list(map(weakref.ref, weights))
        return new.network

    def _replaced(self, weights: Sequence[Any]) -> list[int]:
        """Return the positions of weights that the last module has reassigned, as by `self.n = self.n + 1`.

        If one of that instance's parameters lives on elsewhere, the weights are another instance's.
        """
        earlier = {k: each() for k, each in enumerate(self._last_bound) if each() is not weights[k]}
        return [] if any(isinstance(each, torch.nn.Parameter) for each in earlier.values()) else list(earlier)
