"""Inputs on which `tests/benchmarks/fuzz_parser.py` found a fault."""

import tracemalloc

from pipeline.language import flops
from tests.support.written import written


def test_counting_the_work_does_not_list_a_long_tensor_of_row_pointers():
    op = written(
        "Y[i:4] = sum(Data[p] for p in range(Ptr[i], Ptr[i + 1]))",
        Data=[1000],
        Ptr={"shape": [2**26], "dtype": "int32", "offsets": 1000},
    )
    tracemalloc.start()
    try:
        assert flops(op) <= 1000
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
