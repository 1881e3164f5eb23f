"""The runner for a Dask cluster. Dask only carries the calls: each worker holds a `LocalRunner` of its own.

A timing needs exclusive use of a processor, which is a machine's CPU or one GPU. This runner therefore keeps
one call in flight for each processor, and a lock file on the machine keeps other runs out meanwhile.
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

_ATTEMPTS = 3  # a call is recorded as a crash once this many workers were lost while running it
_POLL_SECONDS = 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Call:
    index: int
    arguments: tuple[Any, ...]
    attempt: int = 1


class DaskRunner(Runner):
    """Measures schedules on a Dask cluster. Call `detect` first, since it decides which workers take part."""

    def __init__(self, settings: RunnerSettings, seed: int = 0) -> None:
        self._settings, self._seed, self.cache = settings, seed, settings.cache
        self._where = settings.address or "127.0.0.1"
        self._admitted: dict[str, remote.Identity] = {}  # by address
        self._seen: set[str] = set()
        self._wanted: remote.Identity | None = None
        with ExitStack() as stack:
            self._client = connect(settings, stack)
            self._stack = stack.pop_all()

    @property
    def width(self) -> int:
        return max(len({worker.processor for worker in self._admitted.values()}), 1)

    def detect(self, make_target: Callable[[], Target]) -> Target:
        """Call `make_target` on every worker, and return the most common target.

        Workers with another target are named in a warning, and get no work.
        """
        self._make_target = make_target
        with self._scheduler_errors():
            self._await_workers()
        assert self._wanted
        return self._wanted.target

    def prepare(self, op: Operator, target: Target) -> None:
        """Do nothing. On a cluster, computing the reference early could disturb another run's timing."""

    def measure_many(
        self, op: Operator, target: Target, schedules: Sequence[Steps], best_seconds: float | None = None
    ) -> Iterator[tuple[int, Measurement]]:
        return self._distribute("measure", op, [(steps, best_seconds) for steps in schedules])

    def compare(self, op: Operator, target: Target, schedules: Sequence[Steps]) -> list[Measurement]:
        [(_, results)] = self._distribute("compare", op, [(schedules,)])
        if isinstance(results, Measurement):
            raise RunnerError(f"The finalists could not be re-timed: {results.error}")
        return list(results)

    def close(self) -> None:
        with suppress(OSError, CancelledError):
            for address in self._admitted.keys() & self._workers():
                distributed.fire_and_forget(self._submit(address, remote.release))
        if not self._settings.address:
            remote.release()
        with suppress(OSError):
            self._stack.close()

    def _distribute(
        self, method: str, op: Operator, calls: list[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Any]]:
        """Call the workers' `method` with each tuple in `calls`, and yield (position, result) for each.

        If a worker is lost, its call goes to another.
        """
        waiting = deque(_Call(index, arguments) for index, arguments in enumerate(calls))
        in_flight: dict[str, tuple[_Call, distributed.Future]] = {}
        while waiting or in_flight:
            ended: list[tuple[int, Any]] = []
            with self._scheduler_errors():
                self._await_workers()
                for address, (call, future) in list(in_flight.items()):
                    if future.done() or address not in self._admitted:
                        del in_flight[address]
                        self._collect(call, future, waiting, ended)
                if not ended:
                    self._dispatch(method, op, waiting, in_flight)
                    with suppress(TimeoutError, CancelledError), self._client.as_current():
                        futures = [future for _, future in in_flight.values()]
                        distributed.wait(futures, _POLL_SECONDS, "FIRST_COMPLETED")
            yield from ended

    def _dispatch(
        self,
        method: str,
        op: Operator,
        waiting: deque[_Call],
        in_flight: dict[str, tuple[_Call, distributed.Future]],
    ) -> None:
        for address, worker in self._admitted.items():
            if waiting and worker.processor not in {self._admitted[busy].processor for busy in in_flight}:
                call = waiting.popleft()
                task = remote.RunnerCall(
                    self._settings, self._seed, worker.processor, method, op, worker.target, call.arguments
                )
                in_flight[address] = call, self._submit(address, task.run)

    def _collect(
        self, call: _Call, future: distributed.Future, waiting: deque[_Call], ended: list[tuple[int, Any]]
    ) -> None:
        timeout = self._settings.connect_timeout if future.done() else 0.01
        try:
            ended.append((call.index, future.result(timeout)))
        except (distributed.KilledWorker, CancelledError, TimeoutError):
            future.cancel()
            if call.attempt < _ATTEMPTS:
                waiting.appendleft(_Call(call.index, call.arguments, call.attempt + 1))
            else:
                crash = Measurement(CRASH, error=f"{_ATTEMPTS} Dask workers were lost while running it")
                ended.append((call.index, crash))

    def _submit(self, address: str, function: Callable[[], Any]) -> distributed.Future:
        return self._client.submit(function, workers=[address], allow_other_workers=False, pure=False)

    def _workers(self) -> list[str]:
        if self._client.status != "running":
            raise ConnectionError("the connection was closed")
        timeout = self._settings.connect_timeout
        return sorted(self._client.sync(self._client.scheduler.ncores, callback_timeout=timeout))

    def _await_workers(self) -> None:
        """Drop the workers that have left, admit those that have joined, and wait while there is none."""
        deadline = time.monotonic() + self._settings.connect_timeout
        while True:
            present = self._workers()
            self._admitted = {address: each for address, each in self._admitted.items() if address in present}
            self._seen &= set(present)
            if newcomers := [address for address in present if address not in self._seen]:
                self._admit(newcomers)
            if self._admitted:
                return
            if time.monotonic() > deadline:
                raise RunnerError(
                    f"The Dask cluster at {self._where} has no usable worker. Start one with `dask worker "
                    f"{self._where}`, or raise runner.connect_timeout to wait longer for it."
                )
            time.sleep(0.1)

    def _admit(self, addresses: list[str]) -> None:
        answers = self._client.run(remote.identify, self._make_target, workers=addresses, on_error="return")
        self._seen.update(addresses)
        found = [answer for _, answer in sorted(answers.items()) if isinstance(answer, remote.Identity)]
        peers = [identity for identity in found if identity.version == remote.version()]
        if self._wanted is None and peers:
            votes = Counter(identity.machine for identity in peers)
            self._wanted = max(peers, key=lambda identity: (not identity.machine[1], votes[identity.machine]))
        refusals = []
        for address, answer in sorted(answers.items()):
            if reason := self._refusal_reason(answer):
                named = isinstance(answer, remote.Identity) and answer.name != address
                name = f"'{answer.name}' ({address})" if named else address
                refusals.append(f"The Dask worker {name} is refused: {reason}.")
            else:
                self._admitted[address] = answer
        if self._wanted is None:
            kinds = {type(answer) for answer in answers.values() if isinstance(answer, TilewrightError)}
            raise (kinds.pop() if len(kinds) == 1 else RunnerError)(" ".join(refusals))
        for refusal in refusals:
            _log.warning(refusal)

    def _refusal_reason(self, answer: remote.Identity | BaseException) -> str | None:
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
    def _scheduler_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError) as error:
            reason = str(error) or "no answer"
            raise RunnerError(f"The Dask scheduler at {self._where} was lost: {reason}") from None
        except RuntimeError as error:
            if self._client.status == "running":
                raise
            raise RunnerError(f"The Dask scheduler at {self._where} was lost: {error}") from None
