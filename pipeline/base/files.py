"""Finding, reading and writing data files: operators, spaces, suites and schedules."""

import codecs
import math
import os
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.base import limits
from pipeline.base.atomic import write_atomic
from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.yaml_text import Document, dump_yaml, parse_yaml, plain_scalar

__all__ = [
    "as_int", "as_number", "check_keys", "data_folder", "dump_yaml", "find_data", "read_document",
    "read_yaml", "write_atomic",
]  # fmt: skip

_SUFFIXES = (".yaml", ".yml")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip
# What editors and web pages leave behind: no-break and zero-width spaces, a byte-order mark, DOS's end mark.
_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping that a data file holds. Any fault is a ConfigError that names the file."""
    data: dict[str, Any] = read_document(path).data
    return data


def read_document(path: str | Path) -> Document:
    """As `read_yaml`, with the line of each value."""
    try:
        with open(path, "rb") as file:
            raw = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(raw) > limits.FILE_BYTES:
        raise ConfigError(f"{path}: larger than the limit on file size, {limits.FILE_BYTES:,} bytes.")
    document = parse_yaml(_decode(raw, path), str(path))
    if not isinstance(document.data, dict):
        found = "is empty" if document.data is None else "holds no keys"
        raise ConfigError(f"{path}: the file {found}. Write it as 'key: value' lines.")
    return document


def _decode(raw: bytes, path: str | Path) -> str:
    encodings = [name for mark, name in _MARKS.items() if raw.startswith(mark)][:1]
    if not encodings and b"\0" in raw[:2]:
        encodings = ["utf-16-be" if raw[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        with suppress(UnicodeDecodeError):
            text = raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
            return unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    raise ConfigError(f"{path}: not a text file in a known encoding. Save it as UTF-8.")


def check_keys(data: Any, allowed: Iterable[str], required: Iterable[str], where: str) -> None:
    """Refuse anything but a mapping that has every required key and only allowed ones."""
    required = list(required)
    known = list(dict.fromkeys([*allowed, *required]))
    if not isinstance(data, Mapping):
        raise ConfigError(f"{where}: expected a mapping with the keys {', '.join(known)}, not {data!r:.60}.")
    for key in data:
        if key not in known:
            raise ConfigError(f"{where}: unknown key '{key}'.{suggestion(key, known)}")
    for key in required:
        if key not in data:
            raise ConfigError(f"{where}: the key '{key}' is missing. Add it.")


def as_number(value: Any, where: str) -> int | float:
    """A number, quoted or not. `inf` is one; NaN and booleans are not."""
    number = value
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        try:
            number = float(text) if text.lower() in ("inf", "+inf", "-inf") else plain_scalar(text)
        except ValueError as error:
            raise ConfigError(f"{where}: {error}.") from None
    if isinstance(number, int) and not isinstance(number, bool):
        return number
    if isinstance(number, float) and not math.isnan(number):
        return number
    raise ConfigError(f"{where}: expected a number, such as 64 or 1e-5, not {value!r:.60}.")


def as_int(value: Any, where: str) -> int:
    """A whole number, also when written as `"64"`, `64.0` or `1e3`."""
    number = as_number(value, where)
    if isinstance(number, float) and not number.is_integer():
        raise ConfigError(f"{where}: expected a whole number, not {value!r:.60}.")
    return int(number)


def data_folder(folder: str) -> Path:
    """A folder that ships with the package, such as "operators" or "conf/space"."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parent
    return (checkout if (checkout / "pyproject.toml").is_file() else package / "_data") / folder


def find_data(folder: str, name_or_path: str | Path) -> Path:
    """The shipped file of that name, or else the user's file at that path."""
    text = str(name_or_path)
    shipped = {path.stem: path for path in sorted(data_folder(folder).glob("*.yaml"))}
    if text in shipped:
        return shipped[text]
    path = Path(os.path.expanduser(text))
    for candidate in (str(path), *(f"{path}{suffix}" for suffix in _SUFFIXES)):
        if os.path.exists(candidate) and not os.path.isdir(candidate):
            return Path(candidate)
    if os.path.isdir(path) and text:
        raise ConfigError(f"'{text}' is a folder. Name a YAML file.")
    if path.name == text and path.suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"No '{text}' in {folder}/, and no such file.{suggestion(text, shipped)}")
    nearby = [str(other) for suffix in _SUFFIXES for other in _files(path.parent, suffix)]
    hint = suggestion(text, nearby) if nearby else suggestion(path.stem, shipped)
    raise ConfigError(f"{text}: no such file.{hint}")


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(folder.glob(f"*{suffix}")) if os.path.isdir(folder) else []
