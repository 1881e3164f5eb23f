"""Each algorithm of a space gets its own share of a search."""

from pipeline import search
from pipeline.language import load_operator
from pipeline.schedule.steps import Contract
from pipeline.search.pick import pick_point
from pipeline.search.sampling.algorithms import algorithm_of, rival_algorithms
from tests.support.recorded import AVX2, RecordedRunner, gemm, ok, tune

CHAIN = load_operator("matrix_chain", shape={"M": 32, "K": 32, "L": 32, "N": 32})


def rivals(op, space):
    untuned = pick_point(space, op, AVX2)
    return untuned, rival_algorithms(space, op, AVX2, untuned)


def test_a_space_without_rewrites_has_no_rivals():
    assert rivals(gemm(), search.load_space("auto", gemm(), AVX2))[1] == []


def test_a_hopeless_algorithm_is_left_out():
    class Orders:
        def derive(self, choose):
            return (Contract("Y", (choose("first", ["l", "k"]),)),)

    for rows, count in ((64, 1), (1024, 0)):  # with many rows and one column, `A @ B` must not come first
        op = load_operator("matrix_chain", shape={"M": rows, "K": 64, "L": 64, "N": 64 if count else 1})
        assert len(rivals(op, Orders())[1]) == count


def test_a_rival_algorithm_is_tried_at_once_and_again_while_it_is_close():
    space = search.load_space("auto", CHAIN, AVX2)
    untuned, [rival] = rivals(CHAIN, space)
    assert algorithm_of(rival) != algorithm_of(untuned)

    def is_rival(steps):
        return steps[: len(algorithm_of(rival))] == algorithm_of(rival)

    runner = RecordedRunner(lambda op, steps, count: ok(1.1 if is_rival(steps) else 1.0))
    outcome = tune(on=search.Task(CHAIN, space), runner=runner, trials=7)
    assert outcome.trials[1].steps == rival.steps
    assert sum(is_rival(trial.steps) for trial in outcome.trials) >= 3
