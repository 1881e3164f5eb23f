"""Read the matrix instructions of CUDA's tensor cores from the files that ship in instructions/cuda/.

The 32 threads of a warp, its *lanes*, run such an instruction together. Each lane holds a few elements of
each matrix in its registers, which are called its *fragment*. A `Layout` says which elements those are.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.base.affine import Ranges
from pipeline.base.documents import read_yaml
from pipeline.base.errors import ConfigError
from pipeline.base.expr import Expr, Index, Load, loads
from pipeline.base.files import data_folder
from pipeline.base.schema import READER
from pipeline.base.target import Target, capability
from pipeline.language.loader import parse_operator
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.warps import WARP


@dataclass(frozen=True)
class _File:
    doc: str
    meaning: dict[str, Any]
    layouts: dict[str, str]
    capability: int
    intrinsic: str
    cost: int
    operand_bits: int = 0


@dataclass(frozen=True)
class Layout:
    """How one matrix of an instruction is spread over the lanes of a warp.

    Both factors are described with their terms last, so the second factor's shape is (columns, terms).
    """

    dtype: str
    shape: tuple[int, int]
    indices: tuple[Expr, Expr]  # of element `e` of the fragment of `lane`

    @property
    def count(self) -> int:
        """The number of elements in one lane's fragment."""
        return math.prod(self.shape) // WARP

    def position(self, lane: Index, element: Index, ranges: Ranges) -> tuple[Index, Index]:
        """Return the indices in the matrix of one element of a lane's fragment."""
        simplify = Simplifier({"lane": lane, "e": element}, ranges)
        return simplify.index(self.indices[0]), simplify.index(self.indices[1])


@dataclass(frozen=True)
class MatrixInstruction:
    """An instruction with which a warp adds the product of the matrices `a` and `b` to `c`."""

    name: str
    a: Layout
    b: Layout
    c: Layout
    capability: int  # the compute capability of the oldest chip that has it, such as 80
    intrinsic: str
    cost: int  # the cycles for which it occupies a tensor core
    operand_bits: int  # the significant bits that it keeps of a floating-point factor

    @property
    def rows(self) -> int:
        return self.c.shape[0]

    @property
    def columns(self) -> int:
        return self.c.shape[1]

    @property
    def terms(self) -> int:
        return self.a.shape[1]

    @property
    def always_rounds(self) -> bool:
        """Whether it drops bits even of factors that have its operands' type, as TF32 does of `float32`."""
        return self.a.dtype == self.c.dtype

    def runs_on(self, target: Target) -> bool:
        return bool(target.kind == "cuda" and target.gpu and capability(target.gpu.arch) >= self.capability)


@functools.cache
def matrix_instructions() -> Mapping[str, MatrixInstruction]:
    paths = sorted((data_folder("instructions") / "cuda").glob("*.yaml"))
    return {path.stem: read_matrix_instruction(path) for path in paths}


def read_matrix_instruction(path: Path) -> MatrixInstruction:
    file = READER.read(_File, read_yaml(path), str(path))
    meaning = parse_operator(file.meaning, path.stem)
    product = meaning.stages[-1]
    axes = [axis.name for axis in product.axes + product.reduce_axes]
    read = [[axes.index(getattr(x, "name", axes[0])) for x in load.indices] for load in loads(product.body)]
    if product.combiner != "sum" or read != [[0, 2], [2, 1]] or file.layouts.keys() != meaning.tensors.keys():
        raise ConfigError(
            f"{path}: `meaning` must be a matrix product, such as C[i:16, j:8] = sum(A[i, k] * B[k, j] for k "
            "in range(8)), and `layouts` must have an entry for each of its three matrices."
        )

    def layout(name: str, order: int = 1) -> Layout:
        matrix = meaning.tensors[name]
        definition = {
            "inputs": {name: list(matrix.shape)},
            "compute": f"Fragment[lane:{WARP}, e:{math.prod(matrix.shape) // WARP}] = {file.layouts[name]}",
            "outputs": ["Fragment"],
        }
        element = parse_operator(definition, path.stem).stages[-1].body
        assert isinstance(element, Load)
        (first, second), (height, width) = element.indices[::order], matrix.shape[::order]
        return Layout(matrix.dtype, (height, width), (first, second))

    a, b = (load.tensor for load in loads(product.body))
    layouts = layout(a), layout(b, -1), layout(product.name)
    return MatrixInstruction(
        path.stem, *layouts, file.capability, file.intrinsic, file.cost, file.operand_bits
    )
