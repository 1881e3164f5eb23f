import shutil
import tomllib

import pytest

from pipeline.database.version import COMPILER_VERSION, source_digest
from tests.support.command import ROOT


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(ROOT / "instructions", tmp_path / "instructions")
    return shutil.copytree(
        ROOT / "pipeline", tmp_path / "pipeline", ignore=shutil.ignore_patterns("__pycache__")
    )


def digest(package):
    return source_digest(package, package.parent / "instructions")


def test_the_version_is_the_release_and_the_sources_wherever_they_are(copy):
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (copy / "app/cli.py").write_text("")
    assert f"{release}+{digest(copy)}" == COMPILER_VERSION


def test_a_change_to_the_compiler_or_to_llvm_changes_the_version(copy, monkeypatch):
    digests = {digest(copy)}
    for pattern in ("pipeline/lowering/*.py", "pipeline/codegen/**/*.ll", "instructions/*.yaml"):
        path = next(copy.parent.glob(pattern))
        path.write_text(path.read_text() + "\n")
        digests.add(digest(copy))
    monkeypatch.setattr("llvmlite.__version__", "0.1")
    assert len({*digests, digest(copy)}) == 5


def test_a_cluster_compares_its_workers_by_that_version():
    remote = pytest.importorskip("pipeline.measure.cluster.remote")
    assert COMPILER_VERSION in remote.version()
