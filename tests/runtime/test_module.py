import functools
import pickle

import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from tests.support.native import elementwise


def test_functions_by_name(a, b):
    add, sub, mul = elementwise(), elementwise("fsub", "sub"), elementwise("fmul", "mul")
    add.import_module(sub)
    sub.import_module(mul)
    assert (add.entry_name, add.type_key, add.imported_modules) == ("add", "llvm", [sub])
    assert isinstance(add.entry_func, runtime.PackedFunc)
    assert add["add"] is add.get_function("add") is add.entry_func
    assert_array_equal(add.get_function("mul", query_imports=True)(a, b), a * b)
    with pytest.raises(AttributeError, match="no function 'sub'"):
        add.get_function("sub")
    with pytest.raises(ValueError, match="import itself"):
        mul.import_module(add)
    assert_array_equal(pickle.loads(pickle.dumps(add))["mul"](a, b), a * b)


def test_sources(add, tmp_path):
    assert add.get_source() == add.get_source("ll")
    assert "fadd" in add.get_source("ll")
    add.save(tmp_path / "add.s")
    assert (tmp_path / "add.s").read_text() == add.get_source("asm")
    assert "tw_kernel:" in add.get_source("asm")
    with pytest.raises(ValueError, match="Choose from: ll, asm"):
        add.get_source("ptx")


def test_global_functions(add, a, b, monkeypatch):
    monkeypatch.setattr("pipeline.runtime.registry._FUNCTIONS", {})

    @runtime.register_func("demo.double")
    def double(value):
        return 2 * value

    runtime.register_func(double)
    runtime.register_func("demo.add", add)
    assert runtime.register_func(add.entry_func) is runtime.get_global_func("add")
    with pytest.raises(TypeError, match="has no name"):
        runtime.register_func(functools.partial(double))
    assert runtime.get_global_func("demo.double")(4) == runtime.get_global_func("double")(4) == 8
    assert_array_equal(runtime.get_global_func("demo.add")(a, b), a + b)
    with pytest.raises(ValueError, match="override=True"):
        runtime.register_func("demo.add", double)
    runtime.register_func("demo.add", double, override=True)
    assert runtime.get_global_func("demo.add")(1) == 2
    assert runtime.get_global_func("demo.ad", allow_missing=True) is None
    with pytest.raises(ValueError, match=r"Did you mean 'demo\.add'"):
        runtime.get_global_func("demo.ad")


def test_inputs_go_by_name(a, b):
    sub = elementwise("fsub", "sub")
    assert_array_equal(sub(B=b, A=a), a - b)
    assert_array_equal(sub(a, B=b), a - b)
    with pytest.raises(TypeError, match="also needs the input 'A'"):
        sub(B=b)


def test_an_input_may_have_the_name_of_an_option(a, b):
    sub = elementwise("fsub", "sub", names=("stream", "sizes", "C"))
    assert_array_equal(sub(sizes=b, stream=a), a - b)
    assert_array_equal(sub(a, b, stream=None), a - b)
