"""Keep quantised and half-precision weights narrow in memory.

Weights are *narrow* if the constant tensors that they are computed from are much smaller than their values as
floats. Those tensors are packed as they are, and *decoded* to floats in every call, in one of two places:

    registers    acc[i, j] += X[i, k] * (W.packed[k, j] - 8) * Scale.packed[k // 32, j]
    cache        strip[k, j] = (W.packed[k, j] - 8) * ...;  then for many rows: acc += X[i, k] * strip[k, j]

With few rows, the time goes into streaming the weights. With many, one decoded strip serves them all.
"""

import math
from dataclasses import replace
from functools import partial

from pipeline.base.dtypes import HALVES, is_float, itemsize
from pipeline.base.errors import Illegal
from pipeline.schedule.steps import Inline, SplitWeights
from pipeline.schedule.weights import constant_tensors, split_weights
from pipeline.search.cost.operations import count_instructions
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.view import View

_LARGEST_SHARE = 3 / 4  # of the floats' bytes, for weights that count as narrow
_MOST_INSTRUCTIONS = 64  # A longer formula is no mere conversion, so its result is stored.
_MOST_STAGES = 8
_ROWS_FOR_CACHE = 16  # With fewer, storing and loading a strip costs more than decoding it for each tile.


def keep_weights_narrow(draft: Draft, least_bytes: int) -> None:
    """Keep quantised or half-precision weights in their stored type, by inlining their conversion.

    This applies only to weights that would take at least `least_bytes` as floats.
    """
    constants = draft.remember("constants", lambda: constant_tensors(draft.operator, draft.plans))
    for name in draft.unscheduled():
        stage = draft.plans[name].stage
        if not stage.combiner or not is_float(stage.body.dtype) or name in constants:
            continue
        find = partial(_decoding_stages, draft, name, constants, least_bytes)
        if stages := draft.remember(("decoding", name, least_bytes), find):
            draft.add(SplitWeights(name))
            draft.add(*(Inline(stage) for stage in stages if draft.plans[stage].has_loops))


def _decoding_stages(draft: Draft, name: str, constants: set[str], least_bytes: int) -> list[str]:
    """Return the stages that convert the quantised weights of the sum `name` to floats.

    The stages are those that exist after a `split_weights` step. The list is empty if the weights are not
    stored narrow, are costly to convert, or take less than `least_bytes` as floats.
    """
    try:
        weights, _ = split_weights(draft.plans[name].stage, constants)
    except Illegal:
        return []
    stages, sources = [weights], {}
    for stage in stages:
        for tensor in sorted(stage.reads):
            if tensor not in draft.plans:
                sources[tensor] = draft.operator.tensors[tensor]
            elif draft.plans[tensor].stage not in stages:
                stages.append(draft.plans[tensor].stage)
    if len(stages) > _MOST_STAGES or any(x.combiner or x.name in draft.operator.outputs for x in stages):
        return []
    if len(stages) == 1 and weights.dtype in HALVES:
        return []  # Packing keeps a plain tensor's type, and the conversion costs next to nothing.
    stored = sum(math.prod(x.shape) * itemsize(x.dtype) for x in sources.values())
    decoded = weights.iterations * itemsize(weights.dtype)
    # With less than one bit for each weight, this is a broadcast or a formula of the indices.
    narrow = weights.iterations <= 8 * stored and stored <= _LARGEST_SHARE * decoded
    cheap = sum(count_instructions(stage.body) for stage in stages) <= _MOST_INSTRUCTIONS
    return [stage.name for stage in stages] if narrow and cheap and decoded >= least_bytes else []


def choose_decoding(draft: Draft, name: str) -> View:
    """Declare the knob for converting a stage's quantised weights in registers or into a cache.

    Return the stage's view. With a cache, the view's cost leaves out the conversion.
    """
    view = draft.view(name)
    weights = next((read for read in view.reads if read.narrow), None)
    if weights is None:
        return view
    rows = math.prod(x.extent for x in view.dims if not x.reduces and x.name not in weights.strides)
    default = "cache" if rows >= _ROWS_FOR_CACHE and weights.decoding else "registers"
    if rows == 1 or draft.choose(f"{name}.decode_in", ["registers", "cache"], default) == "registers":
        return view
    reads = tuple(replace(x, decoding=0, decoded_in_cache=True) if x is weights else x for x in view.reads)
    return replace(view, reads=reads, cost=view.cost - weights.decoding)
