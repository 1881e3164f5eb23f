"""Times our kernel against the libraries. Each of these contenders runs in its own long-lived process."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.base.dtypes import numpy_dtype
from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.bench.calls import Array, Image, Sparse
from pipeline.bench.clock import Timer, time_calls, time_interleaved, wait_until_idle
from pipeline.bench.contenders import bound_call
from pipeline.bench.counterparts import Counterpart, find_counterpart
from pipeline.bench.peers import NUMPY, PeerLibrary, Problem
from pipeline.bench.results import Contest, Times
from pipeline.language import Operator, at_sizes
from pipeline.measure.check.data import random_values
from pipeline.measure.child import Child, ChildError
from pipeline.measure.workloads import device_of
from pipeline.models.layers import Conv, Pool
from pipeline.runtime import Module
from pipeline.runtime.ndarray import aligned_empty
from pipeline.schedule.accuracy import largest_error
from pipeline.schedule.steps import Steps

OURS, REFERENCE = "Tilewright", "Reference"

_UNSET_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # these can only slow OpenBLAS down
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_TIMEOUT = 600.0  # seconds to wait for one reply from a contender's process
_QUICK_TIMEOUT, _QUICK_SECONDS, _QUICK_ROUNDS = 20.0, 0.5, 3


def peer_environment(threads: int) -> dict[str, str]:
    """Return the environment variables for benchmarking a library on `threads` threads.

    Its idle threads are allowed to spin, which is its fastest setting.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES}
    return environment | dict.fromkeys(_THREAD_VARIABLES, str(threads))


def _start_peer(library: PeerLibrary, threads: int) -> Child:
    child = Child("pipeline.bench.contenders:Peer", library.module, environment=peer_environment(threads))
    child.post("warm_up")
    return child


def _start_reference(name: str, threads: int) -> Child:
    child = Child("pipeline.bench.reference:Reference", name, threads, environment=peer_environment(threads))
    try:
        child.call(_TIMEOUT, "import_function")
    except ChildError as error:
        child.close()
        raise ConfigError(str(error) if error.by_user else f"bench.reference={name}: {error}") from None
    return child


def _problem(op: Operator, counterpart: Counterpart, arrays: Sequence[Array], threads: int) -> Problem:
    *inputs, expected = counterpart.arrange(arrays[: len(op.inputs) + 1])
    constant = tuple(tensor.constant for tensor in op.inputs)
    return Problem(counterpart.call, inputs, expected, constant, threads)


class Arena:
    """Times our kernel against the libraries, one workload at a time.

    Call `enter` with a kernel, then `contest` to time it. A failure of our kernel raises ChildError. A
    failure of a library is only recorded in the result.
    """

    def __init__(
        self, target: Target, libraries: Sequence[PeerLibrary], seed: int, reference: str | None = None
    ) -> None:
        """Start a process for our kernel and one for each library.

        `reference` names a function of the user's own to time as well, as `module:function`.
        """
        self._target, self._seed = target, seed
        self._reference = _start_reference(reference, target.threads) if reference else None
        self._ours = Child("pipeline.bench.contenders:Ours")
        self._libraries = libraries
        self._peers = {library.name: _start_peer(library, target.threads) for library in libraries}

    def close(self) -> None:
        for child in (self._ours, *self._peers.values(), *filter(None, [self._reference])):
            child.close()

    def enter(self, op: Operator, steps: Steps) -> list[Array]:
        """Build and check our kernel for the next benchmark. Return its inputs, followed by its outputs."""
        self._op = at_sizes(op)  # The libraries run at the typical sizes.
        self._declared_error = largest_error(steps)
        self._arrays = self._ours.call(_TIMEOUT, "load", op, self._target, steps, self._seed)
        return list(self._arrays)

    def contest(self, seconds: float, rounds: int, extra_timers: Mapping[str, Timer] = {}) -> Contest:
        """Time our kernel and each library in `rounds` interleaved rounds, which take `seconds` in all.

        `extra_timers` adds implementations that the caller has set up and checked.
        """
        forms, left_out = self._load_peers()
        children = {OURS: self._ours} | {name: self._peers[name] for name in forms}
        if self._reference and (reason := self._load_reference(self._reference)):
            left_out[REFERENCE] = {"bench.reference": reason}
        elif self._reference:
            children[REFERENCE] = self._reference
        timers = {name: partial(child.call, _TIMEOUT, "time") for name, child in children.items()}
        times = time_interleaved({**timers, **extra_timers}, seconds, rounds)
        ours = Times(times.pop(OURS))
        peers = {name: Times(each, forms.get(name, "")) for name, each in times.items()}
        return Contest(ours, peers, left_out)

    def _load_reference(self, child: Child) -> str | None:
        count = len(self._op.inputs)
        try:
            reason: str | None = child.call(
                _TIMEOUT, "load", self._arrays[:count], self._arrays[count:], self._declared_error
            )
        except ChildError as error:
            return f"failed: {error}"
        return reason

    def _load_peers(self) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
        forms, left_out = dict[str, str](), dict[str, dict[str, str]]()
        if self._peers and (counterpart := find_counterpart(self._op)):
            problem = _problem(self._op, counterpart, self._arrays, self._target.threads)
            gpu = device_of(self._target).index if self._target.kind == "cuda" else None
            fast_math = self._target.math == "fast"
            problem = replace(problem, declared_error=self._declared_error, gpu=gpu, fast_math=fast_math)
            for child in self._peers.values():  # finish all imports before any form is timed
                with suppress(ChildError):
                    child.call(_TIMEOUT, "warm_up")
            for name in (library.name for library in self._libraries if library.covers(problem.call)):
                try:
                    form, errors = self._peers[name].call(_TIMEOUT, "load", problem)
                except ChildError as error:
                    form, errors = None, {"all": f"failed: {error}"}
                forms |= {name: form} if form else {}
                left_out |= {name: errors} if errors else {}
        return forms, left_out


def numpy_ratio(op: Operator, target: Target, module: Module, seed: int) -> float | None:
    """Return NumPy's time divided by a kernel's, or None if NumPy has no counterpart. Takes about 1 s."""
    dynamic, op = op, at_sizes(op)
    counterpart = find_counterpart(op) if target.cpu else None
    if not counterpart or isinstance(counterpart.call, Conv | Pool | Sparse | Image):
        return None
    with closing(_start_peer(NUMPY, target.threads)) as child:
        arrays = [aligned_empty(tensor.shape, numpy_dtype(tensor.dtype)) for tensor in op.arguments]
        rng = np.random.default_rng(seed)
        for tensor, array in zip(op.inputs, arrays, strict=False):
            array[...] = random_values(tensor, rng, signed=True)
        run = bound_call(module, dynamic, arrays)
        run()
        wait_until_idle()
        timers: dict[str, Timer] = {
            OURS: partial(time_calls, run),
            NUMPY.name: partial(child.call, _QUICK_TIMEOUT, "time"),
        }
        try:
            if not child.call(_QUICK_TIMEOUT, "load", _problem(op, counterpart, arrays, target.threads))[0]:
                return None
            times = time_interleaved(timers, _QUICK_SECONDS, _QUICK_ROUNDS)
        except ChildError:  # the ratio is optional, so a failure must not end the tuning run
            return None
    return Times(times[NUMPY.name]).seconds / Times(times[OURS]).seconds
