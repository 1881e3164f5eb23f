"""The CUDA driver code, against the stand-in for NVIDIA's library.

A process keeps the libcuda that it first loads, so the cases run in child processes that have the stand-in.
"""

import os
import subprocess
import sys
import tarfile
import time

import pytest

from tests.benchmarks.gpu import Session
from tests.support import fake_cuda
from tests.support.cross import need
from tests.support.process import ROOT, run_python

TIME_A_KERNEL = """
    import numpy as np
    from pipeline.base.errors import DeviceUnavailableError
    from tests.support.fake_cuda.kernels import HAND_WRITTEN_PTX
    from tests.support.native import gather_by_square

    x = np.ones(8, "float32")
    try:
        timer = gather_by_square("cuda", HAND_WRITTEN_PTX).time_evaluator("gather", "cuda")
        print(f"{timer(x, x.astype('int32'), x).mean:.1e}")
    except DeviceUnavailableError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    need("cc")
    return fake_cuda.build(tmp_path_factory.mktemp("fake_cuda"))


def test_the_cases_on_driver_525(stand_in):
    cases = ["tests/runtime/test_drivers.py::TestAnyDriver", "tests/runtime/cuda_cases.py"]
    child = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    assert "skipped" not in run_python(child, "-q", "-p", "no:cacheprovider", *cases, **stand_in)


@pytest.mark.parametrize(
    ("settings", "printed"),
    [
        ({"FAKE_CUDA_VERSION": "13000"}, "2.0e-06"),
        ({"FAKE_CUDA_VERSION": "11080"}, "supports only CUDA 11.8. Update NVIDIA's driver to release 525"),
        ({"FAKE_CUDA_FAIL": "cuDevicePrimaryCtxRetain=46"}, "exclusive mode"),
        ({"FAKE_CUDA_FAIL": "cuGraphInstantiateWithFlags=801"}, "CUDA_ERROR_NOT_SUPPORTED"),
    ],
)
def test_other_machines(stand_in, settings, printed):
    assert printed in run_python(TIME_A_KERNEL, **stand_in, **settings)


def test_gpu_check_goes_on_after_a_failure(stand_in, tmp_path):
    """The packed sitecustomize hides packages that an offline machine lacks, and shows that it was loaded."""
    hidden = ["mlflow", "pyopencl", "torch"]
    site = tmp_path / "sitecustomize.py"
    site.write_text(f"import sys; sys.modules |= dict.fromkeys({hidden}); print('Unpacked.')")
    with tarfile.open(tmp_path / "site.tar.xz", "w:xz") as archive:
        archive.add(site, site.name)
    sanitizer = tmp_path / "compute-sanitizer"  # It skips its options, and fails when asked for racecheck.
    sanitizer.write_text(
        '#!/bin/sh\nif [ "$2" = racecheck ]; then echo "RACECHECK SUMMARY: 1 hazard"; exit 1; fi\n'
        'while [ "${1#--}" != "$1" ]; do shift 2; done\nexec "$@"\n'
    )
    sanitizer.chmod(0o755)
    options = ["--small", "--operators", "no_such", "softmax", "--trials", "1", "--points", "0", "--compare"]
    done = subprocess.run(
        [sys.executable, ROOT / "tests/benchmarks/gpu.py", "--packages", tmp_path / "site.tar.xz", *options],
        env=os.environ | stand_in | {"OUT": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    report = (tmp_path / "gpu-check.md").read_text()
    assert done.returncode == 1
    assert "NVIDIA H100 80GB HBM3 (sm_90, 132 multiprocessors), with a driver for CUDA 12.0" in report
    assert "| operator no_such, small shape | FAILED |" in report
    assert "| operator softmax, small shape | passed |" in report
    assert "| sanitizer memcheck | passed |" in report
    assert "| sanitizer racecheck | FAILED |" in report and "1 hazard" in report
    assert "Unpacked." in (tmp_path / "gpu-check.log").read_text()


def test_gpu_check_says_how_to_pack_a_missing_package(tmp_path):
    wrapper = [sys.executable, "-c", "import not_packed"]
    result = Session(tmp_path, tmp_path).run("machine", [], time.monotonic() + 60, wrapper)
    assert "'not_packed'. Pack its package with pip's --python-version 3." in result.detail


def test_gpu_check_ends_a_part_at_its_limit(tmp_path):
    result = Session(tmp_path, tmp_path).run("stuck", [], time.monotonic() + 0.5, ["sh", "-c", "sleep 600"])
    assert (result.status, result.detail) == ("FAILED", "It ran out of time.")
