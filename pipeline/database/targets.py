"""A target as plain data, for records and schedule files."""

import re
from dataclasses import MISSING, asdict, fields
from typing import Any, TypeVar

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.files import as_int, as_number, check_keys
from pipeline.base.target import Cpu, Gpu, Target

Chip = TypeVar("Chip", Cpu, Gpu)

_KINDS = {"cpu": "cpu", "cuda": "gpu", "opencl": "gpu"}
_OF_THIS_MACHINE = ("device", "absent")
_MAY_BE_ZERO = ("l2_bytes", "l3_bytes")
_LARGEST = 1 << 63
_MOST_THREADS = 1 << 16
_CODE_NAME = re.compile(r"[A-Za-z0-9_.,+ -]*")  # these reach LLVM and generated code


def target_to_data(target: Target) -> dict[str, Any]:
    """Leaves out which of this machine's devices it is, and whether it was there."""
    data: dict[str, Any] = {"kind": target.kind, "chip": target.chip, "threads": target.threads}
    for part, chip in (("cpu", target.cpu), ("gpu", target.gpu)):
        if chip:
            data[part] = {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in asdict(chip).items()
                if key not in _OF_THIS_MACHINE
            }
    return data


def target_from_data(data: Any, where: str) -> Target:
    check_keys(data, ("threads", "cpu", "gpu"), ("kind", "chip"), where)
    kind = data["kind"]
    if not isinstance(kind, str) or kind not in _KINDS:
        raise ConfigError(f"{where}: unknown kind {kind!r:.60}.{suggestion(kind, _KINDS)}")
    check_keys(data, ("threads",), ("kind", "chip", _KINDS[kind]), where)
    threads = _count(data.get("threads", 1), f"{where}.threads", 1, _MOST_THREADS)
    if kind == "cpu":
        chip = _code_name(data["chip"], f"{where}.chip")
        return Target(kind, chip, threads, cpu=_chip(Cpu, data["cpu"], f"{where}.cpu"))
    chip = data["chip"]
    if not isinstance(chip, str) or not chip.isprintable():
        raise ConfigError(f"{where}.chip: expected the name of a GPU, not {chip!r:.60}.")
    return Target(kind, chip, threads, gpu=_chip(Gpu, data["gpu"], f"{where}.gpu"))


def _chip(kind: type[Chip], data: Any, where: str) -> Chip:
    known = {field.name: field for field in fields(kind) if field.name not in _OF_THIS_MACHINE}
    check_keys(data, known, [name for name, field in known.items() if field.default is MISSING], where)
    values: dict[str, Any] = {}
    for name, value in data.items():
        place, hint = f"{where}.{name}", known[name].type
        if hint is str:
            values[name] = _code_name(value, place)
        elif hint is int:
            values[name] = _count(value, place, 0 if name in _MAY_BE_ZERO else 1, _LARGEST)
        elif hint is float:
            values[name] = _rate(value, place)
        elif isinstance(value, list) and len(value) == 3:
            values[name] = tuple(_count(item, place, 1, _LARGEST) for item in value)
        else:
            raise ConfigError(f"{place}: expected three numbers, for x, y and z, not {value!r:.60}.")
    return kind(**values)


def _count(value: Any, where: str, least: int, most: int) -> int:
    number = as_int(value, where)
    if not least <= number <= most:
        raise ConfigError(f"{where}: expected a number from {least} to {most:,}, not {value!r:.60}.")
    return number


def _rate(value: Any, where: str) -> float:
    number = as_number(value, where)
    if not 0 < number <= _LARGEST:
        raise ConfigError(f"{where}: expected a positive number, not {value!r:.60}.")
    return float(number)


def _code_name(value: Any, where: str) -> str:
    if not isinstance(value, str) or not _CODE_NAME.fullmatch(value):
        raise ConfigError(f"{where}: expected text of letters, digits and '_.,+-', not {value!r:.60}.")
    return value
