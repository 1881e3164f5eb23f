"""Memory accounting for child processes, which are replaced when a leak makes them grow."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil


class MemoryAccount:
    """Tracks this process's resident memory, apart from the growth that was declared as expected."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._expected = 0

    def unexplained_bytes(self) -> int:
        """Return the resident memory less the expected growth. A rise in this figure suggests a leak."""
        return self._process.memory_info().rss - self._expected

    @contextmanager
    def expected_growth(self) -> Iterator[None]:
        before = self.unexplained_bytes()
        yield
        self._expected += self.unexplained_bytes() - before
