"""Lays out a graph's constants in one block, and fills that block.

For a CPU, the block holds each call's packed constants. It holds an unpacked constant only if some kernel
reads that constant directly. For a GPU, the block holds the unpacked constants, and the device packs them.
Calls of one kernel on the same constants share one packed copy.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.base.integers import round_up
from pipeline.graph.graph import Graph
from pipeline.graph.plan.kernels import CompiledKernel
from pipeline.graph.plan.storage import Block, Call
from pipeline.runtime import DataType, NDArray
from pipeline.runtime.native import NativeKernel
from pipeline.runtime.plan import CPU_ALIGNMENT, NOWHERE, WEIGHTS, Place
from pipeline.runtime.weights import Weights

# A kernel's position, and for each of its arguments a position in `Graph.constants`, or None.
_Packing = tuple[int, tuple[int | None, ...]]


class WeightsLayout:
    """The offsets of a graph's constants in the block of weights.

    Constants are identified by their positions, so the layout keeps no data alive. It serves any graph that
    differs from the original only in the constants' values.
    """

    def __init__(self, kernels: Sequence[CompiledKernel]) -> None:
        self.nbytes = 0
        self._kernels = kernels
        self._originals: dict[int, Place] = {}
        self._packings: dict[_Packing, int] = {}

    def place_original(self, block: Block, kernel: int, argument: int) -> Place:
        """Return where an unpacked constant lies in the weights, and reserve that space on first use.

        It is passed as number `argument` to number `kernel`. If a CPU kernel reads only its packed copy, the
        place is `NOWHERE`.
        """
        assert block.constant is not None
        compiled = self._kernels[kernel]
        if compiled.module.program.cpu and argument not in compiled.read_at_run:
            return Place(NOWHERE)
        if block.constant not in self._originals:
            self._originals[block.constant] = Place(WEIGHTS, self._reserve(block.nbytes), block.nbytes)
        return self._originals[block.constant]

    def place_packed(self, call: Call, kernel: int) -> int:
        """Reserve space for a call's packed constants, and return their offset, for `Step.constants`.

        A GPU packs on the device, so there the result is only a number that identifies the packed copy.
        """
        packing = (kernel, tuple(block.constant for block in call.blocks))
        if packing not in self._packings:
            code = self._kernels[kernel].module.program.cpu
            self._packings[packing] = self._reserve(code.constants_bytes) if code else len(self._packings)
        return self._packings[packing]

    def fill(self, graph: Graph) -> Weights:
        weights = Weights.zeros(self.nbytes)
        for constant, place in self._originals.items():
            data = _dense(graph, constant).data
            assert isinstance(data, np.ndarray)
            weights.block[place.offset : place.offset + data.nbytes] = data.reshape(-1).view(np.uint8)
        for (kernel, constants), offset in self._packings.items():
            packer = self._kernels[kernel].packer
            if packer.program.cpu and packer.program.cpu.constants_bytes:
                assert isinstance(packer.executable, NativeKernel)
                arrays = [None if each is None else _dense(graph, each) for each in constants]
                packer.executable.pack_into(arrays, weights.block.ctypes.data + offset)
        return weights

    def _reserve(self, nbytes: int) -> int:
        offset, self.nbytes = self.nbytes, self.nbytes + round_up(nbytes, CPU_ALIGNMENT)
        return offset


def _dense(graph: Graph, constant: int) -> NDArray:
    value = graph.constants[constant]
    datatype = DataType(value.dtype)
    return NDArray.viewing(np.require(value.data, datatype.numpy, ["C", "A"]), datatype)
