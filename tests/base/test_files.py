import codecs
import math

import pytest

from pipeline.base import limits
from pipeline.base.atomic import write_atomic
from pipeline.base.documents import read_yaml
from pipeline.base.errors import ConfigError
from pipeline.base.files import find_data
from pipeline.base.values import as_int, as_number, check_keys
from pipeline.base.yaml_text import dump_yaml

TEXT = "doc: Größe\nshape: {M: 3}\ncompute: |\n  a\n  b\n"
DATA = {"doc": "Größe", "shape": {"M": 3}, "compute": "a\nb\n"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "my file.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(" ", "\xa0"),
        TEXT.replace("ö", "o\u0308"),
        f"---\n{TEXT}...\n",
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        *(
            TEXT.encode(name)
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
        ),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == DATA


def test_scalars_follow_yaml_1_2_and_nothing_is_resolved(read):
    found = read("on: [no, off, 1e-5, 1_000, true, ~, -.inf, '3', 1:30, 2024-01-02, '${oc.env:HOME}']")
    assert found == {
        "on": ["no", "off", 1e-5, 1000, True, None, -math.inf, "3", "1:30", "2024-01-02", "${oc.env:HOME}"]
    }


def test_a_call_in_a_list_is_not_cut_at_its_commas(read):
    assert read("X: [max(a, min(b, 2)), 3]") == {"X": ["max(a, min(b, 2))", 3]}


def test_aliases_and_merges_give_copies(read):
    found = read("a: &a {x: [1], y: 2}\nb: {<<: *a, y: 3}")
    assert found["b"] == {"x": [1], "y": 3}
    assert found["b"]["x"] is not found["a"]["x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 010", "line 2: '010' is ambiguous"),
        ("a: 1\na: 2", "line 2: the key 'a' appears twice"),
        ("a: {M:512}", "Write 'M: 512'"),
        ("a: {M: 1,024}", "without commas"),
        ("a: {M: max(1, 2)}", "Put it in quotes"),
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("a: [1, 2\nb: 3", "not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "tag .* is not allowed"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: 1\n---\nb: 2", "second document"),
        ("[1]: 2", "a key must be a name"),
        ("# nothing", "is empty"),
        ("- 1", "holds no keys"),
        ("a: \x07", r"U\+0007"),
        (b"\x81\x8d\xff", "known encoding"),
        pytest.param(BOMB, "aliases expand past the limit", id="aliases"),
        pytest.param("a: " + "[" * 40 + "]" * 40, "limit of 32 levels", id="depth"),
        pytest.param("#" * (limits.FILE_BYTES + 1), "limit on file size", id="size"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(ConfigError, match=f"my file.yml.*{message}"):
        read(content)


def test_what_is_dumped_reads_back(read):
    data = {
        "texts": ["no", "1e-5", "010", "null", "", "f(a", "a: b", " x\n\ty "],
        "numbers": [1e-5, -3, math.inf],
    }
    assert read(dump_yaml(data | DATA)) == data | DATA


def test_numbers_may_be_quoted():
    assert [as_int("64", ""), as_int(1e3, ""), as_number(" 1e-5", ""), as_number("-inf", "")] == [
        64, 1000, 1e-5, -math.inf,
    ]  # fmt: skip


@pytest.mark.parametrize("value", [True, None, "x", "010", 1.5, math.nan, math.inf, [1]])
def test_other_values_are_no_integers(value):
    with pytest.raises(ConfigError, match="the key"):
        as_int(value, "the key")


def test_keys_are_checked():
    with pytest.raises(ConfigError, match=r"here: unknown key 'shap'\. Did you mean 'shape'"):
        check_keys({"shap": 1}, ["shape"], [], "here")
    with pytest.raises(ConfigError, match="'shape' is missing"):
        check_keys({}, [], ["shape"], "here")


def test_data_is_found_by_name_or_path(folder):
    (folder / "mine.yml").write_text("a: 1")
    assert find_data("operators", "gemm").name == "gemm.yaml"
    assert find_data("operators", "./mine.yml").name == "mine.yml"
    for wrong, message in [("gem", "Did you mean 'gemm'"), ("mine.yaml", "'mine.yml'"), (".", "is a folder")]:
        with pytest.raises(ConfigError, match=message):
            find_data("operators", wrong)


def test_a_failed_write_leaves_the_old_file(folder):
    write_atomic(folder / "a.yaml", "old")
    with pytest.raises(UnicodeError):
        write_atomic(folder / "a.yaml", "\ud800")
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("a.yaml", "old")]
