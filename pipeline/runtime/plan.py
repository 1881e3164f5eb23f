"""The plan of a network: the kernels that it calls, in order, and where each call's operands lie.

One plan serves every device and every caller. codegen/native/c/plan.c runs it on a CPU, and gpu_network.py on
a GPU. Nothing is decided during a run but the run-time sizes, which every call receives by name.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

# In the order of Space in codegen/native/c/kernel.h.
SPACES = NOWHERE, ARGUMENT, ARENA, WEIGHTS = "nowhere", "argument", "arena", "weights"

CPU_ALIGNMENT = 64
GPU_ALIGNMENT = 4096  # of an OpenCL sub-buffer, on any device that we know


class Place(NamedTuple):
    """Where an operand of a network's kernel call lies: in the arguments, the arena or the weights.

    `space` is NOWHERE for a constant of which the kernel reads only the packed copy.
    """

    space: str
    offset: int = 0  # in bytes; for an ARGUMENT, its position among the network's arguments
    nbytes: int = 0  # at the upper bounds of the sizes


@dataclass(frozen=True)
class Step:
    """One kernel call in a network's plan, with the locations of its operands."""

    kernel: int  # a position in `Program.kernels`
    label: str  # names the nodes of the user's model that the call computes
    operands: tuple[Place, ...]
    workspace: int  # the offset of the kernel's temporaries in the arena
    # On a CPU, the offset of the kernel's packed constants in the weights. A GPU packs them when it first
    # runs, once for each distinct number here.
    constants: int
    sizes: tuple[str, ...] = ()  # the network's sizes that the kernel takes, in the kernel's order


@dataclass(frozen=True)
class Plan:
    """A network's kernel calls in order, and the bytes that its temporaries and its weights take."""

    steps: tuple[Step, ...]
    arena_bytes: int
    weights_bytes: int
    # An exported library names the file that holds its weights, and knows the header of that file.
    weights_file: str = ""
    weights_header: str = ""

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Plan":
        def step(row: dict[str, Any]) -> Step:
            operands = tuple(Place(*each) for each in row["operands"])
            return replace(Step(**row), operands=operands, sizes=tuple(row.get("sizes", ())))

        return replace(Plan(**data), steps=tuple(map(step, data["steps"])))
