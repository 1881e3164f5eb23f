"""Searches on recorded timings: every point of one space, for three GEMMs.

The kernels are AVX2 code, built for the target `AVX2` and timed on one thread of a Zen 5.
"""

import itertools
import json
from functools import cache
from pathlib import Path

from pipeline import codegen, runtime, search
from pipeline.base.documents import read_yaml
from pipeline.base.files import data_folder
from pipeline.base.target import Cpu, Target
from pipeline.database import MemoryDatabase
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.measure import Measurement, Runner, RunnerSettings
from pipeline.testing import generate_input_data

FOLDER = Path(__file__).parents[1] / "search" / "recorded"
SHAPES = {"small": (24, 96, 64), "medium": (96, 384, 128), "large": (144, 768, 256)}
AVX2 = Target(
    "cpu", "znver3", 1, Cpu("x86_64-unknown-linux-gnu", "+avx,+avx2,+fma", 32, 16, 2**15, 2**19, 2**25, 64)
)


def runner_settings(**changes):
    return RunnerSettings(**read_yaml(data_folder("conf/runner") / "local.yaml") | changes)


def settings(name="guided", model="analytic", trials=None, seconds=None, patience=None, seed=0, stall=None):
    """Return the shipped settings of a search."""
    return search.Settings(
        search.SearchSettings(**read_yaml(data_folder("conf/search") / "guided.yaml") | {"name": name}),
        search.CostModelSettings(
            **read_yaml(data_folder("conf/cost_model") / "boosted.yaml") | {"name": model}
        ),
        search.Budget(trials, seconds, patience, stall),
        seed,
    )


@cache
def gemm(size="large"):
    return load_operator("gemm", shape=dict(zip("MNK", SHAPES[size], strict=True)))


def task(size="large", space=FOLDER / "space.yaml", **fields):
    return search.Task(gemm(size), search.load_space(str(space), gemm(size), AVX2), **fields)


def grid(size):
    """Return the steps of every point of the space, in the order of the recorded timings."""
    knobs, space = read_yaml(FOLDER / "space.yaml")["knobs"], task(size).space
    points = (dict(zip(knobs, values, strict=True)) for values in itertools.product(*knobs.values()))
    return [space.derive(lambda name, *_, point=point: point[name]) for point in points]


@cache
def timings(op):
    size = next(size for size in SHAPES if gemm(size) == op)
    microseconds = json.loads((FOLDER / "timings.json").read_text())[size]
    return {steps: time / 1e6 for steps, time in zip(grid(size), microseconds, strict=True)}


def ok(seconds):
    return Measurement("ok", seconds, (seconds,), durations={"build": 0.0, "check": 0.0, "measure": 0.0})


class RecordedRunner(Runner):
    """A runner that replays recorded timings.

    `plant(op, steps, count)` may return another measurement or raise. `count` is the number of earlier
    trials.
    """

    def __init__(self, plant=None, width=1):
        self.plant, self._width, self.measured, self.compared = plant, width, [], []

    @property
    def width(self):
        return self._width

    def prepare(self, op, target):
        pass

    def measure_many(self, op, target, schedules, best_seconds=None):
        for index, steps in reversed(list(enumerate(schedules))):  # as a cluster may
            result = self._look_up(op, steps)
            self.measured.append(steps)
            yield index, result

    def compare(self, op, target, schedules):
        self.compared.append(list(schedules))
        return [self._look_up(op, steps) for steps in schedules]

    def _look_up(self, op, steps):
        return (self.plant and self.plant(op, steps, len(self.measured))) or ok(timings(op)[steps])


def tune(name="guided", *, on=None, database=None, runner=None, target=AVX2, **options):
    database = MemoryDatabase() if database is None else database
    return search.tune(on or task(), target, settings(name, **options), database, runner or RecordedRunner())


def regret(outcome, size="large"):
    """Return the winner's time divided by the best time in the whole space."""
    return outcome.winner.measurement.seconds / min(timings(gemm(size)).values())


def record(size):
    """Record each point's time as the least of many spread-out samples, which a busy machine
    disturbs least.
    """
    op = gemm(size)
    arrays = [runtime.array(generate_input_data(tensor.shape, tensor.dtype)) for tensor in op.arguments]
    modules = [codegen.build(lower(op, steps, AVX2), AVX2) for steps in grid(size)]
    timers = [module.time_evaluator(module.entry_name, runtime.cpu(), 1, 1, 0.1) for module in modules]
    passes = [[min(timer(*arrays).results) for timer in timers] for _ in range(12)]
    return [float(f"{min(times) * 1e6:.3g}") for times in zip(*passes, strict=True)]


if __name__ == "__main__":
    rows = ",\n".join(f'"{size}": {json.dumps(record(size))}' for size in SHAPES)
    (FOLDER / "timings.json").write_text(f"{{\n{rows}\n}}\n")
