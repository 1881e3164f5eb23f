"""Creating the folders that runs write to."""

import errno
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pipeline.app.config.compose import Request
from pipeline.base.errors import ConfigError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def make_run_folder(request: Request, name: str) -> Path:
    """Create a run's folder: `hydra.run.dir` if the user set it, or else `TIME_NAME` in `output_dir`."""
    path = Path(request.hydra.run.dir).expanduser()
    if "hydra.run.dir" in request.own_places:
        return make_folder(path, "hydra.run.dir")
    return make_folder(Path(f"{path}_{folder_name(name)}"), "output_dir", new=True)


class SweepFolders:
    """Creates the output folders of a sweep's jobs, each named after the settings that the sweep varies."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._first = requests[0]
        self._own_root = "hydra.sweep.dir" in self._first.own_places
        self._nested = self._own_root or "hydra.sweep.subdir" in self._first.own_places
        places = Counter((x.hydra.sweep.dir * self._own_root, str(x.hydra.sweep.subdir)) for x in requests)
        (_, subdir), count = places.most_common(1)[0]
        if self._nested and count > 1:
            raise ConfigError(
                f"hydra.sweep.subdir is '{subdir}' for {count} jobs, which would overwrite each other. "
                "${hydra.job.override_dirname} names a folder by what varied."
            )

    @cached_property
    def summary(self) -> Path:
        """The folder for the sweep's table, created on first use."""
        path = Path(self._first.hydra.sweep.dir).expanduser()
        if self._own_root:
            return make_folder(path, "hydra.sweep.dir")
        return make_folder(Path(f"{path}_sweep"), "output_dir", new=True)

    def make_job_folder(self, request: Request, name: str) -> Path:
        hydra = request.hydra
        if self._nested:
            root = Path(hydra.sweep.dir).expanduser() if self._own_root else self.summary
            return make_folder(root / str(hydra.sweep.subdir), "hydra.sweep.dir")
        parts = (str(Path(hydra.sweep.dir).expanduser()), folder_name(name), hydra.job.override_dirname)
        return make_folder(Path("_".join(filter(None, parts))), "output_dir", new=True)


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:40].lstrip(".")


def make_folder(path: Path, key: str, new: bool = False) -> Path:
    """Create a folder and return its path. `key` is the config key to name in an error message.

    With `new`, a name that is taken, even by a concurrent run, gets a numeric suffix.
    """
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
