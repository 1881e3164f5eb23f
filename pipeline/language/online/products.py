"""Strips a softmax's product down to its multiplications, because anything else would slow every term.

sum(Q[i, d] * K[j, d] / 8 for d) if j <= i else -inf   ->   sum(Q[i, d] * K[j, d] for d), scaled afterwards
"""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.base.expr import Expr
from pipeline.language.online.stage import Product
from pipeline.language.online.terms import Scaling, magnitude, meaning, unscaled
from pipeline.language.operator import Operator, Stage
from pipeline.language.ragged import is_safe_everywhere, split_filters

_LEAST_SCALE = 2.0**-12  # A smaller scale may be what keeps the sum from overflowing.


def plain_product(op: Operator, dot: Product, mask: Sequence[Expr]) -> tuple[Product, Scaling]:
    """Return the product without the score's `mask` and without a literal scale, and that scale."""
    source = op.tensors[dot.source]
    assert isinstance(source, Stage)
    conditions, term = split_filters(replace(source, body=dot.term))
    if conditions and not (
        {*map(meaning, conditions)} <= {*map(meaning, mask)}
        and is_safe_everywhere(split_filters(source)[1], source, op.tensors, op.sizes)
    ):
        return dot, ()
    bare, scaling = unscaled(term)
    if not _LEAST_SCALE <= magnitude(scaling) <= 1:
        bare, scaling = term, ()
    return replace(dot, term=bare), scaling
