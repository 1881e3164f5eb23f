"""A long-lived process for each contender, and contests among them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

import numpy as np

from pipeline.base.dtypes import numpy_dtype
from pipeline.base.target import Target
from pipeline.bench.clock import Timer, settle, take_turns, time_calls
from pipeline.bench.contenders import bound_call
from pipeline.bench.counterparts import Array, Counterpart, find_counterpart
from pipeline.bench.peers import NUMPY, PeerLibrary, Problem
from pipeline.bench.results import Contest, Times
from pipeline.language import Operator
from pipeline.measure.check.data import random_values
from pipeline.measure.child import Child, ChildError
from pipeline.models.layers import Conv, Pool
from pipeline.runtime import Module
from pipeline.runtime.ndarray import aligned_empty
from pipeline.schedule.steps import Steps

OURS = "Tilewright"

_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # where set, these can only slow OpenBLAS
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_PATIENCE = 600.0  # seconds for one answer
_QUICK_PATIENCE, _QUICK_SECONDS, _QUICK_ROUNDS = 20.0, 0.5, 3


def _start_peer(library: PeerLibrary, threads: int) -> Child:
    """Its threads wait as they do by default, by spinning, which is their fastest way."""
    environment = {name: value for name, value in os.environ.items() if name not in _HANDICAPS}
    environment |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    child = Child("pipeline.bench.contenders:Peer", library.module, environment=environment)
    child.post("warm_up")
    return child


def _problem(op: Operator, counterpart: Counterpart, arrays: Sequence[Array], threads: int) -> Problem:
    *inputs, expected = counterpart.arrange(arrays)
    constant = tuple(tensor.constant for tensor in op.inputs)
    return Problem(counterpart.call, inputs, expected, constant, threads)


class Arena:
    """`enter` a kernel, then hold its `contest`. Its failure is a ChildError; a peer's is only noted."""

    def __init__(self, target: Target, libraries: Sequence[PeerLibrary], seed: int) -> None:
        self._target, self._seed = target, seed
        self._ours = Child("pipeline.bench.contenders:Ours")
        self._peers = {library.name: _start_peer(library, target.threads) for library in libraries}

    def close(self) -> None:
        for child in (self._ours, *self._peers.values()):
            child.close()

    def enter(self, op: Operator, steps: Steps) -> list[Array]:
        """Build and check the kernel. Returns the inputs that everyone is timed on, then its outputs."""
        self._op, self._arrays = op, self._ours.call(_PATIENCE, "load", op, self._target, steps, self._seed)
        return list(self._arrays)

    def contest(self, seconds: float, rounds: int, guests: Mapping[str, Timer] = {}) -> Contest:
        """`guests` are contenders that the caller has set up and checked."""
        forms, left_out = self._load_peers()
        children = {OURS: self._ours} | {name: self._peers[name] for name in forms}
        timers = {name: partial(child.call, _PATIENCE, "time") for name, child in children.items()}
        times = take_turns({**timers, **guests}, seconds, rounds)
        ours = Times(times.pop(OURS))
        peers = {name: Times(each, forms.get(name, "")) for name, each in times.items()}
        return Contest(ours, peers, left_out)

    def _load_peers(self) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
        forms, left_out = dict[str, str](), dict[str, dict[str, str]]()
        if self._peers and (counterpart := find_counterpart(self._op)):
            problem = _problem(self._op, counterpart, self._arrays, self._target.threads)
            for child in self._peers.values():  # nobody chooses a form while another is still importing
                with suppress(ChildError):
                    child.call(_PATIENCE, "warm_up")
            for name, child in self._peers.items():
                try:
                    form, faults = child.call(_PATIENCE, "load", problem)
                except ChildError as error:
                    form, faults = None, {"all": f"failed: {error}"}
                forms |= {name: form} if form else {}
                left_out |= {name: faults} if faults else {}
        return forms, left_out


def numpy_ratio(op: Operator, target: Target, module: Module, seed: int) -> float | None:
    """A checked kernel's speed over NumPy's, in about a second. None where NumPy has no counterpart."""
    counterpart = find_counterpart(op) if target.cpu else None
    if not counterpart or isinstance(counterpart.call, Conv | Pool):
        return None
    with closing(_start_peer(NUMPY, target.threads)) as child:
        arrays = [aligned_empty(tensor.shape, numpy_dtype(tensor.dtype)) for tensor in op.arguments]
        rng = np.random.default_rng(seed)
        for tensor, array in zip(op.inputs, arrays, strict=False):
            array[...] = random_values(tensor, rng, signed=True)
        run = bound_call(module, op, arrays)
        run()
        settle()
        timers: dict[str, Timer] = {
            OURS: partial(time_calls, run),
            NUMPY.name: partial(child.call, _QUICK_PATIENCE, "time"),
        }
        try:
            if not child.call(_QUICK_PATIENCE, "load", _problem(op, counterpart, arrays, target.threads))[0]:
                return None
            times = take_turns(timers, _QUICK_SECONDS, _QUICK_ROUNDS)
        except ChildError:  # a ratio is not worth a tuning run's end
            return None
    return Times(times[NUMPY.name]).seconds / Times(times[OURS]).seconds
