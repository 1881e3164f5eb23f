"""The per-store family of features (Ansor's), with a row for each written buffer. See docs/features.md."""

import math
import operator
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from pipeline.base.errors import UserError
from pipeline.features.memory import BUFFER_FEATURES, Footprints, levels
from pipeline.features.sites import Site, find_sites, signed_logs
from pipeline.lowering import ir
from pipeline.lowering.ir import For, PrimFunc

DEFAULT_BUFFERS = 5
DEFAULT_LINE_BYTES = 64

_ARITHMETIC = ("mad", "addsub", "mul", "divmod", "cmp", "mathfunc", "otherfunc")
_OPERATIONS = (
    *(f"{kind}_{name}" for kind in ("float", "int") for name in _ARITHMETIC),
    "bool_op",
    "select_op",
)
_FLOPS = _OPERATIONS[: len(_ARITHMETIC)]
_ANNOTATIONS = {"vec": ir.VECTORIZE, "unroll": ir.UNROLL, "parallel": ir.PARALLEL}
_PLACES = ("Inner", "Middle", "Outer")
_POSITIONS = ("None", *(place + kind for kind in ("Spatial", "Reduce") for place in _PLACES), "Mixed")
_GPU_AXES = (*ir.BLOCK_AXES, *ir.THREAD_AXES, ir.VTHREAD)
_CURVE = np.arange(1, 11) / 10  # the fractions of the work at which arithmetic intensity is sampled


def get_per_store_feature_names(max_n_bufs: int | None = None) -> list[str]:
    """Return the per-store feature names: 74, plus 18 for each of `max_n_bufs` buffers (default 5)."""
    annotation = ("num", "prod", "len", *(f"type.kPos{position}" for position in _POSITIONS))
    return [
        *_OPERATIONS,
        *(f"{prefix}_{name}" for prefix in _ANNOTATIONS for name in annotation),
        "is_gpu",
        *(f"{axis.replace('.', '_')}_len" for axis in _GPU_AXES),
        *(f"B{number}.{name}" for number in range(_buffer_count(max_n_bufs)) for name in BUFFER_FEATURES),
        *(f"arith_intensity_curve_{number}" for number in range(len(_CURVE))),
        *("alloc_size", "alloc_prod", "alloc_outer_prod", "alloc_inner_prod"),
        *("outer_prod", "num_loops", "auto_unroll_max_step"),
    ]


def features_from_primfunc(
    func: PrimFunc,
    cache_line_bytes: int = DEFAULT_LINE_BYTES,
    max_n_bufs: int | None = None,
    log_scale: bool = False,
) -> NDArray[np.float64]:
    """Return the matrix of per-store features: a row for each written buffer, in order of first store.

    `max_n_bufs` is the number of accessed buffers that each row describes.
    """
    if not cache_line_bytes > 0:
        raise UserError(f"cache_line_bytes must be positive, but is {cache_line_bytes}.")
    rows = store_rows(find_sites(func), cache_line_bytes, _buffer_count(max_n_bufs))
    columns = len(get_per_store_feature_names(max_n_bufs))
    table = np.array(list(rows.values()), np.float64).reshape(-1, columns)
    return signed_logs(table) if log_scale else table


def named_features_from_primfunc(
    func: PrimFunc,
    cache_line_bytes: int = DEFAULT_LINE_BYTES,
    max_n_bufs: int | None = None,
    log_scale: bool = False,
) -> dict[str, NDArray[np.float64]]:
    """Return the columns of `features_from_primfunc`, by name."""
    table = features_from_primfunc(func, cache_line_bytes, max_n_bufs, log_scale)
    return dict(zip(get_per_store_feature_names(max_n_bufs), table.T, strict=True))


def written_buffers(func: PrimFunc) -> list[str]:
    """Return the names of the buffers that `func` writes, in the row order of `features_from_primfunc`."""
    return list(dict.fromkeys(site.store.buffer for site in find_sites(func)))


def store_rows(sites: list[Site], line_bytes: int, buffers: int) -> dict[str, list[float]]:
    """Return the row of per-store features for each written buffer, describing up to `buffers` accessed ones.

    Operation counts are summed over a buffer's stores. The other features describe its last store.
    """
    footprints = Footprints(sites)
    is_gpu = any(loop.kind in _GPU_AXES for site in sites for loop in site.loops)
    writers: dict[str, list[Site]] = {}
    for site in sites:
        writers.setdefault(site.store.buffer, []).append(site)
    rows = {}
    for name, (*others, site) in writers.items():
        loops, buffer = levels(site), site.accesses[0].buffer
        memory = [value for row in footprints.buffer_features(site, line_bytes)[:buffers] for value in row]
        rows[name] = [
            *_operation_counts([*others, site]),
            *(value for kind in _ANNOTATIONS.values() for value in _annotation(loops, kind)),
            is_gpu,
            *(math.prod([loop.extent for loop in loops if loop.kind == axis]) for axis in _GPU_AXES),
            *memory,
            *[0] * (buffers * len(BUFFER_FEATURES) - len(memory)),
            *_intensity_curve(site, loops, footprints.bytes_by_level(site)),
            *(buffer.nbytes, buffer.size * site.allocations),
            *(site.allocations, site.iterations / site.allocations),
            *(site.iterations, len(loops), 0),
        ]
    return rows


def _buffer_count(max_n_bufs: int | None) -> int:
    if max_n_bufs is not None and operator.index(max_n_bufs) < 0:
        raise UserError(f"max_n_bufs must not be negative, but is {max_n_bufs}.")
    return DEFAULT_BUFFERS if max_n_bufs is None else max_n_bufs


def _operation_counts(sites: list[Site]) -> list[int]:
    counts = dict.fromkeys(_OPERATIONS, 0)
    for site in sites:
        for name, count in site.operations.items():
            counts[name] += count * site.iterations
    return list(counts.values())


def _annotation(loops: list[For], kind: str) -> list[int]:
    """Return the features of the loops of one `kind`, such as the unrolled loops.

    They are the number of such loops, the product of their extents, the innermost extent, and a one-hot
    encoding of their position in the nest.
    """
    marked = [loop for loop in loops if loop.kind == kind]
    extents = [loop.extent for loop in marked]
    one_hot = [0] * len(_POSITIONS)
    one_hot[_POSITIONS.index(_position(loops, marked))] = 1
    return [len(marked), math.prod(extents) if marked else 0, extents[0] if marked else 0, *one_hot]


def _position(loops: list[For], marked: list[For]) -> str:
    if not marked:
        return "None"
    first = marked[0]
    if any(loop.reduces != first.reduces for loop in marked):
        return "Mixed"
    peers = [loop for loop in loops if loop.reduces == first.reduces]
    place = "Inner" if first is peers[0] else "Outer" if marked[-1] is peers[-1] else "Middle"
    return place + ("Reduce" if first.reduces else "Spatial")


def _intensity_curve(site: Site, loops: list[For], nbytes: list[int]) -> list[float]:
    """Return a store's arithmetic intensity (operations per byte), sampled at ten points along its loop nest.

    `loops` are innermost first, and `nbytes` holds the bytes that one run of each loop touches.
    """
    each = sum(site.operations.get(name, 0) for name in _FLOPS)
    if not each or not loops:
        return [0.0] * len(_CURVE)
    flops = [float(each * count) for count in accumulate((loop.extent for loop in loops), operator.mul)]
    intensities = [work / size for work, size in zip(flops, nbytes, strict=True)]
    curve: list[float] = np.interp(_CURVE * flops[-1], flops, intensities).tolist()
    return curve
