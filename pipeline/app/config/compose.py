"""Composes a frozen `Config` from `conf/` and the overrides. The rest of the program does not see Hydra.

Hydra's loader is used without its launcher, which would take over the process's logging and the global Hydra
instance. A call from a notebook, a thread or another Hydra app therefore composes as the command does.
"""

import copy
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipeline.app.config.hydra_settings import refuse_unhonoured
from pipeline.app.config.overrides import Override
from pipeline.app.config.schema import Config, hide_passwords
from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.files import data_folder
from pipeline.base.schema import Reader

# Tilewright reads the data files in these folders itself, so that Hydra never resolves `${...}` in them.
DATA_FOLDERS = {"op": "operators", "space": "conf/space", "suite": "conf/suite"}

_PLACES = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
_LABEL_LENGTH = 100  # of the part of a folder's name that says what varied

_lock = threading.Lock()  # Hydra's singletons and OmegaConf's grammar cache are made on first use


def _parse_text(value: Any) -> str:
    """Convert a scalar config value to a string. YAML and Hydra read a name such as `2024` as a number."""
    if value is None or isinstance(value, dict | list) or "\0" in str(value):
        raise ValueError(f"expected a name or a path, not {value!r}")
    return str(value)


def _parse_path(value: Any) -> Path:
    return Path(os.path.expanduser(_parse_text(value)))


READER = Reader({str: _parse_text, Path: _parse_path}, wrap_scalars=True)


@dataclass(frozen=True)
class Request:
    """One job's settings, and the overrides that produced them."""

    config: Config
    overrides: tuple[Override, ...]
    config_dir: Path | None
    hydra: DictConfig  # Hydra's own node, resolved as it is read
    own_places: frozenset[str] = frozenset()  # which of Hydra's settings for folders the user has set
    varied: tuple[Override, ...] | None = None  # in a sweep, the overrides that differ among its jobs

    @property
    def varied_values(self) -> dict[str, str]:
        return {each.key: hide_passwords(_value_text(each.value)) for each in self.varied or ()}

    @property
    def varied_texts(self) -> list[str]:
        return [f"{key}={text}" for key, text in self.varied_values.items()]

    def gives(self, key: str) -> bool:
        return any(override.key == key for override in self.overrides)


def _value_text(value: Any) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def compose(
    overrides: Sequence[Override],
    config_dir: Path | None = None,
    number: int = 0,
    varied: tuple[Override, ...] | None = None,
    first: Request | None = None,
) -> Request:
    """Build one job's config from `conf/` and the overrides. Files in `config_dir` replace shipped ones.

    In a sweep, `number` is the job's position, `varied` has the overrides that differ among the jobs, and
    `first` is the first job, so that `${now:...}` is the same time in all.
    """
    with _using_hydra():
        tree = _load(overrides, config_dir)
        if first:
            OmegaConf.copy_cache(cast(DictConfig, first.hydra._get_root()), tree)
        own_places = frozenset(override.key for override in overrides if override.key in _PLACES)
        if config_dir or any(override.key.startswith("hydra") for override in overrides):
            shipped = _load((), None)
            refuse_unhonoured(tree.hydra, shipped.hydra)
            own_places |= {key for key in _PLACES if _unresolved(tree, key) != _unresolved(shipped, key)}
        _keep_explicit_budget(tree, overrides)
        tree.hydra.job.num = tree.hydra.job.id = number
        label = "_".join(f"{each.key}={hide_passwords(_value_text(each.value))}" for each in varied or ())
        tree.hydra.job.override_dirname = re.sub(r"[^\w.=-]+", "_", label)[-_LABEL_LENGTH:].strip("_.")
        settings = OmegaConf.masked_copy(tree, [str(key) for key in tree if key != "hydra"])
        data = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
        OmegaConf.resolve(tree.hydra.run)
        OmegaConf.resolve(tree.hydra.sweep)
    config = read_config(data)
    if config.bench.reference and not any(override.key == "bench.reference" for override in overrides):
        raise ConfigError("bench.reference runs code, so no file may set it. Give it on the command line.")
    return Request(config, tuple(overrides), config_dir, tree.hydra, own_places, varied)


def _keep_explicit_budget(tree: DictConfig, overrides: Sequence[Override]) -> None:
    """Turn off the default budget's early stop if an override or a file sets a limit or another search."""
    given = {override.key for override in overrides}
    if tree.hydra.runtime.choices.get("budget") != "auto" or given & {"budget", "budget.stall_seconds"}:
        return
    shipped = _load((), None).budget
    if OmegaConf.select(tree, "budget.stall_seconds") == shipped.stall_seconds and (
        tree.budget != shipped
        or any(key.startswith("budget.") for key in given)
        or OmegaConf.select(tree, "search.name") != "guided"
    ):
        tree.budget.stall_seconds = None


def read_hydra(overrides: Sequence[Override], config_dir: Path | None) -> DictConfig:
    """Return the `hydra` section of the composed config, without checking the other sections."""
    with _using_hydra():
        hydra: DictConfig = _load(overrides, config_dir).hydra
        return hydra


@contextmanager
def _using_hydra() -> Iterator[None]:
    try:
        with _lock:
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
        raise ConfigError(_explain(error)) from None


def _unresolved(tree: DictConfig, key: str) -> Any:
    parent, _, name = key.rpartition(".")
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.select(tree, parent)))[name]


def read_config(data: Any) -> Config:
    return READER.read(Config, data)


def group_options(config_dir: Path | None) -> dict[str, list[str]]:
    """Return the option names of each Hydra config group, such as `{"runner": ["dask", "local"]}`."""
    groups: dict[str, set[str]] = {}
    for folder in _folders(config_dir):
        for path in folder.glob("*/*.yaml"):
            if path.parent.name not in (*DATA_FOLDERS, "operators", "hydra"):
                groups.setdefault(path.parent.name, set()).add(path.stem)
    return {group: sorted(groups[group]) for group in sorted(groups)}


def data_options(key: str, config_dir: Path | None) -> list[str]:
    """List the built-in files and those in `config_dir` for a key, which is `op`, `space` or `suite`."""
    own = [config_dir / key, config_dir / DATA_FOLDERS[key]] if config_dir else []
    paths = (path for folder in (*own, data_folder(DATA_FOLDERS[key])) for path in folder.glob("*"))
    return sorted({path.stem for path in paths if path.suffix in (".yaml", ".yml")})


def _folders(config_dir: Path | None) -> list[Path]:
    if config_dir and not config_dir.is_dir():
        raise ConfigError(f"--config-dir {config_dir}: no such folder.")
    return [*([config_dir.resolve()] if config_dir else []), data_folder("conf")]


def _load(overrides: Sequence[Override], config_dir: Path | None) -> DictConfig:
    """Return the config tree with the overrides applied. Unlike in Hydra, a new key needs no `+`."""
    if not OmegaConf.has_resolver("now"):
        OmegaConf.register_new_resolver("now", lambda form: datetime.now().strftime(form), use_cache=True)
    groups = group_options(config_dir)
    picks = [_hydra_override(override, groups, config_dir) for override in overrides]
    if config_dir:
        tree = _select_files(tuple(filter(None, picks)), config_dir)
        if (config_dir / "config.yaml").exists():  # it may have been copied before some keys were added
            _add_missing(tree, cast(DictConfig, OmegaConf.load(data_folder("conf") / "config.yaml")))
    else:
        contents = tuple(path.read_bytes() for path in sorted(data_folder("conf").rglob("*.yaml")))
        tree = copy.deepcopy(_select_shipped_files(tuple(filter(None, picks)), contents))
        tree.hydra.runtime.cwd = os.getcwd()
    for override, pick in zip(overrides, picks, strict=True):
        if not pick:
            OmegaConf.update(tree, override.key, override.value, force_add=True)
    return tree


def _add_missing(tree: DictConfig, shipped: DictConfig) -> None:
    with open_dict(tree):
        for key, value in shipped.items_ex(resolve=False):
            if key not in tree.keys() and key != "defaults":  # noqa: SIM118  # `in` would resolve the value
                tree[key] = value
            elif isinstance(value, DictConfig) and key != "hydra" and isinstance(tree[key], DictConfig):
                _add_missing(tree[key], value)


def _select_files(picks: tuple[str, ...], config_dir: Path | None) -> DictConfig:
    return _loader(config_dir).load_configuration("config", list(picks), RunMode.RUN)


@lru_cache(maxsize=16)
def _select_shipped_files(picks: tuple[str, ...], contents: tuple[bytes, ...]) -> DictConfig:
    """Compose the shipped config with the group selections in `picks`, and cache the result.

    `contents` holds the files' bytes, and serves only as a part of the cache key.
    """
    return _select_files(picks, None)


def _hydra_override(override: Override, groups: dict[str, list[str]], config_dir: Path | None) -> str | None:
    """Return the override in Hydra's syntax if it selects a group's file or configures Hydra, else None."""
    key, value = override.key, override.value
    if key in ("hydra/launcher", "hydra/sweeper") and value != "basic":
        raise ConfigError(f"{key}: a sweep runs one job at a time. To use a cluster, set runner=dask.")
    if key.startswith(("hydra.", "hydra/")):
        return override.text
    if key not in groups:
        return None
    if value not in groups[key]:
        raise ConfigError(f"{key}: unknown value '{value}'.{suggestion(value, groups[key])}")
    if key in Config.__annotations__:
        return override.text
    # An experiment file sets top-level keys, but Hydra finds `# @package _global_` only on the first line.
    assert config_dir
    package = re.search(rb"@package +(\S+)", (config_dir / key / f"{value}.yaml").read_bytes())
    if package and package[1] != b"_global_":
        return f"+{override.text}"
    return f"+{override.text.replace('=', '@_global_=', 1)}"


def _loader(config_dir: Path | None) -> ConfigLoaderImpl:
    Plugins.instance()  # registers the readers of file:// and pkg://
    path = ConfigSearchPathImpl()
    path.append("hydra", "pkg://hydra.conf")
    for folder in _folders(config_dir):
        path.append("main", f"file://{folder}")
    path.append("schema", "structured://")
    return ConfigLoaderImpl(path)


def _explain(error: BaseException) -> str:
    """Return Hydra's or OmegaConf's message on one line, without its dump of internal state."""
    while not str(error) and error.__cause__:
        error = error.__cause__
    text = str(error).split("\n    full_key:")[0].split("\n\nConfig search path")[0].split("\nTo append")[0]
    key = cast(Any, error).full_key if isinstance(error, OmegaConfBaseException) else None
    return (f"{key}: " if key else "") + " ".join(text.split())
