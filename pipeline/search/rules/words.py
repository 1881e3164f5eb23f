"""A sum of products of bytes, seen as one of words, so that it is tiled as a float32's would be."""

import math
from dataclasses import replace

from pipeline.base.integers import ceil_div
from pipeline.lowering.passes.dots import WORD, byte_factors
from pipeline.schedule.steps import Split
from pipeline.search.rules.view import Dim, Read, View

_LEAST_REUSE = 8  # of an operand that must be packed to make words of it


def in_words(view: View) -> View | None:
    """The view with one reduction dim counted in words, if each operand has them or is worth packing."""
    if view.stage.combiner != "sum" or not byte_factors(view.stage.body):
        return None
    dims = [dim for dim in view.dims if dim.reduces and dim.extent >= 2 * WORD]
    dims = [dim for dim in dims if dim.name not in view.tested and view.is_affine(dim)]
    for dim in dims[::-1]:
        if all(_has_words(read, dim) or _pays_to_pack(view, read, dim) for read in view.reads):
            words = replace(dim, name=f"{dim.name}.hi", extent=ceil_div(dim.extent, WORD))
            return replace(
                view,
                splits=(
                    *view.splits,
                    Split(view.stage.name, dim.name, (WORD,), (words.name, f"{dim.name}.lo")),
                ),
                dims=tuple(words if other == dim else other for other in view.dims),
                reads=tuple(_in_words(read, dim, words) for read in view.reads),
                word=f"{dim.name}.lo",
            )
    return None


def _has_words(read: Read, dim: Dim) -> bool:
    others = (stride for name, stride in read.strides.items() if name != dim.name)
    return read.strides.get(dim.name) == 1 and all(
        stride is None or not 0 < abs(stride) < WORD for stride in others
    )


def _pays_to_pack(view: View, read: Read, dim: Dim) -> bool:
    reuse = math.prod(
        other.extent for other in view.dims if not other.reduces and other.name not in read.strides
    )
    return dim.name in read.strides and read.cacheable and (reuse >= _LEAST_REUSE or read.constant)


def _in_words(read: Read, dim: Dim, words: Dim) -> Read:
    strides = {words.name if name == dim.name else name: stride for name, stride in read.strides.items()}
    if not _has_words(read, dim):
        return replace(read, strides=strides, loose=True)
    return replace(
        read, strides={name: stride and ceil_div(stride, WORD) for name, stride in strides.items()}
    )
