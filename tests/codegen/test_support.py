"""Building for this processor and for others."""

import dataclasses
import platform

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline.base.errors import ConfigError, DeviceError
from pipeline.codegen import llvm
from pipeline.codegen.hardware import host, isa
from pipeline.runtime import ExportError, load_module
from pipeline.testing import generate_input_data
from tests.support import cross
from tests.support.native import elementwise
from tests.support.process import run_python

X = np.arange(24, dtype=np.float32).reshape(4, 6)
FOREIGN = cross.AARCH64 if platform.machine() == "x86_64" else cross.AVX2


def on(target, **changes):
    return dataclasses.replace(target, cpu=dataclasses.replace(target.cpu, **changes))


def test_the_host_is_detected():
    target = host.host_target()
    assert 1 <= target.threads <= psutil.cpu_count()
    assert host.host_target(3).threads == 3
    assert target.cpu.vector_bytes in (16, 32, 64)
    assert 0 < target.cpu.l1_bytes <= target.cpu.l2_bytes
    assert not host.why_not_runnable(target.cpu.triple, target.cpu.features)


def test_a_foreign_module_has_sources_but_cannot_be_called():
    module = elementwise(target=FOREIGN)
    assert "tw_kernel:" in module.get_source("asm")
    with pytest.raises(DeviceError, match=f"compiled for {FOREIGN.cpu.triple}"):
        module(X, X)


def test_one_library_holds_one_architecture(tmp_path):
    module = elementwise()
    module.import_module(elementwise(target=FOREIGN))
    with pytest.raises(ExportError, match="cannot hold"):
        module.export_library(tmp_path / "both.o")


def test_aarch64_code_runs(tmp_path):
    (result,) = cross.run_on_aarch64(elementwise(target=cross.AARCH64), [X, X * X], tmp_path)
    assert_array_equal(result, X + X * X)


@pytest.mark.parametrize(
    ("target", "magic"),
    [
        (on(cross.AARCH64, triple="arm64-apple-macosx13.0"), b"\xcf\xfa\xed\xfe"),
        (on(cross.AVX2, triple="x86_64-apple-macosx13.0"), b"\xcf\xfa\xed\xfe"),
        (cross.AARCH64, b"\x7fELF"),
        (cross.AVX2, b"\x7fELF"),
    ],
)
def test_every_platform_gives_an_object_without_warnings(tmp_path, capfd, target, magic):
    elementwise(target=target).export_library(tmp_path / "kernel.o")
    assert (tmp_path / "kernel.o").read_bytes()[:4] == magic
    assert not capfd.readouterr().err


def test_attributes_reach_every_function_or_are_an_error():
    text = "define void @f() {\n ret void\n}\n  define void @g() {\n ret void\n}"
    assert llvm.with_attributes(text, {"key": "value"}).count('nounwind "key"="value" {') == 2
    with pytest.raises(ValueError, match="opening brace"):
        llvm.with_attributes("define void @f()\n{ ret void }", {"key": "value"})


def test_an_unknown_platform_is_refused():
    with pytest.raises(ConfigError, match="riscv64"):
        elementwise(target=on(cross.AVX2, triple="riscv64-unknown-linux-gnu"))


def test_a_library_runs_only_on_a_chip_with_its_instructions(tmp_path):
    module = elementwise(target=cross.AVX2)
    assert_array_equal(cross.run_on_x86(module, [X, X], tmp_path, "Haswell")[0], 2 * X)
    with pytest.raises(cross.NativeFailure, match=r"\(5, .*lacks avx,"):
        cross.run_on_x86(module, [X, X], tmp_path, "Nehalem")
    with pytest.raises(cross.NativeFailure, match=r"\(5, .*lacks avx512f,"):
        cross.run_on_x86(elementwise(target=cross.AVX512), [X, X], tmp_path, "Haswell")


def test_python_reports_a_missing_instruction(tmp_path):
    cross.need("cc")
    target = host.host_target()
    lacking = [
        name
        for name in isa.EXTENSIONS[isa.platform_of(target.cpu.triple)[0]]
        if name not in isa.enabled(target.cpu.features)
    ]
    if not lacking:
        pytest.skip("this processor has every extension")
    module = elementwise(target=on(target, features=f"+{lacking[-1]}"))
    module.export_library(tmp_path / "add.so")
    for each in (module, load_module(tmp_path / "add.so")):
        with pytest.raises(DeviceError, match=f"lacks {lacking[-1]}"):
            each(X, X)


def test_builds_release_their_code_and_workspace():
    process = psutil.Process()

    def build(times):
        for _ in range(times):
            elementwise(nbytes=4 << 20)(X, X)
        return process.memory_info()

    before, after = build(20), build(100)
    assert after.rss - before.rss < 2 << 20
    assert after.vms - before.vms < 8 << 20


def test_an_object_loads_wherever_its_data_ends_in_a_page():
    """If this test fails, LLVM's loader aborts the process."""
    run_python("""
        from pipeline.codegen.hardware import host
        from pipeline.codegen import llvm

        names = ("exp", "log", "tanh", "erf", "floor", "sin", "cos", "tan")
        text = "".join(f"declare double @{name}(double)\\n" for name in names)
        calls = "".join(f"  call double @{name}(double %x) nobuiltin\\n" for name in names)
        text += f"define void @f(double %x) {{\\n{calls}  ret void\\n}}\\n"
        for size in range(3840, 4160, 8):
            data = f"@data = global [{size} x i8] zeroinitializer"
            assert llvm.LoadedObject(llvm.compiler(host.host_triple()).loadable(text + data)).address("f")
    """)


def test_bad_ir_raises_and_the_compiler_goes_on():
    compiler = llvm.compiler(host.host_triple())
    for text in ("define nonsense", "define i32 @f() {\n %a = add i32 %a, 1\n ret i32 %a\n}"):
        with pytest.raises(RuntimeError):
            compiler.object(text)
    assert "f:" in compiler.assembly("define void @f() { ret void }")


@pytest.mark.parametrize(("name", "entry"), [("Maß ä-d", "Mass_a_d"), ("3x3", "_3x3"), ("卷积", "kernel")])
def test_entry_names_are_c_identifiers(name, entry):
    assert elementwise(name=name, target=FOREIGN).entry_name == entry


def test_a_compiled_operator_with_packed_weights_is_exported_whole(tmp_path):
    cross.need("cc")
    shape = ("op.shape.M=37", "op.shape.N=70", "op.shape.K=129")
    with pytest.warns(UserWarning, match="untuned"):
        built = pipeline.build("op=gemm", *shape, "op.constants=[B]", "database=none")
    built.export_library(tmp_path / "gemm.so")
    a, b = (generate_input_data(each.shape, "int8").astype(np.float32) for each in built.arguments[:2])
    for module in (built, load_module(tmp_path / "gemm.so")):
        assert_array_equal(module(a, b), a @ b)
        assert_array_equal(module.bind(B=b)(a), a @ b)
