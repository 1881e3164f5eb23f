"""Runs a script, which ends a second after the writer of its stdin does, whatever it is doing then.

The sidecar cannot see to that itself: importing MLflow takes it seconds. The store survives a cut batch.
"""

import runpy
import select
import signal
import sys
import threading


def _end_soon_after_parent() -> None:
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLHUP)
    hangup.poll()
    signal.alarm(1)


if __name__ == "__main__":
    threading.Thread(target=_end_soon_after_parent, daemon=True).start()
    runpy.run_path(sys.argv[1], run_name="__main__")
