"""Writes the C header of an exported library: the template header.h, plus declarations for each kernel."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from pipeline.base.dtypes import DTYPES
from pipeline.runtime.program import Argument, Program
from pipeline.runtime.weights import SUFFIX

_CPU_KERNEL = Template("""\
/* Compiled for $chip. Its tensors are:
$table
 */
int32_t $symbol(const DLTensor *tensors, int32_t count, char *message);
""")
_BINDING = Template("""\
int32_t ${symbol}_bind(void **constants, const DLTensor *tensors, int32_t count, char *message);
int32_t ${symbol}_bound(const void *constants, const DLTensor *tensors, int32_t count, char *message);
""")
_LOADING = Template("int32_t ${symbol}_load(const char *path, char *message);\n")
_SIZED = Template("""\
int32_t ${symbol}_sized(const void *constants, const void *const *data, const int64_t *sizes, char *message);
""")
_WITH_TENSORS = Template("""
static inline int32_t $name($parameters, char *message) {
  int64_t extents[] = {$extents};
  DLTensor tensors[] = {
$tensors
  };
  return ${call}tensors, $count, message);
}""")
_WITH_SIZES = Template("""
static inline int32_t $name($parameters, char *message) {
  const void *data[] = {$data};
  int64_t sizes[] = {$sizes};
  return ${call}data, sizes, message);
}""")


def format_header(programs: Mapping[str, Program]) -> str:
    kernels = "\n\n".join(_declarations(symbol, program) for symbol, program in programs.items())
    return Template(Path(__file__).with_suffix(".h").read_text()).substitute(kernels=kernels)


def _declarations(symbol: str, program: Program) -> str:
    if program.cpu is None:
        return f"/* {program.name} runs on {program.kind}: call it through pipeline.runtime.load_module. */"
    functions = _CPU_KERNEL.substitute(chip=_sanitize(program.cpu.chip), table=_table(program), symbol=symbol)
    functions += (_LOADING if program.network else _BINDING).substitute(symbol=symbol)
    functions += _SIZED.substitute(symbol=symbol) if program.sizes else ""
    return functions + "\n".join(_pointer_functions(symbol, program))


def _pointer_functions(symbol: str, program: Program) -> Iterator[str]:
    """Yield the C header's inline wrappers that take plain pointers instead of DLPack tensors."""
    every = {each.name: f"arg{n}_{_sanitize(each.name)}" for n, each in enumerate(program.arguments)}
    constants = {each.name: every[each.name] for each in program.arguments if each.role == "constant"}
    wrap = _with_sizes if program.sizes else _with_tensors
    plain, bound = (
        (f"{symbol}_sized(NULL, ", f"{symbol}_sized(")
        if program.sizes
        else (f"{symbol}(", f"{symbol}_bound(")
    )
    yield wrap(program, f"{symbol}_arrays", [], every, plain)
    if constants and not program.network:
        yield _with_tensors(
            program, f"{symbol}_bind_arrays", ["void **constants"], constants, f"{symbol}_bind(constants, "
        )
        yield wrap(program, f"{symbol}_bound_arrays", ["const void *constants"], every, f"{bound}constants, ")


def _table(program: Program) -> str:
    rows = []
    for position, argument in enumerate(program.arguments):
        role = argument.role + (f", which may be {_sanitize(argument.updates)}" if argument.updates else "")
        rows.append(
            f" *   {position}  {_sanitize(argument.name)}  {argument.dtype}{argument.shape_text}  {role}"
        )
    if program.sizes:
        rows.append(" * Its run-time sizes are:")
    for index, size in enumerate(program.sizes):
        rows.append(f" *   {index}  {size.name}  from {size.low} to {size.high}")
    if program.network and program.network.weights_file:
        stem = program.network.weights_file.removesuffix(SUFFIX)
        rows.append(f" * Its weights are in {re.sub(r'[^-.A-Za-z0-9]', '_', stem)}{SUFFIX}.")
    return "\n".join(rows)


def _with_tensors(program: Program, name: str, leading: list[str], given: dict[str, str], call: str) -> str:
    """Return C code that wraps plain pointers in DLPack tensors and then calls the kernel.

    `given` maps the arguments that the C function takes to their names in C. The other arguments are NULL.
    """
    tensors = []
    extents: list[int] = []
    for argument in program.arguments:
        dtype, shape = argument.datatype, argument.shape if argument.name in given else ()
        layout = f"{len(shape)}, {{{dtype.type_code}, {dtype.bits}, 1}}, extents + {len(extents)}"
        tensors.append(
            f"    {{(void *){given.get(argument.name, 'NULL')}, {{kDLCPU, 0}}, {layout}, NULL, 0}},"
        )
        extents += shape
    return _WITH_TENSORS.substitute(
        name=name,
        parameters=", ".join(leading + _pointers(program, given)),
        extents=", ".join(map(str, extents or [1])),
        tensors="\n".join(tensors),
        call=call,
        count=len(tensors),
    )


def _with_sizes(program: Program, name: str, leading: list[str], given: dict[str, str], call: str) -> str:
    sizes = [f"size{index}_{_sanitize(size.name)}" for index, size in enumerate(program.sizes)]
    return _WITH_SIZES.substitute(
        name=name,
        parameters=", ".join(leading + _pointers(program, given) + [f"int64_t {size}" for size in sizes]),
        data=", ".join(given.values()),
        sizes=", ".join(sizes),
        call=call,
    )


def _pointers(program: Program, given: dict[str, str]) -> list[str]:
    return [_pointer_type(each) + given[each.name] for each in program.arguments if each.name in given]


def _pointer_type(argument: Argument) -> str:
    element = DTYPES[argument.dtype].c
    return f"{element} *" if argument.role == "output" else f"const {element} *"


def _sanitize(text: str) -> str:
    """Make the text safe to use in a C comment and at the end of a C identifier."""
    return re.sub(r"[^A-Za-z0-9]", "_", text)
