"""Writes the files that a release stores, and the answers that it gives for them, into a new folder.

Run it once for each release, on x86-64 Linux with AVX2, with that release's checkout first on the path:

    PYTHONPATH=RELEASE_CHECKOUT python tests/compatibility/write_samples.py tests/compatibility/release_N

Never rewrite the folder of an earlier release: it stands for the files that users hold.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import answers
import yaml

import pipeline

CHECKOUT = Path(pipeline.__file__).parents[1]
# This operator uses every form of the language, so that the hash of each form is held.
EVERY_FORM = """\
shape: {N: 6, M: 5}
inputs:
  X: {shape: [N, M], range: [0.5, 2]}
  Q: {shape: [N], dtype: int8, constant: true}
  Ids: {shape: [N], dtype: int32}
  S: []
compute: |
  A[i:N, j:M] = -(X[i, j] - (X[i, 0] + 1)) * (X[i, j] / (2 * S)) ** 2.5 - -1.5 + X[i, j] ** -1.25
  B[i:N] = Q[i] // 3 % 5 - abs(Q[i]) if not (i > 2 or Q[i] != 0) and i <= 4 else -2
  C[i:N] = exp(X[Ids[i], 1]) + log(S) + sqrt(X[i, 2]) * tanh(X[i, 3]) - erf(min(S, max(X[i, 4], -inf)))
  D[i:N] = prod(X[i, j] for j in range(1, M, 2) if j != i) + min(A[i, j] for j in range(M)) + float64(B[i])
  E[()] = sum(X[i, 0] == S for i in range(N)) + max(int64(C[i] ** 3) for i in range(N))
outputs: [D, E]
"""


def command(*arguments):
    words = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(folder, scratch):
    shutil.copytree(CHECKOUT / "operators", folder / "config/op")
    (folder / "config/op/every_form.yaml").write_text(EVERY_FORM)
    for group, names in {"space": "auto gemm", "target": "haswell h100", "suite": "core"}.items():
        (folder / "config" / group).mkdir()
        for name in names.split():
            shutil.copy(CHECKOUT / f"conf/{group}/{name}.yaml", folder / f"config/{group}/old_{name}.yaml")
    output = f"output_dir={scratch / 'outputs'}"
    for operator, machine in answers.TUNED.values():
        bare = ("tracking=none", "report=false", "budget.trials=3", "search.finalists=2")
        pipeline.tune(*operator, *machine, *bare, output, f"schedules={folder / 'schedules'}")
    command("mode=db", "db.action=export", f"db.file={folder / 'records.jsonl'}", output)
    shutil.copy(scratch / "outputs/tuning.db", folder)
    library = pipeline.build(*answers.INT8, *answers.CPU, output)
    library.import_module(pipeline.build(*answers.GEMM, *answers.CPU, output))
    library.export_library(folder / "cpu.so")
    library.export_library(folder / "cpu.tar")
    pipeline.build(*answers.GEMM, *answers.GPU, output).export_library(folder / "cuda.o")
    recorded = {
        "hashes": answers.hashes(folder),
        "database": answers.database(folder, scratch),
        "schedules": answers.schedules(folder),
        "exported_records": answers.exported_records(folder),
        "interface": answers.interface(),
        "keys": {
            group: answers.keys(yaml.safe_load(command(group, "--cfg", "job")))
            for group in ("target=haswell", "target=h100", "runner=dask")
        },
    }
    parts = (f"{json.dumps(name)}: {json.dumps(part)}" for name, part in recorded.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).absolute(), Path(scratch))
