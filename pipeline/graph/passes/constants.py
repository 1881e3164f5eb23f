"""Constant folding, of whole stages and of parts of expressions. A scalar becomes a literal.

Adjacent constant factors are multiplied together, which leaves little of a batch normalisation:

    (X[i, c] - Mean[c]) / sqrt(Var[c] + eps) * Gamma[c] + Beta[c]
        ->    (X[i, c] - Mean[c]) * S[c] + Beta[c]

The factor stays in the kernel's epilogue, so the weights before it are not copied. Nothing large is folded
into a result with more bytes than it reads, so quantised weights stay narrow and broadcasts stay small.
"""

import math
from dataclasses import replace

import numpy as np

from pipeline.base.dtypes import is_float, itemsize
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, loads, map_operands, walk
from pipeline.graph.execute import by_reference
from pipeline.graph.graph import Array, constant
from pipeline.graph.passes.indices import DimVar, axes_in, position_of
from pipeline.graph.passes.inlining import inline
from pipeline.graph.passes.kernel import Kernel
from pipeline.graph.passes.program import Program, Tensor, regroup, reindexed, unused_name
from pipeline.graph.passes.simplify import literal
from pipeline.graph.passes.structure import is_constant_expr, is_view

_SMALL = 4096  # A result with up to this many elements may be folded even if it is larger than its inputs.


def fold_constants(program: Program) -> Program:
    folder = _Folder(program)
    for name, tensor in program.tensors.items():
        folder.add(name, tensor)
    return program.with_tensors(folder.tensors)


class _Folder:
    def __init__(self, program: Program) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._original = program.tensors
        self._literals: dict[str, Tensor] = {}

    def add(self, name: str, tensor: Tensor) -> None:
        tensor = inline(tensor, self._literals, self.tensors)
        if tensor.body and not tensor.value and not is_view(tensor) and self._is_foldable(tensor):
            tensor = self._folded(name, tensor)
        elif tensor.body and any(self.tensors[read].is_constant for read in tensor.reads):
            body = self._fold_parts(tensor.body, name, tensor)
            tensor = tensor if body == tensor.body else tensor.with_body(body)
        self.tensors[name] = tensor
        if tensor.is_constant and _is_uniform(data := tensor.data):
            value = literal(
                data.flat[0].item() if data.dtype.kind in "iub" else float(data.flat[0]), tensor.dtype
            )
            self._literals[name] = Tensor(tensor.shape, tensor.dtype, value, origins=tensor.origins)

    def _is_foldable(self, tensor: Tensor) -> bool:
        assert tensor.body
        sources = [self.tensors[name] for name in tensor.reads]
        if not all(source.is_constant for source in sources):
            return False
        static = all(isinstance(extent, int) for extent in tensor.extents)
        if not static or any(isinstance(node, DimVar) for node in walk(tensor.body)):
            return False
        read = sum(source.most_elements * itemsize(source.dtype) for source in sources)
        # Quantised weights of any size stay narrow, because an integer product may yet read them.
        narrow = any(len(source.shape) > 1 and source.dtype in ("int8", "uint8") for source in sources)
        small = tensor.most_elements <= _SMALL and not narrow
        return small or tensor.most_elements * itemsize(tensor.dtype) <= read

    def _folded(self, name: str, tensor: Tensor) -> Tensor:
        kernel, arguments = Kernel.of({name: tensor}, self.tensors)
        arrays = [self.tensors[argument].data for argument in arguments]
        (result,) = by_reference(kernel.operator("constant", ()), arrays)
        origins = tensor.origins.union(*(self.tensors[read].origins for read in tensor.reads))
        return Tensor(tensor.shape, tensor.dtype, value=constant(name, result), origins=origins)

    def _fold_parts(self, expr: Expr, name: str, owner: Tensor) -> Expr:
        if isinstance(expr, Load):
            return expr
        if self._is_constant_part(expr, owner):
            return self._fold_part(expr, name, owner) or expr
        expr = map_operands(expr, lambda operand: self._fold_parts(operand, name, owner))
        match expr:
            case Binary("mul", Binary("mul" | "div" as op, x, inner), outer) if is_float(expr.dtype):
                factor = Binary(op, outer, inner, expr.dtype)
                if self._is_constant_part(factor, owner) and (folded := self._fold_part(factor, name, owner)):
                    data = np.abs(self.tensors[folded.tensor].data)
                    normal = np.isfinite(data) & ((data == 0) | (data >= np.finfo(data.dtype).tiny))
                    return Binary("mul", x, folded, expr.dtype) if normal.all() else expr
        return expr

    def _is_constant_part(self, expr: Expr, owner: Tensor) -> bool:
        """Return whether a subexpression depends only on constants, and can be computed in advance.

        The part may lie under a guard, so it must be safe everywhere: it reads whole dimensions only.
        """
        if not is_float(expr.dtype) or isinstance(expr, Cast | Const | Select):
            return False
        parts = loads(expr)
        if not parts or not is_constant_expr(expr, self.tensors):
            return False
        pairs = (x for load in parts for x in zip(load.indices, self.tensors[load.tensor].shape, strict=True))
        whole = all((at := position_of(i)) is not None and owner.extents[at] == n for i, n in pairs)
        return whole and all(is_float(node.dtype) or position_of(node) is not None for node in walk(expr))

    def _fold_part(self, expr: Expr, name: str, owner: Tensor) -> Load | None:
        used = sorted(axes_in(expr))
        whole = Tensor(owner.extents, expr.dtype, expr)
        part = reindexed({name: whole}, {name: regroup(whole, [[position] for position in used])})[name]
        if not self._is_foldable(part):
            return None
        name = unused_name(f"{name}.constant", {**self._original, **self.tensors})
        self.tensors[name] = self._folded(name, replace(part, origins=owner.origins))
        return Load(name, tuple(whole.point[position] for position in used), expr.dtype)


def _is_uniform(data: Array) -> bool:
    """Return whether a constant array can be replaced by one literal.

    That holds for a single element, and for a small array of equal integers, such as zero points.
    """
    if data.size == 1:
        return not math.isnan(float(data.flat[0]))
    integers = data.dtype.kind in "iub" and 0 < data.size <= 16 * _SMALL
    return integers and bool((data == data.flat[0]).all())
