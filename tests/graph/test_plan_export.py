"""Exported networks: the library, its header and its weights file, from Python and from C."""

import pickle
import shutil
import subprocess

import numpy as np
import pytest

from pipeline import runtime
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.graph.plan import build_network, compile_graph
from tests.support import cross
from tests.support.graphs import IDS, assert_agrees, embedding_network
from tests.support.process import run_python

GRAPH = embedding_network()

# Reads the ids from standard input and writes the outputs. Its argument, if any, is the weights file.
MAIN = """
#include <stdio.h>
#include <unistd.h>
#include "net.h"

int main(int count, char **words) {
  static int64_t ids[12];
  static float outputs[2][12 * 96];
  char message[TILEWRIGHT_MESSAGE_BYTES];
  if (!fread(ids, sizeof ids, 1, stdin) || chdir("/")) return 100;
  int status = count > 1 ? tilewright_net_load(words[1], message) : TILEWRIGHT_OK;
  if (!status) status = tilewright_net_arrays(ids, outputs[0], outputs[1], message);
  if (status) fputs(message, stderr);
  fwrite(outputs, sizeof outputs, 1, stdout);
  return status;
}
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A folder with net.so, a C program that uses it, and other.so, whose weights differ."""
    cross.need("cc")
    folder, compiled = tmp_path_factory.mktemp("exported"), compile_graph(GRAPH, Compiler(host_target(2)))
    net, other = compiled.bind(GRAPH), compiled.bind(embedding_network(seed=1))
    net.export_library(folder / "net.so")
    other.import_module(net)
    other.export_library(folder / "other.so")
    (folder / "main.c").write_text(MAIN)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "./net.so", "-o", "main"], cwd=folder, check=True)
    return folder


@pytest.fixture
def moved(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "moved to here")


def run_c(folder, ids, *words):
    done = subprocess.run(["./main", *words], cwd=folder, input=ids.tobytes(), capture_output=True)
    return done.returncode, done.stderr.decode(), np.frombuffer(done.stdout, "float32").reshape(2, 12, 2, 48)


def test_a_loaded_network_runs_and_is_pickled_with_its_weights(moved):
    net = runtime.load_module(moved / "net.so")
    pickled = pickle.dumps(net)
    shutil.rmtree(moved)
    assert_agrees(net(ids=IDS), GRAPH, IDS)
    assert_agrees(pickle.loads(pickled)(IDS), GRAPH, IDS)
    assert len(net.profile(IDS, repeat=1)) == 5


def test_a_link_to_the_library_finds_the_weights(exported, tmp_path):
    (tmp_path / "link.so").symlink_to(exported / "net.so")
    assert_agrees(runtime.load_module(tmp_path / "link.so")(IDS), GRAPH, IDS)


def test_each_network_of_a_library_has_its_own_weights(exported):
    other = runtime.load_module(exported / "other.so")
    assert_agrees(other(IDS), embedding_network(seed=1), IDS)
    assert_agrees(other.imported_modules[0](IDS), GRAPH, IDS)


def test_a_c_program_finds_the_weights_beside_the_library_or_where_it_says(moved):
    assert_agrees(run_c(moved, IDS)[2], GRAPH, IDS)
    elsewhere = (moved / "net.weights").rename(moved.parent / "kept.bin")
    assert_agrees(run_c(moved, IDS, elsewhere)[2], GRAPH, IDS)


def test_a_c_program_is_told_which_node_failed(exported):
    assert run_c(exported, IDS + 50)[:2] == (1, "a gather's index is out of range, in node 'embed' (embed)")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.with_name("other.weights").rename(path), "exported with"),
        (lambda path: path.write_bytes(path.read_bytes()[:-64]), "truncated"),
        (lambda path: path.write_bytes(b""), "exported with"),
    ],
)
def test_a_missing_or_mismatched_weights_file_is_named(moved, damage, words):
    damage(moved / "net.weights")
    with pytest.raises(runtime.LoadError, match=words) as error:
        runtime.load_module(moved / "net.so")
    status, message, _ = run_c(moved, IDS)
    assert status == 7 and words in message
    assert "net.weights" in message and "net.weights" in str(error.value)


def test_a_linked_network_runs_without_the_compiler(exported):
    source = """
        import ctypes, sys
        import numpy as np
        from pipeline import runtime

        library = ctypes.CDLL(sys.argv[1])
        ids = np.arange(12)
        linked, loaded = runtime.system_lib()["net"], runtime.load_module(sys.argv[1])
        print(np.array_equal(linked(ids), loaded(ids)), "llvmlite" in sys.modules)
    """
    assert run_python(source, exported / "net.so") == "True False\n"


def test_weights_are_packed_here_for_another_processor(tmp_path):
    net = build_network(GRAPH, Compiler(cross.AARCH64))
    assert any(kernel.cpu.constants_bytes for kernel in net.program.kernels)
    assert_agrees(cross.run_on_aarch64(net, [IDS], tmp_path), GRAPH, IDS)
