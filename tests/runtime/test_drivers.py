"""Launch plans on both drivers: OpenCL on a real device, and CUDA on the stand-in driver.

`test_cuda.py` runs `TestAnyDriver` again, in a child process that has the stand-in.
"""

import math
import os
import pickle
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline import runtime
from pipeline.base.errors import DeviceUnavailableError
from pipeline.runtime import DeviceError, KernelError
from pipeline.runtime.drivers import open_driver, opencl
from pipeline.runtime.ndarray import device_view
from pipeline.runtime.program import Launch
from pipeline.testing import create_calculator
from tests.support.cross import need
from tests.support.fake_cuda.kernels import HAND_WRITTEN_PTX
from tests.support.native import gather_by_square
from tests.support.process import run_python

FAKE = os.environ.get("FAKE_CUDA")
SOURCES = {
    "cuda": HAND_WRITTEN_PTX,
    "opencl": """
        kernel void multiply(global const float *x, global const float *y, global float *z) {
          z[get_global_id(0)] = x[get_global_id(0)] * y[get_global_id(0)];
        }
        kernel void gather(global const float *x, global uint *index, global float *z, global int *fault) {
          int i = get_group_id(0) * 4 + get_local_id(0);
          if (index[i] < 8) z[i] = x[index[i]]; else atomic_or(fault, 1);
        }""",
}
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

    def test_too_large_an_array_is_the_machines_limit(self, device):
        with pytest.raises(DeviceUnavailableError):
            runtime.empty(1 << 50, "int8", device)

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


def test_no_cuda_device():
    if runtime.enabled("cuda"):
        pytest.skip("there is a CUDA device")
    module = gather_by_square("cuda", "// PTX")
    assert module.get_source("ptx") == "// PTX"
    with pytest.raises(DeviceError, match=r"no (usable )?CUDA device: \w+"):
        module(X, INDEX, W)


@pytest.mark.skipif(not runtime.enabled("opencl"), reason="needs an OpenCL device")
class TestOpenCl:
    @pytest.mark.parametrize("nanoseconds_per_tick", [125 / 3, math.inf])
    def test_the_hosts_clock_replaces_timestamps_in_another_unit(self, monkeypatch, nanoseconds_per_tick):
        def command(*arguments, **options):
            start = time.perf_counter_ns() / nanoseconds_per_tick
            time.sleep(0.002)
            profile = SimpleNamespace(start=start, end=time.perf_counter_ns() / nanoseconds_per_tick)
            return SimpleNamespace(wait=lambda: None, profile=profile)

        monkeypatch.setattr(opencl.cl, "enqueue_copy", command)
        monkeypatch.setattr(opencl.cl, "enqueue_nd_range_kernel", command)
        launch = Launch("empty", (1, 1, 1), (1, 1, 1), ())
        assert opencl.OpenClDriver(0).time({"empty": None}, [(launch, [])], 5) >= 5 * 0.002

    def test_timestamps_in_nanoseconds_are_used(self):
        assert runtime.opencl().driver._counts_nanoseconds

    def test_float64_needs_its_extension(self):
        driver = opencl.OpenClDriver(0)
        driver.device = SimpleNamespace(extensions="cl_khr_fp16")
        source = pipeline.build("op=add", "op.dtype=float64", "target=opencl", "schedule=naive").get_source()
        with pytest.raises(DeviceUnavailableError, match="does not support float64"):
            driver.load(source, set())

    def test_a_block_too_large_for_the_kernel_is_explained(self):
        driver = runtime.opencl().driver
        code = driver.load("kernel void empty() {}", {"empty": 0})
        block = (driver.device.max_work_group_size, 2, 1)
        with pytest.raises(DeviceError, match=rf"at most \d+ threads .* binds {math.prod(block)}"):
            driver.launch(code, [(Launch("empty", (1, 1, 1), block, ()), [])], 0)

    def test_an_old_pocl_on_a_new_processor_says_what_to_install_and_the_tests_patch_it(self):
        version = runtime.opencl().driver.device.version
        if "pocl" not in version.lower() or "PoCL 3.0" not in runtime.opencl().driver.device.platform.version:
            pytest.skip("needs the PoCL 3.0 from PyPI")
        run_python(
            """
            import pocl_patch, pyopencl, pytest
            from types import SimpleNamespace as Fake
            from pipeline import runtime

            assert pyopencl.get_platforms.__module__ == "pocl_patch"
            driver = runtime.opencl().driver
            detected = driver.device.version.partition("linux-gnu-")[2].encode()
            for name in (detected, pocl_patch.known_processor()):
                pocl_patch.rename_processor(driver.device, name, b"generic")
            with pytest.raises(runtime.DeviceError, match="too old .* pocl-opencl-icd"):
                driver.load("kernel void empty() {}", {"empty": 0})

            device = Fake(version="pocl x86_64-unknown-linux-gnu-generic", int_ptr=driver.device.int_ptr)
            library = Fake(get_platforms=lambda: [Fake(version="PoCL", get_devices=lambda: [device])])
            pocl_patch.install(library)
            library.get_platforms()
            driver.load("kernel void empty() {}", {"empty": 0})
            """,
            POCL_KERNEL_CACHE="0",
        )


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
