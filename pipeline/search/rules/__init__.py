"""A space made of rules. A rule is a function of a `Draft` and literal arguments: it looks at the
structure of the stages that are left, asks for knobs, and adds steps. To add one, list it in `RULES`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.files import as_int, check_keys
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.schedule import Steps
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.elementwise import vectorize_elementwise
from pipeline.search.rules.fusion import fuse_epilogues, inline, split_reductions
from pipeline.search.rules.gpu_rows import fuse_rows_in_blocks
from pipeline.search.rules.gpu_threads import map_threads, split_across_blocks, transpose_in_shared
from pipeline.search.rules.gpu_tiling import tile_products
from pipeline.search.rules.rows import fuse_rows
from pipeline.search.rules.tiling import tile_reductions
from pipeline.search.space.interface import Choose

_ANY, _CPU, _GPU = ("cpu", "cuda", "opencl"), ("cpu",), ("cuda", "opencl")
# Each rule with the kinds of target that it is for. On the others it is passed over.
RULES: dict[Callable[..., None], tuple[str, ...]] = {
    inline: _ANY,
    split_reductions: _CPU,
    fuse_epilogues: _ANY,
    fuse_rows: _CPU,
    tile_reductions: _CPU,
    vectorize_elementwise: _CPU,
    split_across_blocks: _GPU,
    fuse_rows_in_blocks: _GPU,
    tile_products: _GPU,
    transpose_in_shared: _GPU,
    map_threads: _GPU,
}


class RuleSpace:
    def __init__(self, rules: object, operator: Operator, target: Target) -> None:
        if not isinstance(rules, list):
            raise ConfigError("`rules` must be a list, with one `- name` or `- name: {...}` a line.")
        self._operator, self._target = operator, target
        read = [_read(item, f"rule {number}") for number, item in enumerate(rules, 1)]
        self._rules = [rule for rule in read if target.kind in RULES[rule.func]]
        self._memo: dict[Any, Any] = {}

    def derive(self, choose: Choose) -> Steps:
        draft = Draft(self._operator, self._target, choose, self._memo)
        for rule in self._rules:
            rule(draft)
        return tuple(draft.steps)


def _read(item: object, where: str) -> functools.partial[None]:
    if isinstance(item, str):
        item = {item: None}
    if not isinstance(item, Mapping) or len(item) != 1:
        raise ConfigError(f"{where} must be a name, or one `name: {{...}}`.")
    ((name, arguments),) = item.items()
    known = {rule.__name__: rule for rule in RULES}
    if name not in known:
        raise ConfigError(f"{where}: there is no rule '{name}'.{suggestion(name, known)}")
    arguments, where = {} if arguments is None else arguments, f"{where} ({name})"
    parameters = dict(list(inspect.signature(known[name]).parameters.items())[1:])
    check_keys(arguments, parameters, parameters, where)
    values = {
        key: _argument(arguments[key], parameters[key].annotation, f"{where}: {key}") for key in parameters
    }
    return functools.partial(known[name], **values)


def _argument(value: object, expected: object, where: str) -> int | list[int]:
    """A rule's arguments are positive integers, or lists of them."""
    if expected is not int:
        if not isinstance(value, list) or not value:
            raise ConfigError(f"{where} must be a list of numbers, not {value!r}.")
        return [_positive(item, where) for item in value]
    return _positive(value, where)


def _positive(value: object, where: str) -> int:
    if (number := as_int(value, where)) < 1:
        raise ConfigError(f"{where} must be 1 or more, not {number}.")
    return number
