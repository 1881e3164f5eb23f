"""The rewrite that finds the position of an extreme in little more than one pass over the terms.

As written, `argmax` takes one pass for the maximum and a slower one for its position. This rewrite keeps the
maximum of each chunk of the row, and searches only the first chunk that holds the row's maximum:

    M[i] = max(X[i, j] for j)                     M.chunks[i, c] = max(X[i, 256 * c + j] for j in range(256))
                                           ->     M[i] = max(M.chunks[i, c] for c)
    Y[i] = min(j for j if X[i, j] == M[i])        Y.chunk[i] = min(c for c if M.chunks[i, c] == M[i])
                                                  Y.offset[i] = the same, in the chunk Y.chunk[i] of X
                                                  Y[i] = 256 * Y.chunk[i] + Y.offset[i]
"""

from dataclasses import replace

from pipeline.base.dtypes import INDEX
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Unary, Var, map_operands
from pipeline.base.integers import ceil_div
from pipeline.language.bounds import can_fail
from pipeline.language.editing import load_of, replace_stages
from pipeline.language.linear.forms import Linear, as_index, compare, filtered, fresh, integer, names, number
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.ragged import split_filters
from pipeline.language.structure import substituted


def find_extreme(operator: Operator, stage: Stage) -> tuple[Stage, Expr] | None:
    """If the stage finds the first position of a row's extreme, return that extreme and its term."""
    conditions, position = split_filters(stage)
    if stage.combiner != "min" or len(stage.reduce_axes) != 1 or len(conditions) != 1 or can_fail(stage.body):
        return None
    (axis,), (test,) = stage.reduce_axes, conditions
    index = position.a if isinstance(position, Cast) and position.dtype == "int32" else position
    if axis.limit or index.dtype != INDEX or (form := Linear.of(index)).weights != {Var(axis.name): 1}:
        return None
    if axis.extent + abs(form.offset) >= 1 << 30:  # Positions must fit an int32.
        return None
    match test:
        case Binary("or", equal, Unary("isnan", term)) if isinstance(equal, Binary) and equal.a == term:
            test = equal
    if not isinstance(test, Binary) or test.op != "eq":
        return None
    for term, read in ((test.a, test.b), (test.b, test.a)):
        extreme = operator.tensors[read.tensor] if isinstance(read, Load) else None
        if not isinstance(extreme, Stage) or extreme.combiner not in ("max", "min"):
            continue
        own, theirs = stage.axes + stage.reduce_axes, extreme.axes + extreme.reduce_axes
        if [x.count for x in own] != [x.count for x in theirs] or read != replace(
            load_of(stage), tensor=extreme.name, dtype=read.dtype
        ):
            continue
        if substituted(extreme.body, {a.name: Var(b.name) for a, b in zip(theirs, own, strict=True)}) == term:
            return extreme, term
    return None


def search_by_chunks(operator: Operator, stage: Stage, length: int) -> Operator:
    """Rewrite the search for an extreme's first position to look only in one chunk of `length` terms."""
    if not (found := find_extreme(operator, stage)):
        raise Illegal(f"'{stage.name}' does not find the first position of an extreme in a whole row.")
    (extreme, term), (axis,) = found, stage.reduce_axes
    if not 0 < length <= axis.extent or f"{extreme.name}.chunks" in operator.tensors:
        raise Illegal(f"`length` must be from 1 to {axis.extent}, and the row must not be in chunks already.")
    count = ceil_div(axis.extent, length)

    (row,) = extreme.reduce_axes
    outer = Axis(fresh(f"{row.name}.chunk", names(extreme.axes)), count)
    place = integer("add", integer("mul", Var(outer.name), number(length)), Var(row.name))
    body = substituted(extreme.body, {row.name: place})
    if axis.extent % length:
        body = filtered([compare("lt", place, row.count)], body, extreme.combiner)
    chunks = Stage(
        f"{extreme.name}.chunks",
        (*extreme.axes, outer),
        body,
        body.dtype,
        (Axis(row.name, length),),
        extreme.combiner,
    )
    total = replace(extreme, body=load_of(chunks), reduce_axes=(outer,))

    (test,), position = split_filters(stage)

    def first_where(suffix: str, condition: Expr, extent: int) -> Stage:
        body = filtered([condition], Cast(Var(axis.name), "int32"), "min")
        return Stage(f"{stage.name}.{suffix}", stage.axes, body, "int32", (Axis(axis.name, extent),), "min")

    def by_chunk(expr: Expr) -> Expr:
        own = replace(load_of(chunks), indices=(*load_of(stage).indices, Var(axis.name)))
        return own if expr == term else map_operands(expr, by_chunk)

    chunk = first_where("chunk", by_chunk(test), count)
    # The last chunk may be short, and is then searched with the end of the one before, which has no extreme.
    # The clamps also prove that the loads need no run-time check.
    start = integer("mul", as_index(load_of(chunk)), number(length))
    start = integer("max", integer("min", start, number(axis.extent - length)), number(0))
    offset = first_where(
        "offset", substituted(test, {axis.name: integer("add", start, Var(axis.name))}), length
    )
    value = substituted(position, {axis.name: integer("add", start, as_index(load_of(offset)))})
    exists = compare("lt", load_of(offset), Const(length, "int32"))
    result = Stage(stage.name, stage.axes, filtered([exists], value, "min"), stage.dtype)
    return replace_stages(operator, {extreme.name: [chunks, total], stage.name: [chunk, offset, result]})
