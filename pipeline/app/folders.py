"""Creating the folders that runs write to."""

import errno
import re
from pathlib import Path

from pipeline.app.config.compose import Request
from pipeline.base.errors import ConfigError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def make_run_folder(request: Request, sweep: bool, name: str) -> Path:
    """Create the folder that the user named, or else a new `TIME_NAME` folder in `output_dir`."""
    hydra, key = request.hydra, "hydra.sweep.dir" if sweep else "hydra.run.dir"
    path = Path(hydra.sweep.dir if sweep else hydra.run.dir).expanduser()
    if request.gives(key):
        return make_folder(path / str(hydra.sweep.subdir) if sweep else path, key)
    return make_folder(Path(f"{path}_{folder_name(name)}"), "output_dir", new=True)


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:40].lstrip(".")


def make_folder(path: Path, key: str, new: bool = False) -> Path:
    """Create a folder. With `new`, a name that is taken, even by a concurrent run, gets a numeric suffix."""
    try:
        (path.parent if new else path).mkdir(parents=True, exist_ok=True)
        return _make_unique(path) if new else path
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        reason = "a file is in the way" if error.errno in (errno.EEXIST, errno.ENOTDIR) else error.strerror
        raise ConfigError(f"{key}: cannot make the folder {path}: {reason}. Choose another place.") from None


def _make_unique(path: Path) -> Path:
    candidate, number = path, 1
    while True:
        try:
            candidate.mkdir()
            return candidate
        except FileExistsError:
            number += 1
            candidate = Path(f"{path}-{number}")
