"""The errors that Tilewright raises. A `UserError` ends the command with one message and status 2."""

import difflib
from collections.abc import Iterable


class TilewrightError(Exception):
    """Any failure that Tilewright reports on purpose."""


class UserError(TilewrightError, ValueError):
    """The input is wrong. The message names the file, key or line, and the mend."""


class ConfigError(UserError):
    """An override, a config value or a data file is wrong."""


class OperatorError(UserError):
    """An operator file is wrong."""


class ScheduleError(UserError):
    """A step is illegal, or the schedule exceeds a limit of the target."""


class DeviceError(TilewrightError, RuntimeError):
    """A device is missing, or its driver reported a failure."""


class KernelError(TilewrightError, RuntimeError):
    """A kernel met a gather out of range or an integer division by zero."""


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name: the nearest known one, or all of them."""
    names = list(known)
    folded = {name.lower(): name for name in names}
    if close := difflib.get_close_matches(str(word).lower(), folded, n=1):
        return f" Did you mean '{folded[close[0]]}'?"
    return f" Choose from: {', '.join(names)}." if names else ""
