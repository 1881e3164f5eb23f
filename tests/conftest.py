"""The fixtures and the environment that all tests share."""

import gc
import os
import runpy
import sys
import tempfile
from pathlib import Path

import pytest

# As in the command: the compiler makes many objects, and few of them form cycles.
gc.set_threshold(50_000)

# No test reports to a developer's own MLflow server, or to MLflow's makers.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
}

# No test reads or fills the developer's own cache.
_CACHE = tempfile.TemporaryDirectory()
os.environ["TILEWRIGHT_CACHE"] = _CACHE.name

# The PoCL from PyPI needs a patch on new processors, in this process and in every Python process it starts.
_SITE = str(Path(__file__).parent / "support" / "site")
if _SITE not in sys.path:
    sys.path.append(_SITE)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), _SITE]))
    runpy.run_path(f"{_SITE}/sitecustomize.py")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files and docs/keys.md")
