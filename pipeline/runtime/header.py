"""Writes the C header of an exported library: the template header.h, plus declarations for each kernel."""

import re
from collections.abc import Mapping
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
_STATIC_ARRAYS = Template("""
static inline int32_t ${symbol}_arrays($pointers, char *message) {
  int64_t extents[] = {$extents};
  DLTensor tensors[] = {
$tensors
  };
  return $symbol(tensors, $count, message);
}""")
_DYNAMIC_ARRAYS = Template("""\
int32_t ${symbol}_sized(const void *constants, const void *const *data, const int64_t *sizes, char *message);

static inline int32_t ${symbol}_arrays($pointers, $size_parameters, char *message) {
  const void *data[] = {$data};
  int64_t sizes[] = {$sizes};
  return ${symbol}_sized(NULL, data, sizes, message);
}""")


def format_header(programs: Mapping[str, Program]) -> str:
    kernels = "\n\n".join(_declarations(symbol, program) for symbol, program in programs.items())
    return Template(Path(__file__).with_suffix(".h").read_text()).substitute(kernels=kernels)


def _declarations(symbol: str, program: Program) -> str:
    if program.cpu is None:
        return f"/* {program.name} runs on {program.kind}: call it through pipeline.runtime.load_module. */"
    names = [f"arg{position}_{_sanitize(each.name)}" for position, each in enumerate(program.arguments)]
    pointers = ", ".join(
        _pointer_type(each) + name for each, name in zip(program.arguments, names, strict=True)
    )
    arrays = _dynamic_arrays if program.sizes else _static_arrays
    functions = _CPU_KERNEL.substitute(chip=_sanitize(program.cpu.chip), table=_table(program), symbol=symbol)
    functions += (_LOADING if program.network else _BINDING).substitute(symbol=symbol)
    return functions + arrays(program, symbol, names, pointers)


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


def _static_arrays(program: Program, symbol: str, names: list[str], pointers: str) -> str:
    tensors = []
    extents: list[int] = []
    for argument, name in zip(program.arguments, names, strict=True):
        dtype = argument.datatype
        layout = f"{len(argument.shape)}, {{{dtype.type_code}, {dtype.bits}, 1}}, extents + {len(extents)}"
        tensors.append(f"    {{(void *){name}, {{kDLCPU, 0}}, {layout}, NULL, 0}},")
        extents += argument.shape
    return _STATIC_ARRAYS.substitute(
        symbol=symbol,
        pointers=pointers,
        extents=", ".join(map(str, extents or [1])),
        tensors="\n".join(tensors),
        count=len(tensors),
    )


def _dynamic_arrays(program: Program, symbol: str, names: list[str], pointers: str) -> str:
    sizes = [f"size{index}_{_sanitize(size.name)}" for index, size in enumerate(program.sizes)]
    return _DYNAMIC_ARRAYS.substitute(
        symbol=symbol,
        pointers=pointers,
        size_parameters=", ".join(f"int64_t {size}" for size in sizes),
        data=", ".join(names),
        sizes=", ".join(sizes),
    )


def _pointer_type(argument: Argument) -> str:
    element = DTYPES[argument.dtype].c
    return f"{element} *" if argument.role == "output" else f"const {element} *"


def _sanitize(text: str) -> str:
    """Make the text safe to use in a C comment and at the end of a C identifier."""
    return re.sub(r"[^A-Za-z0-9]", "_", text)
