"""Runs everything that needs an NVIDIA GPU, in under eight minutes: `make gpu-check`.

Each part of `gpu_parts.py` runs in its own process with a time limit, so one failure does not stop the rest.
This module imports only the standard library, since the dependencies may still have to be unpacked.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OFFLINE_PACKAGES = ROOT / ".offline" / "site.tar.xz"
# An aim is a speed relative to eager PyTorch, either for every chip or for some architectures.
COMPARISONS = [
    "gemm M=4096 N=4096 K=4096 dtype=float16 aim=sm_80:0.85,sm_90:0.6",
    "gemm M=4096 N=4096 K=4096 aim=0.9",
    "dense_gelu M=4096 N=3072 K=768 dtype=float16 aim=1",
    "conv2d_bn_relu N=32 H=14 W=14 C=256 K=256 dtype=float16 aim=1",
    "attention heads=32 seq=1024 dtype=float16 math=fast aim=1",
    "gemm_int8 M=4096 N=4096 K=4096",
]
# Attention is also checked in these forms, in which it is one kernel on the tensor cores.
ATTENTION = [(name, "op.dtype=float16", "math=fast") for name in ("attention", "causal_attention")]
TENSOR_CORE_TYPES = ("float16", "bfloat16", "float32")
# The limits are in seconds, and scale with --limit. A stage that ends early leaves its time to later ones.
TOTAL_LIMIT, MACHINE_LIMIT, OPERATORS_LIMIT, SANITIZER_LIMIT = 460, 30, 170, 50
COMPARISON_OVERHEAD, LEAST_TUNING = 25, 3  # The first is a guess, until a comparison has run.
STATUSES = ("passed", "FAILED", "skipped")
TOOLKIT = "/usr/local/cuda/bin"


@dataclass
class Result:
    name: str
    status: str
    detail: str
    seconds: float = 0.0
    row: str = ""  # a comparison's row in the table of speeds


class Session:
    """Runs parts, and rewrites the results file after each one."""

    def __init__(self, output, work):
        self.results, self.work = [], work
        self.report, self.log = output / "gpu-check.md", output / "gpu-check.log"
        self._lock, self._running = threading.Lock(), set()
        self._stopped = False
        output.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")

    def run(self, name, arguments, deadline, wrapper=()):
        start = time.monotonic()
        if start >= deadline or self._stopped:
            return self.add(Result(name, "FAILED", "There was no time left to start it."))
        command = [*wrapper, sys.executable, "-m", "tests.benchmarks.gpu_parts", *map(str, arguments)]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            status = self._wait(command, output, deadline)
            output.seek(0)
            text = output.read()
        lines = text.strip().splitlines() or ["It printed nothing."]
        answers = [json.loads(line.removeprefix("RESULT ")) for line in lines if line.startswith("RESULT ")]
        if status == 0 and answers:
            result = Result(name, **answers[-1])
        else:
            result = Result(name, "FAILED", "It ran out of time." if status is None else _cause(lines[-1]))
        result.seconds = time.monotonic() - start
        return self.add(result, text)

    def add(self, result, output=""):
        with self._lock:
            self.results.append(result)
            print(f"{result.status:8}{result.name}: {result.detail}", flush=True)
            with self.log.open("a") as log:
                log.write(f"==== {result.name}: {result.status}\n{output}\n")
            self.report.write_text(format_report(self.results))
        return result

    def stop(self):
        self._stopped = True
        for process in list(self._running):
            _kill(process)

    def _wait(self, command, output, deadline):
        """Return the command's exit status, or None if it was killed at the deadline."""
        process = subprocess.Popen(command, cwd=self.work, stdout=output, stderr=output, process_group=0)
        self._running.add(process)
        try:
            return process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return None
        finally:
            _kill(process)
            self._running.discard(process)


def _cause(last_line):
    if last_line.startswith(("ModuleNotFoundError", "ImportError")):
        version = "{}.{}".format(*sys.version_info)
        return f"{last_line[:200]}. Pack its package with pip's --python-version {version}; see docs/gpus.md."
    return last_line[:300]


def _kill(process):
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def format_report(results):
    machine, *parts = results
    counts = (f"{sum(each.status == status for each in results)} {status.lower()}" for status in STATUSES)
    lines = ["## On a GPU", "", machine.detail, "", f"`make gpu-check`: {', '.join(counts)}.", ""]
    if rows := [each.row for each in parts if each.row]:
        lines += [
            "Both sides are timed as CUDA graphs, with the L2 cache flushed. TF32 is off unless math=fast. "
            "A speed above 1 means that Tilewright is faster.",
            "",
            "| Workload | Tuning | Tilewright | Eager PyTorch | Speed | Aim |",
            "|---|---|---|---|---|---|",
            *rows,
            "",
        ]
    lines += ["| Check | Result | Seconds | Detail |", "|---|---|---|---|"]
    for each in sorted(parts, key=lambda each: each.name):
        detail = " ".join(each.detail.replace("|", "\\|").split())
        lines.append(f"| {each.name} | {each.status} | {each.seconds:.0f} | {detail} |")
    return "\n".join(lines) + "\n"


def set_import_path(packages, work):
    """Give the parts this checkout, and the offline packages if there are any."""
    path = [str(ROOT), os.environ.get("PYTHONPATH")]
    if packages.exists():
        with tarfile.open(packages) as archive:
            archive.extractall(work / "site", filter="data")
        path.insert(1, str(work / "site"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, path))


def run_sanitizer(session, tool, deadline):
    name = f"sanitizer {tool}"
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=TOOLKIT)
    if not program:
        return session.add(Result(name, "skipped", "compute-sanitizer is not installed."))
    wrapper = [program, "--tool", tool, "--error-exitcode", "1"]
    if tool == "memcheck":  # The bindings probe for driver functions, and a missing one is not an error.
        wrapper += ["--report-api-errors", "no"]
    kernels = "*.pickle" if tool == "memcheck" else "*-small.pickle"  # racecheck is too slow for large shapes
    return session.run(name, ["rerun", kernels, (deadline - time.monotonic()) / 2], deadline, wrapper)


def run_stages(session, pool, options, end):
    def deadline(seconds):
        return min(time.monotonic() + seconds * options.limit / TOTAL_LIMIT, end)

    if session.run("machine", ["machine"], deadline(MACHINE_LIMIT)).status != "passed":
        print("The other parts will probably fail for the same reason.")

    stop, sizes = deadline(OPERATORS_LIMIT), ["small"] if options.small else ["small", "default"]
    checks = {}
    if options.points:  # The longest parts start first.
        checks["mode=bench beside cuBLAS and Triton"] = ["libraries"]
        checks |= {f"tensor cores, {x}": ["tensor_cores", x, options.points] for x in TENSOR_CORE_TYPES}
        checks["tensor cores, a T4's instructions"] = ["tensor_cores", "float16", options.points, "t4"]
        checks["a half-precision ONNX model"] = ["onnx_network"]
        checks["a network as one CUDA graph"] = ["network"]
    operators = [each for each in ATTENTION if each[0] in options.operators] + [
        (x,) for x in options.operators
    ]
    for size, (name, *settings) in itertools.product(sizes, operators):
        title = f"operator {' '.join([name, *settings])}, {size} shape"
        checks[title] = ["operator", name, size, options.trials, *settings]

    def check(title, arguments):
        limit = OPERATORS_LIMIT / 2 if arguments[0] == "operator" else OPERATORS_LIMIT
        return session.run(title, arguments, min(stop, deadline(limit)))

    list(pool.map(check, checks, checks.values()))

    stop = deadline(SANITIZER_LIMIT)
    futures = [pool.submit(run_sanitizer, session, tool, stop) for tool in ("memcheck", "racecheck")]
    futures.append(pool.submit(session.run, "streams and graphs in PyTorch", ["pytorch"], stop))
    for future in futures:
        future.result()

    run_comparisons(session, options, end)


def run_comparisons(session, options, end):
    """Run the comparisons one at a time, since their times are published.

    Each is tuned for its share of the remaining time, less what the previous one spent on starting, checking
    and timing. It may overrun that share, at the cost of the later ones.
    """
    overhead = COMPARISON_OVERHEAD
    for position, case in enumerate(options.compare):
        share = (end - time.monotonic()) / (len(options.compare) - position)
        seconds = round(min(options.seconds, max(share - overhead, LEAST_TUNING)))
        deadline = min(time.monotonic() + 2 * share, end)
        result = session.run(f"tune {case}", ["compare", seconds, *case.split()], deadline)
        overhead = max(result.seconds - seconds, COMPARISON_OVERHEAD / 2)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    shipped = sorted(path.stem for path in (ROOT / "operators").glob("*.yaml"))
    add = parser.add_argument
    add("--output", type=Path, default=os.environ.get("OUT") or "build", help="default: $OUT, or build")
    add("--packages", type=Path, default=OFFLINE_PACKAGES, help="an archive of dependencies, if it exists")
    add("--operators", nargs="+", default=shipped, metavar="NAME", help="default: every shipped operator")
    add("--small", action="store_true", help="leave out the operators' default shapes")
    add("--trials", type=int, default=4, help="schedules to check for each operator and shape")
    add("--points", type=int, default=2, help="random schedules for each kind of product; 0: only operators")
    add("--compare", nargs="*", default=COMPARISONS, metavar="CASE", help=f"as in '{COMPARISONS[0]}'")
    add("--seconds", type=float, default=30, help="the most tuning time for each comparison")
    add("--jobs", type=int, default=min(max(os.cpu_count() // 2, 1), 8), help="parts to run at once")
    add("--limit", type=float, default=TOTAL_LIMIT, help="seconds for the whole run")
    return parser.parse_args()


def main():
    options = parse_options()
    end = time.monotonic() + options.limit
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(options.jobs) as pool:
        session = Session(options.output, Path(work))
        set_import_path(options.packages, Path(work))
        try:
            run_stages(session, pool, options, end)
        finally:
            session.stop()
    print(f"The results are in {session.report}, and each part's output is in {session.log}.")
    return 1 if any(result.status == "FAILED" for result in session.results) else 0


if __name__ == "__main__":
    sys.exit(main())
