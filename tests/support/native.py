"""Kernels written by hand, which test the runtime apart from the compiler."""

import math
from types import SimpleNamespace

from pipeline.base.target import Target
from pipeline.codegen.hardware.host import host_target
from pipeline.codegen.modules import cpu_module, gpu_module
from pipeline.lowering.ir import Buffer, PrimFunc
from pipeline.runtime.program import Launch, LaunchPlan, Temporary

_GATHER_ARGUMENTS = (
    ("X", "float32", "input"),
    ("Index", "int32", "input"),
    ("W", "float32", "input"),
    ("Y", "float32", "output"),
)
_FRAME = """
declare i32 @tw_parallel(ptr, ptr, i64, i32)

define internal i32 @tw_task(ptr %context, i64 %i, i32 %thread) {{
  %args = load ptr, ptr %context
  %constants.place = getelementptr ptr, ptr %context, i64 1
  %constants = load ptr, ptr %constants.place
  %workspace.place = getelementptr ptr, ptr %context, i64 2
  %workspace = load ptr, ptr %workspace.place
{pointers}
{task}
}}

define internal i32 @tw_kernel(ptr %args, ptr %workspace, ptr %constants) {{
  %context = alloca [3 x ptr]
  %constants.place = getelementptr ptr, ptr %context, i64 1
  %workspace.place = getelementptr ptr, ptr %context, i64 2
  store ptr %args, ptr %context
  store ptr %constants, ptr %constants.place
  store ptr %workspace, ptr %workspace.place
  %status = call i32 @tw_parallel(ptr @tw_task, ptr %context, i64 {count}, i32 {threads})
  ret i32 %status
}}

define internal i32 @tw_setup(ptr %args, ptr %workspace, ptr %constants) {{
{pointers}
{setup}
  ret i32 0
}}
"""


def parallel_module(
    name, arguments, task, count, *, threads=2, setup="", constants=(), target=None, nbytes=0
):
    """A kernel that runs `task` for each %i below `count`. %p0, %p1, ... point to the arguments."""
    pointers = "\n".join(
        f"  %a{n} = getelementptr ptr, ptr %args, i64 {n}\n  %p{n} = load ptr, ptr %a{n}"
        for n in range(len(arguments))
    )
    text = _FRAME.format(pointers=pointers, task=task, count=count, threads=threads, setup=setup)
    func = PrimFunc(name, tuple(Buffer(*argument) for argument in arguments), (), constants=constants)
    return cpu_module(func, target or host_target(), text, nbytes, nbytes)


def elementwise(instruction="fadd", name="add", shape=(4, 6), names="ABC", **options):
    """C = A op B, by way of the workspace."""
    count = math.prod(shape)
    task = f"""
  %x.place = getelementptr float, ptr %p0, i64 %i
  %y.place = getelementptr float, ptr %p1, i64 %i
  %z.place = getelementptr float, ptr %p2, i64 %i
  %scratch = getelementptr float, ptr %workspace, i64 %i
  %x = load float, ptr %x.place
  store volatile float %x, ptr %scratch
  %y = load volatile float, ptr %y.place
  %kept = load volatile float, ptr %scratch
  %z = {instruction} float %kept, %y
  store float %z, ptr %z.place
  ret i32 0"""
    arguments = [
        (each, shape, "float32", role) for each, role in zip(names, ("input", "input", "output"), strict=True)
    ]
    return parallel_module(name, arguments, task, count, **{"nbytes": 4 * count, **options})


def scale_by_square(**options):
    """Y[i] = X[i] * W * W, where setup squares the constant W."""
    setup = """
  %w = load float, ptr %p0
  %square = fmul float %w, %w
  store float %square, ptr %constants"""
    task = """
  %x.place = getelementptr float, ptr %p1, i64 %i
  %y.place = getelementptr float, ptr %p2, i64 %i
  %x = load float, ptr %x.place
  %square = load float, ptr %constants
  %y = fmul float %x, %square
  store float %y, ptr %y.place
  ret i32 0"""
    arguments = [
        ("W", (), "float32", "input"),
        ("X", (8,), "float32", "input"),
        ("Y", (8,), "float32", "output"),
    ]
    return parallel_module("scale", arguments, task, 8, setup=setup, constants=("W",), nbytes=4, **options)


def gather_by_square(kind, source, fault="fault"):
    """Y[i] = X[Index[i]] * W[i] * W[i] on a GPU: the setup squares W, with the kernel `multiply`."""
    arguments = [(name, (8,), dtype, role) for name, dtype, role in _GATHER_ARGUMENTS]
    func = PrimFunc("gather", tuple(Buffer(*argument) for argument in arguments), (), constants=("W",))
    size = ((2, 1, 1), (4, 1, 1))
    plan = LaunchPlan(
        launches=(
            Launch("gather", *size, ("X", "Index", "picked", fault or "spare")),
            Launch("multiply", *size, ("picked", "squares", "Y")),
        ),
        setup=(Launch("multiply", *size, ("W", "W", "squares")),),
        temporaries=(Temporary("picked", 32), Temporary("squares", 32, constant=True), Temporary("spare", 4)),
        fault=fault,
    )
    target = Target(kind, "any", gpu=SimpleNamespace(device=""))
    return gpu_module(func, target, plan, {"ptx" if kind == "cuda" else "cl": source})
