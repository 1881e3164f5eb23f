import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.runtime import DataType, dlpack


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    if not runtime.enabled(request.param):
        pytest.skip("needs an OpenCL device")
    return runtime.device(request.param)


def test_data_types_parse_and_print():
    vector = DataType("int8x4")
    assert (str(vector), vector.type_code, vector.bits, vector.lanes) == ("int8x4", 0, 8, 4)
    assert DataType(np.float32) == DataType("float32x1") == DataType(np.dtype("f4")) == "float32"
    assert pickle.loads(pickle.dumps(vector)).itemsize == 4


@pytest.mark.parametrize("name", ["float", "float33", "int8x0", "int8x", "", None, np.complex64])
def test_unknown_data_types(name):
    with pytest.raises(ValueError, match="Unknown data type"):
        DataType(name)


def test_devices_are_values():
    assert runtime.device("cuda", 1) == runtime.cuda(1) != runtime.cuda()
    assert repr(runtime.opencl()) == "opencl(0)"
    assert runtime.enabled("cpu")
    assert not runtime.enabled("abacus")
    assert not runtime.cuda(99).exist
    with pytest.raises(ValueError, match="Did you mean 'cuda'"):
        runtime.device("coda")
    with pytest.raises(ValueError, match="index"):
        runtime.cpu(-1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint64"])
@pytest.mark.parametrize("shape", [(), (3, 5), (0, 2)])
def test_round_trips(device, dtype, shape):
    source = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(DataType(dtype).numpy)
    array = runtime.array(source, device)
    assert (array.shape, array.dtype, array.device) == (shape, dtype, device)
    for copy in (array.copyto(device), array.copyto(runtime.cpu()), runtime.from_dlpack(array.__dlpack__())):
        assert copy.dtype == dtype
        assert_array_equal(copy.numpy(), source)
    assert_array_equal(pickle.loads(pickle.dumps(array)).numpy(), source)


def test_copies_are_copies(device, a):
    array = runtime.array(a.T, device)
    array.numpy()[...] = 0
    other = runtime.empty((6, 4), device=device).copyfrom(array)
    array.copyfrom(np.ones((6, 4)))
    assert_array_equal(other.numpy(), a.T)
    assert_array_equal(array.numpy(), 1)


def test_mismatched_copies_are_refused(device, a):
    array = runtime.array(a, device)
    with pytest.raises(ValueError, match="shape"):
        array.copyfrom(a[0])
    with pytest.raises(ValueError, match="int32"):
        array.copyto(runtime.empty(a.shape, "int32", device))
    with pytest.raises(ValueError, match="negative"):
        runtime.empty((2, -1), device=device)


def test_vector_types_have_a_last_dimension(device):
    lanes = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    array = runtime.empty((2, 3), "int8x4", device).copyfrom(lanes)
    shared = runtime.from_dlpack(array.__dlpack__())
    assert (shared.shape, shared.dtype) == ((2, 3), "int8x4")
    assert_array_equal(shared.numpy(), lanes)


def test_arrays_are_aligned():
    assert all(np.from_dlpack(runtime.empty(size, "int8")).ctypes.data % 64 == 0 for size in range(1, 20))


def test_dlpack_shares_memory(device, a):
    array = runtime.array(a, device)
    runtime.from_dlpack(array.__dlpack__(max_version=(1, 0))).copyfrom(a + 1)
    assert_array_equal(array.numpy(), a + 1)
    assert_array_equal(np.from_dlpack(array, device="cpu"), a + 1)


def test_dlpack_flags_a_copy(device, a):
    def is_copied(**options):
        capsule = runtime.array(a, device).__dlpack__(max_version=(1, 0), **options)
        return bool(dlpack._managed_tensor(capsule).flags & 2)

    assert is_copied(copy=True)
    assert not is_copied()
    assert is_copied(dl_device=(1, 0)) == (device != runtime.cpu())


def test_dlpack_with_numpy_keeps_strides_and_read_only(a):
    view = np.from_dlpack(runtime.from_dlpack(a.T.__dlpack__()))
    assert np.shares_memory(view, a)
    assert_array_equal(view, a.T)
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        runtime.from_dlpack(a.__dlpack__(max_version=(1, 0))).copyfrom(a)


def test_shared_memory_lives_as_long_as_its_last_user():
    source = np.arange(4.0)
    alive, capsule = weakref.ref(source), source.__dlpack__()
    user = np.from_dlpack(runtime.from_dlpack(capsule))
    with pytest.raises(TypeError, match="unused capsule"):
        runtime.from_dlpack(capsule)
    del source, capsule
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, dtype=torch.bfloat16)
    array = runtime.from_dlpack(tensor[1:])
    array.copyfrom([1, 2, 3])
    torch.from_dlpack(array)[2] = 9
    assert tensor.tolist() == [0, 1, 2, 9]
