"""Times a whole network beside ONNX Runtime and OpenVINO, each in its own process and its best form."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline import runtime
from pipeline.bench.arena import OURS, peer_environment
from pipeline.bench.clock import pinned_threads, time_calls, time_interleaved, wait_until_idle
from pipeline.bench.peers import ONNX_RUNTIME, OPENVINO
from pipeline.bench.peers.networks import LOADERS, PeerModel, Run
from pipeline.bench.results import Contest, Times
from pipeline.graph import Array
from pipeline.measure.child import Child, ChildError

NETWORK_LIBRARIES = (ONNX_RUNTIME, OPENVINO)

_TIMEOUT = 1800.0  # seconds to wait for one reply from a contender's process

Inputs = Mapping[str, Array]


def peer_model(path: Path, dims: Mapping[str, Any], network: runtime.Module) -> PeerModel:
    fixed_dims = {name: value for name, value in dims.items() if isinstance(value, int)}
    shapes = {each.name: list(each.shape) for each in network.arguments if each.role != "output"}
    return PeerModel(str(path), fixed_dims, {} if network.sizes else shapes)


def _load_ours(network: runtime.Module | str) -> Run:
    """Return a function that runs our network, given as a module or as an exported library's path."""
    module = runtime.load_module(network) if isinstance(network, str) else network
    return lambda inputs: module(*inputs.values())


class Contender:
    """Runs a network with one library, or with ours, inside a benchmark's child process.

    `time` repeats the call that `outputs` made last.
    """

    def load(self, name: str, source: Any, threads: int) -> None:
        self._run = _load_ours(source) if name == OURS else LOADERS[name](source, threads)
        self._pinned = threads if name == ONNX_RUNTIME.name else 0  # The others place their own threads.

    def outputs(self, inputs: Inputs) -> list[Array]:
        self._call = partial(self._run, inputs)
        result = self._call()
        wait_until_idle()
        return [np.array(each) for each in (result if isinstance(result, tuple | list) else [result])]

    def time(self, seconds: float) -> float:
        with pinned_threads(self._pinned):
            self._call()  # The previous contender has emptied the caches.
            return time_calls(self._call, seconds)


class NetworkArena:
    """Times our compiled network against other libraries, each in its own process.

    A failure of our network raises ChildError. A failure of a library is only recorded in the result.
    """

    def __init__(
        self, ours: runtime.Module | str, model: PeerModel, peers: Sequence[str], threads: int
    ) -> None:
        self._sources = {OURS: ours} | dict.fromkeys(peers, model)
        environment = peer_environment(threads)
        self._children = {
            name: Child(f"{__name__}:Contender", environment=environment) for name in self._sources
        }
        self._threads = threads

    def close(self) -> None:
        for child in self._children.values():
            child.close()

    def contest(self, inputs: Inputs, seconds: float, rounds: int) -> tuple[Contest, dict[str, list[Array]]]:
        """Time our network and each library on `inputs`, interleaved. Return the times and the outputs."""
        outputs, left_out = {}, {}
        for name, child in self._children.items():
            try:
                if child.pid is None:
                    child.call(_TIMEOUT, "load", name, self._sources[name], self._threads)
                outputs[name] = child.call(_TIMEOUT, "outputs", dict(inputs))
            except ChildError as error:
                if name == OURS:
                    raise
                child.close()
                left_out[name] = {"all": f"failed: {' '.join(str(error).split()):.300}"}
        timers = {name: partial(self._children[name].call, _TIMEOUT, "time") for name in outputs}
        times = {name: Times(each) for name, each in time_interleaved(timers, seconds, rounds).items()}
        return Contest(times.pop(OURS), times, left_out), outputs
