from dataclasses import replace

import pytest

import pipeline
from pipeline.base.errors import ConfigError, DeviceError, DeviceUnavailableError
from pipeline.codegen.hardware import gpu as detect
from pipeline.database import ScheduleFolder, SQLiteDatabase, TuningRecord
from pipeline.runtime.drivers import find_device
from tests.support.gpus import opencl

ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 0, "MULTIPROCESSOR_COUNT": 108,
    "CLOCK_RATE": 1_410_000, "MEMORY_CLOCK_RATE": 1_593_000, "GLOBAL_MEMORY_BUS_WIDTH": 5120,
}  # fmt: skip


class Ampere:
    name, index = "NVIDIA A100-SXM4-80GB", 0

    def __init__(self, kind, choice):
        find_device(kind, choice, [self.name])

    def attribute(self, name):
        names = pytest.importorskip("cuda.bindings.driver").CUdevice_attribute
        assert hasattr(names, f"CU_DEVICE_ATTRIBUTE_{name}")
        return ATTRIBUTES.get(name, 1024)


def nothing(kind, choice):
    raise DeviceError("It is unplugged.")


def test_a_device_gives_its_own_limits(monkeypatch):
    monkeypatch.setattr(detect, "open_driver", Ampere)
    target = pipeline.target("target=cuda")
    assert (target.chip, target.gpu.arch, target.gpu.absent) == (Ampere.name, "sm_80", "")
    assert (target.gpu.gflops, target.gpu.gbytes_per_second) == pytest.approx((19500, 2039), rel=0.01)


def test_a_named_chip_is_present_only_as_that_chip(monkeypatch):
    monkeypatch.setattr(detect, "open_driver", Ampere)
    assert not pipeline.target("target=a100").gpu.absent
    assert Ampere.name in pipeline.target("target=rtx4090").gpu.absent
    assert "not H100" in pipeline.target("target=h100", "target.device=0").gpu.absent


def test_a_chip_is_not_one_whose_name_only_starts_alike(monkeypatch):
    monkeypatch.setattr(detect, "open_driver", Ampere)
    monkeypatch.setattr(Ampere, "name", "NVIDIA RTX A1000")
    assert "not A100" in pipeline.target("target=a100").gpu.absent


@pytest.mark.parametrize(
    ("name", "present"),
    [("NVIDIA GeForce RTX 4090", True), ("NVIDIA GeForce RTX 4090 Laptop GPU", False)],
)
def test_a_laptop_part_is_another_chip(monkeypatch, name, present):
    monkeypatch.setattr(detect, "open_driver", Ampere)
    monkeypatch.setattr(Ampere, "name", name)
    assert bool(pipeline.target("target=rtx4090").gpu.absent) != present


@pytest.mark.parametrize("store", [SQLiteDatabase, ScheduleFolder])
@pytest.mark.parametrize(("tuned", "asked"), [("cuda", "a100"), ("a100", "cuda")])
def test_a_record_is_found_under_either_name_of_its_gpu(monkeypatch, tmp_path, store, tuned, asked):
    monkeypatch.setattr(detect, "open_driver", Ampere)
    tuned, asked = pipeline.target(f"target={tuned}"), pipeline.target(f"target={asked}")
    assert {tuned.key, asked.key} == {"cuda/A100/sm_80/1", f"cuda/{Ampere.name}/sm_80/1"}  # as in release 0.1
    workload, database = pipeline.workload("op=add"), store(tmp_path / "store")
    database.commit_tuning_record(TuningRecord([], workload, [1.0], tuned))
    database.commit_tuning_record(TuningRecord([], workload, None, asked))
    assert database.query_tuning_record(workload, asked).seconds == 1.0
    assert database.query_tuning_record(workload, replace(asked, chip="NVIDIA A30")) is None
    database.commit_tuning_record(TuningRecord([], workload, [2.0], asked))
    assert database.query_tuning_record(workload, asked).seconds == 2.0


def test_the_reason_for_an_absent_device_does_not_repeat_that_it_is_absent(monkeypatch):
    def unavailable(kind, choice):
        raise DeviceUnavailableError("No GPU, for it is unplugged.", "it is unplugged.")

    monkeypatch.setattr(detect, "open_driver", unavailable)
    assert pipeline.target("target=cuda").gpu.absent == "it is unplugged."


def test_with_no_device_an_h100_is_assumed_unless_one_is_required(monkeypatch):
    monkeypatch.setattr(detect, "open_driver", nothing)
    target = pipeline.target("target=cuda")
    assert (target.chip, target.gpu.absent) == ("H100", "It is unplugged.")
    for overrides in (["target=cuda", "target.require_device=true"], ["target=opencl"]):
        with pytest.raises(DeviceError, match="unplugged"):
            pipeline.target(*overrides)


def test_an_opencl_device_is_described():
    target = opencl()
    assert "Oclgrind" not in target.chip and target.gpu.arch.startswith("OpenCL C")


@pytest.mark.parametrize(
    "override",
    ["target.gpu.arch=hopper", "target.gpu.warp=0", "target.chip=null", "target.gpu.shared_bytes=232448"],
)
def test_a_bad_description_is_refused(override):
    with pytest.raises(ConfigError, match=override.split("=")[0]):
        pipeline.target("target=h100", override)
