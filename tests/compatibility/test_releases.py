"""Programs written against a release keep working, and the files that it stored keep opening."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

import pipeline
from pipeline import runtime
from pipeline.codegen.hardware.host import why_not_runnable
from pipeline.database import SQLiteDatabase
from tests.compatibility import answers
from tests.support.command import command

RELEASES = sorted(Path(__file__).parent.glob("release_*"))
needs_avx2 = pytest.mark.skipif(
    bool(why_not_runnable("x86_64-unknown-linux-gnu", "+avx2,+fma")),
    reason="the samples are for AVX2 on Linux",
)
pytestmark = pytest.mark.filterwarnings("error:.*untuned")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, folder):
    """A copy of one release's files, in an empty working directory."""
    return shutil.copytree(request.param, folder / "release")


def recorded(release, part):
    return json.loads((release / "answers.json").read_text())[part]


def plain(data):
    return json.loads(json.dumps(data))


def gemm_inputs(dtype):
    rng = np.random.default_rng(0)
    columns = 32 if dtype == "int8" else 20
    return (rng.integers(-99, 99, shape).astype(dtype) for shape in ((12, 24), (24, columns)))


def test_operator_files_keep_their_hashes(release):
    assert answers.hashes(release) == recorded(release, "hashes")


def test_shipped_operators_keep_their_hashes(release):
    hashes = recorded(release, "hashes")
    names = [name for name in hashes if " " not in name and name != "every_form"]
    assert {name: pipeline.workload(f"op={name}").shash for name in names} == {n: hashes[n] for n in names}


def test_a_database_gives_the_same_answers(release, folder):
    assert plain(answers.database(release, folder)) == recorded(release, "database")


def test_a_schedules_folder_gives_the_same_answers(release):
    assert plain(answers.schedules(release)) == recorded(release, "schedules")


def test_exported_records_read_the_same(release):
    assert plain(answers.exported_records(release)) == recorded(release, "exported_records")


@pytest.mark.parametrize("file", ["records.jsonl", "tuning.db"])
def test_stored_records_merge_whole(release, folder, file):
    assert command("mode=db", "db.action=merge", f"db.file={release / file}").status == 0
    merged = answers.stored(SQLiteDatabase(folder / "outputs/tuning.db"))
    assert plain(merged) == recorded(release, "database")


@pytest.mark.parametrize("store", ["output_dir=release", "schedules=release/schedules"])
@pytest.mark.parametrize("name", answers.TUNED)
def test_build_serves_the_stored_winner(release, name, store):
    operator, machine = answers.TUNED[name]
    pipeline.build(*operator, *machine, store)  # The warning for an untuned workload is an error here.


@needs_avx2
def test_stored_schedules_still_compute_the_right_result(release):
    for path in (release / "schedules").glob("*-cpu-*"):
        done = command("mode=replay", f"schedule={path}", "runner.retime_rounds=1")
        assert done.status == 0, done.err


@pytest.mark.parametrize(("space", "target"), [("auto", "haswell"), ("auto", "h100"), ("gemm", "haswell")])
def test_space_and_target_files_give_schedules(release, space, target):
    names = f"space=old_{space}", f"target=old_{target}"
    done = command("--config-dir", release / "config", "op=gemm", *names, "mode=show")
    assert done.status == 0 and ("vectorize" in done.out or "bind" in done.out), done.err


def test_a_suite_file_lists_its_workloads(release):
    path = release / "config/suite/old_core.yaml"
    done = command(f"suite={path}", "mode=show")
    assert done.status == 0 and "softmax" in done.out and "conv2d" in done.out, done.err


@needs_avx2
@pytest.mark.parametrize("file", ["cpu.so", "cpu.tar"])
def test_an_exported_library_loads_and_runs(release, file):
    library = runtime.load_module(release / file)
    a, b = gemm_inputs("int8")
    expected = a.astype("int32") @ b.astype("int32")
    np.testing.assert_array_equal(library(a, b), expected)
    np.testing.assert_array_equal(library.bind(B=b)(a), expected)
    a, b = gemm_inputs("float32")
    np.testing.assert_array_equal(library["gemm"](a, b), a @ b)
    with pytest.raises(runtime.ArgumentError, match="B"):
        library["gemm"](a, b[1:])


@needs_avx2
def test_a_c_program_links_an_old_object_beside_a_new_one(release, folder):
    shutil.unpack_archive(release / "cpu.tar", folder / "old", "tar")
    pipeline.build("op=add", "op.shape.M=64", "op.shape.N=1024", "schedule=naive").export_library("new.o")
    (folder / "main.c").write_text("""
        #include "release/cpu.h"
        #include "new.h"
        static float a[65536], b[65536], c[65536], d[65536];
        int main(void) {
          for (int i = 0; i < 65536; i++) a[i] = 1, b[i] = 2;
          if (tilewright_gemm_arrays(a, b, c, 0) || tilewright_add_arrays(c, b, d, 0)) return 1;
          return d[0] != 50;
        }
    """)
    objects = [*(folder / "old").glob("*.o"), "new.o"]
    subprocess.run(["cc", "main.c", *objects, "-lm", "-pthread", "-o", "main"], check=True)
    assert subprocess.run(["./main"]).returncode == 0


@needs_avx2
def test_an_exported_gpu_library_loads(release):
    library = runtime.load_module(release / "cuda.o")
    assert [(each.name, each.shape) for each in library.arguments][-1] == ("C", (12, 20))
    assert ".entry gemm_kernel0" in library.get_source("ptx")


def test_public_names_keep_their_parameters(release):
    today = answers.interface()
    for name, old in recorded(release, "interface").items():
        assert name in today
        by_name = {parameter[0]: parameter for parameter in today[name]}
        for position, (parameter, kind, optional) in enumerate(old):
            _, kind_today, optional_today = by_name[parameter]
            assert kind_today == kind and optional_today >= optional, (name, parameter)
            assert not kind.startswith("POSITIONAL") or today[name][position][0] == parameter, name
        added = by_name.keys() - {parameter[0] for parameter in old}
        assert all(by_name[parameter][2] for parameter in added), name


def test_config_keys_and_flags_remain(release):
    for group, keys in recorded(release, "keys").items():
        today = answers.keys(yaml.safe_load(command(group, "--cfg", "job").out))
        assert set(keys) <= set(today)
    usage = command("--help").out
    assert all(flag in usage for flag in ("--multirun", "--cfg", "--config-dir"))
