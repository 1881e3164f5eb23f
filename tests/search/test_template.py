import pytest

from pipeline import search
from pipeline.base.errors import UserError
from pipeline.language import load_operator
from pipeline.schedule.steps import Reorder, Split, Unroll
from pipeline.search.sampling.points import Points
from pipeline.search.sampling.policies import near
from tests.support.recorded import AVX2, gemm, task, timings

SPLIT = "steps:\n  - split: {stage: C, loop: i, factors: [a], into: [i0, i1]}\n"


@pytest.fixture
def draw(tmp_path):
    def point(text, **knobs):
        (tmp_path / "mine.yaml").write_text(text)
        return Points(task(space=tmp_path / "mine.yaml").space, gemm(), AVX2).draw(near(knobs))

    return point


@pytest.mark.parametrize(
    ("knob", "choices", "default"),
    [
        ("[4, '8', 2 * lanes, 16]", (4, 8, 16), 4),
        ("7", (7,), 7),
        ("['lanes  # not registers', 'min(inf, 0x10)']", (8, 16), 8),
        ("[lanes, registers]", (8, 16), 8),
        ("{between: [2, 8, 3], default: 6}", (2, 5, 8), 5),
        ("{powers_of_two: [3, K // 8]}", (4, 8, 16, 32), 4),
        ("{divisors: [M, 9], default: lanes}", (1, 2, 3, 4, 6, 8, 9), 8),
        ("{divisors: 'min(9, N)'}", (1, 3, 9), 1),
    ],
)
def test_kinds_of_knob(draw, knob, choices, default):
    point = draw(f"knobs:\n  a: {knob}\n{SPLIT}")
    assert point.asked[0].choices == choices
    assert point.steps == (Split("C", "i", (default,), ("i0", "i1")),)


def test_a_knob_may_depend_on_an_earlier_one(draw):
    assert draw("knobs: {b: [4, 6], a: {divisors: b}}\n" + SPLIT, b=6).asked[1].choices == (1, 2, 3, 6)


def test_names_lists_and_optional_steps(draw):
    text = (
        "knobs: {a: [2, 4], order: [[j, k], [k, j]], inner: [i1, i0]}\n"
        + SPLIT.replace("[a]", "[a * 2]")
        + "  - reorder: {stage: C, loops: [i0, order, i1]}\n"
        + "  - unroll: {stage: C, loop: inner, when: a < 4}\n"
    )
    assert draw(text, order="k, j").steps == (
        Split("C", "i", (4,), ("i0", "i1")), Reorder("C", ("i0", "k", "j", "i1")), Unroll("C", "i1"),
    )  # fmt: skip
    assert len(draw(text, a=4).steps) == 2


def test_a_formula_that_fails_for_some_values_refuses_only_those(draw):
    text = "knobs: {a: [1, 2]}\nrequire: [8 // (a - 1) > 0]\n" + SPLIT
    assert "line 2" in draw(text, a=1).refusal and draw(text, a=2).refusal is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("knob: {a: [1]}\n" + SPLIT, "Did you mean 'knobs'"),
        ("knobs: {a: [1]}\n", "'steps' is missing"),
        ("knobs: [a]\n" + SPLIT, "line 1"),
        ("knobs: {a: []}\n" + SPLIT, "knob 'a'"),
        ("knobs: {a: }\n" + SPLIT, "knob 'a'"),
        ("knobs: {a b: [1]}\n" + SPLIT, "Rename"),
        ("knobs: {a: [4, lanse]}\n" + SPLIT, "Did you mean 'lanes'"),
        ("knobs: {a: {divisor: M}}\n" + SPLIT, "Did you mean 'divisors'"),
        ("knobs: {a: {between: 4}}\n" + SPLIT, "LOW, HIGH"),
        ("knobs: {a: {between: [1, 1e9]}}\n" + SPLIT, "limit of 4,096"),
        ("knobs: {aa: [1]}\n" + SPLIT, "line 3: split, factors: unknown name 'a'"),
        ("knobs: {a: [1]}\nrequire:\n  - a < regsiters\n" + SPLIT, "line 3: require: unknown name"),
        ("knobs: {a: [1]}\nrequire: [a <]\n" + SPLIT, "line 2"),
        ("knobs: {a: [1]}\nrequire: ['open(a)']\n" + SPLIT, "line 2"),
        ("knobs: {a: [1]}\nrequire: a < 4\n" + SPLIT, "start with '- '"),
        (
            "knobs: {a: [1]}\n" + SPLIT + "  - unrol: {stage: C, loop: i1, when: a > 1}\n",
            "Did you mean 'unroll'",
        ),
        ("knobs: {a: [1]}\n" + SPLIT + "  - unroll\n", "line 4"),
        ("rules: []\nknobs: {a: [1]}\n", "unknown key 'knobs'"),
    ],
)
def test_errors_name_the_file_and_the_place(draw, text, message):
    with pytest.raises(UserError) as caught:
        draw(text)
    assert "mine.yaml" in str(caught.value) and message in str(caught.value)


def test_the_analytic_model_improves_on_poor_defaults():
    table, points = timings(gemm()), Points(task().space, gemm(), AVX2)
    _, steps = search.first_pick(task().space, gemm(), AVX2)
    assert 0.7 * table[steps] < min(table.values()) < 0.3 * table[points.draw(near({})).steps]


@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (509, 509, 509), (1, 1000, 512), (1, 1, 1)])
def test_the_shipped_template_has_one_untuned_pick_for_any_shape(shape):
    op = load_operator("gemm", shape=dict(zip("MNK", shape, strict=True)))
    first, again = (search.first_pick(search.load_space("gemm", op, AVX2), op, AVX2) for _ in range(2))
    assert first == again and first[1]
