"""Group stages into kernels (operator fusion). A kernel stores only its last stage's result.

* A product or a window is a kernel, together with its padding and its epilogue.
* Two products without weights, with a softmax or a like reduction of rows between them, are one kernel. This
  is attention, whose scores then never leave the cache.
* Any other stage joins the kernel that alone reads it, unless that has a product. So a norm is one kernel
  however it is spelt out, and it includes the residual sum if no product has taken that as its epilogue.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pipeline.base.expr import Load
from pipeline.graph.dims import at_most
from pipeline.graph.passes.indices import axes_in, position_of
from pipeline.graph.passes.program import Program, Tensor
from pipeline.graph.passes.structure import epilogue_of, factors_of, is_heavy, is_padding, weights_of

_MOST_STAGES, _MOST_READS = 16, 40
_LONG_ROW = 16  # elements


def write_sinks_in_place(program: Program) -> Program:
    """Remove each final copy into a stored result (a sink), by storing the copied stage there directly."""
    tensors = dict(program.tensors)
    for name, sink in program.tensors.items():
        if sink.value and isinstance(sink.body, Load) and sink.body.indices == sink.point:
            source = tensors[sink.body.tensor]
            if not sink.combiner and not source.value and source.shape == sink.shape:
                tensors[sink.body.tensor] = replace(
                    source, value=sink.value, origins=source.origins | sink.origins
                )
                del tensors[name]
    return program.with_tensors(tensors)


def group_stages(program: Program) -> list[list[str]]:
    """Partition the stages into kernels, and return each kernel's stage names, all in topological order."""
    return _Grouper(program).groups()


class _Grouper:
    def __init__(self, program: Program) -> None:
        self._program, self._tensors = program, program.tensors
        self._order = {name: position for position, name in enumerate(program.tensors)}
        # Maps each epilogue to its heavy stage. If it has two, as a residual sum may, the later one is used.
        heavy = [name for name, tensor in program.tensors.items() if is_heavy(tensor)]
        self._centres = {name: name for name in heavy}
        for name in heavy:
            if (last := epilogue_of(program, name)) and not self._cuts_columns(name, last):
                self._centres[last] = name

    def _cuts_columns(self, name: str, epilogue: str) -> bool:
        """Return whether fusing `epilogue` into the product `name` would leave its vectors too short.

        That happens if the product's last axis is short and the epilogue, such as a channel shuffle, moves
        it.
        """
        product = self._tensors[name]
        weights, rank = weights_of(product, self._tensors), len(product.shape)
        if (
            not weights
            or not axes_in(weights) >= {rank - 2, rank - 1}
            or at_most(_LONG_ROW, product.shape[-1])
        ):
            return False
        load = next(load for load in self._tensors[epilogue].loads if load.tensor == name)
        return load.indices[-2:] != product.point[-2:]

    def groups(self) -> list[list[str]]:
        groups: list[list[str]] = []
        placed: set[str] = set()
        for name in reversed(list(self._tensors)):
            if self._tensors[name].body and name not in placed:
                groups.append(sorted(self._kernel_ending_in(name), key=self._order.__getitem__))
                placed.update(groups[-1])
        return groups[::-1]

    def _kernel_ending_in(self, last: str) -> set[str]:
        if (centre := self._centres.get(last)) is None:
            return self._grown({last}, lambda name: name not in self._centres)
        unit = {last, centre}
        operands = self._tensors[centre].reads
        padded = self._grown(unit, lambda name: name in operands and self._is_plain_padding(name))
        return self._attention(centre, unit) or padded

    def _is_plain_padding(self, name: str) -> bool:
        return is_padding(self._tensors[name]) and name not in self._centres

    def _attention(self, centre: str, unit: set[str]) -> set[str] | None:
        second = self._tensors[centre]
        for load in second.loads if self._is_weightless_product(centre) else ():
            scores = self._tensors[load.tensor].shape
            kept = (position_of(index) in range(len(second.shape)) for index in load.indices)
            rows = tuple(extent for extent, is_row in zip(scores, kept, strict=True) if is_row)
            shapes = (scores, rows)
            group = self._grown(unit, lambda x: x not in self._centres and self._tensors[x].shape in shapes)  # noqa: B023
            if not any(self._tensors[name].combiner for name in group - unit):
                continue
            for name in self._candidates(group):
                first = self._centres.get(name)
                if first and self._tensors[name].shape == scores and self._is_weightless_product(first):
                    return group | {name, first}
        return None

    def _is_weightless_product(self, name: str) -> bool:
        return bool(factors_of(self._tensors[name])) and not weights_of(self._tensors[name], self._tensors)

    def _grown(self, group: set[str], accepts: Callable[[str], bool]) -> set[str]:
        group = set(group)
        while len(group) < _MOST_STAGES and (name := next(filter(accepts, self._candidates(group)), None)):
            group.add(name)
        return group

    def _candidates(self, group: set[str]) -> list[str]:
        """Return the producers that may be fused into the kernel whose stages are `group`.

        Only the group may read such a stage, and the kernel must stay within `_MOST_READS` inputs.
        """
        read = _reads(group, self._tensors)
        return [
            name
            for name in sorted(read, key=self._order.__getitem__, reverse=True)
            if not self._tensors[name].value and group.issuperset(self._program.readers[name])
            if len(read.union(self._tensors[name].reads)) <= _MOST_READS
        ]


def _reads(group: set[str], tensors: Mapping[str, Tensor]) -> set[str]:
    return {read for name in group for read in tensors[name].reads} - group
