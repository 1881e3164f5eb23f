"""A workload is an operator to tune, identified by a hash of its structure."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pipeline.base.errors import ConfigError, UserError
from pipeline.base.values import check_keys
from pipeline.database.names import Names
from pipeline.language import parse_operator, structural_hash
from pipeline.language.hashing import may_have_older_hash
from pipeline.language.operator import Operator


@dataclass(frozen=True, eq=False, repr=False)
class Workload:
    """An operator with its shapes and types, as the key under which tuning records are stored.

    Workloads are equal when their operators differ only in names, comments and the order of keys.
    """

    operator: Operator

    def __post_init__(self) -> None:
        if isinstance(self.operator, Workload):
            object.__setattr__(self, "operator", self.operator.operator)
        if not isinstance(self.operator, Operator):
            raise TypeError(
                f"Expected a workload, as pipeline.workload(...) gives, not {self.operator!r:.60}."
            )

    @cached_property
    def shash(self) -> str:
        return structural_hash(self.operator)

    @cached_property
    def names(self) -> Names:
        return Names(self.operator)

    def is_stored_as(self, shash: object) -> bool:
        """Return whether `shash` is this workload's hash, or may be its hash from an older release."""
        return shash == self.shash or may_have_older_hash(self.operator)

    def as_json(self) -> dict[str, Any]:
        return {"shash": self.shash, "operator": operator_to_data(self.operator)}

    @staticmethod
    def from_json(data: Any) -> Workload:
        """Parse a stored workload, and refuse it if its operator does not have the stored hash."""
        check_keys(data, (), ("shash", "operator"), "workload")
        workload = Workload(operator_from_data(data["operator"], "workload"))
        if not workload.is_stored_as(data["shash"]):
            raise ConfigError(
                f"workload: the stored hash is {data['shash']}, but its operator hashes to {workload.shash}. "
                "It was edited or damaged: export it again."
            )
        return workload

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.shash == other.shash

    def __hash__(self) -> int:
        return hash(self.shash)

    def __str__(self) -> str:
        values = dict(self.operator.definition.get("shape", {}))
        values |= {size.name: f"{size.low}..{size.high}" for size in self.operator.sizes}
        shape = ", ".join(f"{name}={value}" for name, value in values.items())
        return f"{self.operator.name}({shape})"

    def __repr__(self) -> str:
        return f"<Workload {self} {self.shash[:12]}>"


def as_workload(value: Workload | Operator) -> Workload:
    return value if isinstance(value, Workload) else Workload(value)


def operator_to_data(operator: Operator) -> dict[str, Any]:
    """Return an operator as plain data. The inputs' order is stated too, since many tools sort keys."""
    order = [tensor.name for tensor in operator.inputs]
    return {"name": operator.name, **copy.deepcopy(dict(operator.definition)), "input_order": order}


def operator_from_data(data: Any, where: str) -> Operator:
    if not isinstance(data, dict):
        raise ConfigError(f"{where}: expected the keys of an operator file, not {data!r:.60}.")
    definition = dict(data)
    name, order = definition.pop("name", "operator"), definition.pop("input_order", [])
    if not isinstance(name, str) or not name:
        raise ConfigError(f"{where}: the operator's name must be text, not {name!r:.60}. Put it in quotes.")
    if not isinstance(order, list):
        raise ConfigError(f"{where}: input_order must be a list of the inputs' names, not {order!r:.60}.")
    if isinstance(inputs := definition.get("inputs"), dict):
        ordered = {key: inputs[key] for key in order if isinstance(key, str) and key in inputs}
        definition["inputs"] = ordered | inputs
    try:
        return parse_operator(definition, name)
    except UserError as error:
        raise type(error)(f"{where}: {error}") from None
