"""The errors that Tilewright raises. A `UserError` ends the command with one message and status 2."""

import difflib
from collections.abc import Iterable


class TilewrightError(Exception):
    """The base class of every error that Tilewright raises deliberately."""


class UserError(TilewrightError, ValueError):
    """An error in the user's input. Its message names the file, key or line, and says how to fix it."""


class ConfigError(UserError):
    """Raised for an invalid command-line override, config value or data file."""


class OperatorError(UserError):
    """Raised for an invalid operator definition."""


class ScheduleError(UserError):
    """Raised when a schedule has an illegal step, or exceeds a limit of the target."""


class DeviceError(TilewrightError, RuntimeError):
    """Raised when a device is missing, or its driver reports a failure."""


class DeviceUnavailableError(DeviceError):
    """Raised when the device is missing, busy or out of memory, or its driver is too old.

    The kernel is not at fault. `reason` holds just the cause, for callers that write their own message.
    """

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


class KernelError(TilewrightError, RuntimeError):
    """Raised when a running kernel has an out-of-range gather index, or divides an integer by zero."""


class Illegal(Exception):
    """The reason why a transformation does not apply. `apply_steps` turns it into a ScheduleError."""


def suggestion(word: object, known: Iterable[str], prefix: str = "") -> str:
    """Return a hint to append to an error about the unknown name `word`, such as " Did you mean 'gemm'?".

    The hint gives the nearest `known` name, or lists them all if none is near. A weak match gets both,
    because it may be chance: 'gpu' is nearer to 'cpu' than to 'cuda'. `prefix` is shown before the nearest
    name.
    """
    names, typed = list(known), str(word).lower()
    folded = {name.lower(): name for name in names}
    choices = f" Choose from: {', '.join(names)}." if names else ""
    if not (close := difflib.get_close_matches(typed, folded, n=1)):
        return choices
    loose = difflib.SequenceMatcher(None, close[0], typed).ratio() < 0.8
    nearest = f" Did you mean '{prefix}{folded[close[0]]}'?"
    return nearest + choices if loose and 1 < len(names) <= 30 else nearest
