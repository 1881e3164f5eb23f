"""Schedules and compiles the distinct operators of a graph: from the cache, or else in parallel.

Choosing an untuned schedule takes longer than compiling it, so the workers do both, and the two results are
cached together. Tuned schedules are looked up at every build, and the schedule that is found is part of the
cache key.
"""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipeline import codegen
from pipeline.base.cache import Cache
from pipeline.base.errors import TilewrightError, UserError
from pipeline.base.files import find_data
from pipeline.codegen.hardware.host import host_target, usable_cores, why_not_runnable
from pipeline.compiler import Choice, Compiler
from pipeline.database import MemoryDatabase
from pipeline.language import Operator
from pipeline.lowering.ir.traversal import buffers_read
from pipeline.measure.child import Child, ChildError
from pipeline.runtime import Module
from pipeline.schedule.steps import Steps
from pipeline.search.space.interface import Knobs

_KERNELS_PER_WORKER = 4  # Starting a worker takes about as long as compiling this many kernels.
_TIMEOUT_SECONDS = 3600.0

Lookup = Callable[[Operator], Choice | None]  # Finds an operator's schedule. None means the untuned pick.


@dataclass(frozen=True)
class CompiledKernel:
    """A compiled kernel and its schedule. The fields from `operator` to `untuned` are as in `Choice`."""

    operator: Operator
    steps: Steps
    knobs: Knobs
    origin: str
    checked_by: str | None
    untuned: bool
    module: Module
    # The module that packs constants on this machine. It is `module`, unless that is for another processor.
    packer: Module
    read_at_run: frozenset[int]  # the positions of the arguments that are read outside the packing code


class _Task(NamedTuple):
    operator: Operator
    stored: Choice | None
    label: str


def compile_kernels(
    operators: Sequence[Operator],
    labels: Sequence[str],
    compiler: Compiler,
    cache: Cache | None,
    lookup: Lookup,
) -> list[CompiledKernel]:
    """Schedule and compile each operator, in parallel or from the cache, and return the kernels.

    `lookup` finds an operator's tuned schedule. `labels` name the operators in error messages.
    """
    tasks = [_Task(op, lookup(op), label) for op, label in zip(operators, labels, strict=True)]
    builder = KernelBuilder(replace(compiler, database=MemoryDatabase(), schedules=None), cache)
    found = {index: kernel for index, task in enumerate(tasks) if (kernel := builder.cached(task))}
    missing = {index: task for index, task in enumerate(tasks) if index not in found}
    workers = min(usable_cores(), len(missing) // _KERNELS_PER_WORKER)
    built = (
        _in_workers(builder, list(missing.values()), workers)
        if workers > 1
        else map(builder.build, missing.values())
    )
    found.update(zip(missing, built, strict=True))
    if cache and missing:
        cache.trim()
    return [_described(found[index], task) for index, task in enumerate(tasks)]


def _described(kernel: CompiledKernel, task: _Task) -> CompiledKernel:
    """Copy `knobs`, `origin` and `checked_by` from the task's stored schedule to a compiled kernel.

    A kernel from the cache may have been built from another database, where those fields differed.
    """
    if choice := task.stored:
        return replace(kernel, knobs=choice.knobs, origin=choice.origin, checked_by=choice.checked_by)
    return kernel


class KernelBuilder:
    def __init__(self, compiler: Compiler, cache: Cache | None) -> None:
        self.compiler, self.cache = compiler, cache
        settings = {key: value for key, value in vars(compiler).items() if key not in ("database", "space")}
        space = find_data("conf/space", compiler.space).read_bytes()
        self._context = (settings, space, host_target(1))

    def cached(self, task: _Task) -> CompiledKernel | None:
        return self.cache.get(self._key(task)) if self.cache else None

    def build(self, task: _Task) -> CompiledKernel:
        try:
            kernel = self._compile(task.stored or self.compiler.untuned(task.operator))
        except UserError as error:
            raise type(error)(f"Cannot compile {task.label}: {error}") from None
        if self.cache:
            self.cache.put(self._key(task), kernel)
        return kernel

    def _key(self, task: _Task) -> object:
        """Return the key under which a task's kernel is cached.

        The key includes the names of the operator's stages and axes, because the schedule's steps refer to
        them.
        """
        identity = replace(task.operator, definition={})
        return "kernel", identity, task.stored and task.stored.steps, self._context

    def _compile(self, choice: Choice) -> CompiledKernel:
        func, cpu = choice.func, self.compiler.target.cpu
        module = packer = self.compiler.build(choice)
        if cpu and func.setup and why_not_runnable(cpu.triple, cpu.features):
            packer = codegen.build(replace(func, body=()), host_target())
        read = buffers_read(func.body)
        positions = frozenset(n for n, buffer in enumerate(func.arguments) if buffer.name in read)
        description = (choice.operator, choice.steps, choice.knobs, choice.origin, choice.checked_by)
        return CompiledKernel(*description, choice.untuned, module, packer, positions)


def _in_workers(builder: KernelBuilder, tasks: list[_Task], count: int) -> list[CompiledKernel]:
    children = [Child(f"{__name__}:KernelBuilder", builder.compiler, builder.cache) for _ in range(count)]
    idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
    for child in children:
        idle.put(child)

    def build(task: _Task) -> CompiledKernel:
        child = idle.get()
        try:
            kernel: CompiledKernel = child.call(_TIMEOUT_SECONDS, "build", task)
        except ChildError as error:
            if error.by_user:
                raise UserError(str(error)) from None
            raise TilewrightError(f"Cannot compile {task.label}: {error}") from None
        finally:
            idle.put(child)
        return kernel

    pool = ThreadPoolExecutor(count)
    try:
        return list(pool.map(build, tasks))
    finally:
        pool.shutdown(cancel_futures=True)
        for child in children:
            child.close()
