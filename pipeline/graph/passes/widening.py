"""Store quantised activations in 16 bits, where the CPU has no instruction that multiplies bytes.

    Y[i, j] = sum((int32(Q[i, k]) - Z) * int32(W[k, j]) ...)
        ->    H[i, k] = int16(int32(Q[i, k]) - Z);  Y[i, j] = sum(int32(H[i, k]) * int32(W[k, j]) ...)

Such a CPU would widen the bytes again for every tile of the product, and then correct for the zero point.
The new stage usually joins the stage that quantises, so it costs nothing. The weights stay 8 bits wide.
"""

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, loads, map_operands
from pipeline.base.target import Target
from pipeline.graph.passes.indices import axes_in
from pipeline.graph.passes.program import Program, Tensor, unused_name
from pipeline.graph.passes.structure import weights_of
from pipeline.lowering.instructions.catalog import shipped_instructions

_HALF, _WIDE = "int16", "int32"


def prefers_wide_activations(target: Target) -> bool:
    """Return whether this target multiplies 16-bit activations at least as cheaply as 8-bit ones."""
    costs: dict[tuple[int, ...], float] = {}
    for each in shipped_instructions().values() if (cpu := target.cpu) else ():
        # An instruction that limits its operands' values cannot multiply whole bytes.
        if cpu and not each.largest and each.meaning.dtype == _WIDE and each.form(cpu, cpu.lanes(_WIDE)):
            widths = tuple(sorted(map(itemsize, each.operands.values())))
            costs[widths] = min(costs.get(widths, each.cost), each.cost / each.group)
    return (1, 2) in costs and costs[1, 2] <= costs.get((1, 1), costs[1, 2])


def widen_activations(program: Program) -> Program:
    tensors: dict[str, Tensor] = {}

    def widen(expr: Expr) -> Expr:
        if isinstance(expr, Select):  # Padding stays in the product.
            return Select(expr.condition, widen(expr.a), expr.b, expr.dtype)
        if (load := _centred_byte(expr)) is None:
            return expr
        source = tensors[load.tensor]
        element = _with_load(expr, load, Load(load.tensor, source.point, load.dtype))
        name = unused_name(f"{load.tensor}.wide", {**program.tensors, **tensors})
        tensors[name] = Tensor(source.shape, _HALF, Cast(element, _HALF))
        return Cast(Load(name, load.indices, _HALF), _WIDE)

    for name, tensor in program.tensors.items():
        weights, body = weights_of(tensor, program.tensors), tensor.body
        if weights and isinstance(body, Binary) and body.dtype == _WIDE and _has_bytes(weights):
            data = body.b if body.a is weights else body.a
            if axes_in(weights) - axes_in(data):  # Several columns use each activation.
                tensor = tensor.with_body(Binary("mul", widen(data), weights, _WIDE))
        tensors[name] = tensor
    return program.with_tensors(tensors)


def _has_bytes(expr: Expr) -> bool:
    return all(itemsize(load.dtype) == 1 for load in loads(expr))


def _centred_byte(expr: Expr) -> Load | None:
    """Match `int32(X[...]) - zero_point` with an 8-bit `X`, and return the load of `X`, or None.

    The zero point must be a scalar that fits a byte, or be absent.
    """
    match expr:
        case Cast(Load(dtype="int8" | "uint8") as load):
            return load
        case Binary("sub", Cast() as a, Cast(Load(indices=(), dtype="int8" | "uint8"))):
            return _centred_byte(a)
        case Binary("sub", Cast() as a, Const(zero)) if abs(zero) <= 255:
            return _centred_byte(a)
    return None


def _with_load(expr: Expr, old: Load, new: Load) -> Expr:
    return new if expr == old else map_operands(expr, lambda operand: _with_load(operand, old, new))
