"""Setting a loaded library's thread count, and binding weights from C with plain pointers."""

import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline import runtime

GEMM = [
    "op=gemm",
    "op.shape={M: 8, N: 4, K: 4}",
    "op.constants=[B]",
    "target.threads=4",
    "schedule=rows.yaml",
]

C_PROGRAM = r"""
#include <assert.h>
#include "gemm.h"

int main(void) {
  float a[32] = {2}, b[16] = {3}, c[32];
  void *constants;
  tilewright_set_num_threads(1);
  assert(!tilewright_gemm_bind_arrays(&constants, b, NULL));
  assert(!tilewright_gemm_bound_arrays(constants, a, b, c, SIZES NULL) && c[0] == 6);
  tilewright_free(constants);
  assert(tilewright_gemm_bind_arrays(&constants, NULL, NULL) == TILEWRIGHT_BAD_ARGUMENT);
  return 0;
}
"""

# The pool starts its workers when a loop first needs them, so the process's threads show the limit.
COUNT_THREADS = """
import os, numpy as np
from pipeline import runtime

runtime.set_num_threads(1)
gemm, before = runtime.load_module("gemm.so"), len(os.listdir("/proc/self/task"))
for limit in (1, 2, None):
    if limit != 1:
        runtime.set_num_threads(limit)
    assert (gemm(np.ones((8, 4), "f"), np.ones((4, 4), "f")) == 4).all()
    print(len(os.listdir("/proc/self/task")) - before)
"""


def export(*overrides):
    Path("rows.yaml").write_text("steps:\n  - parallel: {stage: C, loop: i}\n")
    pipeline.build(*GEMM, *overrides).export_library("gemm.so")


@pytest.mark.parametrize(("overrides", "sizes"), [([], ""), (["op.dynamic.M=[1,8]"], "5,")])
def test_c_binds_weights_with_plain_pointers(folder, overrides, sizes):
    export(*overrides)
    (folder / "main.c").write_text(C_PROGRAM.replace("SIZES", sizes))
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c", "./gemm.so"], check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_thread_count_of_a_loaded_library_can_be_set(folder):
    export()
    assert subprocess.check_output([sys.executable, "-c", COUNT_THREADS], text=True).split() == [
        "0",
        "1",
        "3",
    ]


def test_a_thread_count_must_be_positive():
    with pytest.raises(runtime.ArgumentError, match="positive"):
        runtime.set_num_threads(0)
