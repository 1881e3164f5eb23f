"""Writes the C header of an exported library: the template header.h, plus declarations for each kernel."""

import re
from collections.abc import Mapping
from pathlib import Path
from string import Template

from pipeline.base.dtypes import DTYPES
from pipeline.runtime.program import Argument, Program

_CPU_KERNEL = Template("""\
/* Compiled for $chip. Its tensors are:
$table
 */
int32_t $symbol(const DLTensor *tensors, int32_t count, char *message);
int32_t ${symbol}_bind(void **constants, const DLTensor *tensors, int32_t count, char *message);
int32_t ${symbol}_bound(const void *constants, const DLTensor *tensors, int32_t count, char *message);

static inline int32_t ${symbol}_arrays($pointers, char *message) {
  int64_t extents[] = {$extents};
  DLTensor tensors[] = {
$tensors
  };
  return $symbol(tensors, $count, message);
}""")


def format_header(programs: Mapping[str, Program]) -> str:
    kernels = "\n\n".join(_declarations(symbol, program) for symbol, program in programs.items())
    return Template(Path(__file__).with_suffix(".h").read_text()).substitute(kernels=kernels)


def _declarations(symbol: str, program: Program) -> str:
    if program.cpu is None:
        return f"/* {program.name} runs on {program.kind}: call it through pipeline.runtime.load_module. */"
    table, pointers, tensors = [], [], []
    extents: list[int] = []
    for position, argument in enumerate(program.arguments):
        safe_name, dtype = _sanitize(argument.name), argument.datatype
        name = f"arg{position}_{safe_name}"
        table.append(f" *   {position}  {safe_name}  {dtype}{list(argument.shape)}  {argument.role}")
        pointers.append(f"{_pointer_type(argument)}{name}")
        layout = f"{len(argument.shape)}, {{{dtype.type_code}, {dtype.bits}, 1}}, extents + {len(extents)}"
        tensors.append(f"    {{(void *){name}, {{kDLCPU, 0}}, {layout}, NULL, 0}},")
        extents += argument.shape
    return _CPU_KERNEL.substitute(
        chip=_sanitize(program.cpu.chip),
        table="\n".join(table),
        symbol=symbol,
        pointers=", ".join(pointers),
        extents=", ".join(map(str, extents or [1])),
        tensors="\n".join(tensors),
        count=len(tensors),
    )


def _pointer_type(argument: Argument) -> str:
    element = DTYPES[argument.dtype].c
    return f"{element} *" if argument.role == "output" else f"const {element} *"


def _sanitize(text: str) -> str:
    """Make the text safe to use in a C comment and at the end of a C identifier."""
    return re.sub(r"[^A-Za-z0-9]", "_", text)
