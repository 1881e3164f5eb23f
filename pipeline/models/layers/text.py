"""Helpers that generate text in the operator language."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Definition = dict[str, Any]
Values = Mapping[str, Any]  # an operator's parameters
Shape = tuple[int, ...]


def load(tensor: str, indices: Iterable[str]) -> str:
    return f"{tensor}[{', '.join(indices)}]"


def stage(tensor: str, axes: Iterable[tuple[str, str]], body: str) -> str:
    """Format one operator-language statement, such as `Y[i:M] = body`. `axes` has (index, extent) pairs."""
    return f"{load(tensor, (f'{index}:{extent}' for index, extent in axes))} = {body}"


def reduction(combiner: str, term: str, axes: Iterable[tuple[str, str]], guards: Sequence[str] = ()) -> str:
    lines = [term, " ".join(f"for {index} in range({extent})" for index, extent in axes)]
    lines += [f"{'and' if number else 'if'} {guard}" for number, guard in enumerate(guards)]
    return f"{combiner}(" + "".join(f"\n    {line}" for line in lines) + ")"


def define(doc: str, shape: Values, inputs: Mapping[str, Sequence[Any]], lines: Iterable[str]) -> Definition:
    """Return the definition of an operator whose output is `Y`."""
    return {
        "doc": doc,
        "shape": dict(shape),
        "inputs": {name: list(extents) for name, extents in inputs.items()},
        "compute": "".join(f"{line}\n" for line in lines),
        "outputs": ["Y"],
    }
