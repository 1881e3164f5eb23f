import itertools
import random

import pytest

from pipeline.base.errors import OperatorError
from pipeline.language import bounds
from tests.support.written import written


def accessing(text, n):
    return written(
        f"Y[i:N, j:N] = {text}", shape={"N": n}, dtype="int8", X=["N"], Half=["N // 2"], W=["N // 8", 8]
    )


@pytest.mark.parametrize(
    "text",
    [
        "X[i - 3] if 3 <= i < N + 3 else 0",
        "0 if i < 3 or j >= N - 1 else X[i - 3] + X[j + 1]",
        "X[i - 1] if not i == 0 else 0",
        "X[i - 1] if i else 0",
        "X[i + 1] if i != N - 1 else 0",
        "i > 0 and X[i - 1] > 0",
        "i == 0 or X[i - 1] > 0",
        "0 < i < X[i - 1]",
        "X[i - j] if j <= i else 0",
        "X[i + j - 5] if 0 <= i + j - 5 < N and X[j] > 0 else 0",
        "Half[(i + j - 3) // 2] if 0 <= i + j - 3 < N and (i + j - 3) % 2 == 0 else 0",
        "X[(i - j) // 3] if (i - j) // 3 >= 0 else 0",
        "Half[i] if i < N // 2 else Half[i - N // 2]",
        "X[min(max(i - j, 0), N - 1)]",
        "X[abs(i - j)]",
        "X[N - 1 - abs(N - 1 - abs(i + j - 2))]",
        "X[i + 1 if i < N - 1 else 0]",
        "X[i + 1 - 2 * (i % 2)]",
        "X[i - i % 8 + j % 8] + X[i // 8 * 8 + 7]",
        "W[i // 8, i % 8]",
        "X[(i - j) % N] + X[i - i] + X[i * j % N]",
        "X[j + 1] if j < i else 0",
        "X[i - 2] if i > j and j > 0 else 0",
        "X[i + N] if j < 0 else 0",
        "int64(X[i]) // j if j else X[i // (j + 1)]",
        "X[int32(i * 0.75)]",
        "sum(X[i - k] for k in range(5) if k <= i)",
    ],
)
def test_safe_accesses_are_proved_at_any_size(text):
    accessing(text, 1 << 16)


def test_a_small_space_is_gone_through_where_inequalities_fail():
    accessing("X[i * j] if i * i < N and j <= i else 0", 64)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X[i + 1]", r"X\[i \+ 1\] can leave 'X'.* 1 to 16, and only 0 to 15"),
        ("X[-1]", "-1 to -1.*does not wrap"),
        ("X[i - 2] if i > 0 else 0", "-1 to 13"),
        ("0 if i > 0 else X[i - 1]", "-1 to -1"),
        ("X[i - 1] if i > 0 or j > 0 else 0", "-1 to 14"),
        ("X[i - 1] > 0 and i > 0", "-1 to 14"),
        ("X[i - 1] if X[i] > 0 else 0", "-1 to 14"),
        ("0 if i == 0 and X[i] > 0 else X[i - 1]", "-1 to 14"),
        ("X[X[i + 1]]", "1 to 16"),
        ("W[0, i]", "dimension 1"),
        ("X[int8(i * 10) // 16]", "-8 to 7"),
        ("X[int32(i * 1.5)]", "0 to 22"),
        ("X[i // j]", "i // j can divide by zero"),
        ("1 + sum(X[i - k] for k in range(3))", "-2 to 15"),
    ],
)
def test_an_unsafe_access_is_refused_with_its_range(text, message):
    with pytest.raises(OperatorError, match=message):
        accessing(text, 16)


def random_index(rng, depth):
    if not depth:
        return rng.choice(["i", "j", "i", "j", str(rng.randint(-3, 9))])
    a, b, c = random_index(rng, depth - 1), random_index(rng, rng.randrange(depth)), rng.choice([2, 3, -2])
    forms = [
        "{a} + {b}",
        "{a} - {b}",
        "{a} * {b}",
        "{a} * {c}",
        "{a} // {c}",
        "{a} % {c}",
        "-{a}",
        "abs({a})",
    ]
    forms += ["min({a}, {b})", "max({a}, {b})", "{a} if {b} > i else j"]
    return f"({rng.choice(forms).format(a=a, b=b, c=c)})"


def random_condition(rng, depth):
    if not depth:
        sign = rng.choice(["<", "<=", "==", "!="])
        return f"{random_index(rng, 1)} {sign} {random_index(rng, rng.randrange(3))}"
    a, b = random_condition(rng, depth - 1), random_condition(rng, 0)
    return rng.choice([f"({a} and {b})", f"({a} and {b})", f"({a} or {b})", f"not ({a} or {b})"])


@pytest.mark.parametrize("by_proof_alone", [False, True])
def test_the_verdict_is_that_of_trying_every_point(by_proof_alone, monkeypatch):
    if by_proof_alone:
        monkeypatch.setattr(bounds, "_MOST_WORK", 0)
    rng = random.Random(0)
    verdicts = []
    for _ in range(400):
        index, condition = random_index(rng, 2), random_condition(rng, rng.randrange(3))
        holds = eval(f"lambda i, j: not ({condition}) or 0 <= {index} < 8")
        safe = all(itertools.starmap(holds, itertools.product(range(8), repeat=2)))
        try:
            accepted = bool(accessing(f"X[{index}] if {condition} else 0", 8))
        except OperatorError:
            accepted = False
        assert accepted == safe or (by_proof_alone and safe), (index, condition)
        verdicts.append(accepted)
    assert 100 < sum(verdicts) < 300


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("Y[i:4] = T[Ids[i]]", "int32", (0, 300)),
        ("Y[i:4] = T[Ids[i]]", "int8", (0, 128)),
        ("Y[i:4] = T[Ids[i]] + T[Ids[i] + 100]", "int64", (0, 200)),
        ("Y[i:4, j:10] = T[Ids[i] * 10 + j]", "int32", (0, 30)),
        ("Y[i:4] = T[Ids[i] - 1]", "uint32", (1, 301)),
        ("Y[i:4] = T[310 - Ids[i]]", "int32", (11, 311)),
        ("Y[i:4] = T[int32(Ids[i]) + 128]", "int8", (-128, 128)),
        ("Y[i:4] = T[Ids[i] % 300]", "int32", (-300, 600)),
        ("J[i:4] = Ids[i] * 2\nY[i:4] = T[J[i]]", "int32", (0, 150)),
        ("Y[i:4] = T[i] if Ids[i] else 0", "int32", None),
    ],
)
def test_a_gathers_range_is_inferred(text, dtype, expected):
    assert written(text, T=[300], Ids=([4], dtype)).tensors["Ids"].range == expected
