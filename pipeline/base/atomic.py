"""Atomic file replacement. The runtime uses this module, so it imports only the standard library."""

import uuid
from collections.abc import Iterable
from pathlib import Path


def write_atomic(path: str | Path, text: str | bytes | Iterable[bytes | memoryview]) -> None:
    """Write a file atomically, so that no crash, full disk or concurrent reader sees it half written."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        data = text.encode() if isinstance(text, str) else text
        with temporary.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
