"""What the lowering of a tensorized stage, and the rule that schedules one, know about the whole operator."""

from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.base.expr import Expr, Index
from pipeline.base.target import Gpu, Target, capability
from pipeline.language.operator import Input, Operator, Stage, size_ranges
from pipeline.lowering.ir import Buffer, CommitCopies
from pipeline.lowering.ir.simplify import actual_extents
from pipeline.lowering.ir.warps import required_capability
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.inlining import expand
from pipeline.schedule.state import Plans, StagePlan


def has_asynchronous_copies(gpu: Gpu) -> bool:
    return capability(gpu.arch) >= required_capability(CommitCopies())


@dataclass(frozen=True)
class Context:
    operator: Operator
    plans: Plans
    target: Target

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {name: plan.stage for name, plan in self.plans.items()}

    def extents(self, name: str) -> tuple[Index, ...]:
        """Return a tensor's extents, which may depend on run-time sizes."""
        tensor = self._tensor(name)
        return actual_extents(tensor.shape, tensor.limits, size_ranges(self.operator.sizes))

    def buffer(self, name: str) -> Buffer:
        """Return a tensor as it lies in global memory. Only an argument has strides that vary."""
        tensor = self._tensor(name)
        varies = any(tensor.limits) and (name not in self.plans or name in self.operator.outputs)
        extents = self.extents(name) if varies else ()
        return Buffer(name, tensor.shape, tensor.dtype, "global", dynamic_shape=extents)

    def term(self, plan: StagePlan, domain: Domain) -> Expr:
        """Return a sum's term over its loops, with the inlined stages expanded."""
        return expand(self.plans, replace(plan.stage, body=domain.body), domain.axes, domain.ranges)

    def _tensor(self, name: str) -> Input | Stage:
        return self.stages.get(name) or self.operator.tensors[name]
