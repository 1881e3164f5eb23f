"""GPU targets, runs and random schedules for tests."""

import functools
import itertools
import subprocess
from dataclasses import replace

import pytest

import pipeline
from pipeline import codegen
from pipeline.base.errors import DeviceError, ScheduleError
from pipeline.base.yaml_text import parse_yaml
from pipeline.codegen.gpu import emulate
from pipeline.codegen.gpu.ptx import find_ptxas
from pipeline.lowering import lower
from pipeline.measure.check.checker import Checker
from pipeline.measure.workloads import device_of
from pipeline.schedule import apply_steps, steps_from_data
from pipeline.schedule import steps as s
from pipeline.schedule.dataflow import tensors_read
from pipeline.schedule.state import BLOCK_AXES, THREAD_AXES
from pipeline.search import load_space
from tests.support import random_schedules

TILED_GEMM = """
- split: {stage: C, loop: i, factors: [2, 4, 4], into: [i0, iv, it, i1]}
- split: {stage: C, loop: j, factors: [8, 4], into: [j0, jt, j1]}
- split: {stage: C, loop: k, factors: [8], into: [k0, k1]}
- reorder: {stage: C, loops: [i0, j0, iv, it, jt, k0, k1, i1, j1]}
- bind: {stage: C, loop: i0, to: blockIdx.y}
- bind: {stage: C, loop: j0, to: blockIdx.x}
- bind: {stage: C, loop: iv, to: vthread}
- bind: {stage: C, loop: it, to: threadIdx.y}
- bind: {stage: C, loop: jt, to: threadIdx.x}
- unroll: {stage: C, loop: i1}
- vectorize: {stage: C, loop: j1}
- cache_write: {stage: C, at: jt}
- cache_read: {stage: C, tensor: A, at: k0, layout: [k1, iv, it, i1], scope: shared, pad: 4, vector: 4,
               double_buffer: false}
- cache_read: {stage: C, tensor: B, at: k0, layout: [k1, jt, j1], scope: shared, vector: 4,
               double_buffer: false}
"""

needs_ptxas = pytest.mark.skipif(not find_ptxas(), reason="needs NVIDIA's ptxas")


@functools.cache
def named(name):
    return pipeline.target(f"target={name}")


@functools.cache
def opencl(device=None):
    try:
        return pipeline.target("target=opencl", *([f"target.device={device}"] if device else []))
    except DeviceError as error:
        pytest.skip(str(error))


def steps_of(text):
    return steps_from_data(parse_yaml(text, "steps").data)


def problem(op, steps, target):
    """Check a GPU kernel on its device, or else in the emulator. Return what is wrong, or None."""
    func = lower(op, steps, target)
    if target.gpu.absent:
        return Checker(op, 0).check(emulate(func))
    return Checker(op, 0, device_of(target)).check(codegen.build(func, target))


def host():
    """Return an H100 target that is marked as absent, so that its kernels run in the emulator."""
    target = named("h100")
    return replace(target, gpu=replace(target.gpu, absent="This is a test."))


def assemble(ptx, arch, folder):
    """Assemble the PTX, and return what `ptxas -v` reports."""
    (folder / "kernel.ptx").write_text(ptx)
    done = subprocess.run(
        [find_ptxas(), "-v", "-arch", arch, "kernel.ptx"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def valid_point(op, target, rng):
    space = load_space("auto", op, target)
    for _ in range(200):
        steps = random_schedules.random_point(space, rng)
        if _lowers(op, steps, target):
            return steps
    raise AssertionError(f"No valid point for {op.definition}")


def random_schedule(op, target, rng):
    """Return a random GPU schedule. Steps are drawn blindly, and each is kept if the schedule
    still lowers.
    """
    steps = random_schedules.draw_linearize(op, rng)
    names = (f"x{number}" for number in itertools.count())

    def plans():
        return apply_steps(op, steps).plans

    for draw in (random_schedules.draw_structure, random_schedules.draw_loops, _bindings, _caches):
        for name in reversed(list(plans())):
            for step in draw(name, plans, rng, names):
                if _lowers(op, [*steps, step], target):
                    steps.append(step)
    return tuple(steps)


def _lowers(op, steps, target):
    try:
        lower(op, steps, target)
    except ScheduleError:
        return False
    return True


def _bindings(name, plans, rng, names):
    loops = plans()[name].names
    hosts = [other for other, plan in plans().items() if plan.loops and name in tensors_read(plans(), other)]
    for consumer in hosts if rng.random() < 0.7 else ():
        yield s.ComputeAt(name, consumer, rng.choice(plans()[consumer].names))
    if loops and rng.random() < 0.4:
        yield s.Vectorize(name, loops[-1])
    for loop in rng.sample(loops, len(loops)):
        if rng.random() < 0.65:
            yield s.Bind(
                name, loop, rng.choice([*BLOCK_AXES[:2], *THREAD_AXES, *THREAD_AXES, "vthread", "vthread"])
            )
        elif rng.random() < 0.2:
            yield s.Unroll(name, loop)


def _caches(name, plans, rng, names):
    loops = plans()[name].names
    if rng.random() < 0.6:
        partial = tuple(loop.name for loop in plans()[name].loops[-3:] if loop.reduces and rng.random() < 0.3)
        yield s.CacheWrite(name, rng.choice([None, *loops]), partial)
    for tensor in sorted(tensors_read(plans(), name)):
        layout = tuple(rng.sample(loops, rng.randrange(len(loops) + 1)))
        for doubled in (True, False) if rng.random() < 0.6 else ():
            at = rng.choice([None, *loops])
            yield s.CacheRead(
                name, tensor, at, layout, "shared", rng.choice([0, 1, 4]), rng.choice([1, 2, 4]), doubled
            )
        if rng.random() < 0.4:
            yield s.CacheRead(name, tensor, rng.choice([None, *loops]))
