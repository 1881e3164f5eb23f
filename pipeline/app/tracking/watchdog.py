"""Loads and runs the sidecar, and looks after it during the seconds in which it imports MLflow.

The process ends one second after its parent dies, whatever it is doing at that moment. The parent's death is
seen as a hang-up on stdin. The store is not damaged if a batch of calls is cut short.

The imports may run during a search, but never during a timing. The two processes lock bytes of one file.
Whoever holds `WORKING` has the machine, and whoever holds `NEXT` gets it next. This process gives `WORKING`
up before each import, and holds `LOADING` until the last.
"""

import fcntl
import gc
import os
import runpy
import select
import signal
import sys
import threading

NEXT, WORKING, LOADING = 0, 1, 2


class _YieldBeforeImport:
    """An import finder that finds nothing, but waits while the parent times a kernel."""

    def __init__(self, locks: int) -> None:
        self._locks = locks

    def find_spec(self, *_: object) -> None:
        fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, WORKING)
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, NEXT)
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, WORKING)
        fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, NEXT)


def _end_soon_after_parent() -> None:
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLHUP)
    hangup.poll()
    signal.alarm(1)


def _run(script: str, locks: int) -> None:
    gc.disable()  # Collections would take a fifth of MLflow's loading time.
    threading.Thread(target=_end_soon_after_parent, daemon=True).start()
    fcntl.lockf(locks, fcntl.LOCK_EX, 1, LOADING)
    sys.meta_path.insert(0, finder := _YieldBeforeImport(locks))
    sidecar = runpy.run_path(script)
    sys.meta_path.remove(finder)
    os.close(locks)
    gc.freeze()
    gc.enable()
    sidecar["serve"]()
    os._exit(0)  # nothing is buffered, and unloading MLflow takes half a second


if __name__ == "__main__":
    _run(sys.argv[1], int(sys.argv[2]))
