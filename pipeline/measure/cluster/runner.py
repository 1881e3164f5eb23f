"""The runner for a Dask cluster. Dask only carries the calls: each worker holds a `LocalRunner` of its own.

A *seat* is what a timing needs to itself: a machine's CPU, or one GPU. This runner keeps one call in flight
for each seat, and a lock file on the machine keeps other runs out meanwhile.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import distributed

from pipeline.base.errors import TilewrightError
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.measure.cluster import remote
from pipeline.measure.cluster.client import connect
from pipeline.measure.runner import CRASH, Measurement, Runner, RunnerError, RunnerSettings
from pipeline.schedule.steps import Steps

_ATTEMPTS = 3  # workers that may be lost under one call, before the call is blamed
_POLL_SECONDS = 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Call:
    index: int
    arguments: tuple[Any, ...]
    attempt: int = 1


class DaskRunner(Runner):
    """`detect` must come first: it decides which workers take part."""

    def __init__(self, settings: RunnerSettings, seed: int = 0) -> None:
        self._settings, self._seed = settings, seed
        self._where = settings.address or "127.0.0.1"
        self._members: dict[str, remote.Identity] = {}  # by address
        self._met: set[str] = set()
        self._wanted: remote.Identity | None = None
        with ExitStack() as stack:
            self._client = connect(settings, stack)
            self._stack = stack.pop_all()

    @property
    def width(self) -> int:
        return max(len({member.seat for member in self._members.values()}), 1)

    def detect(self, make_target: Callable[[], Target]) -> Target:
        """The target that most workers have. The others are named in a warning, and get no work."""
        self._make_target = make_target
        with self._watched():
            self._await_members()
        assert self._wanted
        return self._wanted.target

    def prepare(self, op: Operator, target: Target) -> None:
        """Nothing: a reference computed out of turn could disturb another run's timing."""

    def measure_many(
        self, op: Operator, target: Target, schedules: Sequence[Steps], best_seconds: float | None = None
    ) -> Iterator[tuple[int, Measurement]]:
        return self._spread("measure", op, [(steps, best_seconds) for steps in schedules])

    def compare(self, op: Operator, target: Target, schedules: Sequence[Steps]) -> list[Measurement]:
        [(_, results)] = self._spread("compare", op, [(schedules,)])
        if isinstance(results, Measurement):
            raise RunnerError(f"The finalists could not be re-timed: {results.error}")
        return list(results)

    def close(self) -> None:
        with suppress(OSError, CancelledError):
            for address in self._members.keys() & self._workers():
                distributed.fire_and_forget(self._submit(address, remote.release))
        if not self._settings.address:
            remote.release()
        with suppress(OSError):
            self._stack.close()

    def _spread(self, method: str, op: Operator, calls: list[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        """Each call's result, exactly once. A call whose worker is lost goes to another."""
        waiting = deque(_Call(index, arguments) for index, arguments in enumerate(calls))
        flying: dict[str, tuple[_Call, distributed.Future]] = {}
        while waiting or flying:
            ended: list[tuple[int, Any]] = []
            with self._watched():
                self._await_members()
                for address, (call, future) in list(flying.items()):
                    if future.done() or address not in self._members:
                        del flying[address]
                        self._land(call, future, waiting, ended)
                if not ended:
                    self._dispatch(method, op, waiting, flying)
                    with suppress(TimeoutError, CancelledError), self._client.as_current():
                        futures = [future for _, future in flying.values()]
                        distributed.wait(futures, _POLL_SECONDS, "FIRST_COMPLETED")
            yield from ended

    def _dispatch(
        self,
        method: str,
        op: Operator,
        waiting: deque[_Call],
        flying: dict[str, tuple[_Call, distributed.Future]],
    ) -> None:
        for address, member in self._members.items():
            if waiting and member.seat not in {self._members[busy].seat for busy in flying}:
                call = waiting.popleft()
                order = remote.Order(
                    self._settings, self._seed, member.seat, method, op, member.target, call.arguments
                )
                flying[address] = call, self._submit(address, order.carry_out)

    def _land(
        self, call: _Call, future: distributed.Future, waiting: deque[_Call], ended: list[tuple[int, Any]]
    ) -> None:
        patience = self._settings.connect_timeout if future.done() else 0.01
        try:
            ended.append((call.index, future.result(patience)))
        except (distributed.KilledWorker, CancelledError, TimeoutError):
            future.cancel()
            if call.attempt < _ATTEMPTS:
                waiting.appendleft(_Call(call.index, call.arguments, call.attempt + 1))
            else:
                crash = Measurement(CRASH, error=f"{_ATTEMPTS} Dask workers were lost under it")
                ended.append((call.index, crash))

    def _submit(self, address: str, function: Callable[[], Any]) -> distributed.Future:
        return self._client.submit(function, workers=[address], allow_other_workers=False, pure=False)

    def _workers(self) -> list[str]:
        if self._client.status != "running":
            raise ConnectionError("the connection was closed")
        timeout = self._settings.connect_timeout
        return sorted(self._client.sync(self._client.scheduler.ncores, callback_timeout=timeout))

    def _await_members(self) -> None:
        """Drop the workers that have left, vet those that have come, and wait while there is none."""
        deadline = time.monotonic() + self._settings.connect_timeout
        while True:
            present = self._workers()
            self._members = {address: each for address, each in self._members.items() if address in present}
            self._met &= set(present)
            if newcomers := [address for address in present if address not in self._met]:
                self._vet(newcomers)
            if self._members:
                return
            if time.monotonic() > deadline:
                raise RunnerError(
                    f"The Dask cluster at {self._where} has no usable worker. Start one with `dask worker "
                    f"{self._where}`, or raise runner.connect_timeout to wait longer for it."
                )
            time.sleep(0.1)

    def _vet(self, addresses: list[str]) -> None:
        answers = self._client.run(remote.identify, self._make_target, workers=addresses, on_error="return")
        self._met.update(addresses)
        found = [answer for _, answer in sorted(answers.items()) if isinstance(answer, remote.Identity)]
        peers = [identity for identity in found if identity.version == remote.version()]
        if self._wanted is None and peers:
            votes = Counter(identity.machine for identity in peers)
            self._wanted = max(peers, key=lambda identity: (not identity.machine[1], votes[identity.machine]))
        refusals = []
        for address, answer in sorted(answers.items()):
            if reason := self._objection(answer):
                named = isinstance(answer, remote.Identity) and answer.name != address
                name = f"'{answer.name}' ({address})" if named else address
                refusals.append(f"The Dask worker {name} is refused: {reason}.")
            else:
                self._members[address] = answer
        if self._wanted is None:
            kinds = {type(answer) for answer in answers.values() if isinstance(answer, TilewrightError)}
            raise (kinds.pop() if len(kinds) == 1 else RunnerError)(" ".join(refusals))
        for refusal in refusals:
            _log.warning(refusal)

    def _objection(self, answer: remote.Identity | BaseException) -> str | None:
        if isinstance(answer, TilewrightError):
            return str(answer).rstrip(".")
        if isinstance(answer, BaseException):
            return f"it cannot run Tilewright ({type(answer).__name__}: {answer}). Install it there"
        if answer.version != remote.version():
            return f"it has {answer.version}, and this machine has {remote.version()}"
        assert self._wanted
        if answer.machine != self._wanted.machine:
            theirs, ours = answer.describe(self._wanted), self._wanted.describe(answer)
            return f"it has {theirs}, and the run is for {ours}"
        return None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError) as error:
            reason = str(error) or "no answer"
            raise RunnerError(f"The Dask scheduler at {self._where} was lost: {reason}") from None
        except RuntimeError as error:
            if self._client.status == "running":
                raise
            raise RunnerError(f"The Dask scheduler at {self._where} was lost: {error}") from None
