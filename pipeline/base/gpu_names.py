"""Relates a chip's short name, such as "H100", to a driver's name for it, such as "NVIDIA H100 80GB HBM3"."""

import re

# A name that continues with one of these words is a different product, as in "RTX 4090 Laptop GPU".
_VARIANTS = "Laptop|Mobile|Ti|SUPER|D"


def is_chip(device_name: str, chip: str) -> bool:
    """Return whether a driver's device name ("NVIDIA H100 80GB HBM3") matches a short chip name ("H100")."""
    pattern = rf"(?<!\w){re.escape(chip)}(?!\w| (?:{_VARIANTS})\b)"
    return bool(re.search(pattern, device_name, re.IGNORECASE))


def is_alias(key: str, other: str) -> bool:
    """Return whether two different target keys name one CUDA chip, by its short name and its full name.

    `target=cuda` keys its records by the driver's name, and `target=h100` by the short name.
    """
    if key == other or not (key.startswith("cuda/") and other.startswith("cuda/")):
        return False
    chip, *rest = key.removeprefix("cuda/").rsplit("/", 2)
    other_chip, *other_rest = other.removeprefix("cuda/").rsplit("/", 2)
    return rest == other_rest and (is_chip(chip, other_chip) or is_chip(other_chip, chip))
