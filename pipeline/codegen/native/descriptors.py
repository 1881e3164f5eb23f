"""The LLVM IR that connects generated kernels to the runtime: their descriptions and their public symbols."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from pipeline.base.integers import round_up
from pipeline.codegen import llvm
from pipeline.codegen.hardware.isa import Probe
from pipeline.runtime.formula import OPERATIONS, Formula
from pipeline.runtime.plan import SPACES, Step
from pipeline.runtime.program import Argument, Program, Size
from pipeline.runtime.sizes import plan_readings

# These mirror the structures and the enumerations in c/kernel.h.
_TYPES = """
%ElementType = type { i8, i8, i16 }
%Formula = type { i32, i64, ptr, ptr }
%Size = type { ptr, i64, i64, i32, i32, i32 }
%Parameter = type { ptr, ptr, i32, %ElementType, i32, i32, i64 }
%Feature = type { ptr, i32, i32, i32, i32, i32 }
%Code = type { ptr, ptr, i64, i64, i64 }
%Kernel = type { ptr, %Code, i32, ptr, i32, ptr, ptr, [8 x ptr], ptr }
%Place = type { i32, i64 }
%Step = type { ptr, ptr, ptr, ptr, i64, i64 }
%Plan = type { i32, ptr, ptr, ptr, i64, ptr }
"""
_ROLES = {"input": 0, "constant": 1, "output": 2}
_OPERATIONS = ("number", "size", *OPERATIONS)
_NO_PARAMETER = -1
_CACHE_LINE_BYTES = 64


def kernel_descriptor(
    program: Program, symbol: str, probes: Mapping[str, Probe], kernels: Sequence[str] = ()
) -> str:
    """Return LLVM IR for `SYMBOL_kernel`, the struct that describes the program to the native runtime.

    The text must be appended to the program's own IR. `probes` are the instruction-set extensions that the
    runtime tests for before the first call. For a network, `kernels` holds the address of each of its
    kernels' structs, as a constant of LLVM IR.
    """
    assert program.cpu
    lines = [_TYPES, "@tw_python_table = external constant i8"]

    def private(constant: str) -> str:
        name = f"@descriptor.{len(lines)}"
        lines.append(f"{name} = private constant {constant}")
        return f"ptr {name}"

    size_names = [size.name for size in program.sizes]
    positions = {argument.name: position for position, argument in enumerate(program.arguments)}

    workspace_bytes, snapshots = round_up(program.cpu.workspace_bytes, _CACHE_LINE_BYTES), {}
    for argument in program.arguments:
        if argument.snapshot:
            snapshots[argument.name] = workspace_bytes
            workspace_bytes += round_up(argument.nbytes, _CACHE_LINE_BYTES)

    def formula(node: Formula) -> str:
        if isinstance(node, tuple):
            a, b = (private(f"%Formula {formula(operand)}") for operand in node[1:])
            return f"{{ i32 {_OPERATIONS.index(node[0])}, i64 0, {a}, {b} }}"
        kind, value = ("size", size_names.index(node)) if isinstance(node, str) else ("number", node)
        return f"{{ i32 {_OPERATIONS.index(kind)}, i64 {value}, ptr null, ptr null }}"

    def size(record: Size, source: tuple[int, int]) -> str:
        numbers = f"i64 {record.low}, i64 {record.high}, i32 {size_names.index(record.name)}"
        return f"{{ {private(_string(record.name))}, {numbers}, i32 {source[0]}, i32 {source[1]} }}"

    def parameter(argument: Argument) -> str:
        label = private(_string(argument.label))
        shape = private(_array("%Formula", map(formula, argument.dims or argument.shape)))
        datatype = argument.datatype
        element = f"%ElementType {{ i8 {datatype.type_code}, i8 {datatype.bits}, i16 {datatype.lanes} }}"
        rank, role = len(argument.shape), _ROLES[argument.role]
        updates = positions[argument.updates] if argument.updates else _NO_PARAMETER
        snapshot = snapshots.get(argument.name, -1)
        return f"{{ {label}, {shape}, i32 {rank}, {element}, i32 {role}, i32 {updates}, i64 {snapshot} }}"

    def feature(name: str, probe: Probe) -> str:
        return f"{{ {private(_string(name))}, {', '.join(f'i32 {field}' for field in probe)} }}"

    parameters = private(_array("%Parameter", map(parameter, program.arguments)))
    features = private(_array("%Feature", [*map(feature, probes, probes.values()), "zeroinitializer"]))
    sources = {
        each.size: (each.position, each.axis) for each in plan_readings(program.sizes, program.arguments)
    }
    sources |= {each: (_NO_PARAMETER, 0) for each in program.sizes if each not in sources}
    sizes = private(_array("%Size", map(size, sources, sources.values())))
    blocks = (workspace_bytes, program.cpu.constants_bytes, program.spare_bytes)
    memory = ", ".join(f"i64 {round_up(nbytes, _CACHE_LINE_BYTES)}" for nbytes in blocks)
    functions, plan = "ptr @tw_kernel, ptr @tw_setup", "ptr null"
    if program.network:
        lines.append(f"@plan = private global {_plan(program, kernels, private)}")
        functions, plan = "ptr null, ptr null", "ptr @plan"
    lines.append(f"""
@{symbol}_kernel = global %Kernel {{
  ptr @tw_python_table,
  %Code {{ {functions}, {memory} }},
  i32 {len(program.arguments)}, {parameters}, i32 {len(program.sizes)}, {sizes},
  {features},
  [8 x ptr] zeroinitializer, {plan}
}}, align {_CACHE_LINE_BYTES}
""")
    return "\n".join(lines)


def _plan(program: Program, kernels: Sequence[str], private: Callable[[str], str]) -> str:
    """Return the LLVM IR of the `Plan` struct, which lists a network's kernel calls for the native runtime.

    `kernels` holds the kernels' addresses. `private` defines a constant, and returns its address.
    """
    plan, size_names = program.network, [size.name for size in program.sizes]
    assert plan

    def step(step: Step) -> str:
        places = (f"{{ i32 {SPACES.index(each.space)}, i64 {each.offset} }}" for each in step.operands)
        sizes = _array("i32", (str(size_names.index(name)) for name in step.sizes))
        pointers = ", ".join(map(private, (_string(step.label), _array("%Place", places), sizes)))
        return f"{{ ptr {kernels[step.kernel]}, {pointers}, i64 {step.workspace}, i64 {step.constants} }}"

    steps = _array("%Step", map(step, plan.steps))
    pointers = ", ".join(map(private, (steps, _string(plan.weights_file), _string(plan.weights_header))))
    return f"%Plan {{ i32 {len(plan.steps)}, {pointers}, i64 {plan.weights_bytes}, ptr null }}"


def library_metadata(manifest: str, descriptions: Mapping[str, str]) -> str:
    """Return LLVM IR that embeds a library's manifest and program descriptions, for `load_module`."""
    # The manifest is weak, so that several exported objects can be linked into one program.
    lines = [f"@tilewright_manifest = weak constant {_string(manifest)}"]
    lines += [f"@{symbol}_description = constant {_string(text)}" for symbol, text in descriptions.items()]
    return "\n".join(lines)


def library_entry_points(programs: Mapping[str, Program], system: str) -> str:
    """Return IR for the C functions of these CPU kernels, and for the clean-up when a library is unloaded."""
    releases = "\n".join(
        f"  call void @{release}(ptr @{symbol}_kernel)"
        for symbol in programs
        for release in ("tw_free_workspaces", "tw_unmap_weights")
    )
    sized = [symbol for symbol, program in programs.items() if program.sizes]
    return f"""
declare i32 @tw_call(ptr, ptr, ptr, i32, ptr)
declare i32 @tw_call_sized(ptr, ptr, ptr, ptr, ptr)
declare i32 @tw_bind(ptr, ptr, ptr, i32, ptr)
declare i32 @tw_map_weights(ptr, ptr, ptr)
declare void @tw_unmap_weights(ptr)
declare void @tw_stop_workers()
declare void @tw_free_workspaces(ptr)
{"".join(map(_c_functions, programs, programs.values()))}
{"".join(map(_sized_function, sized))}
define internal void @unload() {{
  call void @tw_stop_workers()
{releases}
  ret void
}}
{_REGISTER_UNLOAD[system]}
"""


# On Linux, llvmlite puts llvm.global_dtors in a section that some linkers ignore.
_REGISTER_UNLOAD = {
    "linux": """
@tw_unload = internal global ptr @unload, section ".fini_array", align 8
@llvm.used = appending global [1 x ptr] [ptr @tw_unload]""",
    "darwin": """
%Destructor = type { i32, ptr, ptr }
@llvm.global_dtors = appending global [1 x %Destructor] [%Destructor { i32 65535, ptr @unload, ptr null }]""",
}


def _c_functions(symbol: str, program: Program) -> str:
    """Return the LLVM IR of one exported kernel's public C functions, which runtime/header.py declares.

    Each calls into c/entry.c with the kernel's descriptor.
    """
    common = "ptr %tensors, i32 %count, ptr %message"
    entry = f"""
@{symbol}_kernel = external global i8

define i32 @{symbol}({common}) {{
  %status = call i32 @tw_call(ptr @{symbol}_kernel, ptr null, {common})
  ret i32 %status
}}
"""
    if program.network:
        return f"""{entry}
define i32 @{symbol}_load(ptr %path, ptr %message) {{
  %status = call i32 @tw_map_weights(ptr @{symbol}_kernel, ptr %path, ptr %message)
  ret i32 %status
}}
"""
    return f"""{entry}
define i32 @{symbol}_bind(ptr %result, {common}) {{
  %status = call i32 @tw_bind(ptr @{symbol}_kernel, ptr %result, {common})
  ret i32 %status
}}

define i32 @{symbol}_bound(ptr %constants, {common}) {{
  %status = call i32 @tw_call(ptr @{symbol}_kernel, ptr %constants, {common})
  ret i32 %status
}}
"""


def _sized_function(symbol: str) -> str:
    parameters = "ptr %constants, ptr %data, ptr %sizes, ptr %message"
    return f"""
define i32 @{symbol}_sized({parameters}) {{
  %status = call i32 @tw_call_sized(ptr @{symbol}_kernel, {parameters})
  ret i32 %status
}}
"""


def _string(text: str) -> str:
    return f"[{len(text.encode()) + 1} x i8] c{llvm.quote(text + chr(0))}"


def _array(element_type: str, values: Iterable[str]) -> str:
    elements = [f"{element_type} {value}" for value in values]
    return f"[{len(elements)} x {element_type}] [{', '.join(elements)}]"
