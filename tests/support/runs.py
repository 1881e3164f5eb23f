"""Helpers that compare the trial logs in one output_dir with its database."""

import json
from contextlib import closing

from pipeline.database import SQLiteDatabase
from pipeline.schedule import steps_to_data


def logged_trials(output_dir):
    """Return the complete lines of every run's trials.jsonl."""
    lines = (line for path in output_dir.glob("*/trials.jsonl") for line in path.read_text().splitlines(True))
    return [json.loads(line) for line in lines if line.endswith("\n")]


def audit(output_dir):
    """Return how many trials the database holds, how many logged trials it lacks, and how many repeat."""
    logged = logged_trials(output_dir)
    with closing(SQLiteDatabase(output_dir / "tuning.db")) as database:
        trials = database.get_all_tuning_records()
    stored = [steps_to_data(record.trace) for record in trials]
    lost = sum(trial["steps"] not in stored for trial in logged)
    return len(trials), lost, len(trials) - len({(record.workload, record.fingerprint) for record in trials})
