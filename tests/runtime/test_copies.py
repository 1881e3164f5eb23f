"""Pickled and deep-copied kernels work like their originals, and outlive them."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from tests.support.cross import need
from tests.support.native import elementwise, scale_by_square
from tests.support.process import run_python

X = np.arange(8, dtype=np.float32)


@pytest.fixture(scope="module")
def built():
    module = scale_by_square()
    module.import_module(elementwise(shape=(8,)))
    return module


@pytest.fixture(scope="module")
def library(built, tmp_path_factory):
    need("cc")
    path = tmp_path_factory.mktemp("copies") / "scale.so"
    built.export_library(path)
    return path


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("origin", ["built", "loaded"])
def test_a_copy_works(built, library, origin, duplicate):
    module = built if origin == "built" else runtime.load_module(library)
    kind = module.type_key
    originals = (module, module.entry_func, module.bind(W=3), module.bind(W=2).bind(X=X))
    whole, function, bound, fully_bound = map(duplicate, originals)
    del module, originals
    assert whole.type_key == kind
    assert_array_equal(whole(3, X), 9 * X)
    assert_array_equal(whole["add"](X, X), 2 * X)
    assert_array_equal(function(3, X), 9 * X)
    assert_array_equal(bound(X), 9 * X)
    assert_array_equal(duplicate(bound)(X[::-1]), 9 * X[::-1])
    assert_array_equal(fully_bound(), 4 * X)


def test_another_process_needs_neither_the_file_nor_the_compiler(built, tmp_path):
    need("cc")
    built.export_library(tmp_path / "scale.tar")
    (tmp_path / "kernel.pickle").write_bytes(
        pickle.dumps(runtime.load_module(tmp_path / "scale.tar").bind(W=3))
    )
    (tmp_path / "scale.tar").unlink()
    source = """
        import os, pathlib, pickle, sys, numpy as np

        os.environ["PATH"] = ""
        print(pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())(np.ones(8, np.float32)).sum())
        assert "llvmlite" not in sys.modules
    """
    assert run_python(source, tmp_path / "kernel.pickle") == "72.0\n"


def test_a_linked_kernel_is_pickled_by_name(library):
    source = """
        import ctypes, pickle, sys, numpy as np
        from pipeline import runtime

        ctypes.CDLL(sys.argv[1])
        bound = runtime.system_lib()["scale"].bind(W=3)
        print(pickle.loads(pickle.dumps(bound))(np.ones(8, np.float32)).sum())
    """
    assert run_python(source, library) == "72.0\n"
