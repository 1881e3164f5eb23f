"""The notes that `ptxas` gives on a kernel."""

import re

import pytest

from pipeline import TilewrightError, codegen
from pipeline.codegen.gpu.ptx import resource_notes
from pipeline.language import load_operator
from pipeline.lowering import lower
from tests.support.gpus import TILED_GEMM, assemble, host, needs_ptxas, steps_of

pytestmark = needs_ptxas


@pytest.fixture(scope="module")
def ptx():
    return codegen.build(lower(load_operator("gemm"), steps_of(TILED_GEMM), host()), host()).get_source("ptx")


def test_the_notes_are_for_the_real_chip(ptx, tmp_path):
    if not (notes := resource_notes(ptx, "sm_120")):
        pytest.skip("needs a ptxas that supports sm_120")
    assert notes["registers"] == int(re.search(r"(\d+) registers", assemble(ptx, "sm_120", tmp_path))[1])
    assert notes != resource_notes(ptx, "sm_90")


def test_rejected_ptx_is_an_error(ptx):
    with pytest.raises(TilewrightError, match=r"ptxas rejected .*\berror\b"):
        resource_notes(ptx.replace("ret;", "mov.b32 %undeclared, 0;"), "sm_90")


def test_a_chip_that_ptxas_lacks_has_no_notes(ptx):
    assert resource_notes(ptx, "sm_990") == {}
