"""The README's and the manual's examples, run in order, a page in an empty folder.

- A `python` block is run; the blocks of a page share a namespace.
- A block whose first line is a comment that names a file (`# my_op.yaml`) is saved under that name.
- In a `sh` block, each `python -m pipeline` command must exit 0. One that would take minutes, or that needs
  something from outside, only has its keys and values checked. `cc` and its program are run too.
"""

import re
import shlex
import subprocess

import pytest

import pipeline
from pipeline.app.config import compose
from pipeline.lowering import specialize
from tests.support.command import ROOT, command
from tests.support.key_table import key_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:# @package .*\n)?(?:#|//) ([\w./-]+\.\w+)\n")
COMMAND = re.compile(r"^(?:\$ )?(?:\w+=\S+ )*(?:python -m pipeline|pipeline) (.*)$", re.MULTILINE)
NATIVE_COMMAND = re.compile(r"^(?:cc |\./).*$", re.MULTILINE)
ONLY_CHECKED = re.compile(r"mode=(ui|bench)|\b(suite|model)=|runner=dask|require_device|tracking\.uri")

pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def cheap(monkeypatch):
    """Whatever an example asks for, a search is one trial and is not logged."""
    read_config = compose.read_config

    def thrifty(data):
        read_config(data)
        data["budget"]["trials"] = 1
        data["bench"]["peers"] = []
        data["runner"] |= {"repeats": 1, "retime_rounds": 1}
        return read_config(data | {"tracking": {"kind": "none"}, "report": False})

    monkeypatch.setattr(compose, "read_config", thrifty)


def run_commands(block):
    for line in NATIVE_COMMAND.findall(block):
        subprocess.run(shlex.split(line), check=True)
    for line in COMMAND.findall(block.replace("\\\n", " ")):
        words = shlex.split(re.split(r" [|>] ", line)[0], comments=True)
        done = command(*words, *(["--cfg", "job"] if ONLY_CHECKED.search(line) else []))
        assert done.status == 0, f"{line}\n{done.err}"


@pages
@pytest.mark.filterwarnings("ignore:.*untuned")
def test_examples_run(page, folder, cheap):
    namespace = {"__name__": "__main__"}
    for language, block in BLOCK.findall(page.read_text()):
        if name := FILE_NAME.match(block):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(block)
        if language in ("sh", "bash", "console"):
            run_commands(block)
        elif language == "python":
            if re.search(r"^import torch", block, re.MULTILINE):
                pytest.importorskip("torch")
            exec(compile(block, str(page), "exec"), namespace)


@pages
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / path if path else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_architecture_page_quotes_the_real_loop_nests(folder):
    blocks = BLOCK.findall((ROOT / "docs/architecture.md").read_text())
    for _, block in blocks:
        if name := FILE_NAME.match(block):
            (folder / name[1]).write_text(block)
    func = pipeline.lower("op=./small_gemm.yaml", "target=haswell", "schedule=tiles.yaml")
    quoted = [block for _, block in blocks if block.startswith("for i0 in")]
    for block, nest in zip(quoted, (func, specialize(func, pipeline.target("target=haswell"))), strict=True):
        real = iter(line.removeprefix("    ") for line in str(nest).splitlines())
        assert [line for line in block.splitlines() if line.strip() != "..." and line not in real] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    others = [page.relative_to(ROOT / "docs") for page in PAGES if page.name != "README.md"]
    assert [page for page in others if f"]({page})" not in index] == []


def test_the_table_of_keys_is_current(request):
    page = ROOT / "docs/keys.md"
    if request.config.getoption("--update-golden"):
        page.write_text(key_table())
    assert page.read_text() == key_table(), "Run pytest tests/test_docs.py -k table_of_keys --update-golden"
