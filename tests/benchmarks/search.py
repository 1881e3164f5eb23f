"""How few trials the guided search needs, how well its model ranks, and how fast both go.

    python -m tests.benchmarks.search                                  # everything: about 25 minutes
    python -m tests.benchmarks.search --parts trials --workloads gemm --seeds 0

Every search starts from an empty database. Kernels that are compared are timed again in alternation.
The trials of one random search serve both as the baseline and as the candidates that the model must rank.
"""

import argparse
import random
import time
from collections import defaultdict
from dataclasses import replace
from statistics import geometric_mean

from pipeline import measure, search
from pipeline.codegen.hardware.host import host_target
from pipeline.database import MemoryDatabase
from pipeline.language import flops, load_operator
from pipeline.search.cost.models import make_model
from pipeline.search.sampling.points import Points
from pipeline.search.sampling.policies import scattered
from tests.support.recorded import runner_settings, settings

WORKLOADS = {
    "gemm": ("gemm", {"M": 512, "N": 512, "K": 512}),
    "conv2d": ("conv2d", {"H": 56, "W": 56, "C": 64, "K": 64, "R": 3, "S": 3, "stride": 1, "pad": 1}),
    "depthwise": ("depthwise_conv2d", {"H": 112, "W": 112, "C": 32, "R": 3, "S": 3, "stride": 1, "pad": 1}),
    "softmax": ("softmax", {"M": 1024, "N": 1024}),
}
SECOND_GEMM = {"M": 384, "N": 768, "K": 640}
PARTS = ("trials", "ranking", "untuned", "transfer", "speed")


class Benchmark:
    """One workload under one seed. Each part yields (figure, goal, value), and parts share their searches."""

    def __init__(self, workload, seed, runner, scale):
        name, shape = WORKLOADS[workload]
        self.workload, self.seed, self.runner, self.scale = workload, seed, runner, scale
        self.op, self.target = load_operator(name, shape=shape), host_target()
        self.database, self.outcomes = MemoryDatabase(), {}

    def tune(self, name, trials=None, seconds=None, database=None, op=None):
        op = op or self.op
        config = settings(
            name, "boosted", trials and max(round(trials * self.scale), 2), seconds, seed=self.seed
        )
        if name != "guided":  # these choose without a model, so they are not charged for one
            config = replace(config, cost_model=replace(config.cost_model, name="none"))
        task = search.Task(op, search.load_space("auto", op, self.target))
        outcome = search.tune(task, self.target, config, database or MemoryDatabase(), self.runner)
        if outcome.error or outcome.stop == "interrupted":
            raise outcome.error or KeyboardInterrupt
        return outcome

    def once(self, key, *arguments, **options):
        if key not in self.outcomes:
            self.outcomes[key] = self.tune(*arguments, **options)
        return self.outcomes[key]

    def guided_40(self):
        return self.once("guided 40", "guided", 40, database=self.database)

    def guided_100(self):
        """Continue the guided search of 40 trials for 60 more."""
        self.guided_40()
        return self.once("guided 100", "guided", 60, database=self.database)

    def random_200(self):
        return self.once("random 200", "random", 200)

    def seconds(self, *schedules, op=None):
        distinct = list(dict.fromkeys(schedules))
        results = self.runner.compare(op or self.op, self.target, distinct)
        return [results[distinct.index(steps)].seconds for steps in schedules]

    def trials(self):
        guided = self.guided_40()
        tpe = self.tune("tpe", seconds=guided.trials[-1].elapsed)
        ours, by_random, by_tpe = self.seconds(*(o.winner.steps for o in (guided, self.random_200(), tpe)))
        yield "speed of guided at 40 trials over random at 200", 0.95, by_random / ours
        yield "speed of guided over tpe at equal wall time", 1, by_tpe / ours

    def ranking(self):
        """Measure how well the cost model ranks candidates, which are timed again in alternation for this."""
        drawn = self.random_200().trials
        again = dict(zip((t.steps for t in drawn), self.seconds(*(t.steps for t in drawn)), strict=True))
        for name, seen in (
            ("guided", self.guided_40().trials + self.guided_100().trials),
            ("random", drawn[::2]),
        ):
            model, known = self.model(seen), {trial.steps for trial in seen}
            unseen = [trial for trial in drawn if trial.steps not in known]
            predicted = model.predict("", [trial.features for trial in unseen]) if unseen else []
            for truth, seconds in (
                ("timed once", [trial.measurement.seconds for trial in unseen]),
                ("timed in alternation", [again[trial.steps] for trial in unseen]),
            ):
                figure = f"accuracy after 100 {name} trials, on other random candidates {truth}"
                yield figure, 0.8, search.pairwise_accuracy(predicted, seconds)

    def untuned(self):
        untuned, tuned = self.seconds(self.guided_40().trials[0].steps, self.guided_100().winner.steps)
        yield "speed of the untuned pick over 100 guided trials", 0.7, tuned / untuned

    def transfer(self):
        if self.workload == "gemm":
            self.guided_100()
            op = load_operator("gemm", shape=SECOND_GEMM)
            outcomes = self.tune("guided", 10, database=self.database, op=op), self.tune("guided", 100, op=op)
            quick, thorough = self.seconds(*(outcome.winner.steps for outcome in outcomes), op=op)
            yield "speed of a second shape after 10 trials over 100 from nothing", 0.95, thorough / quick

    def speed(self):
        if self.workload == "conv2d":
            trials = self.guided_40().trials
            yield (
                "guided trials a second, with check, model and start-up",
                5,
                len(trials) / trials[-1].elapsed,
            )
            model, rng, work = self.model(trials), random.Random(self.seed), flops(self.op)
            points = Points(search.load_space("auto", self.op, self.target), self.op, self.target)
            start = time.perf_counter()
            funcs = (points.lower(points.draw(scattered(0.3, rng))) for _ in range(round(400 * self.scale)))
            scores = model.predict("", [model.describe(func, work) for func in funcs if func])
            yield (
                "candidates a second derived, lowered and scored",
                200,
                len(scores) / (time.perf_counter() - start),
            )

    def model(self, trials):
        model = make_model(settings(model="boosted").cost_model, self.target, self.seed)
        for trial in trials:
            model.observe("", trial.features, trial.measurement.corrected_seconds)
        model.refit()
        return model


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--scale", type=float, default=1, help="of every budget; below 1, only a smoke test")
    options = parser.parse_args()
    figures = defaultdict(lambda: defaultdict(list))
    print(host_target(), "" if options.scale == 1 else f"(budgets scaled by {options.scale})")
    for workload in options.workloads:
        for seed in options.seeds:
            with measure.open_runner(runner_settings(), seed) as runner:
                benchmark = Benchmark(workload, seed, runner, options.scale)
                for part in options.parts:
                    for figure, goal, value in getattr(benchmark, part)():
                        print(f"{workload}, seed {seed}: {figure}: {value and round(value, 3)}", flush=True)
                        if value:
                            figures[figure, goal][workload].append(value)
    for (figure, goal), by_workload in figures.items():
        print(f"\n{figure} (goal: {goal} or more)")
        for workload, values in by_workload.items():
            mean, each = geometric_mean(values), ", ".join(f"{value:.3g}" for value in values)
            print(f"  {workload:10} {mean:6.3g}  ({each}){'' if mean >= goal else '  MISSED'}")


if __name__ == "__main__":
    main()
