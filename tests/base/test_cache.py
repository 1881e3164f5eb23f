"""The cache on disk."""

import os

import numpy as np

from pipeline.base.cache import Cache
from pipeline.base.dtypes import numpy_dtype


def test_arrays_come_back_mapped_and_shared(tmp_path):
    cache, matrix = Cache(tmp_path, 1 << 20), np.arange(6.0).reshape(2, 3).T
    arrays = [matrix, matrix, np.ones(3, numpy_dtype("bfloat16")), np.zeros((0, 2)), np.array(True)]
    cache.put("key", arrays)
    found = cache.fetch("key", list)
    for one, other in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
    assert found[0] is found[1] and not found[0].flags.writeable and found[0].ctypes.data % 64 == 0
    assert cache.get("another key") is None


def test_a_truncated_entry_is_made_again(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    for length in (0, 3, 4, 100):
        cache.put("key", "x" * 200)
        os.truncate(next(tmp_path.iterdir()), length)
        assert cache.fetch("key", lambda: "new") == "new"


def test_trimming_keeps_the_entries_last_used_and_the_users_files(tmp_path):
    cache = Cache(tmp_path, 2500)
    (tmp_path / "notes.txt").write_text("x" * 5000)
    for key in "abc":
        cache.put(key, bytes(1000))
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    assert cache.get("a") and cache.get("c")
    cache.trim()
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"] and (tmp_path / "notes.txt").exists()


def test_a_folder_that_cannot_be_written_only_costs_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert Cache(tmp_path / "file" / "cache", 1 << 20).fetch("key", lambda: 7) == 7
    assert "cache.dir" in caplog.text
