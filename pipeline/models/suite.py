"""A suite: named workloads, each with the number of times that it runs."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.base import limits
from pipeline.base.documents import read_document
from pipeline.base.errors import ConfigError, UserError
from pipeline.base.files import data_folder, find_data
from pipeline.base.values import as_int, check_keys
from pipeline.base.yaml_text import dump_yaml
from pipeline.language import Operator, load_operator, parse_operator, structural_hash

_KEYS = ("name", "op", "shape", "dynamic", "dtype", "constants", "count")
_NAME_LENGTH = 80


@dataclass(frozen=True)
class SuiteEntry:
    """One workload of a suite. The operator's name is also the kernel's name in an exported library."""

    op: Operator
    count: int = 1
    merged: tuple[str, ...] = ()  # the names of the equal workloads that were merged into this one

    @property
    def name(self) -> str:
        return self.op.name


@dataclass(frozen=True)
class Suite:
    name: str
    entries: tuple[SuiteEntry, ...]
    doc: str = ""


def load_suite(name_or_path: str | Path) -> Suite:
    """Load a shipped suite or a user's file, and merge equal workloads."""
    path = find_data("conf/suite", name_or_path)
    document = read_document(path)
    check_keys(document.data, ("doc",), ("workloads",), str(path))
    items = document.data["workloads"]
    if not isinstance(items, list) or not items:
        raise ConfigError(
            f"{path}, workloads: expected a list, with lines such as '- {{op: gemm, count: 2}}'."
        )
    if len(items) > limits.WORKLOADS:
        raise ConfigError(f"{path}, workloads: the list exceeds the limit of {limits.WORKLOADS:,} workloads.")
    entries, given = [], dict[str, str]()
    for number, item in enumerate(items):
        line = document.lines.get(("workloads", number))
        where = f"{path}, {f'line {line}, ' if line else ''}workload {number + 1}"
        entries.append(entry := _read_entry(item, path.parent, where))
        if isinstance(item, Mapping) and item.get("name") is not None:
            shash = structural_hash(entry.op)
            if given.setdefault(entry.name, shash) != shash:
                raise ConfigError(f"{where}: another workload has the name '{entry.name}'. Rename one.")
    return Suite(path.stem, merge(entries, given), str(document.data.get("doc") or ""))


def merge(entries: Iterable[SuiteEntry], reserved: Mapping[str, str] = {}) -> tuple[SuiteEntry, ...]:
    """Merge equal workloads by adding their counts, and make the names unique.

    `reserved` maps each name that the user chose to its workload's hash, so that no other workload takes it.
    """
    merged: dict[str, SuiteEntry] = {}
    taken = dict(reserved)
    for entry in entries:
        shash = structural_hash(entry.op)
        if first := merged.get(shash):
            others = dict.fromkeys(name for name in (*first.merged, entry.name) if name != first.name)
            merged[shash] = SuiteEntry(first.op, first.count + entry.count, tuple(others))
            continue
        name, number = entry.name, 1
        while taken.setdefault(name, shash) != shash:
            number += 1
            name = f"{entry.name}_{number}"
        merged[shash] = replace(entry, op=replace(entry.op, name=name))
    return tuple(merged.values())


def format_suite(suite: Suite) -> str:
    """Return the text of a self-contained suite file, which includes each operator's definition."""
    workloads = [
        {"name": entry.name, "count": entry.count, "op": dict(entry.op.definition)} for entry in suite.entries
    ]
    return dump_yaml({"doc": suite.doc, "workloads": workloads})


def _read_entry(item: Any, folder: Path, where: str) -> SuiteEntry:
    item = {"op": item} if isinstance(item, str) else item
    check_keys(item, _KEYS, ("op",), where)
    count = as_int(item.get("count", 1), f"{where}, count")
    if not 0 < count <= limits.COUNT:
        raise ConfigError(f"{where}, count: expected a number from 1 to {limits.COUNT:,}, not {count}.")
    if isinstance(item.get("name"), dict | list):
        raise ConfigError(f"{where}, name: expected a name, such as conv1.")
    name = None if item.get("name") is None else _identifier(str(item["name"]))
    try:
        op = _read_operator(item, folder, name or "op")
    except UserError as error:
        raise ConfigError(f"{where}: {error}") from None
    return SuiteEntry(replace(op, name=name or _identifier(op.name)), count)


def _read_operator(item: Mapping[str, Any], folder: Path, name: str) -> Operator:
    op, changes = item["op"], {key: item.get(key) for key in ("shape", "dynamic", "dtype", "constants")}
    if isinstance(op, Mapping):
        return parse_operator(op, name, key_prefix="", **changes)
    if not isinstance(op, str) or not op.strip():
        raise ConfigError("op: expected the name of an operator, the path of its file, or its definition.")
    shipped = op in {path.stem for path in data_folder("operators").glob("*.yaml")}
    beside = folder / Path(op.replace("\\", "/")).expanduser()
    is_path = beside.name != op or beside.suffix or op in {path.stem for path in folder.glob("*.y*ml")}
    return load_operator(beside if is_path and not shipped else op, key_prefix="", **changes)


def _identifier(name: str) -> str:
    """Convert a name to one that is valid both for a folder and for a C function."""
    plain = re.sub(r"[^a-zA-Z0-9]+", "_", re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)))
    plain = plain.strip("_")[:_NAME_LENGTH]
    return plain if plain[:1].isalpha() else f"layer_{plain or name.encode(errors='replace').hex()[:16]}"
