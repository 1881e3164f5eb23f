"""A schedule space made of rules.

A rule is a function of a `Draft` and of the arguments in the space file. It inspects the stages that are not
yet scheduled, asks for knob values, and adds steps. To add a rule, list it in `RULES`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.schema import Reader
from pipeline.base.target import Target
from pipeline.base.values import parse_int
from pipeline.language.operator import Operator
from pipeline.schedule import Steps
from pipeline.search.rules.contraction import order_contractions
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.elementwise import vectorize_elementwise
from pipeline.search.rules.fusion import fuse_epilogues, inline, split_reductions
from pipeline.search.rules.gpu_attention import bind_online, fuse_attention
from pipeline.search.rules.gpu_ragged import map_ragged
from pipeline.search.rules.gpu_rows import fuse_rows_in_blocks
from pipeline.search.rules.gpu_tensor_cores import use_tensor_cores
from pipeline.search.rules.gpu_threads import map_threads, split_across_blocks, transpose_in_shared
from pipeline.search.rules.gpu_tiling import tile_products
from pipeline.search.rules.online import stream_softmax, tile_online
from pipeline.search.rules.positions import chunk_searches
from pipeline.search.rules.quantized import quantize_activations, tile_quantized
from pipeline.search.rules.ragged import tile_ragged
from pipeline.search.rules.rows import fuse_rows
from pipeline.search.rules.spellings import hoist_invariants, normalize
from pipeline.search.rules.stencils import separate_filters, simplify_stencils, slide_windows
from pipeline.search.rules.strassen import use_strassen
from pipeline.search.rules.sweeps import linearize, overlap_sweeps
from pipeline.search.rules.tiling import tile_reductions
from pipeline.search.rules.weights import keep_weights_narrow
from pipeline.search.rules.winograd import tile_winograd, use_winograd
from pipeline.search.space.interface import Choose

_ANY, _CPU, _GPU = ("cpu", "cuda", "opencl"), ("cpu",), ("cuda", "opencl")
# The kinds of target that each rule applies to. A rule is skipped on other targets.
RULES: dict[Callable[..., None], tuple[str, ...]] = {
    normalize: _ANY,
    separate_filters: _CPU,
    order_contractions: _ANY,
    stream_softmax: _CPU,
    tile_online: _CPU,
    fuse_attention: ("cuda",),
    bind_online: ("cuda",),
    quantize_activations: _CPU,
    use_strassen: _CPU,
    use_winograd: _CPU,
    hoist_invariants: _CPU,
    chunk_searches: _CPU,
    simplify_stencils: _CPU,
    linearize: _ANY,
    tile_quantized: _CPU,
    keep_weights_narrow: _ANY,
    use_tensor_cores: ("cuda",),
    inline: _ANY,
    tile_winograd: _CPU,
    split_reductions: _CPU,
    fuse_epilogues: _ANY,
    tile_ragged: _CPU,
    slide_windows: _CPU,
    fuse_rows: _CPU,
    tile_reductions: _CPU,
    vectorize_elementwise: _CPU,
    overlap_sweeps: _CPU,
    split_across_blocks: _GPU,
    map_ragged: _GPU,
    fuse_rows_in_blocks: _GPU,
    tile_products: _GPU,
    transpose_in_shared: _GPU,
    map_threads: _GPU,
}


class RuleSpace:
    def __init__(self, rules: object, operator: Operator, target: Target) -> None:
        if not isinstance(rules, list):
            raise ConfigError("`rules` must be a list, with one `- name` or `- name: {...}` a line.")
        self._listed, self._operator, self._target = rules, operator, target
        read = [_read(item, f"rule {number}") for number, item in enumerate(rules, 1)]
        self._rules = [rule for rule in read if target.kind in RULES[rule.func]]
        self._memo: dict[Any, Any] = {}

    def derive(self, choose: Choose) -> Steps:
        draft = Draft(self._operator, self._target, choose, self._memo)
        for rule in self._rules:
            rule(draft)
        return tuple(draft.steps)

    def for_operator(self, op: Operator) -> "RuleSpace":
        return RuleSpace(self._listed, op, self._target)


def _read(item: object, where: str) -> functools.partial[None]:
    if isinstance(item, str):
        item = {item: None}
    if not isinstance(item, Mapping) or len(item) != 1:
        raise ConfigError(f"{where} must be a name, or one `name: {{...}}`.")
    ((name, arguments),) = item.items()
    known = {rule.__name__: rule for rule in RULES}
    if name not in known:
        raise ConfigError(f"{where}: there is no rule '{name}'.{suggestion(name, known)}")
    where = f"{where} ({name})"
    values = _READER.read_arguments(known[name], {} if arguments is None else arguments, where)
    for key, value in values.items():
        if value == []:
            raise ConfigError(f"{where}: {key}: the list is empty. Give at least one value.")
    return functools.partial(known[name], **values)


def _parse_positive(value: object) -> int:
    if (number := parse_int(value)) < 1:
        raise ValueError(f"expected 1 or more, not {number}")
    return number


_READER = Reader({int: _parse_positive})
