"""Plan the launches of a function's GPU kernels, and the temporary buffers that pass data between them."""

from collections import Counter
from dataclasses import replace

from pipeline.base.affine import Ranges, bounds, variable
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Index, Load, walk
from pipeline.base.target import STATIC_SHARED_BYTES
from pipeline.codegen.gpu.grids import launch_grid
from pipeline.codegen.modules import entry_name
from pipeline.language.bounds import can_fail
from pipeline.lowering.gpu import Kernel, split_kernels
from pipeline.lowering.gpu.shared_memory import lay_out
from pipeline.lowering.ir import Element, For, PrimFunc, expressions, statements, writes
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, loads_in, scoped, uses_sizes
from pipeline.lowering.ir.verify import verify
from pipeline.runtime.program import Launch, LaunchPlan, Temporary

_FAULT = "#fault"  # no tensor can have this name
_LONGEST_NAME = 40  # some OpenCL drivers name files after kernels
_NARROW = 1 << 30


def plan_launches(func: PrimFunc) -> tuple[dict[str, Kernel], LaunchPlan]:
    """Return the function's kernels by name, and the plan for launching them.

    A kernel that depends only on constant inputs goes into the plan's `setup`, and so runs only once.
    """
    stem = entry_name(func).strip("_0123456789")[:_LONGEST_NAME] or "op"
    kernels = {
        f"{stem}_kernel{number}": each
        if uses_sizes(each.body, each.buffers, func.ranges)
        else replace(each, sizes=())
        for number, each in enumerate(split_kernels(func))
    }
    temporaries = {name: buffer for name, buffer in func.buffers.items() if buffer.scope == "global"}
    constant = set(func.constants)
    # A scatter's table is filled by one kernel and updated by the next, so each call has to fill it again.
    writers = Counter(name for kernel in kernels.values() for name in buffers_written(kernel.body))
    written_once = {name for name in temporaries if writers[name] == 1}
    setup: list[Launch] = []
    launches: list[Launch] = []
    for name, kernel in kernels.items():
        verify(kernel.as_function())
        names = tuple(buffer.name for buffer in kernel.parameters)
        written = buffers_written(kernel.body).intersection(names)
        if not written:  # Its result is empty.
            continue
        once = written <= written_once and buffers_read(kernel.body).intersection(names) <= constant | written
        if once := once and bool(func.constants) and not kernel.sizes and not kernel.condition:
            constant |= written
        buffers = (*names, _FAULT) if may_fault(kernel) else names
        sizes = tuple(size.name for size in kernel.sizes)
        launch = Launch(name, launch_grid(kernel), kernel.block, buffers, sizes, dynamic_shared_bytes(kernel))
        (setup if once else launches).append(launch)
    memory = tuple(Temporary(name, buffer.nbytes, name in constant) for name, buffer in temporaries.items())
    fault = _FAULT if any(_FAULT in launch.buffers for launch in setup + launches) else None
    return kernels, LaunchPlan(tuple(launches), tuple(setup), memory, fault)


def dynamic_shared_bytes(kernel: Kernel) -> int:
    """Return the shared memory that a CUDA launch must ask for, or 0 if the kernel can declare its own."""
    nbytes = lay_out(kernel.shared)[1]
    return nbytes if nbytes > STATIC_SHARED_BYTES else 0


def may_fault(kernel: Kernel) -> bool:
    """Return whether the kernel can meet a run-time error. If so, it takes an error flag as a parameter."""
    return any(can_fail(expr) for stmt in statements(kernel.body) for expr in expressions(stmt))


def index_type(kernel: Kernel) -> str:
    """Return the type for a kernel's index arithmetic: `int32` if it can never overflow, or else `int64`.

    A GPU has no 64-bit adder, so 32-bit indices are faster.
    """

    def magnitude(index: Index, ranges: Ranges) -> int:
        reach = (abs(weight) * max(map(abs, bounds(variable(term), ranges))) for term, weight in index.terms)
        return abs(index.offset) + sum(reach)

    for stmt, ranges in scoped(kernel.body, kernel.ranges):
        accesses: list[Load | Element] = [*loads_in(stmt), *writes(stmt)]
        roots = [*expressions(stmt), *map(kernel.flat, accesses)]
        sizes = [magnitude(node, ranges) for root in roots for node in walk(root) if isinstance(node, Index)]
        if max([*sizes, stmt.extent if isinstance(stmt, For) else 0]) >= _NARROW:
            return INDEX
    return "int32"
