"""The errors that Tilewright raises. A `UserError` ends the command with one message and status 2."""

import difflib
from collections.abc import Iterable


class TilewrightError(Exception):
    """Any failure that Tilewright reports on purpose."""


class UserError(TilewrightError, ValueError):
    """The input is wrong. The message names the file, key or line, and the fix."""


class ConfigError(UserError):
    """An override, a config value or a data file is wrong."""


class OperatorError(UserError):
    """An operator file is wrong."""


class ScheduleError(UserError):
    """A step is illegal, or the schedule exceeds a limit of the target."""


class DeviceError(TilewrightError, RuntimeError):
    """A device is missing, or its driver reported a failure."""


class DeviceUnavailableError(DeviceError):
    """The machine is at fault, not the kernel: the device is missing, busy or full, or its driver is too old.

    `reason` is the cause alone, for a caller that has already said that there is no device.
    """

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


class KernelError(TilewrightError, RuntimeError):
    """A kernel met a gather out of range or an integer division by zero."""


def suggestion(word: object, known: Iterable[str], prefix: str = "") -> str:
    """Return a sentence to append to a message about an unknown name: the nearest known name, or all of them.

    A weak match gets both, because it may be chance: 'gpu' is nearer to 'cpu' than to 'cuda'.
    `prefix` is shown before the nearest name.
    """
    names, typed = list(known), str(word).lower()
    folded = {name.lower(): name for name in names}
    choices = f" Choose from: {', '.join(names)}." if names else ""
    if not (close := difflib.get_close_matches(typed, folded, n=1)):
        return choices
    loose = difflib.SequenceMatcher(None, close[0], typed).ratio() < 0.8
    nearest = f" Did you mean '{prefix}{folded[close[0]]}'?"
    return nearest + choices if loose and 1 < len(names) <= 30 else nearest
