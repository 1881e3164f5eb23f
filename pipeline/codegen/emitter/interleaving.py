"""Interleaves independent long-latency computations, such as an unrolled GELU, so that the CPU overlaps them.

A core looks only about a hundred instructions ahead. If the chains of an unrolled epilogue follow one
another, it therefore works on one at a time, and waits for the latency of every instruction.

    a1 a2 a3 store   b1 b2 b3 store    ->    a1 b1 a2 b2 a3 b3 store store
"""

import re
from collections.abc import Sequence

from pipeline.base.expr import Binary, Unary, loads, walk
from pipeline.base.functions import BUILTINS
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import UNROLL, VECTORIZE, For, If, Store, statements

_REGISTER = re.compile(r"%v\d+")


def has_independent_chains(loop: For) -> bool:
    """Return whether the loop is an unrolled nest that applies a slow function like `exp` element-wise.

    Each iteration then stores its own element, and reads no other element of the result.
    """
    inner = list(statements(loop.body))
    flat = all(stmt.kind in (UNROLL, VECTORIZE) for stmt in inner if isinstance(stmt, For))
    match [stmt for stmt in inner if not isinstance(stmt, For | If)]:
        case [Store(buffer, indices, value, None)] if flat and not can_fail(value):
            calls = (node.op for node in walk(value) if isinstance(node, Unary | Binary))
            own = all(load.indices == indices for load in loads(value) if load.tensor == buffer)
            loops = {stmt.var for stmt in (loop, *inner) if isinstance(stmt, For) and stmt.extent > 1}
            distinct = loops <= {term for index in indices for term, _ in index.terms}
            return own and distinct and any(op in BUILTINS and BUILTINS[op].long_chain for op in calls)
    return False


def interleaved(lines: Sequence[str], chains: int) -> list[str]:
    """Interleave lines of LLVM IR, so that the computations of `chains` consecutive stores overlap.

    Code that contains a label is returned unchanged. The caller must know that no load reads what an earlier
    store among these lines has written.
    """
    if any(line.rstrip().endswith(":") or ":\n" in line for line in lines):
        return list(lines)
    runs: list[list[str]] = [[]]
    for line in lines:
        runs[-1].append(line)
        if line.lstrip().startswith(("store ", "call void @llvm.masked.store")):
            runs.append([])
    result: list[str] = []
    for start in range(0, len(runs), chains):
        result += _merged(runs[start : start + chains])
    return result


def _merged(runs: Sequence[Sequence[str]]) -> list[str]:
    """Merge instruction sequences evenly into one, keeping each instruction after those that it uses."""
    progress: dict[str, float] = {}
    keyed = []
    for run in runs:
        for position, line in enumerate(run, 1):
            names = _REGISTER.findall(line)
            key = max([position / len(run), *(progress.get(name, 0) for name in names)])
            if line.lstrip().startswith("%"):
                progress[line.split()[0]] = key
            keyed.append((key, line))
    return [line for _, line in sorted(keyed, key=lambda item: item[0])]
