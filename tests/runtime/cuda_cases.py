"""Cases that need the stand-in CUDA driver. `test_cuda.py` runs them in a child process."""

import contextlib
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from pipeline import runtime
from pipeline.base.errors import DeviceUnavailableError
from pipeline.bench.contenders import Ours
from pipeline.language import load_operator
from pipeline.runtime import ArgumentError, DeviceError, KernelError, NDArray
from pipeline.runtime.drivers import DeviceMemory, open_driver
from pipeline.runtime.drivers.cuda_api import bindings, call
from pipeline.runtime.program import Launch
from tests.runtime import test_sizes
from tests.runtime.test_drivers import INDEX, W, X, Y
from tests.support.fake_cuda.driver import machine
from tests.support.fake_cuda.kernels import HAND_WRITTEN_PTX
from tests.support.fake_cuda.machine import KERNEL_SECONDS
from tests.support.native import gather_by_square
from tests.support.warp_kernels import arrays_for, built, pipelined_gemm

pytestmark = pytest.mark.filterwarnings("ignore:.*is untuned")
HOST_WAITS = {"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemFree"}


@pytest.fixture(autouse=True)
def nothing_goes_wrong_unseen():
    yield
    machine.failing.clear()
    for context in machine.contexts:
        context.fault = None
    runtime.cuda().sync()
    hazards, machine.hazards = machine.hazards, []
    assert not hazards
    assert (machine.thread.contexts, machine.thread.capture_mode) == ([], 0)


@pytest.fixture
def gather():
    """A kernel with temporaries and with no fault flag, so that a call on a stream need not wait."""
    return gather_by_square("cuda", HAND_WRITTEN_PTX, fault=None)


@pytest.fixture(scope="module")
def add():
    return pipeline.build("op=add", "op.shape.M=1", "op.shape.N=8", "target=cuda", "database=none")


def on_gpu(*arrays):
    return [runtime.array(array, runtime.cuda()) for array in arrays]


def users_call(function, *arguments):
    """Call the driver as another library in the process would."""
    with runtime.cuda().driver._current():
        return call(function, *arguments)


def new_stream():
    return int(users_call("cuStreamCreate", 1))


@contextlib.contextmanager
def capture(stream):
    """Capture in the strictest mode, as `torch.cuda.graph` does. The result can then `replay(stream)`."""
    graph = SimpleNamespace()
    users_call("cuStreamBeginCapture", stream, bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield graph
    finally:
        executable = users_call("cuGraphInstantiate", users_call("cuStreamEndCapture", stream), 0)
    graph.replay = lambda stream: users_call("cuGraphLaunch", executable, stream)


@contextlib.contextmanager
def driver_calls():
    gc.collect()
    machine.calls.clear()
    calls = set()
    yield calls
    calls.update(machine.calls)


def pending_kernels():
    return sum(bool(work.writes) for work in machine.pending)


class TestDevices:
    def test_limits_are_the_devices_own(self):
        detected, named = pipeline.target("target=cuda"), pipeline.target("target=h100")
        assert (detected.chip, detected.gpu.absent, named.gpu.absent) == ("NVIDIA H100 80GB HBM3", "", "")
        speeds = {name: getattr(named.gpu, name) for name in ("gflops", "matrix_gflops", "gbytes_per_second")}
        assert {name: getattr(detected.gpu, name) for name in speeds} == pytest.approx(speeds, rel=0.01)
        assert replace(detected.gpu, **speeds) == named.gpu
        assert pipeline.target("target=cuda", "target.device=t4").gpu.arch == "sm_75"

    def test_arguments_choose_the_device(self, gather):
        assert gather(runtime.array(X, runtime.cuda(1)), INDEX, W).device == runtime.cuda(1)
        with pytest.raises(ValueError, match=r"'W'.*cuda\(0\).*cuda\(1\)"):
            gather(runtime.array(X, runtime.cuda(1)), INDEX, runtime.array(W, runtime.cuda(0)))

    def test_any_thread_can_call(self, gather):
        assert_array_equal(gather(X, INDEX, W), Y)
        with ThreadPoolExecutor(1) as pool:
            assert_array_equal(pool.submit(gather, X, INDEX, W).result(), Y)

    def test_a_pytorch_tensor_on_another_gpu_is_exported_from_there(self, monkeypatch):
        current = [0]

        @contextlib.contextmanager
        def use_device(index):
            current.append(index)
            yield
            current.pop()

        class Tensor:  # PyTorch's CPU build has no CUDA tensors. This one has the same check.
            device, array = 1, runtime.array(X, runtime.cuda(1))
            __dlpack_device__ = array.__dlpack_device__

            def __dlpack__(self, **options):
                if self.device != current[-1]:
                    raise BufferError("Can't export tensors on a different CUDA device index.")
                return self.array.__dlpack__(**options)

        torch = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(device=use_device))
        monkeypatch.setitem(sys.modules, "torch", torch)
        assert runtime.from_dlpack(Tensor()).device == runtime.cuda(1)
        assert current == [0]


class TestGeneratedCode:
    @pytest.mark.parametrize("device", [0, 1])
    def test_a_gemm_with_shared_memory(self, device):
        shape = ("op.shape.M=33", "op.shape.N=40", "op.shape.K=24")
        module = pipeline.build("op=gemm", *shape, "target=cuda", f"target.device={device}", "database=none")
        a, b = (np.random.default_rng(0).random(size, np.float32) for size in ((33, 24), (24, 40)))
        assert "bar.sync" in module.get_source("ptx")
        assert_allclose(module(a, b), a @ b, rtol=1e-5)

    def test_code_for_a_later_chip_is_rejected(self, add):
        x = runtime.array(X[None], runtime.cuda(1))
        with pytest.raises(DeviceError, match=r"Tesla T4 rejected the PTX.*\.target is higher"):
            add(x, x)


class TestTiming:
    @pytest.mark.parametrize("number", [1, 5, 1001])
    def test_small_kernels_show_the_devices_time_without_the_setup(self, gather, number):
        result = gather.time_evaluator("gather", runtime.cuda(), number)(X, INDEX, W)
        assert result.mean == pytest.approx(2 * KERNEL_SECONDS, rel=1e-3)

    def test_the_driver_lacks_the_function_that_the_bindings_would_call(self):
        events = [users_call("cuEventCreate", 0) for _ in range(2)]
        with pytest.raises(DeviceUnavailableError, match=r"cuEventElapsedTime cannot be called.*Update"):
            users_call("cuEventElapsedTime", *events)


class TestStreams:
    def test_only_a_call_on_a_stream_with_device_arrays_returns_early(self, gather):
        arrays, stream = on_gpu(X, INDEX, W, X), new_stream()
        gather(*arrays, stream=stream)
        assert pending_kernels() == 3
        gather(*arrays)
        assert pending_kernels() == 0
        assert_array_equal(gather(X, INDEX, W, stream=stream), Y)

    def test_streams_share_temporaries_without_a_wait_on_the_host(self, gather):
        *inputs, first, second = on_gpu(X, INDEX, W, X, X)
        calls = [(first, new_stream()), (second, new_stream())]
        gather(*inputs, first)
        with driver_calls() as made:
            for output, stream in calls * 3:
                gather(*inputs, output, stream=stream)
        assert not made & HOST_WAITS
        assert_array_equal([first.numpy(), second.numpy()], [Y, Y])

    def test_streams_are_independent_without_temporaries(self, add):
        x, first, second = on_gpu(X[None], X[None], X[None])
        one, other = new_stream(), new_stream()
        add(x, x, first, stream=one)
        add(x, x, second, stream=other)
        users_call("cuStreamSynchronize", other)
        assert pending_kernels() == 1

    def test_memory_is_freed_only_after_the_launches_that_use_it(self, gather):
        [y] = on_gpu(X)
        gather(*on_gpu(X, INDEX, W), y, stream=new_stream())
        assert_array_equal(y.numpy(), Y)

    @pytest.mark.parametrize("consumer", ["default", "own", "none"])
    def test_a_dlpack_consumers_stream_waits_for_the_kernel(self, gather, consumer):
        arrays = on_gpu(X, INDEX, W, X)
        stream = {"default": None, "own": new_stream(), "none": -1}[consumer]
        gather(*arrays, stream=new_stream())
        arrays[-1].__dlpack__(stream=stream)
        assert pending_kernels() == 3
        users_call("cuStreamSynchronize", stream if consumer == "own" else 0)
        assert pending_kernels() == (3 if consumer == "none" else 0)

    def test_unaligned_slices_are_copied_after_pending_work(self, gather):
        x, index, w, y, padded_x, padded_y = on_gpu(X, INDEX, W, X, np.r_[X[:1], X], np.zeros(9, "f4"))
        x_slice, y_slice = (
            NDArray(DeviceMemory(each.address + 4), (8,), each.dtype, each.device)
            for each in (padded_x, padded_y)
        )
        stream = new_stream()
        gather(x, index, w, y, stream=stream)
        gather(x_slice, index, w, y_slice, stream=stream)
        assert_array_equal(padded_y.numpy(), [0, *Y])

    @pytest.mark.parametrize("stream", ["7", 1.5, -1, object()])
    def test_a_stream_is_a_handle(self, gather, stream):
        with pytest.raises(runtime.ArgumentTypeError, match="stream"):
            gather(X, INDEX, W, stream=stream)


class TestGraphCapture:
    @pytest.mark.parametrize("warm_up", [True, False])
    def test_a_replay_can_run_beside_other_calls(self, gather, warm_up):
        x, index, w, y, other = on_gpu(X, INDEX, W, X, X)
        stream, side = new_stream(), new_stream()
        if warm_up:
            gather(x, index, w, other, stream=side)
        with capture(stream) as graph:
            gather(x, index, w, y, stream=stream)
        x.copyfrom(2 * X)
        graph.replay(stream)
        gather(x, index, w, other, stream=side)
        runtime.cuda().sync()
        assert_array_equal([y.numpy(), other.numpy()], [2 * Y, 2 * Y])

    def test_a_capture_survives_allocation_collection_and_export(self, gather):
        arrays, stream = on_gpu(X, INDEX, W, X), new_stream()
        gather(*arrays, stream=new_stream())
        with capture(stream), driver_calls() as made:
            runtime.empty(8, device=runtime.cuda())
            arrays[-1].__dlpack__(stream=stream)
        assert {"cuMemAlloc", "cuMemFree"} <= made

    def test_a_fault_in_a_replay_is_raised_by_the_next_call(self):
        gather = gather_by_square("cuda", HAND_WRITTEN_PTX)
        arrays, stream = on_gpu(X, INDEX + 1, W, X), new_stream()
        with capture(stream) as graph:
            gather(*arrays, stream=stream)
        graph.replay(0)
        with pytest.raises(KernelError, match="gather"):
            gather(X, INDEX, W)

    def test_a_call_that_must_wait_says_so(self, gather):
        stream = new_stream()
        with capture(stream), pytest.raises(ArgumentError, match="cannot be captured"):
            gather(X, INDEX, W, stream=stream)


class TestFailures:
    @pytest.mark.parametrize(
        "function",
        [
            "cuModuleLoadDataEx", "cuModuleGetFunction", "cuMemAlloc", "cuMemcpyHtoD", "cuMemcpyDtoH",
            "cuLaunchKernel", "cuStreamSynchronize", "cuStreamCreate", "cuStreamBeginCapture",
            "cuEventCreate", "cuEventRecordWithFlags", "cuStreamEndCapture", "cuGraphInstantiateWithFlags",
            "cuGraphLaunch", "cuEventElapsedTime",
        ],
    )  # fmt: skip
    def test_a_failure_is_named_and_leaks_nothing(self, function):
        def live():
            gc.collect()
            return len(machine.allocations), len(machine.handles)

        before = live()
        machine.failing[function] = 719
        name = function.removesuffix("WithFlags")
        with pytest.raises(DeviceError, match=rf"{name}\w* failed with CUDA_ERROR_LAUNCH_FAILED") as caught:
            gather_by_square("cuda", HAND_WRITTEN_PTX).time_evaluator("gather", "cuda")(X, INDEX, W)
        assert not isinstance(caught.value, DeviceUnavailableError)
        machine.failing.clear()
        del caught
        assert live() == before

    @pytest.mark.parametrize("function", ["cuMemAlloc", "cuModuleLoadDataEx", "cuLaunchKernel"])
    def test_a_full_gpu_is_not_the_kernels_fault(self, gather, function):
        machine.failing[function] = 2
        with pytest.raises(DeviceUnavailableError, match="memory is full"):
            gather(X, INDEX, W)

    def test_a_fault_arrives_late_and_stays(self):
        driver = open_driver("cuda", "")
        code, [array] = driver.load(HAND_WRITTEN_PTX, {"multiply": 0}), on_gpu(np.zeros(9, "f4"))
        launch = Launch("multiply", (2, 1, 1), (4, 1, 1), ())
        driver.launch(code, [(launch, [DeviceMemory(array.address + 4)] * 3)], 0)
        for action in (driver.synchronize, array.numpy):
            with pytest.raises(DeviceError, match="MISALIGNED_ADDRESS"):
                action()

    def test_a_forked_child_is_told_to_spawn(self, gather):
        gather(X, INDEX, W)
        if (child := os.fork()) == 0:
            try:
                gather(X, INDEX, W)
            except DeviceUnavailableError as error:
                os._exit(0 if "spawn" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


class TestSizes(test_sizes.TestAnyDevice):
    @pytest.fixture
    def kind(self):
        return "cuda"

    def test_an_empty_grid_is_not_launched(self):
        gemm, arrays = test_sizes.built(test_sizes.GEMM, "cuda"), on_gpu(W[:0, None], W[None, :5])
        with driver_calls() as calls:
            assert gemm(*arrays).shape == (0, 5)
        assert "cuLaunchKernel" not in calls

    def test_a_graph_keeps_its_sizes_and_copies_the_input_of_an_in_place_output(self):
        append, stream = test_sizes.built(test_sizes.APPEND, "cuda"), new_stream()
        cache, new, out = on_gpu(*(np.full((rows, 3), rows, "float32") for rows in (4, 1, 4)))
        with capture(stream) as graph:
            append(cache, new, out, stream=stream, sizes={"Pos": 2})
        cache.copyfrom(np.zeros((4, 3), "float32"))
        append(cache, new, cache, stream=stream, sizes={"Pos": 0})
        graph.replay(stream)
        runtime.cuda().sync()
        assert_array_equal(out.numpy()[:, 0], [1, 0, 1, 0])


class TestDynamicSharedMemory:
    def test_a_launch_asks_for_it(self):
        kernel = pipelined_gemm(stages=4)
        a, b, _ = arrays_for(kernel)
        product = built(kernel, pipeline.target("target=cuda"))(a, b)
        assert_array_equal(product, a.astype("f4") @ b.astype("f4"))

    def test_a_chip_with_too_little_says_so(self):
        with pytest.raises(DeviceError, match="needs 98304 bytes of shared memory, and Tesla T4 has 65536"):
            runtime.cuda(1).driver.load(HAND_WRITTEN_PTX, {"multiply": 96 << 10})


def test_a_benchmark_times_one_graph_after_a_flush():
    op, target = (
        load_operator("dense_relu", shape={"M": 4, "N": 8, "K": 8}, constants=["W"]),
        pipeline.target("target=cuda"),
    )
    (ours := Ours()).load(op, target, (), 0)
    ours.time(0)
    machine.calls.clear()
    assert ours.time(0) == pytest.approx(
        2 * KERNEL_SECONDS, rel=0.1
    )  # Neither the flush nor the launch counts.
    queued = [
        name for name in machine.calls if name.startswith(("cuMemcpy", "cuEventRecord")) or "Launch" in name
    ]
    assert queued == ["cuMemcpyDtoDAsync", "cuEventRecord", "cuGraphLaunch", "cuEventRecord"]
