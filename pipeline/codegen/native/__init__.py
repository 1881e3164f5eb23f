"""The native runtime of CPU kernels: argument checks, workspaces, the thread pool and the entry points.

The source is the C code in c/; start reading at c/runtime.c. Users need no C compiler, because the LLVM IR of
that code is committed in generated/, one file for each platform. `make native` remakes those files.
"""

from pathlib import Path

from pipeline.codegen.hardware import isa

FOLDER = Path(__file__).parent

# The symbols that join the runtime's IR to the IR from descriptors.py. A library does not export them.
INTERNAL_SYMBOLS = (
    "tw_python_table",
    "tw_call",
    "tw_call_sized",
    "tw_bind",
    "tw_stop_workers",
    "tw_free_workspaces",
    "tw_map_weights",
    "tw_unmap_weights",
    "tw_cpuid",
    "tw_read_xcr0",
)


def generated_path(architecture: str, system: str) -> Path:
    return FOLDER / "generated" / f"{architecture}-{system}.ll"


def runtime_ir(triple: str) -> list[str]:
    """Return the LLVM modules that together form the runtime for this triple."""
    architecture, system = isa.platform_of(triple)
    paths = [generated_path(architecture, system)]
    if architecture == "x86_64":
        paths.append(FOLDER / "cpuid.ll")
    return [path.read_text() for path in paths]
