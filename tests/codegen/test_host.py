"""Detection of the host, on simulated systems."""

import os
from dataclasses import replace

import pytest

from pipeline.base.target import Target
from pipeline.codegen.hardware import host
from pipeline.database import SQLiteDatabase
from pipeline.database.targets import target_from_data, target_to_data
from tests.support.records import gemm, record

ARM = "aarch64-unknown-linux-gnu"


@pytest.fixture
def neoverse_n1(monkeypatch):
    """Simulate an Arm chip whose features LLVM under-reports, though the auxiliary vector has them all."""
    reported = dict.fromkeys(("aes", "crc", "fp-armv8", "lse", "neon", "sha2"), True)
    monkeypatch.setattr(host, "host_triple", lambda: ARM)
    monkeypatch.setattr(host.binding, "get_host_cpu_name", lambda: "neoverse-n1")
    monkeypatch.setattr(host.binding, "get_host_cpu_features", lambda: reported)
    monkeypatch.setattr(host, "_getauxval", {16: 0x10119FFF, 26: 0}.get)
    monkeypatch.setattr(host, "_features", host._features.__wrapped__)
    monkeypatch.setattr(host, "_cpu", host._cpu.__wrapped__)
    return host.host_target(2)


def test_an_arm_server_gets_its_dot_products(neoverse_n1):
    assert all(map(neoverse_n1.cpu.has, ("dotprod", "fullfp16"))) and not neoverse_n1.cpu.has("i8mm")
    assert host.why_not_runnable(ARM, "+dotprod,+fp-armv8,+fullfp16,+lse,+neon") == ""
    assert "lacks sve" in host.why_not_runnable(ARM, "+sve")


def test_arm_records_stored_without_those_features_are_found(neoverse_n1, tmp_path):
    cpu = replace(neoverse_n1.cpu, features="+neon,+lse", unkeyed_features="")
    database = SQLiteDatabase(tmp_path / "tuning.db")
    database.commit_tuning_record(record(4, 1.0, target=Target("cpu", "neoverse-n1", 2, cpu)))
    assert neoverse_n1.key == "cpu/neoverse-n1/aarch64:lse,neon/2"
    assert database.query_tuning_record(gemm(), neoverse_n1).seconds == 1.0
    assert target_from_data(target_to_data(neoverse_n1), "target") == neoverse_n1


@pytest.mark.skipif("linux" not in host.host_triple(), reason="only Linux has an auxiliary vector")
def test_the_auxiliary_vector_is_read():
    assert host._getauxval(6) == os.sysconf("SC_PAGESIZE")  # entry 6 is AT_PAGESZ


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "400000 100000"}, 4),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 64),
        ("4:memory:/x\n3:cpu,cpuacct:/a\n0::/", version_1("cpu,cpuacct/a", 500000), 5),
        ("3:cpuacct,cpu:/docker/hidden", version_1("cpu", 200000), 2),
        ("3:cpu:/", version_1("cpu", -1), 64),
        (None, {}, 64),
    ],
)
def test_cpu_quotas_limit_the_cores(groups, files, cores, tmp_path, monkeypatch):
    for name, text in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(host, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert host.usable_cores() == cores


def test_apple_cache_sizes_are_those_of_the_performance_cores(monkeypatch):
    sizes = {"hw.l1dcachesize": 64 << 10, "hw.l2cachesize": 4 << 20}
    monkeypatch.setattr(host, "_sysctl", lambda name: sizes.get(name, 0))
    assert host._darwin_caches() == {1: 64 << 10, 2: 4 << 20}
    sizes |= {"hw.perflevel0.l1dcachesize": 128 << 10, "hw.perflevel0.l2cachesize": 12 << 20}
    assert host._darwin_caches() == {1: 128 << 10, 2: 12 << 20}
