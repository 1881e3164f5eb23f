"""The knobs and formulas of a space file."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any

from pipeline.base.errors import ConfigError, UserError, suggestion
from pipeline.base.values import check_keys
from pipeline.language import evaluate
from pipeline.language.source import Source
from pipeline.search.space.interface import Choose, Refused, Value

Number = int | float | bool
Values = Mapping[str, Number]

MAX_CHOICES = 4096
MAX_DIVIDEND = 1 << 40
_KEYWORDS = {"and", "or", "not", "if", "else", "inf", "True", "False"}


class Formula:
    """An expression in a space file, such as `2 * lanes`. Its syntax and names are checked on reading."""

    def __init__(self, text: Any, known: Sequence[str], where: str) -> None:
        if not isinstance(text, str | int | float):
            raise ConfigError(f"{where}: expected a number or a formula, not {text!r:.60}.")
        self.text, self.where = str(text).strip(), where
        try:
            self.names = _variables(Source(self.text, where).expression())
        except UserError as error:
            raise ConfigError(str(error)) from None
        for name in self.names:
            if name not in known:
                hint = suggestion(name, known)
                raise ConfigError(f"{where}: unknown name '{name}' in '{self.text}'.{hint}")
        self._check_evaluates()

    def __call__(self, values: Values) -> Number:
        try:
            return evaluate(self.text, values)
        except UserError as error:  # such as a division by zero, which other values may avoid
            raise Refused(f"{self.where}: {error}") from None

    def _check_evaluates(self) -> None:
        """Reject a formula that can never be evaluated, such as one that calls an unknown function.

        Three unrelated sets of values are tried, since one set may fail by chance, as in a division by zero.
        """
        failures = []
        for first, stride in ((1, 0), (7, 4), (1009, -13)):
            try:
                self({name: first + stride * index for index, name in enumerate(self.names)})
            except Refused as error:
                failures.append(str(error))
        if len(failures) == 3:
            raise ConfigError(failures[0])


@dataclass(frozen=True)
class NumberKnob:
    """A knob whose choices are numbers or booleans.

    The choices may depend on the operator, the target and earlier knobs.
    """

    name: str
    choices: Callable[[Values], Sequence[Number]]
    default: Formula | None
    numeric = True

    def choose(self, choose: Choose, values: Values) -> Number:
        default = self.default(values) if self.default else None
        return choose(self.name, list(dict.fromkeys(self.choices(values))), default)


@dataclass(frozen=True)
class NameKnob:
    """A knob whose values are names, lists or null. A list is recorded as its items, joined by commas."""

    name: str
    by_label: Mapping[Value, Any]  # the default value comes first
    numeric = False

    @property
    def example(self) -> Any:
        return next(iter(self.by_label.values()))

    def choose(self, choose: Choose, values: Values) -> Any:
        return self.by_label[choose(self.name, list(self.by_label))]


def _between(low: int, high: int, step: int = 1) -> Sequence[int]:
    return range(low, high + 1, max(step, 1))


def _powers_of_two(low: int, high: int) -> Sequence[int]:
    return [1 << bits for bits in range(high.bit_length()) if low <= 1 << bits <= high]


def _divisors(number: int, high: int = MAX_DIVIDEND) -> Sequence[int]:
    small = [d for d in range(1, min(isqrt(max(number, 0)), high) + 1) if number % d == 0]
    return sorted(d for d in {*small, *(number // d for d in small)} if d <= high)


# For each kind of knob: the function that lists its values, the allowed argument counts, and its syntax.
_KINDS: dict[str, tuple[Callable[..., Sequence[int]], tuple[int, ...], str]] = {
    "between": (_between, (2, 3), "[LOW, HIGH] or [LOW, HIGH, STEP]"),
    "powers_of_two": (_powers_of_two, (2,), "[LOW, HIGH]"),
    "divisors": (_divisors, (1, 2), "NUMBER or [NUMBER, HIGH]"),
}


def read_knob(name: Any, spec: Any, known: Sequence[str], where: str) -> NumberKnob | NameKnob:
    """Parse one entry under `knobs:` in a space file.

    `known` lists the names that its formulas may use, and `where` locates the entry in error messages.
    """
    if not isinstance(name, str) or not name.isidentifier() or name in _KEYWORDS:
        raise ConfigError(f"{where}: a knob's name may contain only letters, digits and '_'. Rename it.")
    if not isinstance(spec, dict):
        spec = {"values": spec}
    check_keys(spec, ("values", *_KINDS, "default"), (), where)
    kinds = [key for key in spec if key != "default"]
    if len(kinds) != 1:
        raise ConfigError(f"{where}: give exactly one of values, {', '.join(_KINDS)}.")
    given = spec[kinds[0]] if isinstance(spec[kinds[0]], list) else [spec[kinds[0]]]
    if not 0 < len(given) <= MAX_CHOICES or spec[kinds[0]] is None:
        raise ConfigError(f"{where}: give it from 1 to {MAX_CHOICES:,} values, as in [4, 8, 16].")
    if kinds == ["values"] and any(_is_literal(value, known) for value in given):
        return _name_knob(name, given, spec.get("default", given[0]), known, where)
    formulas = [Formula(value, known, where) for value in given]
    default = Formula(spec["default"], known, f"{where}, default") if "default" in spec else None
    if kinds == ["values"]:
        return NumberKnob(name, lambda values: [formula(values) for formula in formulas], default)
    return NumberKnob(name, _generated(kinds[0], formulas, where), default)


def _generated(kind: str, formulas: list[Formula], where: str) -> Callable[[Values], Sequence[int]]:
    generate, counts, form = _KINDS[kind]
    if len(formulas) not in counts:
        raise ConfigError(f"{where}: write '{kind}: {form}'.")

    def choices(values: Values) -> Sequence[int]:
        arguments = [formula(values) for formula in formulas]
        if not all(abs(argument) <= MAX_DIVIDEND and argument % 1 == 0 for argument in arguments):
            raise ConfigError(f"{where}: {kind} takes whole numbers up to 2^40, not {arguments}.")
        found = generate(*map(int, arguments))
        if len(found) > MAX_CHOICES:
            raise ConfigError(f"{where}: {len(found):,} values exceed the limit of {MAX_CHOICES:,}.")
        return found

    return choices


def _name_knob(name: str, given: list[Any], default: Any, known: Sequence[str], where: str) -> NameKnob:
    for value in given:
        if isinstance(value, dict) or not _is_literal(value, known):
            odd = next(value for value in given if _is_literal(value, known))
            hint = suggestion(odd, known) if isinstance(odd, str) else ""
            raise ConfigError(
                f"{where}: {odd!r:.60} is not a number or a formula, but other values are.{hint}"
            )
    if default not in given:
        raise ConfigError(f"{where}: the default {default!r:.60} is not one of the knob's values.")
    labels = [", ".join(map(str, v)) if isinstance(v, list) else v for v in (default, *given)]
    return NameKnob(name, dict(zip(labels, (default, *given), strict=True)))


def _is_literal(value: Any, known: Sequence[str]) -> bool:
    """Return whether a knob's value is a literal, such as a loop's name, and not a number or a formula."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"[^\W\d][\w.]*", value)) and value not in known
    return not isinstance(value, int | float)


def _variables(tree: ast.expr) -> list[str]:
    """Return the distinct names that an expression reads, without those of functions and `inf`."""
    nodes = list(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in functions)
    return [name for name in dict.fromkeys(names) if name != "inf"]
