"""Times the user's own function (`bench.reference`) beside our kernel, in a process of its own."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np

from pipeline.base.errors import ConfigError
from pipeline.bench.calls import Array
from pipeline.bench.clock import pinned_threads, time_calls, wait_until_idle
from pipeline.bench.contenders import disagreement
from pipeline.bench.peers import aligned


class Reference:
    """The user's own implementation of an operator, named as `module:function`, for a benchmark.

    The function takes the inputs as NumPy arrays, and returns the outputs.
    """

    def __init__(self, name: str, threads: int) -> None:
        self._name, self._threads = name, threads

    def import_function(self) -> None:
        sys.path.append(os.getcwd())
        try:
            self._function = pkgutil.resolve_name(self._name)
        except Exception as error:  # importing the user's module may raise anything
            raise ConfigError(f"bench.reference={self._name}: {type(error).__name__}: {error}") from None
        if not callable(self._function):
            raise ConfigError(f"bench.reference={self._name}: this is not a function.")

    def load(
        self, inputs: Sequence[Array], expected: Sequence[Array], declared_error: float = 0.0
    ) -> str | None:
        """Run the user's function once and check its outputs. Return what is wrong, or None."""
        self.import_function()  # the process is new if the function crashed on an earlier workload
        self._run = partial(self._function, *map(aligned, inputs))
        try:
            result = self._run()
            outputs = [np.asarray(each) for each in (result if isinstance(result, tuple) else (result,))]
        except Exception as error:
            return f"it raised {type(error).__name__}: {error}"
        wait_until_idle()
        if result is None or len(outputs) != len(expected):
            return f"it must return the operator's outputs, of which there are {len(expected)}"
        return next(
            filter(None, map(partial(disagreement, declared_error=declared_error), outputs, expected)), None
        )

    def time(self, seconds: float) -> float:
        with pinned_threads(self._threads):
            return time_calls(self._run, seconds)
