import pickle
import sys
import threading

import numpy as np
import psutil
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.runtime import KernelError, TilewrightError
from pipeline.runtime.function import KernelFunction
from tests.support.native import elementwise, parallel_module, scale_by_square


def shifted(array, nbytes):
    moved = np.ndarray(array.shape, array.dtype, runtime.empty(array.nbytes + 64, "uint8").host, nbytes)
    moved[...] = array
    return moved


class OldProducer:
    """A library from before DLPack 1.0."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda stream=None: array.__dlpack__()
        self.__array__ = lambda dtype=None, copy=None: array


FORMS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(">f4"),
    "off a cache line": lambda array: shifted(array, 4),
    "off its element": lambda array: shifted(array, 1),
    "subclass": lambda array: array.copy().view(np.memmap),
    "NDArray": runtime.array,
    "old DLPack": lambda array: OldProducer(array.copy()),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_layout_gives_the_right_answer(add, a, b, c, form):
    assert_array_equal(np.asarray(add(form(a), b)), a + b)
    output = form(c)
    assert add(a, form(b), output) is None
    assert_array_equal(np.asarray(output), a + b)


def test_outputs_are_new_aligned_and_of_the_inputs_kind(add, a, b):
    results = [add(a, b) for _ in range(8)]
    assert all(type(each) is np.ndarray and each.ctypes.data % 64 == 0 for each in results)
    assert len({each.ctypes.data for each in results}) == 8
    assert isinstance(add(runtime.array(a), b), runtime.NDArray)


def test_ordinary_arrays_take_the_fast_path(add, a, b, c, monkeypatch):
    monkeypatch.delattr(KernelFunction, "_call_general")
    a.flags.writeable = False
    add(pickle.loads(pickle.dumps(a)), runtime.array(b), c)
    assert_array_equal(c, add(a, b))


def test_inputs_may_overlap_and_be_broadcast(add, a):
    assert_array_equal(add(a, a), 2 * a)
    assert_array_equal(add(a, np.broadcast_to(np.float32(1), a.shape)), a + 1)


def test_interleaved_arrays_do_not_overlap(add, a, b):
    both = np.stack([a, a], axis=-1)
    add(both[..., 0], b, both[..., 1])
    assert_array_equal(both, np.stack([a, a + b], axis=-1))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda a, b, c: (a,), TypeError, r"2 arguments \(A, B\).*given 1"),
        (lambda a, b, c: (a, b, c, c), TypeError, "given 4"),
        (lambda a, b, c: (a, b.tolist()), TypeError, "'B'.*not list"),
        (lambda a, b, c: (a, b, None), TypeError, "'C'.*NoneType"),
        (lambda a, b, c: (a.astype("float64"), b, c), TypeError, "'A'.*float64"),
        (lambda a, b, c: (a, b.view("int32"), c), TypeError, "'B'.*int32"),
        (lambda a, b, c: (a, b.astype(object), c), TypeError, "'B'.*object"),
        (lambda a, b, c: (a, runtime.empty(4, "float32x6"), c), TypeError, "'B'.*float32x6"),
        (lambda a, b, c: (a, b.reshape(6, 4), c), ValueError, r"'B'.*\(6, 4\)"),
        (lambda a, b, c: (a, b, c.reshape(24)), ValueError, r"'C'.*\(24,\)"),
        (lambda a, b, c: (a, b, c[None]), ValueError, "'C'.*shape"),
        (lambda a, b, c: (a, b, read_only(c)), ValueError, "'C'.*read-only"),
        (lambda a, b, c: (a, b, b), ValueError, "'C'.*overlaps 'B'"),
        (lambda a, b, c: (a, b, runtime.from_dlpack(a)), ValueError, "'C'.*overlaps 'A'"),
        (lambda a, b, c: (a, b, as_strided(c, c.shape, (4, 4))), ValueError, "'C'.*elements overlap"),
    ],
)
def test_a_bad_argument_is_named(add, a, b, c, arguments, error, message):
    with pytest.raises(error, match=message) as raised:
        add(*arguments(a, b, c))
    assert isinstance(raised.value, TilewrightError)
    assert np.isnan(c).all()


def test_one_shared_element_is_an_overlap(add, b):
    memory = np.zeros(48, np.float32)
    add(memory[:24].reshape(4, 6), b, memory[24:].reshape(4, 6))
    with pytest.raises(ValueError, match="overlaps 'A'"):
        add(memory[24:].reshape(4, 6), b, memory[1:25].reshape(4, 6))


def test_only_cuda_has_a_stream(add, a, b):
    with pytest.raises(ValueError, match="only CUDA"):
        add(a, b, stream=7)


def test_several_outputs_of_bfloat16_and_no_inputs():
    task = "store i16 16256, ptr %p0\nstore i64 -5, ptr %p1\nret i32 0"
    outputs = [("One", (), "bfloat16", "output"), ("Five", (1,), "int64", "output")]
    fill = parallel_module("fill", outputs, task, 1)
    one, five = fill()
    assert (one.dtype.name, float(one), five.tolist()) == ("bfloat16", 1.0, [-5])
    other_int64 = np.zeros(1, np.longlong)
    fill(one, other_int64)
    assert other_int64[0] == -5


def test_a_fault_is_a_kernel_error():
    task = "%place = getelementptr i32, ptr %p0, i64 %i\n%status = load i32, ptr %place\nret i32 %status"
    arguments = [("Status", (100,), "int32", "input"), ("Y", (1,), "int32", "output")]
    module = parallel_module("faulty", arguments, task, 100)
    statuses = np.zeros(100, np.int32)
    statuses[99] = 1
    with pytest.raises(KernelError, match=r"'faulty', a gather's index is out of range\."):
        module(statuses)
    statuses[0] = 2
    with pytest.raises(KernelError, match=r"gather.*divided by zero"):
        module.time_evaluator("faulty", runtime.cpu())(statuses)
    module(statuses * 0)


def test_bind_keeps_its_own_copy():
    scale, x, w = scale_by_square(), np.arange(8, dtype=np.float32), np.array(3, np.float32)
    by_nine, by_four = scale.bind(W=w), scale.bind(W=np.float32(2))
    w[()] = 5
    assert_array_equal(scale(w, x), 25 * x)
    del scale
    assert_array_equal(by_nine(x), 9 * x)
    assert_array_equal(by_four(x[::-1]), 4 * x[::-1])
    assert_array_equal(by_four.bind(X=x)(), 4 * x)


def test_bind_refuses_what_is_wrong():
    scale, one = scale_by_square(), np.float32(1)
    with pytest.raises(TypeError, match="constant input 'W'"):
        scale.bind()
    with pytest.raises(TypeError, match=r"no input 'w'\. Did you mean 'W'"):
        scale.bind(w=one)
    with pytest.raises(TypeError, match="no input 'Y'"):
        scale.bind(W=one, Y=one)
    with pytest.raises(ValueError, match=r"'W'.*shape"):
        scale.bind(W=np.ones(2, np.float32))


def test_the_gil_is_released():
    """The kernel says that it has started, then waits for a flag that only Python code can set."""
    task = """
      store atomic i32 1, ptr %p1 seq_cst, align 4
      br label %wait
    wait:
      %spins = phi i64 [ 0, %0 ], [ %next, %wait ]
      %next = add i64 %spins, 1
      %flag = load atomic i32, ptr %p0 seq_cst, align 4
      %unset = icmp eq i32 %flag, 0
      %patient = icmp ult i64 %spins, 20000000000
      %again = and i1 %unset, %patient
      br i1 %again, label %wait, label %done
    done:
      store i32 %flag, ptr %p1
      ret i32 0"""
    module = parallel_module(
        "wait", [("Flag", (), "int32", "input"), ("Seen", (), "int32", "output")], task, 1
    )
    flag, seen = np.zeros((), np.int32), np.zeros((), np.int32)
    thread = threading.Thread(target=module, args=(flag, seen))
    thread.start()
    while thread.is_alive() and not seen:
        pass
    flag[()] = 7
    thread.join()
    assert seen == 7


def test_calls_leave_memory_and_threads_level(a, b, c):
    add, process = elementwise(threads=1), psutil.Process()
    add(a, b, c)
    memory, threads, references = process.memory_info().rss, process.num_threads(), sys.getrefcount(a)
    for _ in range(50_000):
        add(a, b, c)
        add(a, b)
    assert process.memory_info().rss - memory < 1 << 20
    assert process.num_threads() <= threads
    assert sys.getrefcount(a) == references


def test_pytorch_tensors(add, a, b):
    torch = pytest.importorskip("torch")
    x, y, z = torch.from_numpy(a), torch.from_numpy(b), torch.empty(6, 4).T
    add(x, torch.nn.Parameter(y), z)
    assert torch.equal(z, x + y)
    assert torch.equal(add(x, y), x + y)
    assert torch.equal(add(torch._neg_view(x), y), y - x)
    with pytest.raises(TypeError, match=r"'A'.*bfloat16"):
        add(x.bfloat16(), y)
    for output in (torch.zeros(6).expand(4, 6), torch.zeros(4, 6, requires_grad=True), z.to("meta")):
        with pytest.raises(ValueError, match="'C'"):
            add(x, y, output)
