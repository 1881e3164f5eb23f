"""Times untuned 3 by 3 convolutions with constant weights under fast math, beside the fastest library.

    python -m tests.benchmarks.winograd [SIDE,CHANNELS[,OUTPUTS[,BATCH]] ...] [--op conv2d_nchw]

The default shapes are ResNet-18's. Each kernel is checked first. Its error is the largest difference from
the float64 reference, as a fraction of the largest result. Every contender finds its weights in cache, as
far as they fit. `tests.benchmarks.networks` times them as a whole network meets them.
"""

import argparse
import statistics
from contextlib import closing
from dataclasses import replace

from pipeline.bench import Arena
from pipeline.bench.peers import LIBRARIES
from pipeline.codegen.hardware.host import host_target, usable_cores
from pipeline.compiler import Compiler
from pipeline.graph.check import difference
from pipeline.language import load_operator, reference
from pipeline.schedule.steps import Winograd

RESNET18 = ["56,64", "28,128", "14,256", "7,512"]
PEERS = ["torch", "onnxruntime", "openvino"]


def convolution(name, side, channels, outputs=None, batch=1):
    shape = {"N": batch, "H": side, "W": side, "C": channels, "K": outputs or channels}
    op = load_operator(name, shape=shape)
    return replace(op, inputs=(op.inputs[0], *(replace(x, constant=True) for x in op.inputs[1:])))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=RESNET18)
    parser.add_argument("--op", default="conv2d")
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each shape, in all")
    options = parser.parse_args()
    target = replace(host_target(usable_cores()), math="fast")
    libraries = [each for each in LIBRARIES if each.key in PEERS and each.installed]
    ratios = []
    with closing(Arena(target, libraries, seed=0)) as arena:
        for shape in options.shapes:
            op = convolution(options.op, *map(int, shape.split(",")))
            steps = Compiler(target).untuned(op).steps
            *inputs, output = arena.enter(op, steps)
            contest = arena.contest(options.seconds, rounds=5)
            tile = "x".join(map(str, steps[0].tile)) if isinstance(steps[0], Winograd) else "direct"
            times = {"ours": contest.ours, **contest.peers}
            print(
                f"{shape:12} {tile:6} error {difference(output, reference(op, inputs)[0]):.1e} ",
                *(f"{name} {each.seconds * 1e6:5.0f} us " for name, each in times.items()),
                f"ratio {contest.ratio}",
                flush=True,
            )
            ratios += [contest.ratio.value] if contest.ratio else []
    if ratios:
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}. Lowest: {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
