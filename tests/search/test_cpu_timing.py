"""A CPU's speeds are data of the target, which the rules and the analytic model share."""

from dataclasses import fields, replace

import pytest

import pipeline
from pipeline.base.errors import ConfigError
from pipeline.base.target import CpuTiming
from pipeline.database.targets import target_from_data, target_to_data
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.search import load_space
from pipeline.search.cost.analytic import estimate
from tests.support.random_schedules import default_point
from tests.support.recorded import AVX2


def with_timing(**timing):
    return replace(AVX2, threads=2, cpu=replace(AVX2.cpu, timing=CpuTiming(**timing)))


@pytest.mark.parametrize("field", fields(CpuTiming), ids=lambda field: field.name)
def test_every_speed_reaches_the_estimate(field):
    op, usual = load_operator("gemm", shape=dict.fromkeys("MNK", 4096)), with_timing()
    func = lower(op, default_point(load_space("auto", op, usual)), usual)
    changed = with_timing(**{field.name: field.default * 8})
    assert estimate(func, changed).seconds != estimate(func, usual).seconds


def test_the_speeds_reach_the_default_register_tile():
    op = load_operator("gemm")
    targets = with_timing(), with_timing(l1_fill_bytes=4)
    usual, starved = (default_point(load_space("auto", op, target)) for target in targets)
    assert usual != starved


def test_the_speeds_are_stored_only_if_set_and_are_not_in_the_key():
    usual = pipeline.target("target=haswell")
    changed = pipeline.target("target=haswell", "target.cpu.timing.add_latency=5")
    assert changed.cpu.timing == CpuTiming(add_latency=5) and changed.key == usual.key
    assert "timing" not in target_to_data(usual)["cpu"]
    assert target_from_data(target_to_data(changed), "target") == changed


def test_a_speed_must_be_positive():
    with pytest.raises(ConfigError, match=r"timing\.loads_per_cycle: expected a positive number"):
        pipeline.target("target=haswell", "target.cpu.timing.loads_per_cycle=0")


def test_a_chip_may_have_no_l3():
    op, target = load_operator("gemm"), replace(AVX2, cpu=replace(AVX2.cpu, l3_bytes=0))
    assert estimate(lower(op, (), target), target).seconds >= estimate(lower(op, (), AVX2), AVX2).seconds
