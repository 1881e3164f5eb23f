"""Joins a graph's kernels, its arena and its weights into one plan, and binds that plan to the weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.base.cache import Cache
from pipeline.base.errors import UserError
from pipeline.base.target import Target
from pipeline.codegen.modules import c_identifier
from pipeline.codegen.support import LlvmToolchain, load_plan
from pipeline.compiler import Compiler
from pipeline.database import Workload
from pipeline.graph.dims import as_formula
from pipeline.graph.graph import Graph, Node, Value
from pipeline.graph.plan.arena import Lifetime, place_in_arena
from pipeline.graph.plan.kernels import CompiledKernel, Lookup, compile_kernels
from pipeline.graph.plan.storage import Block, Call, assign_storage
from pipeline.graph.plan.weights import WeightsLayout
from pipeline.runtime import Network
from pipeline.runtime.gpu_network import GpuRunner
from pipeline.runtime.network import CpuRunner
from pipeline.runtime.plan import ARENA, ARGUMENT, CPU_ALIGNMENT, GPU_ALIGNMENT, Place, Plan, Step
from pipeline.runtime.program import Argument, CpuCode, Program, Size

_NAMED_SOURCES = 3  # how many of the user's nodes a label names


def build_network(
    graph: Graph, compiler: Compiler, cache: Cache | None = None, updates: Mapping[Value, Value] = {}
) -> Network:
    """Compile an optimised graph into a runnable `Network`, which has its own copy of the constants.

    `updates` maps outputs to inputs of the same shape and type. The caller may pass the same array for such
    an output and its input, which is then updated in place.
    """
    return compile_graph(graph, compiler, cache, updates).bind(graph)


def compile_graph(
    graph: Graph,
    compiler: Compiler,
    cache: Cache | None = None,
    updates: Mapping[Value, Value] = {},
    lookup: Lookup | None = None,
) -> "CompiledGraph":
    """Compile a graph's kernels and plan its memory, without binding its weights.

    `updates` is as in `build_network`. `lookup`, if given, finds schedules in place of the compiler's stores.
    """
    kernels: dict[Workload, CompiledKernel] = {}

    def compile_calls(calls: list[Call]) -> list[tuple[Call, int]]:
        """Compile the workloads that are new, and pair each call with the position of its kernel."""
        nodes = _by_workload(calls)
        new = {workload: label(each[0]) for workload, each in nodes.items() if workload not in kernels}
        operators = [workload.operator for workload in new]
        built = compile_kernels(operators, list(new.values()), compiler, cache, lookup or compiler.stored)
        kernels.update(zip(new, built, strict=True))
        positions = {node: n for n, workload in enumerate(kernels) for node in nodes.get(workload, ())}
        return [(call, positions[call.node]) for call in calls]

    calls = compile_calls(assign_storage(graph, updates))
    # Only its schedule shows whether an in-place kernel reads its input after it has begun to write.
    if apart := _outputs_with_snapshots(calls, list(kernels.values())):
        calls = compile_calls(assign_storage(graph, updates, apart))
    return CompiledGraph(graph, updates, compiler.target, list(kernels.values()), calls)


def _outputs_with_snapshots(calls: list[tuple[Call, int]], kernels: list[CompiledKernel]) -> set[Value]:
    return {
        value
        for call, kernel in calls
        for value, argument in zip(
            call.node.inputs + call.node.outputs, kernels[kernel].module.arguments, strict=True
        )
        if argument.snapshot
    }


def kernel_operators(graph: Graph, updates: Mapping[Value, Value] = {}) -> dict[Workload, list[Node]]:
    """Return the distinct workloads that building the graph compiles, in order, each with its nodes."""
    return _by_workload(assign_storage(graph, updates))


def _by_workload(calls: Iterable[Call]) -> dict[Workload, list[Node]]:
    nodes: dict[Workload, list[Node]] = {}
    for call in calls:
        nodes.setdefault(Workload(call.node.operator), []).append(call.node)
    return nodes


def label(node: Node) -> str:
    """Return a node's name for messages, as in `node 'embed' (gather)`."""
    sources = node.sources or (node.outputs[0].name,)
    names = ", ".join(f"'{name}'" for name in sources[:_NAMED_SOURCES])
    more = f" and {len(sources) - _NAMED_SOURCES} more" if len(sources) > _NAMED_SOURCES else ""
    return f"node{'s' * (len(sources) > 1)} {names}{more} ({node.operator.name})"


class CompiledGraph:
    """A graph's compiled kernels and memory plan, without its weights.

    `bind` adds weights to give a runnable network. All such networks share the code and the arenas.
    """

    def __init__(
        self,
        graph: Graph,
        updates: Mapping[Value, Value],
        target: Target,
        kernels: Sequence[CompiledKernel],
        calls: Sequence[tuple[Call, int]],
    ) -> None:
        self.kernels, self._target, self._form = kernels, target, _form(graph)
        self._layout = WeightsLayout(kernels)
        programs = tuple(kernel.module.program for kernel in kernels)
        plan = _make_plan(calls, programs, self._layout, GPU_ALIGNMENT if target.gpu else CPU_ALIGNMENT)
        sizes = tuple(Size(size.name, size.low, size.high) for size in graph.sizes)
        name, arguments = c_identifier(graph.name), _arguments(graph, updates)
        self.program = Program(name, target.kind, arguments, {}, sizes=sizes, kernels=programs, network=plan)
        if cpu := target.cpu:
            code = CpuCode(cpu.triple, target.chip, cpu.features, plan.arena_bytes, 0)
            self.program = replace(self.program, cpu=code)
            self._native = load_plan(self.program, [kernel.module.executable for kernel in kernels])

    def fits(self, graph: Graph) -> bool:
        """Return whether this code can run `graph`: only the constants' values may differ."""
        return _form(graph) == self._form

    def bind(self, graph: Graph) -> Network:
        """Return a runnable network from this code and a packed copy of the constants of `graph`."""
        if not self.fits(graph):
            raise UserError(f"'{graph.name}' has other nodes than the graph that was compiled.")
        weights, gpu = self._layout.fill(graph), self._target.gpu
        runner = GpuRunner(self.program, weights, gpu.device) if gpu else CpuRunner(self._native, weights)
        return Network(self.program, runner, LlvmToolchain(), weights)


def _make_plan(
    calls: Sequence[tuple[Call, int]], programs: Sequence[Program], layout: WeightsLayout, alignment: int
) -> Plan:
    lifetimes: dict[Block | int, Lifetime] = {}  # The key of a call's workspace is the call's number.
    for number, (call, kernel) in enumerate(calls):
        lifetimes[number] = Lifetime(number, number, programs[kernel].workspace_bytes)
        for block in call.blocks:
            if block.argument is None and block.constant is None:
                first = lifetimes[block].first if block in lifetimes else number
                lifetimes[block] = Lifetime(first, number, block.nbytes)
    starts, arena_bytes = place_in_arena(list(lifetimes.values()), alignment)
    offsets = dict(zip(lifetimes, starts, strict=True))

    def place(block: Block, kernel: int, argument: int) -> Place:
        if block.argument is not None:
            return Place(ARGUMENT, block.argument, block.nbytes)
        if block.constant is not None:
            return layout.place_original(block, kernel, argument)
        return Place(ARENA, offsets[block], block.nbytes)

    steps = []
    for number, (call, kernel) in enumerate(calls):
        packed = layout.place_packed(call, kernel)
        operands = tuple(place(block, kernel, argument) for argument, block in enumerate(call.blocks))
        sizes = tuple(size.name for size in call.node.operator.sizes)
        steps.append(Step(kernel, label(call.node), operands, offsets[number], packed, sizes))
    return Plan(tuple(steps), arena_bytes, layout.nbytes)


def _arguments(graph: Graph, updates: Mapping[Value, Value]) -> tuple[Argument, ...]:
    """Return the network's inputs and outputs as arguments. Underscores make a repeated name unique."""
    names: dict[Value, str] = {}
    for value in graph.inputs + graph.outputs:
        name = value.name
        while name in names.values():
            name += "_"
        names[value] = name

    def argument(value: Value) -> Argument:
        role = "input" if value in graph.inputs else "output"
        dims = None if value.shape == value.bound_shape else tuple(map(as_formula, value.shape))
        source = names[updates[value]] if value in updates else None
        return Argument(names[value], value.bound_shape, value.dtype, role, dims, source)

    return tuple(map(argument, names))


def _form(graph: Graph) -> object:
    """Return a key that is equal for graphs which can share compiled code.

    It holds the operators, their wiring and which constants share data, but not the constants' values.
    """
    written = [value for node in graph.nodes for value in node.outputs]
    values = [*graph.inputs, *graph.constants, *written]
    numbers = {value: number for number, value in enumerate(values)}
    arrays = {id(value.data): numbers[value] for value in graph.constants}
    return (
        [(value.shape, value.dtype, arrays.get(id(value.data))) for value in values],
        [(node.operator, [numbers[value] for value in node.inputs]) for node in graph.nodes],
        [numbers[value] for value in graph.outputs],
    )
