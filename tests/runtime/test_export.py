import ctypes
import io
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.runtime import ExportError, LinkError, LoadError
from pipeline.runtime.linker import link_shared
from tests.support.cross import need
from tests.support.native import elementwise, scale_by_square
from tests.support.process import run_python

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module")
def bundle():
    """Make nested modules: `add` imports `scale`, which imports a second `add` that has awkward names."""
    add, scale = elementwise(), scale_by_square()
    scale.import_module(elementwise("fsub", names=("float", 'größe */ "%s\n', "message")))
    add.import_module(scale)
    return add


@pytest.fixture(scope="module")
def library(bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "kernels.so"
    bundle.export_library(path)
    return path


@pytest.mark.parametrize("suffix", [".so", ".o", ".tar"])
def test_round_trip(bundle, tmp_path, suffix, a, b):
    path = tmp_path / "new földer" / f"my kernels{suffix}"
    bundle.export_library(str(path))
    assert {each.name for each in path.parent.iterdir()} == {path.name, "my kernels.h"}
    add = runtime.load_module(path)
    (scale,) = add.imported_modules
    assert (add.type_key, add.arguments, add.get_source()) == (
        "library",
        bundle.arguments,
        bundle.get_source(),
    )
    assert_array_equal(add(a, b), a + b)
    assert_array_equal(scale.imported_modules[0](a, b), a - b)
    bound, x = scale.bind(W=np.float32(3)), np.arange(8, dtype=np.float32)
    del add, scale
    assert_array_equal(bound(x), 9 * x)


def test_a_file_exported_again_gives_the_new_code(add, tmp_path, a, b):
    path = tmp_path / "kernel.so"
    add.export_library(path)
    old = runtime.load_module(path)
    elementwise("fmul").export_library(path)
    assert_array_equal(runtime.load_module(path)(a, b), a * b)
    assert_array_equal(old(a, b), a + b)
    with pytest.raises(ExportError, match="copy that file"):
        old.export_library(path)


def test_the_runtime_loads_alone_and_loads_stay_level(library):
    source = """
        import sys, numpy as np, psutil
        from pipeline import runtime

        a, process = np.ones((4, 6), np.float32), psutil.Process()
        def state():
            return process.num_threads(), process.num_fds(), len(process.memory_maps())
        def load(times):
            for _ in range(times):
                assert runtime.load_module(sys.argv[1])(a, a).sum() == 48

        before = state()
        load(100)
        memory = process.memory_info()
        load(1000)
        assert state() == before, (before, state())
        assert process.memory_info().rss - memory.rss < 2 << 20
        assert process.memory_info().vms - memory.vms < 3 << 20

        modules = [runtime.load_module(sys.argv[1]) for _ in range(5)]
        while modules:
            assert all(module(a, a).sum() == 48 for module in modules)
            assert process.num_threads() == before[0] + 1, "the libraries share one worker"
            del modules[0]
        heavy = {"llvmlite", "hydra", "optuna", "mlflow", "yaml", "pyopencl", "pipeline.codegen"}
        assert not heavy & set(sys.modules)
    """
    run_python(source, library)


C_PROGRAM = r"""
#include <assert.h>
#include <stdio.h>
#include "kernels.h"
#include "other.h"

static char message[TILEWRIGHT_MESSAGE_BYTES];
#define REFUSED(change) do { \
    DLTensor t[3] = {good[0], good[1], good[2]}; int count = 3; change; \
    assert(tilewright_add(t, count, NULL) == TILEWRIGHT_BAD_ARGUMENT); \
    tilewright_add(t, count, message); puts(message); } while (0)

int main(void) {
  float a[25], b[24], c[24], w = 3;
  for (int i = 0; i < 24; i++) a[i] = i, b[i] = 100;
  assert(!tilewright_add_2_arrays(a, b, c, message) && c[23] == -77);
  assert(!tilewright_exp_arrays(a, b, c, message) && c[23] == 2300);

  int64_t shape[] = {4, 6}, other[] = {6, 4}, dense[] = {6, 1}, transposed[] = {1, 4}, eight = 8;
  DLTensor good[] = {{a, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, dense, 0},
                     {b - 2, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 8},
                     {c, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0}};
  assert(!tilewright_add(good, 3, message) && c[0] == 100 && c[23] == 123);
  REFUSED(count = 2);
  REFUSED(t[0].device.device_type = (DLDeviceType)2);
  REFUSED(t[1].dtype.code = kDLInt);
  REFUSED(t[1].shape = other);
  REFUSED(t[1].ndim = 1);
  REFUSED(t[0].strides = transposed);
  REFUSED(t[2].data = NULL);
  REFUSED(t[0].byte_offset = 1);
  REFUSED(t[2].data = a + 1);

  void *constants;
  DLTensor scaled[3] = {{&w, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, NULL, NULL, 0}};
  assert(!tilewright_scale_bind(&constants, scaled, 3, message));
  for (int n = 1; n < 3; n++) scaled[n] = good[2 * n - 2], scaled[n].ndim = 1, scaled[n].shape = &eight;
  scaled[1].strides = NULL;
  w = 5; /* to tell packed constants from new ones */
  assert(!tilewright_scale_bound(constants, scaled, 3, message) && c[7] == 63);
  assert(!tilewright_scale(scaled, 3, message) && c[7] == 175);
  tilewright_free(constants);
  return 0;
}
"""


@pytest.mark.parametrize("suffix", [".so", ".o"])
def test_a_c_program_uses_two_libraries(bundle, tmp_path, suffix):
    files = [tmp_path / f"kernels{suffix}", tmp_path / f"other{suffix}"]
    bundle.export_library(files[0])
    elementwise("fmul", "exp").export_library(files[1])
    (tmp_path / "main.c").write_text(C_PROGRAM)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-Wno-array-bounds", "-lm", "-pthread"]
    subprocess.run(["cc", "main.c", *files, *flags, "-o", "main"], cwd=tmp_path, check=True)
    lines = subprocess.run([tmp_path / "main"], env={}, capture_output=True, text=True, check=True).stdout
    assert lines.replace(" (float32[4, 6])", "").splitlines() == [
        "the kernel takes 3 tensors, but was given 2",
        "argument 'A' is not on the CPU",
        "argument 'B' was given another element type",
        "argument 'B' was given another shape",
        "argument 'B' was given another shape",
        "argument 'A' is not dense and row-major",
        "argument 'C' is null, or not aligned to its element",
        "argument 'A' is null, or not aligned to its element",
        "argument 'C' is an output, and overlaps argument 'A'",
    ]


def test_the_header_is_valid_cpp(library):
    need("c++")
    source = f'#include "{library.with_suffix(".h")}"'
    subprocess.run(
        ["c++", "-xc++", "-Wall", "-Werror", "-fsyntax-only", "-"], input=source.encode(), check=True
    )


def test_a_library_needs_only_the_c_library(library):
    need("readelf")
    lines = subprocess.run(["readelf", "-d", library], capture_output=True, text=True, check=True).stdout
    needed = {line.split("[")[1].split(".")[0] for line in lines.splitlines() if "NEEDED" in line}
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libpthread"}


@pytest.mark.skipif(sys.platform != "linux", reason="finds private libraries through /proc")
@pytest.mark.parametrize(
    ("name", "mode"), [("everywhere", ctypes.RTLD_GLOBAL), ("private", ctypes.RTLD_LOCAL)]
)
def test_system_lib_finds_linked_kernels(tmp_path, name, mode):
    elementwise(name=name).export_library(tmp_path / "linked.so")
    source = """
        import ctypes, sys, numpy as np, pytest
        from pipeline import runtime

        with pytest.raises(AttributeError, match="No kernel"):
            runtime.system_lib()[sys.argv[2]]
        ctypes.CDLL(sys.argv[1], int(sys.argv[3]))
        a = np.ones((4, 6), np.float32)
        print(runtime.system_lib()[sys.argv[2]](a, a).sum())
    """
    assert run_python(source, tmp_path / "linked.so", name, mode) == "48.0\n"


def test_without_a_linker(add, library, tmp_path, monkeypatch, a):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LinkError, match="Install gcc"):
        add.export_library(tmp_path / "add.so")
    assert not list(tmp_path.iterdir())
    add.save(tmp_path / "add.o")
    with pytest.raises(LinkError, match=r"add\.o.*Install gcc"):
        runtime.load_module(tmp_path / "add.o")
    assert_array_equal(runtime.load_module(library)(a, a), 2 * a)


def test_fcompile_replaces_the_linker(add, tmp_path, monkeypatch, a):
    monkeypatch.delattr("pipeline.runtime.export.link_in_memory")
    add.export_library(tmp_path / "add.so", fcompile=link_shared)
    assert_array_equal(runtime.load_module(tmp_path / "add.so")(a, a), 2 * a)


def test_bad_destinations(add, library):
    with pytest.raises(ExportError, match=r"\.so, \.o or \.tar"):
        add.export_library(library.with_suffix(".dll"))
    with pytest.raises(ExportError, match="Cannot write"):
        add.export_library(library / "inside a file.o")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("empty.so", lambda code: b"", "not a library"),
        ("short.so", lambda code: code[: len(code) // 2], "truncated"),
        ("garbled.so", lambda code: b"junk" + code[4:], "Cannot load"),
        ("no.tar", lambda code: code, "not a tar archive"),
        ("newer.so", lambda code: code.replace(b'"format": 1', b'"format": 7'), "has format 7"),
    ],
)
def test_damaged_files(library, tmp_path, name, damage, message):
    (tmp_path / name).write_bytes(damage(library.read_bytes()))
    with pytest.raises(LoadError, match=message) as raised:
        runtime.load_module(tmp_path / name)
    assert name in str(raised.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(LoadError, match=r"absent\.so: No such file"):
        runtime.load_module(tmp_path / "absent.so")


def test_an_archive_unpacks_nothing(add, tmp_path, a):
    path = tmp_path / "inner" / "add.tar"
    add.export_library(path)
    with tarfile.open(path, "a") as archive:
        for name in ("../escaped.o", str(tmp_path / "absolute.o")):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    before = set(tmp_path.rglob("*"))
    assert_array_equal(runtime.load_module(path)(a, a), 2 * a)
    assert set(tmp_path.rglob("*")) == before
