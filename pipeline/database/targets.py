"""Converts a target to and from plain data, for records and schedule files."""

import re
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.schema import READER
from pipeline.base.target import CpuTiming, Target

_SECTIONS = {"cpu": "cpu", "cuda": "gpu", "opencl": "gpu"}  # the field that describes each kind's chip
_MACHINE_LOCAL = ("device", "absent")
# These optional fields are written only where they differ from their defaults.
_OMITTED_DEFAULTS = (
    ("unkeyed_features", ""),
    ("timing", asdict(CpuTiming())),
    ("opt_in_shared_bytes", 0),
    ("matrix_gflops", 0),
)
_MAY_BE_ZERO = ("l2_bytes", "l3_bytes")
_MAX_NUMBER = 1 << 63
_MAX_THREADS = 1 << 16
_SAFE_TEXT = re.compile(r"[A-Za-z0-9_.,+ -]*")  # these strings are passed to LLVM and put in generated code


def target_to_data(target: Target) -> dict[str, Any]:
    """Return the target as plain data, without the fields that identify a device of this machine."""
    data: dict[str, Any] = {"kind": target.kind, "chip": target.chip, "threads": target.threads}
    if target.math != "strict":
        data["math"] = target.math
    for part, chip in (("cpu", target.cpu), ("gpu", target.gpu)):
        if chip:
            data[part] = {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in asdict(chip).items()
                if key not in _MACHINE_LOCAL and (key, value) not in _OMITTED_DEFAULTS
            }
    return data


def target_from_data(data: Any, where: str) -> Target:
    target = READER.read(Target, data, where)
    if target.gpu:
        target = replace(target, gpu=replace(target.gpu, device="", absent=""))
    check_target(target, where)
    return target


def check_target(target: Target, where: str) -> None:
    """Raise ConfigError if a number is out of range, or if a string is unsafe to put in generated code."""
    if (section := _SECTIONS.get(target.kind)) is None:
        raise ConfigError(f"{where}: unknown kind {target.kind!r:.60}.{suggestion(target.kind, _SECTIONS)}")
    if not getattr(target, section) or (target.cpu and target.gpu):
        raise ConfigError(f"{where}: describe the chip of a {target.kind} target under '{section}' only.")
    if not 0 < target.threads <= _MAX_THREADS:
        raise ConfigError(f"{where}.threads: expected from 1 to {_MAX_THREADS:,}, not {target.threads}.")
    if target.cpu:
        _check_value(target.chip, f"{where}.chip")
    elif not target.chip.isprintable():
        raise ConfigError(f"{where}.chip: expected the name of a GPU, not {target.chip!r:.60}.")
    _check_value(getattr(target, section), f"{where}.{section}")


def _check_value(value: Any, where: str) -> None:
    if is_dataclass(value):
        for field in fields(value):
            item = getattr(value, field.name)
            allowed_zero = item == 0 and (field.name in _MAY_BE_ZERO or field.default == 0)
            if field.name not in _MACHINE_LOCAL and not allowed_zero:
                _check_value(item, f"{where}.{field.name}")
    elif isinstance(value, tuple):
        for item in value:
            _check_value(item, where)
    elif isinstance(value, str) and not _SAFE_TEXT.fullmatch(value):
        raise ConfigError(f"{where}: expected text of letters, digits and '_.,+-', not {value!r:.60}.")
    elif type(value) in (int, float) and not 0 < value <= _MAX_NUMBER:
        raise ConfigError(f"{where}: expected a positive number up to 2^63, not {value!r:.60}.")
