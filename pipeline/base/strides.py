"""Stride analysis: how far an access moves in memory when one loop variable grows by one.

The rules, the cost models, the features and the passes that order a copy's loops all call `find_strides`.
Code that has a flat offset already calls `affine.stride`, which gives `exact`. For `X` of shape (64, 8):

    access               variable    exact    usual    terms
    X[i + 1, 2 * j]      i           8        8        8 * i
                         j           2        2        2 * j
    X[f % 3, f // 3]     f           None     8        8 * (f % 3), 1 * (f // 3)
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.affine import Term
from pipeline.base.expr import Index, variables


class Stride(NamedTuple):
    """How many elements a memory access moves when one loop variable grows by one."""

    exact: int | None  # None if the stride differs between iterations
    usual: int  # the stride of most iterations, which equals `exact` where that is known
    terms: tuple[tuple[Term, int], ...]  # the offset's terms that mention the variable, with coefficients


@functools.lru_cache(maxsize=4096)  # The candidates of a search have most of their accesses in common.
def find_strides(indices: tuple[Index, ...], shape: tuple[int, ...]) -> Mapping[str, Stride]:
    """Return the stride of each variable that the indices mention, in a dense row-major array."""
    offset = affine.flatten(indices, affine.dense_strides(shape))
    usual = _usual_strides(offset)
    return {
        name: Stride(
            affine.stride(offset, name),
            usual.get(name, 0),
            tuple(item for item in offset.terms if affine.mentions(item[0], {name})),
        )
        for name in sorted({name for index in indices for name in variables(index)})
    }


def _usual_strides(index: Index) -> dict[str, int]:
    strides: dict[str, int] = {}
    for term, coefficient in index.terms:
        for name, stride in _usual_strides_of_term(term).items():
            strides[name] = strides.get(name, 0) + stride * coefficient
    return strides


def _usual_strides_of_term(term: Term) -> dict[str, int]:
    """Estimate how much `term` changes, in most iterations, when each of its variables grows by one.

    A remainder is assumed not to wrap around, so `i % 8` gives 1 and `i // 8` gives 0. Any other non-affine
    term is assumed to change by 1.
    """
    if isinstance(term, str):
        return {term: 1}
    if not (division := affine.division(term)):
        return dict.fromkeys(term.variables, 1)
    op, dividend, divisor = division
    return {
        name: int(math.fmod(stride, divisor) if op == "mod" else stride / divisor)
        for name, stride in _usual_strides(dividend).items()
    }
