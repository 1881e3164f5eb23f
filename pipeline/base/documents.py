"""Reads a user's YAML file (an operator, a space, a suite or a schedule) into plain data."""

import json
import unicodedata
from pathlib import Path
from typing import Any

from pipeline.base import limits
from pipeline.base.errors import ConfigError
from pipeline.base.yaml_text import Document, parse_yaml

# Editors and web pages leave these characters behind: no-break and zero-width spaces, byte-order marks,
# and the end-of-file mark of DOS.
_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


def read_yaml(path: str | Path) -> dict[str, Any]:
    """Return the mapping in a data file. Any problem raises a ConfigError that names the file."""
    data: dict[str, Any] = read_document(path).data
    return data


def read_document(path: str | Path) -> Document:
    """Like `read_yaml`, but also return the line number of each value."""
    try:
        with open(path, "rb") as file:
            raw = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(raw) > limits.FILE_BYTES:
        raise ConfigError(f"{path}: larger than the limit on file size, {limits.FILE_BYTES:,} bytes.")
    try:
        text = _decode(raw).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not a text file in a known encoding. Save it as UTF-8.") from None
    document = parse_yaml(unicodedata.normalize("NFC", text.translate(_INVISIBLE)), str(path))
    if not isinstance(document.data, dict):
        found = "is empty" if document.data is None else "holds no keys"
        raise ConfigError(f"{path}: the file {found}. Write it as 'key: value' lines.")
    return document


def _decode(raw: bytes) -> str:
    """Decode a file's bytes as UTF-8, UTF-16 or UTF-32, and fall back to Windows-1252 if that fails.

    Statistical detectors (charset-normalizer, chardet) misread some short files, even valid UTF-8.
    """
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252")
