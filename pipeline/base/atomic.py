"""Atomic file replacement. The runtime uses this module, so it imports only the standard library."""

import uuid
from pathlib import Path


def write_atomic(path: str | Path, text: str | bytes) -> None:
    """Replace a file in one step, so that a reader, a kill or a full disk never finds half of it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(text.encode() if isinstance(text, str) else text)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
