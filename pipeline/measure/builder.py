"""The child process that compiles kernels. Several run in parallel, but never during a timing."""

import pickle
import time
from collections.abc import Mapping
from typing import NamedTuple

from pipeline import codegen
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.lowering import lower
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

    def size(self) -> int:
        return MemoryAccount().unexplained_bytes()
