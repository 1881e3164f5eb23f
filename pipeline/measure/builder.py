"""The child process that compiles kernels. Several run in parallel, but never during a timing."""

import pickle
import time
from collections.abc import Mapping
from typing import NamedTuple

from pipeline import codegen
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.lowering import lower
from pipeline.lowering.clocks import Nest, add_clocks
from pipeline.measure.memory import MemoryAccount
from pipeline.schedule.steps import Steps


class Built(NamedTuple):
    module: bytes  # pickled, so that the parent passes it on without loading any code
    notes: Mapping[str, int | float | str]
    seconds: float


class Builder:
    def ready(self) -> None:
        """Do nothing. The reply tells the parent that this child process has finished starting up."""

    def build(self, op: Operator, target: Target, steps: Steps) -> Built:
        start = time.perf_counter()
        module = codegen.build(lower(op, steps, target), target)
        return Built(pickle.dumps(module), module.notes, time.perf_counter() - start)

    def build_with_clocks(self, op: Operator, target: Target, steps: Steps) -> tuple[list[Nest], bytes]:
        """Return the schedule's top-level loop nests and, if there are several, a kernel that times each."""
        func, nests = add_clocks(lower(op, steps, target), op)
        return nests, pickle.dumps(codegen.build(func, target)) if nests[1:] else b""

    def size(self) -> int:
        return MemoryAccount().unexplained_bytes()
