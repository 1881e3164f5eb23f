"""Integer arithmetic that tiling and alignment share."""


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide and round towards positive infinity."""
    return -(-dividend // divisor)


def round_up(value: int, unit: int) -> int:
    """Return the least multiple of `unit` that is at least `value`."""
    return ceil_div(value, unit) * unit
