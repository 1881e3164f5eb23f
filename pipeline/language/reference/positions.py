"""Computes the error bound of `argmax` and `argmin`, where rounding may decide which term is the extreme.

Taken alone, each of several nearly tied terms may fail to equal the extreme, which would allow any result.
One of them must equal it, so the position lies between the first and the last of them.
"""

from collections.abc import Iterable

import numpy as np

from pipeline.base.expr import Const, Select, conjunction, conjuncts
from pipeline.language.operator import Stage
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.reference.rounding import Bounded, settle


def bound_position(stage: Stage, tiles: Iterable[Evaluator]) -> Bounded:
    """Evaluate the position stage of an `argmax` or `argmin`, with an error bound that covers near ties.

    `tiles` has an evaluator for each tile of the reduction axes.
    """
    body = stage.body
    assert isinstance(body, Select) and isinstance(body.b, Const)
    sign, filters = 1 if stage.combiner == "min" else -1, conjunction(conjuncts(body.condition)[:-1])
    # The least of the signed positions that are found, possible and certain, and minus the greatest possible.
    least: list[np.ndarray] = []
    for evaluator in tiles:
        shape = tuple(map(len, evaluator.tile.values()))
        test = evaluator.evaluate(body.condition)
        positions = sign * evaluator.evaluate(body.a).value.astype(np.float64)
        possible = test.value | (test.error > 0)
        # A filter that rounding could tip may leave no term at all, or hide the extreme.
        unsure = evaluator.evaluate(filters).error > 0
        cases = [(test.value, positions), (possible, positions), (test.value & (test.error == 0), positions)]
        cases += [(possible, -positions), (unsure, np.zeros(()))]
        reduced = tuple(range(len(stage.axes), len(shape)))
        here = [np.broadcast_to(np.where(*case, np.inf), shape).min(reduced) for case in cases]
        least = [np.minimum(a, b) for a, b in zip(least or here, here, strict=True)]
    found, first, certain, negated_last, unsure = least
    exists = np.isfinite(found)
    value = np.where(exists, np.where(exists, sign * found, 0).astype(stage.dtype), body.b.value)
    reach = np.where(exists, np.maximum(found - first, np.minimum(certain, -negated_last) - found), 0)
    return settle(value, np.where(unsure == 0, np.inf, reach), stage.dtype)
