"""Symbolic dimensions."""

import operator
import random

import pytest

from pipeline.graph import Size, dims, symbol
from pipeline.language import evaluate

RANGES = {"batch": (1, 4), "past": (0, 6), "seq": (1, 9)}
batch, past, seq = (symbol(Size(name, low, high, high)) for name, (low, high) in RANGES.items())


def test_equal_polynomials_are_equal_however_they_were_built():
    assert (past + seq) * batch == batch * seq + past * batch
    assert past + seq - past == seq
    assert seq - seq == 0 and isinstance(seq - seq, int)
    assert (2 * seq + 3) // 2 == seq + 1
    assert str(3 * (past + seq) * batch - 1) == "3 * batch * past + 3 * batch * seq - 1"


def test_exact_division():
    assert dims.exact_quotient(12 * batch * (past + seq), 4 * (seq + past)) == 3 * batch
    assert dims.exact_quotient(batch * seq + 1, seq) is None
    assert dims.exact_quotient(3 * seq, 2) is None
    with pytest.raises(ZeroDivisionError):
        seq // past


def test_nested_divisions_have_one_form():
    assert (((seq - 10) // 5 + 1) - 3) // 2 + 1 == seq // 10 - 1
    assert ((seq + 1) // 2 + 1) // 2 == (seq + 3) // 4 == (2 * seq + 7) // 8
    for length in range(1, 40):
        nested = ((3 * seq + 1) // 4 + 2 * past + 5) // 6
        assert dims.evaluate(nested, {"seq": length, "past": 3}) == ((3 * length + 1) // 4 + 11) // 6


def test_ranges_settle_minima_and_maxima():
    assert dims.minimum(seq, 512) == seq
    assert dims.maximum(past + seq, seq) == past + seq
    assert dims.at_most(dims.minimum(seq, 4), seq) and not dims.at_most(seq, dims.minimum(seq, 4))


def test_random_expressions_keep_their_value_their_bounds_and_their_text():
    rng = random.Random(0)
    operations = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    operations += [(dims.minimum, min), (dims.maximum, max)]
    for _ in range(200):
        sizes = {name: rng.randint(*ends) for name, ends in RANGES.items()}
        pool = [*zip((batch, past, seq), sizes.values(), strict=True), (3, 3), (-2, -2)]
        for _ in range(5):
            (a, x), (b, y) = rng.choices(pool, k=2)
            divides = dims.at_most(1, b) or dims.at_most(b, -1)
            symbolic, plain = rng.choice(
                operations + [(operator.floordiv,) * 2, (operator.mod,) * 2] * divides
            )
            dim, value = symbolic(a, b), plain(x, y)
            assert dims.evaluate(dim, sizes) == evaluate(str(dim), sizes) == value
            assert dims.bounds(dim)[0] <= value <= dims.bounds(dim)[1]
            assert x <= y or not dims.at_most(a, b)
            pool.append((dim, value))
