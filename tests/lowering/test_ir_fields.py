"""The generic traversals see every part of a statement."""

from dataclasses import dataclass, replace

import pytest

from pipeline.base import affine
from pipeline.base.expr import Expr, Load
from pipeline.lowering.ir import SERIAL, Block, Buffer, Call, Element, For, PrimFunc
from pipeline.lowering.ir.fields import classify_fields
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, substitute, unrolled_size
from pipeline.lowering.ir.verify import verify

ROW, TERM = affine.variable("i"), affine.variable("r")
CALL = Call("total", (Element("Y", (ROW,)),), (Load("X", (ROW, TERM), "int8"),), (("r", 4),))
ARGUMENTS = (Buffer("X", (3, 4), "int8", "input"), Buffer("Y", (3,), "int32", "output"))


def function(*body):
    return PrimFunc("f", ARGUMENTS, (For("i", 3, SERIAL, body),))


def test_a_call_declares_its_reads_and_writes():
    func = function(CALL)
    verify(func)
    assert (buffers_read(func.body), buffers_written(func.body)) == ({"X"}, {"Y"})
    assert unrolled_size(func.body) == 1
    fixed = function(*substitute((CALL,), {"i": affine.constant(2)}, {}))
    assert str(fixed).endswith("Y[2] <- total(X[2, r] for r in range(4))")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"axes": ()}, "outside its loop"),
        ({"axes": (("r", 4), ("i", 3))}, "shadows a loop"),
        ({"writes": (Element("X", (ROW, TERM)),)}, "the input X is written"),
        ({"writes": (Element("Z", ()),)}, "outside its scope"),
    ],
)
def test_the_verifier_checks_calls(changes, message):
    with pytest.raises(AssertionError, match=message):
        verify(function(replace(CALL, **changes)))


def test_fields_are_classified_by_type_or_refused():
    @dataclass
    class Known:
        name: str
        body: Block
        guard: Expr | None
        destination: Element

    @dataclass
    class Opaque:
        cases: dict[int, Block]

    assert classify_fields(Known) == (("body",), ("guard", "destination"))
    with pytest.raises(TypeError, match=r"Opaque\.cases"):
        classify_fields(Opaque)
