"""Emit CUDA kernels with a probe before each access of global or shared memory.

A probe calls the machine, which checks the address and adds it to a trace. Each probe has a number, and a
`Site` that describes its access.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from pipeline.base.dtypes import BOOL, itemsize
from pipeline.codegen.emitter.arithmetic import ALWAYS, Arithmetic
from pipeline.codegen.emitter.builder import Value
from pipeline.codegen.emitter.memory import Address, MemoryEmitter
from pipeline.codegen.gpu.cuda import CudaEmitter
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import PRIVATE
from pipeline.lowering.ir import AsyncCopy, Buffer, LoadMatrix, Store, WarpStmt
from pipeline.lowering.ir.warps import ROW_BYTES, WARP


@dataclass
class Site:
    """A place in a kernel's code that accesses global or shared memory."""

    kernel: str
    buffer: Buffer
    kind: str  # "load", "store", "atomic", "ldmatrix" or "copy"
    nbytes: int
    alignment: int  # which the code claims for the address
    depth: int  # the number of enclosing loops that are not unrolled
    # The bytes of the instruction that a GPU runs here. The compiler merges adjacent accesses, so this is
    # larger than `nbytes` for the first of them, and 0 for the rest.
    merged_bytes: int
    lanes: int = WARP  # how many lanes of a warp take part

    @property
    def is_shared(self) -> bool:
        return self.buffer.scope == "shared"

    @property
    def writes(self) -> bool:
        return self.kind in ("store", "atomic") or (self.kind == "copy" and self.is_shared)


def emit_with_probes(kernels: Mapping[str, Kernel]) -> tuple[str, list[Site]]:
    sites: list[Site] = []
    return "\n".join(_ProbingEmitter(name, kernel, sites).define() for name, kernel in kernels.items()), sites


class _ProbingMemory(MemoryEmitter):
    def __init__(self, ops: Arithmetic, kernel: str, sites: list[Site]) -> None:
        super().__init__(ops)
        self._kernel, self._sites = kernel, sites
        self._wanted = ALWAYS  # the mask of the load that is being emitted
        self._probed: set[str] = set()  # the results of the loads so far
        # The sites that the compiler may merge, each under its constant offset in bytes.
        self._neighbours: dict[Hashable, dict[int, Site]] = defaultdict(dict)

    def load(self, place: Address, width: int, mask: Value) -> Value:
        self._wanted = mask
        return super().load(place, width, mask)

    def _read(self, place: Address, width: int, mask: Value = ALWAYS) -> Value:
        value = super()._read(place, width, mask)
        if place.buffer.dtype != BOOL and value.text not in self._probed:  # A bool is read as a byte.
            self._probed.add(value.text)
            lines = self.builder.scopes[value.depth].lines
            load = lines.pop()  # The probe must come first, since a stray load could end the process.
            self.probe(place, "load", width * itemsize(value.dtype), self._wanted, depth=value.depth)
            lines.append(load)
        return value

    def store(self, place: Address, value: Value, mask: Value) -> None:
        if mask == ALWAYS:  # Any other scalar store comes back here, inside a branch.
            self.probe(place, "store", value.width * itemsize(value.dtype))
        super().store(place, value, mask)

    def probe(
        self,
        place: Address,
        kind: str,
        nbytes: int,
        wanted: Value = ALWAYS,
        lanes: int = WARP,
        depth: int | None = None,
    ) -> None:
        """Emit a probe at the end of the scope at `depth`, or by default at the current point."""
        if place.buffer.scope in PRIVATE:
            return
        assert wanted.width == 1 and place.pointer.width == 1
        depth = self.builder.depth if depth is None else depth
        if wanted.depth > depth:  # The load was hoisted out of its mask's scope, so it does not use the mask.
            wanted = ALWAYS
        scopes = self.builder.scopes[: depth + 1]
        loops = sum(not scope.is_branch for scope in scopes[1:])
        alignment = nbytes if kind in ("ldmatrix", "copy") else place.align or itemsize(place.buffer.dtype)
        site = Site(self._kernel, place.buffer, kind, nbytes, alignment, loops, nbytes, lanes)
        if kind in ("load", "store") and wanted == ALWAYS and place.anchor:
            block = scopes[-1].cache.setdefault("identity", object())
            version = self._stores[place.buffer.name] if kind == "load" else None
            offset = place.displacement * itemsize(place.buffer.dtype)
            self._neighbours[block, kind, place.anchor, version][offset] = site
        base, pointer = (self.ops.convert("addrspacecast", x, "ptr") for x in (place.base, place.pointer))
        flag = self.ops.cast(wanted, "int32")
        self.builder.do(f"call void @tw_gpu_access(i32 {len(self._sites)}, {base}, {pointer}, {flag})", depth)
        self._sites.append(site)

    def merge_neighbours(self) -> None:
        """Merge adjacent, aligned accesses into wider ones, as the NVPTX back end does."""
        for group in self._neighbours.values():
            for offset, first in sorted(group.items()):
                while 0 < first.merged_bytes < first.alignment:
                    rest = [
                        group.get(offset + at)
                        for at in range(first.merged_bytes, 2 * first.merged_bytes, first.nbytes)
                    ]
                    followers = [site for site in rest if site and site.merged_bytes == first.nbytes]
                    if len(followers) < len(rest):
                        break
                    first.merged_bytes *= 2
                    for site in followers:
                        site.merged_bytes = 0


class _ProbingEmitter(CudaEmitter):
    memory: _ProbingMemory

    def __init__(self, name: str, kernel: Kernel, sites: list[Site]) -> None:
        # The machine watches one array for races, so even small shared buffers lie in the dynamic one.
        super().__init__(name, kernel, is_dynamic=True)
        self.memory = _ProbingMemory(self.ops, name, sites)

    def define(self) -> str:
        text = super().define()
        self.memory.merge_neighbours()
        return text

    def _store(self, store: Store, mask: Value, kept: Value) -> None:
        if store.atomic:
            self.memory.probe(self.place(store.buffer, store, mask), "atomic", itemsize(store.value.dtype))
        super()._store(store, mask, kept)

    def warp_statement(self, stmt: WarpStmt) -> None:
        if isinstance(stmt, LoadMatrix):
            self.memory.probe(self.locate(stmt.source), "ldmatrix", ROW_BYTES, lanes=8 * stmt.count)
        elif isinstance(stmt, AsyncCopy):
            wanted = self.value(stmt.condition)
            self.memory.probe(self.locate(stmt.source, wanted), "copy", stmt.nbytes, wanted)
            self.memory.probe(self.locate(stmt.destination), "copy", stmt.nbytes)
        super().warp_statement(stmt)
