"""The runtime's own errors, and the statuses that native code returns."""

from pipeline.base.errors import KernelError, TilewrightError, UserError

REFUSED, NO_MEMORY = 4, 6
_FAULTS = {1: "a gather's index is out of range", 2: "an integer was divided by zero"}


class ArgumentTypeError(TilewrightError, TypeError):
    """An argument is missing, is no array, or has the wrong element type."""


class ArgumentError(UserError):
    """An argument has the wrong shape, device or layout, or a value that makes no sense."""


class UnknownNameError(UserError, AttributeError, KeyError):
    """No function has that name."""

    __str__ = Exception.__str__  # not KeyError's, which quotes


class ExportError(UserError):
    """A module cannot be written as asked."""


class LinkError(TilewrightError, RuntimeError):
    """There is no linker, or it failed."""


class LoadError(UserError):
    """A file is missing, damaged, or no library that this version can load."""


def check_status(status: int, kernel: str) -> None:
    """Raises what the status of a finished run stands for."""
    if status == NO_MEMORY:
        raise MemoryError(f"There is no memory for the workspace of '{kernel}'.")
    if status:
        faults = " and ".join(text for bit, text in _FAULTS.items() if status & bit)
        raise KernelError(f"In '{kernel}', {faults or f'status {status}'}. Its outputs are not valid.")
