"""Helpers that build schedules and kernels from a line or two of a test."""

from dataclasses import replace

from pipeline.base.yaml_text import parse_yaml
from pipeline.codegen import build
from pipeline.codegen.hardware.host import host_target
from pipeline.lowering import lower
from pipeline.measure.check.checker import Checker
from pipeline.measure.check.sizes import RangeChecker
from pipeline.schedule import format_step, steps_from_data
from pipeline.search import load_space
from tests.support.random_schedules import default_point

HOST = host_target(2)
FAST = replace(HOST, math="fast")


def narrowed(vector_bytes):
    """Return this machine's target with narrower vectors, and without the wider vectors' instructions."""
    features = ",".join(
        name for name in HOST.cpu.features.split(",") if vector_bytes == 64 or "avx512" not in name
    )
    return replace(HOST, cpu=replace(HOST.cpu, vector_bytes=vector_bytes, features=features))


WIDTHS = [narrowed(vector_bytes) for vector_bytes in (16, 32, 64)]


def steps(*lines):
    text = "steps: [" + ", ".join(f"{{{line}}}" for line in lines) + "]"
    return steps_from_data(parse_yaml(text, "steps").data["steps"])


def auto_steps(op, target=HOST, **knobs):
    return default_point(load_space("auto", op, target), **knobs)


def kernel(op, schedule=None, target=HOST):
    """Build a kernel. Without a schedule, the defaults of the automatic space are used."""
    return build(lower(op, auto_steps(op, target) if schedule is None else schedule, target), target)


def assert_right(op, schedule=None, target=HOST, checker=None):
    if target.math == "fast":
        schedule = auto_steps(op, target) if schedule is None else schedule
        problem = RangeChecker(op, 0).check(kernel(op, schedule, target), steps=schedule)
    else:
        problem = (checker or Checker(op, 0)).check(kernel(op, schedule, target))
    assert problem is None, "\n".join([problem, str(op.definition), *map(format_step, schedule or ())])
