"""The CUDA driver code, against the stand-in for NVIDIA's library.

A process keeps the libcuda that it first loads, so the cases run in child processes that have the stand-in.
"""

import pytest

from tests.support import fake_cuda
from tests.support.cross import need
from tests.support.process import run_python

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
    ],
)
def test_other_machines(stand_in, settings, printed):
    assert printed in run_python(TIME_A_KERNEL, **stand_in, **settings)
