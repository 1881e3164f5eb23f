"""Run a script, and end it one second after its parent dies, whatever the script is doing at that moment.

The sidecar cannot do this itself, because it spends its first seconds importing MLflow. The parent's death is
seen as a hang-up on stdin. The store is not damaged if a batch of calls is cut short.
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
