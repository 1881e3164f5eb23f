"""Finds data files: the ones that ship with the package, and the user's."""

import os
from pathlib import Path

from pipeline.base.errors import ConfigError, suggestion

_SUFFIXES = (".yaml", ".yml")


def data_folder(folder: str) -> Path:
    """Return a folder that ships with the package, such as "operators" or "conf/space"."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parent
    return (checkout if (checkout / "pyproject.toml").is_file() else package / "_data") / folder


def find_data(folder: str, name_or_path: str | Path) -> Path:
    """Return the path of the YAML file that the user named, such as "gemm" or "./my_op.yaml".

    A file of that name in the package's data folder `folder` takes priority over a path.
    """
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
