"""Time the untuned kernels of image pipelines beside OpenCV, PyTorch and plain C. It takes about a minute.

    python -m tests.benchmarks.images [--threads N] [--dynamic] [PIPELINE ...]

Each figure is the median, over alternating rounds, of the best of a few calls. The C code needs gcc.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from pipeline.base.dtypes import numpy_dtype
from pipeline.codegen.hardware.host import host_target
from pipeline.measure.check.checker import Checker
from pipeline.search import load_space
from pipeline.search.pick import first_pick
from tests.support.formulas import sample_inputs
from tests.support.images import NAMES, image_operator
from tests.support.kernels import kernel

BLUR_IN_C = """
#include <stdint.h>
enum { H = 1080, W = 1920, C = 3, N = W * C };
static inline int clamp(int y) { return y < 0 ? 0 : y >= H ? H - 1 : y; }
void blur(const uint8_t *restrict image, uint8_t *restrict result) {
    #pragma omp parallel for schedule(static) num_threads(THREADS)
    for (int y = 0; y < H; y++) {
        uint16_t padded[N + 4 * C], *v = padded + 2 * C;
        const uint8_t *a = image + clamp(y - 2) * N, *b = image + clamp(y - 1) * N, *c = image + y * N,
                      *d = image + clamp(y + 1) * N, *e = image + clamp(y + 2) * N;
        for (int i = 0; i < N; i++) v[i] = a[i] + e[i] + 4 * (b[i] + d[i]) + 6 * c[i];
        for (int i = 0; i < 2 * C; i++) padded[i] = v[i % C], v[N + i] = v[N - C + i % C];
        for (int i = 0; i < N; i++)
            result[y * N + i] =
                (uint16_t)(v[i - 2 * C] + v[i + 2 * C] + 4 * (v[i - C] + v[i + C]) + 6 * v[i] + 128) >> 8;
    }
}
"""
ROUNDS, CALLS = 5, 5
SPINNING_SECONDS = 0.03  # for which the previous library's idle threads may still hold a core


def sizes_of(name):
    if name in ("grid_sample", "remap_rgb"):
        return {"H": 256, "W": 256, "C": 3, "P": 256, "Q": 256}
    height, width = (720, 1280) if "resize" in name else (1080, 1920)
    return {"H": height, "W": width, "C": 3, "P": 1080, "Q": 1920}


def blur_in_c(threads):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "blur.so")
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC", f"-DTHREADS={threads}"]
        subprocess.run(["gcc", *flags, "-o", library, "-xc", "-"], input=BLUR_IN_C, text=True, check=True)
        return ctypes.CDLL(str(library)).blur


def opencv_call(name, inputs, y):
    """Return OpenCV's nearest equivalent, which may round differently, or None."""
    x, other, clamped = inputs[0], inputs[-1], {"borderType": cv2.BORDER_REPLICATE}
    size, planes = y.shape[1::-1], list(zip(x.reshape(-1, *x.shape[-2:]), y.reshape(-1, *y.shape[-2:])))  # noqa: B905
    if name in ("grid_sample", "remap_rgb"):  # The conversion of the coordinates to pixels is not timed.
        points = other[0] * 128 + 127.5 if name == "grid_sample" else other * 255
    calls = {
        "blur_planes": lambda: [cv2.sepFilter2D(a, -1, other, other, b) for a, b in planes],
        "filter_zero_padded": lambda: cv2.filter2D(x, -1, other, y, borderType=cv2.BORDER_CONSTANT),
        "filter_7x7": lambda: cv2.filter2D(x, -1, other, y, **clamped),
        "box": lambda: cv2.blur(x, (3, 3), y, **clamped),
        "dilate": lambda: cv2.dilate(x, None, y),
        "sobel": lambda: cv2.add(*map(cv2.convertScaleAbs, cv2.spatialGradient(x, **clamped)), y),
        "unsharp": lambda: cv2.addWeighted(x, 2, cv2.GaussianBlur(x, (5, 5), 0, y, **clamped), -1, 0, y),
        "harris": lambda: cv2.cornerHarris(x, 3, 3, 0.04, y, **clamped),
        "pyramid_down": lambda: cv2.pyrDown(x, y),
        "bilateral": lambda: cv2.bilateralFilter(x, 3, 0.7, 1, y, **clamped),
        "rotate": lambda: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, y),
        "gray": lambda: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY, y),
        "resize_bilinear": lambda: [cv2.resize(a, b.shape[::-1], b) for a, b in planes],
        "resize_rgb": lambda: cv2.resize(x, size, y),
        "resize_nearest": lambda: cv2.resize(x, size, y, interpolation=cv2.INTER_NEAREST),
        "grid_sample": lambda: [cv2.remap(a, points, None, cv2.INTER_LINEAR, b) for a, b in planes],
        "remap_rgb": lambda: cv2.remap(x, points, None, cv2.INTER_LINEAR, y),
    }
    return calls.get(name, lambda: cv2.GaussianBlur(x, (5, 5), 0, y, **clamped))


def torch_call(name, inputs, y):
    x, other = torch.from_numpy(inputs[0]), torch.from_numpy(inputs[-1])
    return {
        "resize_bilinear": lambda: functional.interpolate(x, y.shape[2:], mode="bilinear"),
        "resize_rgb": lambda: functional.interpolate(
            x[None].permute(0, 3, 1, 2), y.shape[:2], mode="bilinear"
        ),
        "grid_sample": lambda: functional.grid_sample(x, other, align_corners=False),
    }.get(name)


def contenders(name, threads, dynamic):
    """Return the calls to time, by library. Our kernel is checked first."""
    sizes = sizes_of(name)
    op = image_operator(name, **sizes)
    varying = image_operator(name, {"H": [8, 4096], "W": [8, 4096]}, **sizes) if dynamic else op
    target = host_target(threads)
    _, steps = first_pick(load_space("auto", varying, target), varying, target)
    ours, inputs, output = kernel(varying, steps, target), sample_inputs(op), op.arguments[-1]
    assert Checker(op, 0).check(ours) is None
    y = np.empty(output.shape, numpy_dtype(output.dtype))
    calls = {"ours": lambda: ours(*inputs, y)}
    calls |= {"OpenCV": opencv_call(name, inputs, y), "PyTorch": torch_call(name, inputs, y)}
    if name == "blur":
        blur, result = blur_in_c(threads), np.empty_like(y)
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*inputs, y)]
        calls["C"] = lambda: blur(*pointers)
        calls["C"](), ours(*inputs, result)
        assert np.array_equal(y, result)
    return {library: call for library, call in calls.items() if call}


def report(name, calls, clock=time.perf_counter):
    def seconds(call):
        start = clock()
        call()
        return clock() - start

    times = {library: [] for library in calls}
    for _ in range(ROUNDS):
        for library, call in calls.items():
            time.sleep(SPINNING_SECONDS)
            times[library].append(min(seconds(call) for _ in range(CALLS)))
    medians = {library: statistics.median(found) for library, found in times.items()}
    ours = medians.pop("ours")
    peers = (f"{library} {found * 1e3:.3f} ms ({found / ours:.2f}x)" for library, found in medians.items())
    print(f"{name:20} {ours * 1e3:6.3f} ms   {', '.join(peers)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="PIPELINE", help=", ".join(NAMES))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--dynamic", action="store_true", help="give the height and the width at run time")
    arguments = parser.parse_args()
    cv2.setNumThreads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    for name in arguments.names:
        report(name, contenders(name, arguments.threads, arguments.dynamic))


if __name__ == "__main__":
    main()
