"""The functions of the CUDA driver API that Tilewright uses, with the checks that the real driver makes."""

import ctypes
import math
import os
import traceback
from ctypes import c_float, c_int, c_size_t

from cuda.bindings.driver import CUdevice_attribute, CUresult

from tests.support.fake_cuda import kernels
from tests.support.fake_cuda.kernels import Function, Module
from tests.support.fake_cuda.machine import (
    KERNEL_SECONDS,
    LAUNCH_SECONDS,
    Allocation,
    Capture,
    Event,
    Failure,
    Graph,
    Machine,
    Stream,
    Work,
)

machine = Machine()
_functions = {}  # for each name, the API version that introduced the function, and its C callback
_BEFORE_INIT = ("cuInit", "cuDriverGetVersion", "cuGetProcAddress")
_NON_BLOCKING, _DISABLE_TIMING, _RECORD_EXTERNAL = 1, 2, 1
_ERROR_LOG_OPTIONS = [5, 6]  # the buffer and its size
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_THREADS_PER_SECOND, _COPIED_BYTES_PER_SECOND = 1e11, 1.5e12


def find_function(name):
    return ctypes.cast(_functions[name][1], ctypes.c_void_p).value


def api(signature, since=2000):
    """Register a driver function. The signature has `p` for a pointer, handle or size, and `i` for an int."""

    def register(function):
        name = function.__name__

        def callback(*arguments):
            machine.calls.append(name)
            if name in machine.failing:
                return machine.failing[name]
            try:
                if name not in _BEFORE_INIT and machine.process != os.getpid():  # It also fails after a fork.
                    raise Failure("NOT_INITIALIZED")
                function(*arguments)
            except Failure as failure:
                return int(getattr(CUresult, f"CUDA_ERROR_{failure.args[0]}"))
            except Exception:
                traceback.print_exc()
                return int(CUresult.CUDA_ERROR_UNKNOWN)
            return 0

        types = [{"p": c_size_t, "i": c_int}[letter] for letter in signature]
        _functions[name] = since, ctypes.CFUNCTYPE(c_int, *types)(callback)
        return function

    return register


def _store(address, value, kind=c_size_t):
    kind.from_address(address).value = value


def _require(condition, status="INVALID_VALUE"):
    if not condition:
        raise Failure(status)


def _device(index):
    _require(0 <= index < len(machine.contexts), "INVALID_DEVICE")
    return machine.contexts[index]


def _destroy(kind, handle):
    machine.get(kind, handle)
    del machine.handles[handle]


@api("ppipp", since=11030)
def cuGetProcAddress(name, result, version, flags, status):
    name = ctypes.string_at(name).decode()
    _store(result, 0)
    _require(version <= machine.version)
    found = name in _functions and _functions[name][0] <= version
    if found:
        _store(result, find_function(name))
    if status:
        _store(status, 0 if found else 1, c_int)


@api("p", since=2020)
def cuDriverGetVersion(result):
    _store(result, machine.version, c_int)


@api("i")
def cuInit(flags):
    _require(flags == 0)
    _require(machine.process in (None, os.getpid()), "NOT_INITIALIZED")
    machine.process = os.getpid()


@api("p")
def cuDeviceGetCount(result):
    _store(result, len(machine.contexts), c_int)


@api("pi")
def cuDeviceGet(result, index):
    _device(index)
    _store(result, index, c_int)


@api("pii")
def cuDeviceGetName(result, size, device):
    (ctypes.c_char * size).from_address(result).value = _device(device).name.encode()


@api("pii")
def cuDeviceGetAttribute(result, attribute, device):
    for name, value in _device(device).attributes.items():
        if int(getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")) == attribute:
            return _store(result, value, c_int)
    raise Failure("INVALID_VALUE")


@api("pi", since=7000)
def cuDevicePrimaryCtxRetain(result, device):
    _device(device).retained = True
    _store(result, 100 + device)


@api("p", since=4000)
def cuCtxPushCurrent(handle):
    _require(_device(handle - 100).retained, "INVALID_CONTEXT")
    machine.thread.contexts.append(_device(handle - 100))


@api("p", since=4000)
def cuCtxPopCurrent(result):
    _require(machine.thread.contexts, "INVALID_CONTEXT")
    _store(result, 100 + machine.contexts.index(machine.thread.contexts.pop()))


@api("")
def cuCtxSynchronize():
    context = machine.current()
    machine.reject_during_capture(always=True)
    machine.finish([work for work in machine.pending if work.stream.context is context])


@api("pp", since=3020)
def cuMemAlloc(result, size):
    context = machine.current()
    machine.reject_during_capture()
    _require(size > 0)
    used = sum(each.size for each in list(machine.allocations.values()) if each.context is context)
    _require(used + size <= context.memory_bytes, "OUT_OF_MEMORY")
    allocation = Allocation(context, size)
    machine.allocations[allocation.address] = allocation
    _store(result, allocation.address)


@api("p", since=3020)
def cuMemFree(address):
    context = machine.current()
    machine.reject_during_capture()
    _require(address in machine.allocations and machine.allocations[address].context is context)
    users = [work for work in machine.pending if address in work.reads | work.writes]
    if any(work.stream is not machine.default_streams[context] for work in users):
        machine.hazards.append("Memory was freed while a stream was using it.")
    machine.finish(users)
    del machine.allocations[address]


def _copy(destination, source, size, sides):
    """Queue a copy on the default stream. `sides` says whether its destination and source are on the GPU."""
    context = machine.current()
    machine.reject_during_capture()
    _require(tuple(machine.is_on_device(context, each, size) for each in (destination, source)) == sides)
    work = Work(lambda: ctypes.memmove(destination, source, size), {source}, {destination})
    machine.enqueue(machine.get(Stream, 0), work)
    return work


@api("ppp", since=3020)
def cuMemcpyHtoD(destination, source, size):
    work, staged = _copy(destination, source, size, (True, False)), ctypes.string_at(source, size)
    work.run = lambda: ctypes.memmove(destination, staged, size)


@api("ppp", since=3020)
def cuMemcpyDtoH(destination, source, size):
    machine.finish([_copy(destination, source, size, (False, True))])


@api("ppp", since=3020)
def cuMemcpyDtoD(destination, source, size):
    _copy(destination, source, size, (True, True))


@api("pppp", since=3020)
def cuMemcpyDtoDAsync(destination, source, size, stream):
    _require(all(machine.is_on_device(machine.current(), each, size) for each in (destination, source)))
    stream = machine.get(Stream, stream)

    def run():
        stream.context.clock += size / _COPIED_BYTES_PER_SECOND
        ctypes.memmove(destination, source, size)

    machine.enqueue(stream, Work(run, {source}, {destination}))


@api("ppipp", since=2010)
def cuModuleLoadDataEx(result, image, count, options, values):
    context = machine.current()
    machine.reject_during_capture()
    try:
        module = kernels.load(ctypes.string_at(image).decode(), context, machine.version)
    except Failure as failure:
        if list((c_int * count).from_address(options)) == _ERROR_LOG_OPTIONS:
            log, size = (c_size_t * 2).from_address(values)
            (ctypes.c_char * size).from_address(log).value = failure.args[1].encode()
        raise
    _store(result, machine.new_handle(module))


@api("p")
def cuModuleUnload(handle):
    machine.reject_during_capture()
    functions = list(machine.get(Module, handle).functions.values())
    for each in [handle, *(key for key, value in list(machine.handles.items()) if value in functions)]:
        del machine.handles[each]


@api("ppp")
def cuModuleGetFunction(result, module, name):
    function = machine.get(Module, module).functions.get(ctypes.string_at(name).decode())
    _require(function, "NOT_FOUND")
    _store(result, machine.new_handle(function))


@api("pii", since=9000)
def cuFuncSetAttribute(handle, attribute, value):
    function = machine.get(Function, handle)
    _require(attribute == _MAX_DYNAMIC_SHARED_SIZE_BYTES)
    _require(0 <= value <= function.context.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"])
    function.most_dynamic_bytes = value


@api("piiiiiiippp", since=4000)
def cuLaunchKernel(handle, gx, gy, gz, bx, by, bz, shared_bytes, stream, pointers, extra):
    context, function = machine.current(), machine.get(Function, handle)
    stream, grid, block = machine.get(Stream, stream), (gx, gy, gz), (bx, by, bz)
    for kind, extents in (("GRID", grid), ("BLOCK", block)):
        for axis, extent in zip("XYZ", extents, strict=True):
            _require(1 <= extent <= context.attributes[f"MAX_{kind}_DIM_{axis}"])
    _require(math.prod(block) <= min(function.max_threads, context.attributes["MAX_THREADS_PER_BLOCK"]))
    _require(0 <= shared_bytes <= function.most_dynamic_bytes and not extra)
    addresses = (c_size_t * function.parameters).from_address(pointers)
    parameters = [c_size_t.from_address(address).value for address in addresses]
    buffers = [value for position, value in enumerate(parameters) if position not in function.scalars]
    # A graph that repeats one launch, as a timing graph does, computes its result only once in each replay.
    repeated = stream.capture and (handle, *parameters) in stream.capture.launches
    if stream.capture:
        stream.capture.launches.add((handle, *parameters))

    def run():
        context.clock += KERNEL_SECONDS + math.prod(grid + block) / _THREADS_PER_SECOND
        if context.fault or repeated:
            return
        if not all(machine.is_on_device(context, address, 1) for address in buffers):
            context.fault = "ILLEGAL_ADDRESS"
        elif any(address % 16 for address in buffers):
            context.fault = "MISALIGNED_ADDRESS"
        else:
            function.run(grid, block, shared_bytes, parameters)

    machine.host_clock += LAUNCH_SECONDS
    machine.enqueue(stream, Work(run, set(buffers), {parameters[each] for each in function.written}))


@api("pi")
def cuStreamCreate(result, flags):
    _require(flags == _NON_BLOCKING, "NOT_SUPPORTED")
    _store(result, machine.new_handle(Stream(machine.current())))


@api("p", since=4000)
def cuStreamDestroy(handle):
    _destroy(Stream, handle)


@api("p")
def cuStreamSynchronize(handle):
    stream = machine.get(Stream, handle)
    machine.reject_during_capture(always=bool(stream.capture))
    machine.finish([stream.last])


@api("ppi", since=3020)
def cuStreamWaitEvent(stream, event, flags):
    stream, event = machine.get(Stream, stream), machine.get(Event, event)
    _require(event.captured == bool(stream.capture), "STREAM_CAPTURE_ISOLATION")
    machine.enqueue(stream, Work(after=[event.work] if event.work else []))


@api("pi")
def cuEventCreate(result, flags):
    _store(result, machine.new_handle(Event(machine.current(), timed=not flags & _DISABLE_TIMING)))


@api("p", since=4000)
def cuEventDestroy(handle):
    _destroy(Event, handle)


@api("pp")
def cuEventRecord(event, stream):
    cuEventRecordWithFlags(event, stream, 0)


@api("ppi", since=11010)
def cuEventRecordWithFlags(event, stream, flags):
    event, stream = machine.get(Event, event), machine.get(Stream, stream)
    _require(stream.capture or flags != _RECORD_EXTERNAL, "ILLEGAL_STATE")
    event.captured, event.time = bool(stream.capture) and flags != _RECORD_EXTERNAL, None
    event.work = Work(lambda: setattr(event, "time", event.context.clock))
    machine.enqueue(stream, event.work)


@api("p")
def cuEventSynchronize(handle):
    event = machine.get(Event, handle)
    _require(not event.captured, "CAPTURED_EVENT")
    machine.reject_during_capture()
    machine.finish([event.work])


@api("ppp")
def cuEventElapsedTime(result, start, end):
    start, end = machine.get(Event, start), machine.get(Event, end)
    _require(all(each.timed and each.work and not each.captured for each in (start, end)), "INVALID_HANDLE")
    _require(start.time is not None and end.time is not None, "NOT_READY")
    _store(result, 1e3 * (end.time - start.time), c_float)


@api("p", since=10010)
def cuThreadExchangeStreamCaptureMode(address):
    mode = c_int.from_address(address)
    machine.thread.capture_mode, mode.value = mode.value, machine.thread.capture_mode


@api("pp", since=10000)
def cuStreamIsCapturing(stream, result):
    capture = machine.get(Stream, stream).capture
    _store(result, 0 if not capture else 2 if capture.invalidated else 1, c_int)


@api("pi", since=10010)
def cuStreamBeginCapture(handle, mode):
    _require(handle not in (0, 1), "STREAM_CAPTURE_UNSUPPORTED")
    stream = machine.get(Stream, handle)
    _require(not stream.capture, "ILLEGAL_STATE")
    stream.capture = Capture(mode)


@api("pp", since=10000)
def cuStreamEndCapture(stream, result):
    stream = machine.get(Stream, stream)
    capture, stream.capture = stream.capture, None
    _require(capture, "ILLEGAL_STATE")
    _require(not capture.invalidated, "STREAM_CAPTURE_INVALIDATED")
    _store(result, machine.new_handle(Graph(stream.context, capture.nodes)))


@api("ppp", since=11040)
def cuGraphInstantiateWithFlags(result, graph, flags):
    graph = machine.get(Graph, graph)
    _require(not graph.executable and not flags)
    _store(result, machine.new_handle(Graph(graph.context, graph.nodes, executable=True)))


@api("pp", since=10000)
def cuGraphLaunch(graph, stream):
    graph = machine.get(Graph, graph)
    _require(graph.executable)

    def run():
        for node in graph.nodes:
            node.run()

    reads = set().union(*(node.reads for node in graph.nodes))
    writes = set().union(*(node.writes for node in graph.nodes))
    machine.host_clock += LAUNCH_SECONDS
    machine.enqueue(machine.get(Stream, stream), Work(run, reads, writes))


@api("p", since=10000)
def cuGraphDestroy(handle):
    _require(not machine.get(Graph, handle).executable)
    _destroy(Graph, handle)


@api("p", since=10000)
def cuGraphExecDestroy(handle):
    _require(machine.get(Graph, handle).executable)
    _destroy(Graph, handle)
