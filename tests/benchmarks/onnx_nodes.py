"""Runs all of ONNX's node tests on compiled kernels, and prints the counts.

    python -m tests.benchmarks.onnx_nodes [PATTERN]

A pattern selects the tests whose names it matches. The exit status is 1 if a result is wrong, or a test
crashes.
"""

import re
import sys
import time
from collections import Counter

from tests.support.onnx_node_tests import PASSED, REFUSED, WRONG, all_cases, verdict


def main(pattern=""):
    counts, refusals, start = Counter(), Counter(), time.perf_counter()
    for case in all_cases():
        if not re.search(pattern, case.name):
            continue
        try:
            outcome, reason = verdict(case)
        except Exception as error:  # One crash must not hide the other results.
            outcome, reason = "crashed", f"{error!r:.300}"
        counts[outcome] += 1
        if outcome == REFUSED:
            refusals[reason.partition(":")[0]] += 1
        elif outcome != PASSED:
            print(f"{outcome}: {case.name}: {reason}", flush=True)
    print("Refused:", ", ".join(f"{name} {count}" for name, count in refusals.most_common()) or "none")
    totals = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    print(f"Of {counts.total()} tests, in {time.perf_counter() - start:.0f} s: {totals}.")
    return int(bool(counts[WRONG] or counts["crashed"]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
