"""Launch plans on both drivers: OpenCL on a real device, CUDA on fake_cuda.c.

A process keeps the libcuda that it first loads, so the CUDA cases run in a child that is given the fake.
"""

import ctypes
import gc
import os
import pickle
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.runtime import DeviceError, KernelError, NDArray
from pipeline.runtime.drivers import DeviceMemory, open_driver, opencl
from pipeline.runtime.ndarray import device_view
from pipeline.testing import create_calculator
from tests.support.cross import need
from tests.support.native import gather_by_square
from tests.support.process import run_python

FAKE = os.environ.get("FAKE_LIBCUDA")
SOURCES = {
    "cuda": "// PTX",
    "opencl": """
        kernel void multiply(global const float *x, global const float *y, global float *z) {
          z[get_global_id(0)] = x[get_global_id(0)] * y[get_global_id(0)];
        }
        kernel void gather(global const float *x, global uint *index, global float *z, global int *fault) {
          int i = get_group_id(0) * 4 + get_local_id(0);
          if (index[i] < 8) z[i] = x[index[i]]; else atomic_or(fault, 1);
        }""",
}
CHECKED_CALLS = [
    "cuModuleLoadDataEx",
    "cuModuleGetFunction",
    "cuMemAlloc",
    "cuMemcpyHtoD",
    "cuMemcpyDtoH",
    "cuLaunchKernel",
    "cuStreamSynchronize",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuEventElapsedTime",
]
X, INDEX, W = np.arange(8, dtype="f4"), np.arange(8, dtype="i4")[::-1], np.arange(2, 10, dtype="f4")
Y = X[INDEX] * W * W


@pytest.fixture(scope="module")
def device():
    if not FAKE and not runtime.enabled("opencl"):
        pytest.skip("needs an OpenCL device")
    return runtime.cuda() if FAKE else runtime.opencl()


@pytest.fixture(scope="module")
def gather(device):
    return gather_by_square(device.kind, SOURCES[device.kind])


class TestAnyDriver:
    def test_numpy_in_numpy_out(self, gather):
        result, output = gather(X, INDEX, W), np.zeros(16, ">f4")
        assert type(result) is np.ndarray
        assert_array_equal(result, Y)
        gather(X, INDEX, W, output[::2])
        assert_array_equal(output[::2], Y)

    def test_device_arrays_stay_there(self, gather, device):
        x = runtime.array(X, device)
        result = gather(x, INDEX, runtime.from_dlpack(runtime.array(W, device).__dlpack__()))
        assert result.device == device
        assert_array_equal(result.numpy(), Y)
        with pytest.raises(ValueError, match=r"'Y'.*overlaps 'X'"):
            gather(x, INDEX, W, x)

    def test_a_view_shares_part_of_an_allocation(self, gather, device):
        offset = device.driver.view_alignment
        whole = runtime.array(np.zeros(2 * offset + Y.nbytes, np.uint8), device)
        gather(X, INDEX, W, device_view(whole, offset, Y.shape, "float32"))
        assert_array_equal(whole.numpy(), np.pad(Y.view(np.uint8), offset))
        for wrong in (4, 3 * offset):
            with pytest.raises(ValueError, match="must lie within"):
                device_view(whole, wrong, Y.shape, "float32")

    def test_a_cpu_kernel_refuses_them(self, add, device, a):
        with pytest.raises(ValueError, match=f"'B'.*on the device {device.kind}"):
            add(a, runtime.array(a, device))

    def test_a_fault_is_raised_once(self, gather):
        with pytest.raises(KernelError, match="gather's index"):
            gather(X, INDEX + 1, W)
        assert_array_equal(gather(X, INDEX, W), Y)

    def test_each_binding_has_its_own_constants(self, gather):
        once, twice = gather.bind(W=W), gather.bind(W=2 * W)
        gather(X, INDEX, 0 * W)
        assert_array_equal([once(X, INDEX), twice(X, INDEX)], [Y, 4 * Y])

    def test_the_timer(self, gather, device):
        result = gather.time_evaluator("gather", device, number=3, repeat=2)(X, INDEX, W)
        assert len(result.results) == 2
        assert result.min > 0

    def test_the_calculator(self, gather, device):
        *_, y = create_calculator(device.kind)(gather, device, {"W": W, "X": X, "Index": INDEX})
        assert y.device == device
        assert_array_equal(y.numpy(), Y)

    def test_export_and_pickle(self, gather, device, tmp_path):
        need("cc")
        gather.export_library(tmp_path / "gpu.so")
        for module in (runtime.load_module(tmp_path / "gpu.so"), pickle.loads(pickle.dumps(gather))):
            assert (module.type_key, module.get_source()) == (device.kind, SOURCES[device.kind])
            assert_array_equal(module(X, INDEX, W), Y)

    def test_the_compilers_complaint_is_shown(self, device):
        with pytest.raises(DeviceError, match="nonsense"):
            gather_by_square(device.kind, "nonsense x;")(X, INDEX, W)

    def test_devices_are_chosen_by_index_or_name(self, device):
        assert (
            open_driver(device.kind, "")
            is open_driver(device.kind, device.driver.name.upper())
            is device.driver
        )
        with pytest.raises(DeviceError, match=r"device 'abacus'\. This machine has 0: "):
            open_driver(device.kind, "abacus")


if FAKE:

    class TestFakeCuda:
        fake = ctypes.CDLL(FAKE)
        fake.fake_state.restype = ctypes.c_char_p

        def state(self, *keys):
            values = dict(pair.split("=") for pair in self.fake.fake_state().decode().split())
            return [int(values[key]) for key in keys]

        def test_limits(self):
            driver = open_driver("cuda", "fake y")
            assert (driver.index, driver.name, driver.attribute("WARP_SIZE")) == (1, "Fake Y", 1010)

        def test_events_time_the_launches_without_the_setup(self, gather):
            result = gather.time_evaluator("gather", runtime.cuda(), number=5)(X, INDEX, W)
            assert result.mean == pytest.approx(2e-3)

        def test_only_a_call_on_a_stream_with_device_arrays_returns_early(self):
            gather = gather_by_square("cuda", "//", fault=None)
            arrays = [runtime.array(each, runtime.cuda()) for each in (X, INDEX, W, X)]
            gather(*arrays, stream=77)
            assert self.state("stream", "unfinished") == [77, 3]
            gather(*arrays, stream=78)
            assert self.state("stream", "unfinished") == [78, 3], "the first stream has left the temporaries"
            gather(*arrays)
            assert self.state("stream", "unfinished") == [0, 0]
            assert_array_equal(gather(X, INDEX, W, stream=77), Y)

        def test_arguments_choose_the_device(self, gather):
            gather(runtime.array(X, runtime.cuda(1)), INDEX, W)
            assert self.state("device") == [1]
            with pytest.raises(ValueError, match=r"'W'.*cuda\(0\).*cuda\(1\)"):
                gather(runtime.array(X, runtime.cuda(1)), INDEX, runtime.array(W, runtime.cuda(0)))

        def test_an_unaligned_slice_works(self, gather):
            whole = runtime.array(np.zeros(9, "f4"), runtime.cuda())
            tail = NDArray(DeviceMemory(whole.address + 4), (8,), whole.dtype, whole.device)
            gather(X, INDEX, W, tail)
            assert_array_equal(whole.numpy(), [0, *Y])

        def test_an_unaligned_input_is_copied_after_the_streams_pending_work(self):
            gather = gather_by_square("cuda", "//", fault=None)
            *arrays, y = (runtime.array(each, runtime.cuda()) for each in (X, INDEX, W, X))
            whole = runtime.array(np.r_[X[:1], X], runtime.cuda())
            tail = NDArray(DeviceMemory(whole.address + 4), (8,), whole.dtype, whole.device)
            gather(*arrays, y, stream=77)
            gather(tail, *arrays[1:], y, stream=77)  # the fake refuses a copy while launches are unfinished
            assert_array_equal(y.numpy(), Y)

        @pytest.mark.parametrize("stream", ["7", 1.5, -1, object()])
        def test_a_stream_is_a_handle(self, gather, stream):
            with pytest.raises(runtime.ArgumentTypeError, match="A stream is"):
                gather(X, INDEX, W, stream=stream)

        @pytest.mark.parametrize("function", CHECKED_CALLS)
        def test_a_failure_is_named_and_leaks_nothing(self, function):
            gc.collect()
            before = self.state("depth", "allocations", "modules", "events")
            self.fake.fake_fail(function.encode())
            with pytest.raises(DeviceError, match=f"{function} failed with CUDA_ERROR_LAUNCH_FAILED"):
                gather_by_square("cuda", "//").time_evaluator("gather", "cuda")(X, INDEX, W)
            self.fake.fake_fail(b"")
            gc.collect()
            assert self.state("depth", "allocations", "modules", "events") == before


def test_cuda_on_a_fake_driver(tmp_path):
    pytest.importorskip("cuda.bindings")
    need("cc")
    fake, source = tmp_path / "libcuda.so.1", Path(__file__).with_name("fake_cuda.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", fake, "-ldl"], check=True
    )
    child = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    options = ["-q", "-p", "no:cacheprovider", "-k", "TestAnyDriver or TestFakeCuda", __file__]
    assert "skipped" not in run_python(child, *options, FAKE_LIBCUDA=str(fake), LD_LIBRARY_PATH=str(tmp_path))


def test_no_cuda_device():
    if runtime.enabled("cuda"):
        pytest.skip("there is a CUDA device")
    module = gather_by_square("cuda", "// PTX")
    assert module.get_source("ptx") == "// PTX"
    with pytest.raises(DeviceError, match=r"no (usable )?CUDA device: \w+"):
        module(X, INDEX, W)


class TestOpenClChoice:
    @pytest.fixture
    def choose(self, monkeypatch):
        def choose(choice, **types):
            platform = SimpleNamespace(name="Platform", get_devices=lambda: devices)
            devices = [
                SimpleNamespace(name=name, type=bits, platform=platform) for name, bits in types.items()
            ]
            with monkeypatch.context() as patch:
                patch.setattr(opencl.cl, "get_platforms", lambda: [platform])
                patch.setattr(opencl, "_devices", opencl._devices.__wrapped__)
                patch.setattr(opencl, "_driver", opencl.OpenClDriver)
                return opencl.open_device.__wrapped__(choice).name

        return choose

    def test_a_gpu_comes_first_and_the_simulator_only_by_name(self, choose):
        cpu, gpu = 2, 4
        assert choose("", Oclgrind=cpu | gpu, Pocl=cpu, Radeon=gpu) == "Radeon"
        assert choose("", Oclgrind=cpu | gpu, Pocl=cpu) == "Pocl"
        assert choose("oclgrind", Oclgrind=cpu | gpu, Pocl=cpu) == "Oclgrind"
        with pytest.raises(DeviceError, match="only if named"):
            choose("", Oclgrind=cpu | gpu)

    def test_no_platform_says_what_to_install(self, choose):
        with pytest.raises(DeviceError, match=r"tilewright\[pocl\]"):
            choose("")
