"""The runtime's exceptions, and the status codes that native code returns."""

from collections.abc import Sequence

from pipeline.base.errors import KernelError, TilewrightError, UserError

# These values mirror Status in codegen/native/c/kernel.h. The faults are bits, which may be combined.
REFUSED = 4  # The arguments were not accepted, and the kernel did not run.
NO_MEMORY = 6
_STEP_SHIFT = 8  # The bits from here up count the step of a network's plan that faulted, from 1.
_FAULTS = {1: "a gather's index is out of range", 2: "an integer was divided by zero"}


class ArgumentTypeError(TilewrightError, TypeError):
    """An argument is missing, is not an array, or has the wrong element type."""


class ArgumentError(UserError):
    """An argument has the wrong shape, device or layout, or an invalid value."""


class UnknownNameError(UserError, AttributeError, KeyError):
    """Raised when a module or the registry has no function of the requested name."""

    __str__ = Exception.__str__  # KeyError's own method would put the message in quotes.


class ExportError(UserError):
    """A module cannot be exported or saved as requested."""


class LinkError(TilewrightError, RuntimeError):
    """No linker was found, or the linker failed."""


class LoadError(UserError):
    """A file is missing, is damaged, or is not a library that this version can load."""


def at_step(status: int, number: int) -> int:
    """Add the number of a network's failed step, counted from 0, to the high bits of a status code."""
    return status | (number + 1) << _STEP_SHIFT


def check_status(status: int, kernel: str, labels: Sequence[str] = ()) -> None:
    """Raise the exception for a kernel's nonzero status code, such as that of an out-of-range gather.

    `labels` names the steps of a network.
    """
    if status == NO_MEMORY:
        raise MemoryError(f"There is not enough memory for the workspace of '{kernel}'.")
    if status:
        faults = " and ".join(text for bit, text in _FAULTS.items() if status & bit)
        step = status >> _STEP_SHIFT
        where = f"{labels[step - 1]} of '{kernel}'" if step else f"'{kernel}'"
        raise KernelError(f"In {where}, {faults or f'status {status}'}. Its outputs are not valid.")
