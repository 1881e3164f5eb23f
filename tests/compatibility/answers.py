"""What a user's program gets from the files in one release's folder, through public names only.

`write_samples` records these answers under the release, and the tests ask again under today's code.
"""

import inspect
import json
import shutil

import pipeline
from pipeline.database import ScheduleFolder, SQLiteDatabase, TuningRecord, Workload

GEMM = ("op=gemm", "op.shape.M=12", "op.shape.N=20", "op.shape.K=24")
INT8 = ("op=gemm_int8", "op.shape.M=12", "op.shape.N=32", "op.shape.K=24", "op.constants=[B]")
NORM = ("op=layer_norm", "op.shape.M=6", "op.shape.N=40")
CONV = ("op=conv1d", "op.shape.N=1", "op.shape.L=13", "op.shape.C=4", "op.shape.K=8")
CPU, GPU = ("target=haswell", "target.threads=2"), ("target=a100",)
TUNED = {
    "gemm on a CPU": (GEMM, CPU),
    "int8 on a CPU": (INT8, CPU),
    "norm on a CPU": (NORM, CPU),
    "conv on a CPU": (CONV, CPU),
    "gemm on a GPU": (GEMM, GPU),
    "norm on a GPU": (NORM, GPU),
}


def hashes(folder):
    """Return the hash of each operator file, as written and in float16."""
    found = {}
    for path in sorted((folder / "config/op").glob("*.yaml")):
        found[path.stem] = pipeline.workload(f"op={path}").shash
        if "int8" not in path.stem:
            found[f"{path.stem} in float16"] = pipeline.workload(f"op={path}", "op.dtype=float16").shash
    return found


def summary(record):
    data = record.as_json()
    kept = {key: data[key] for key in ("shash", "trace", "run_secs", "args_info", "status", "version")}
    return kept | {"target": record.target.key, "seconds": record.seconds, "knobs": record.knobs}


def stored(store):
    """Return the size of a store, and its best records for each tuned workload."""
    found = {"records": len(store)}
    for name, (operator, machine) in TUNED.items():
        workload, target = pipeline.workload(*operator), pipeline.target(*machine)
        found[name] = {
            "best": summary(store.query_tuning_record(workload, target)),
            "top": [record.seconds for record in store.get_top_k(workload, target, 3)],
        }
    return found


def database(folder, scratch):
    return stored(SQLiteDatabase(shutil.copy(folder / "tuning.db", scratch)))


def schedules(folder):
    return stored(ScheduleFolder(folder / "schedules"))


def exported_records(folder):
    lines = map(json.loads, (folder / "records.jsonl").read_text().splitlines())
    return [
        summary(TuningRecord.from_json(line["record"], Workload.from_json(line["workload"])))
        for line in lines
    ]


def interface():
    """Return each public name with its parameters, as (name, kind, whether it is optional)."""
    found = {}
    for package in (pipeline, pipeline.runtime, pipeline.database, pipeline.features, pipeline.testing):
        for name in getattr(package, "__all__", ("generate_input_data", "create_calculator")):
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = _parameters(value)
            if inspect.isclass(value) and not issubclass(value, Exception):
                members = [member for member in dir(value) if not member.startswith("_")]
                inherited = {*dir(str), *dir(tuple)} if issubclass(value, str | tuple) else ()
                found |= {
                    f"{path}.{m}": _parameters(getattr(value, m)) for m in members if m not in inherited
                }
    return found


def _parameters(value):
    if not inspect.isfunction(
        value.__init__ if inspect.isclass(value) else getattr(value, "__func__", value)
    ):
        return []
    parameters = inspect.signature(value).parameters.values()
    return [
        [each.name, each.kind.name, each.default is not each.empty or each.kind.name.startswith("VAR")]
        for each in parameters
    ]


def keys(tree, prefix=""):
    """Return the dotted path of each value in a config."""
    if not isinstance(tree, dict) or not tree:
        return [prefix]
    return [path for key, value in tree.items() for path in keys(value, f"{prefix}.{key}".lstrip("."))]
