"""Schedule files, their folder, and JSON Lines."""

import contextlib
import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from pipeline.base.errors import UserError
from pipeline.database import MemoryDatabase, ScheduleFolder, SQLiteDatabase, TuningRecord
from pipeline.database.exchange import export_records, merge_records, read_records
from pipeline.database.schedule_file import format_schedule_file, read_schedule_file
from pipeline.lowering import lower
from tests.support.records import ABSENT_CUDA, CPU, CUDA, factors, gemm, record

SAMPLES = Path(__file__).parent / "samples"
JUNK = [
    "",
    "null",
    "[]",
    "{}",
    "-1",
    "0",
    "1e999",
    "9" * 30,
    "true",
    '"x"',
    '"$9"',
    "[[1]]",
    '{"a": 1}',
    '"\\ud800"',
]


def read(tmp_path, text):
    (path := tmp_path / "best.yaml").write_text(text)
    return read_schedule_file(path)


def mutations(text, count):
    """Generate damaged copies of a text, with one token replaced or a stretch cut out."""
    rng = random.Random(0)
    pieces = re.split(r"([\w.$+-]+|\[[^][]*\]|\{[^{}]*\})", text)
    for _ in range(count):
        at = rng.randrange(1, len(pieces), 2)
        yield "".join(
            [*pieces[:at], rng.choice([*JUNK, rng.choice(pieces)]), *pieces[at + rng.choice([1, 1, 1, 5]) :]]
        )


@pytest.mark.parametrize(("target", "read_as"), [(CPU, CPU), (ABSENT_CUDA, CUDA)])
def test_a_file_holds_all_that_a_replay_needs(tmp_path, target, read_as):
    text = format_schedule_file(record(4, 0.25, target=target))
    file = read(tmp_path, text)
    assert (file.steps, file.operator, file.target) == (record(4).trace, gemm().operator, read_as)
    assert (file.seconds, file.stale) == (0.25, False) and "  compute: |\n" in text


def test_a_new_winner_changes_its_steps_and_one_line_of_measurement():
    old, new = record(4, 0.25, version="0.0.1", retimed_at=5.0), record(8, 0.125, knobs={"a": 1})
    lines = zip(*(format_schedule_file(r).splitlines() for r in (old, new)), strict=True)
    assert [a.split(":")[0] for a, b in lines if a != b] == ["measured", "  - split"]


def test_the_samples_of_format_1_still_load():
    file = read_schedule_file(SAMPLES / "format1.yaml")
    assert lower(file.operator, file.steps, file.target) and factors([TuningRecord(file.steps, gemm())]) == [
        4
    ]
    records, faults = read_records(SAMPLES / "format1.jsonl")
    assert (factors(records), faults) == ([2, 4, 8], [])


@pytest.mark.parametrize(
    ("text", "count"), [("steps:", 0), ("steps: []", 0), ("steps:\n- unroll: {stage: C, loop: i}", 1)]
)
def test_a_hand_written_file_may_hold_only_steps(tmp_path, text, count):
    file = read(tmp_path, text)
    assert (len(file.steps), file.operator, file.target, file.seconds) == (count, None, None, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version: 1", "format_version: 2\nnew_key: 1", "format version 2, newer"),
        ("steps:", "stepz:", "Did you mean 'steps'"),
        ("- reorder", "- reorde", "step 2.*Did you mean 'reorder'"),
        ("threads: 2", "threads: 0", r"line \d+: target.threads"),
        ("chip: haswell", "chip: 'x\" \"y'", r"line \d+: target.chip"),
        ("B[k, j]", "B[k, q]", r"line \d+.*'q'"),
        ("seconds: 0.25", "seconds: fast", r"line \d+: measured.seconds"),
    ],
)
def test_an_error_names_the_file_and_the_place(tmp_path, old, new, message):
    with pytest.raises(UserError, match=rf"(?s)best\.yaml.*{message}"):
        read(tmp_path, format_schedule_file(record(4, 0.25)).replace(old, new))


@pytest.mark.parametrize("target", [CPU, CUDA])
def test_a_damaged_schedule_file_gives_a_result_or_a_user_error(tmp_path, target):
    for text in mutations(format_schedule_file(record(4, 0.25, target=target)), 300):
        with contextlib.suppress(UserError):
            file = read(tmp_path, text)
            lower(file.operator or gemm().operator, file.steps, file.target or CPU)


def never(schedules):
    raise AssertionError("nothing needs timing")


def test_a_folder_finds_a_winner_through_a_renamed_operator_and_on_its_target_only(tmp_path):
    folder = ScheduleFolder(tmp_path / "winners")
    assert folder.query_tuning_record(gemm(), CPU) is None and not folder.path.exists()
    path = folder.offer(record(4, 1.0), never)
    assert path.name.startswith(f"gemm-M12_N20_K18-{gemm().shash[:12]}-cpu-haswell-2t-")
    assert folder.query_tuning_record(gemm(12, "X Y Z"), CPU).trace[0].stage == "Z"
    assert folder.query_tuning_record(gemm(), replace(CPU, threads=1)) is None
    assert folder.query_tuning_record(gemm(13), CPU) is None
    assert len(folder) == 1 and folder.has_workload(gemm())


@pytest.mark.parametrize(
    ("times", "kept"), [([1.0, 2.0], 4), ([1.0, 1.0], 4), ([1.0, None], 4), ([2.0, 1.0], 8), ([None, 1.0], 8)]
)
def test_a_file_is_replaced_only_by_a_winner_that_beats_it_in_alternation(tmp_path, times, kept):
    folder = ScheduleFolder(tmp_path)
    folder.offer(record(4, 1.0), never)
    folder.offer(record(8, 0.5 if kept == 4 else 9.0), lambda schedules: times)
    assert factors(folder.get_all_tuning_records()) == [kept]


def test_a_folder_keeps_the_fastest_record_that_is_committed(tmp_path):
    folder = ScheduleFolder(tmp_path)
    folder.commit_tuning_records([record(2, 2.0), record(3, 1.0), record(4, 3.0), record(5, status="crash")])
    assert factors(folder.get_all_tuning_records()) == [3]


def test_the_same_winner_or_an_untimed_one_leaves_the_file_alone(tmp_path):
    folder = ScheduleFolder(tmp_path)
    text = (path := folder.offer(record(4, 1.0), never)).read_text()
    assert folder.offer(record(4, 0.9), never) is None and folder.offer(record(8), never) is None
    assert path.read_text() == text


def test_a_file_that_was_copied_in_or_edited_by_hand_is_found(tmp_path):
    folder = ScheduleFolder(tmp_path)
    (tmp_path / "mine.yml").write_text(format_schedule_file(record(4)))
    (tmp_path / "a_note.yaml").write_text("hello: there")
    with pytest.warns(UserWarning, match="a_note"):
        assert factors([folder.query_tuning_record(gemm(), CPU)]) == [4]


def test_a_file_under_another_workloads_name_is_refused(tmp_path):
    folder = ScheduleFolder(tmp_path)
    folder.offer(record(4, 1.0), never).write_text(format_schedule_file(record(4, 1.0, workload=gemm(13))))
    with pytest.raises(UserError, match="holds another operator or target"):
        folder.query_tuning_record(gemm(), CPU)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_merging_an_export_is_exact_and_idempotent(tmp_path, encoding):
    source, copy, path = MemoryDatabase(), MemoryDatabase(), tmp_path / "all.jsonl"
    source.commit_tuning_records([record(2, 1.0), record(3, status="crash"), record(4, 1.0, target=CUDA)])
    source.commit_retiming([record(2, 3.0), record(5, 2.0)])
    export_records(source.get_all_tuning_records(), path)
    path.write_text(path.read_text() * 2 + "\n", encoding, newline="\r\n")
    records, faults = read_records(path)
    assert (faults, merge_records(copy, records), merge_records(copy, records)) == ([], 4, 0)
    assert copy.get_all_tuning_records() == source.get_all_tuning_records()


def test_each_damaged_line_is_reported_by_number_and_the_rest_loads(tmp_path):
    export_records([record(4, 1.0)], path := tmp_path / "all.jsonl")
    good = path.read_text().strip()
    lines = [
        good,
        good[:200],
        "[" * 5000,
        good.replace('"M": 12', '"M": 13'),
        json.dumps({"format_version": 2}),
        good,
    ]
    path.write_bytes("\n".join(lines).encode() + b"\n\xff\xfe")
    records, faults = read_records(path)
    assert len(records) == 2
    assert [fault.split(": ")[0] for fault in faults] == [f"{path}, line {n}" for n in (2, 3, 4, 5, 7)]


def test_damaged_lines_never_stop_a_merge(tmp_path):
    export_records([record(4, 1.0, knobs={"a": 1})], path := tmp_path / "all.jsonl")
    path.write_text("".join(mutations(path.read_text(), 1000)))
    records, faults = read_records(path)
    database = SQLiteDatabase(tmp_path / "t.db")
    assert faults and merge_records(database, records) == len(database.get_all_tuning_records()) > 0


def test_a_stale_file_is_not_replaced_by_a_slower_record(tmp_path):
    folder = ScheduleFolder(tmp_path)
    folder.commit_tuning_records([record(4, 1.0, version="0.1.0"), record(5, 2.0)])
    assert factors(folder.get_all_tuning_records()) == [4]
