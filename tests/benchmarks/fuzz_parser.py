"""Coverage-guided fuzzing of the operator parser, from the bytes of a file to a hashed `Operator`.

    pip install atheris
    python -m tests.benchmarks.fuzz_parser FOLDER --cpu-seconds 600

A finding is an exception other than a `UserError`, or an input that takes over 10 s of CPU time. Each kind of
finding is saved in FOLDER, and the status is then 1. FOLDER also keeps the corpus, from which the next run
continues. `--replay` only reads that corpus, as for `coverage run --source=pipeline/language -m ...`.
"""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from importlib import import_module
from pathlib import Path

CPU_SECONDS_FOR_ONE_INPUT = 10
EXTRA_SEEDS = [
    """shape: {T: 8, D: 4, S: 2}
dynamic: {T: [2, 64], S: [0, 2]}
inputs: {Cache: [T, D], New: [S, D], Pos: {shape: [], dtype: int32, range: [0, T]}}
compute: |
  Out[t:T, d:D] = New[t - Pos, d] if Pos <= t < Pos + S else Cache[t, d]
  Y[d:D] = sum(Out[t, d] for t in range(Pos + 1))
outputs: [Out, Y]
inplace: {Out: Cache}
""",
    """shape: &s {M: 5, NNZ: 9}
dynamic: {NNZ: [0, 99]}
inputs:
  Data: {shape: [NNZ], constant: true}
  Ptr: {shape: [M + 1], dtype: int32, offsets: NNZ}
compute: |
  Y[i:M] = max(Data[e] for e in range(Ptr[i], Ptr[i + 1]) if Data[e] > 0)
  Z[i:M] = argmin(Y[k] for k in range(i, M))
outputs: [Y, Z]
""",
    """dtype: uint16
shape: {N: 6}
inputs: {X: [N], Mask: {shape: [N], dtype: bool}}
compute: |
  P[i:N + 2] = X[min(max(i - 1, 0), N - 1)] << 1 ^ ~X[abs(i - 2)]
  Y[()] = prod(int16(round(sin(P[k] ** 1.5))) for k in range(0, N, 2) if Mask[k] and not isnan(P[k] / 2))
outputs: Y
""",
]
NUMBERS = """0 1 2 3 -1 -2 7 63 64 255 256 65536 2**31 2**62 2**63 2**64 10**30 10**400 0.0 0.5 -0.0 1e-320
1e39 1e308 1e999 inf -inf""".split()  # noqa: SIM905
ODDITIES = """nan True False None ... 1j 'a' b'a' f'{i}' () [] {} \u00e9 \u00b5 \U0001d40d null true ~ .inf
.nan 0x10 010 @ is in := , &s *s !!str""".split()  # noqa: SIM905
ATOMS = NUMBERS + ODDITIES
OPERATORS = "+ - * / // % ** & | ^ << >> < <= == != > >= and or".split()  # noqa: SIM905
KEYS = "doc dtype shape dynamic inputs constants compute outputs inplace range constant offsets <<".split()  # noqa: SIM905
LINES = """dynamic: {{{0}: [{2}, {3}]}}
dynamic: {{{0}: [0, 9], {1}: [1, 99]}}
inplace: {{{0}: {1}}}
constants: [{0}]
dtype: {4}
  {0}2: {{shape: [{1} + 1], dtype: {4}, offsets: {2}}}
  {0}3: {{shape: [{1}], dtype: {4}, range: [{2}, {3}]}}
  assert {2} < {3}
  {0} = {2}
  {0}2[{1}:{2}] = {3}""".split("\n")  # noqa: SIM905
TOKEN = re.compile(r"\w+(?:\.\d+)?|\*\*|//|<<|>>|[<>=!]=|\S")
TERM = re.compile(r"\w+\[[^\[\]:]*\]|\w+\([^()]*\)")
NAME = re.compile(r"\b(?!(?:for|in|if|else|and|or|not|assert)\b)\w+\b(?![\[(:.]| in | = )")


class Mutator:
    """Changes whole tokens and terms, because few changes of single bytes get past the two syntaxes.

    Most of the corpus is refused early, so half of the changes start from an input that was accepted.
    """

    def __init__(self, seeds, accepted, functions, types, mutate_bytes):
        self.accepted = accepted
        self.lines = [line for seed in seeds for line in seed.splitlines()]
        self.functions, self.types, self.mutate_bytes = functions, types, mutate_bytes

    def __call__(self, data, most_bytes, seed):
        rng = random.Random(seed)
        if self.accepted and rng.random() < 0.5:
            data = rng.choice(self.accepted)
        if rng.random() < 0.15:
            return self.mutate_bytes(data, most_bytes)
        text = data.decode(errors="replace")
        change = rng.choices([self.change_term, self.change_token, self.change_line], [5, 2, 2])[0]
        return change(text, rng).encode()[:most_bytes]

    def change_term(self, text, rng):
        formula = max(text.find("compute"), 0) if rng.random() < 0.8 else 0
        terms = [*TERM.finditer(text, formula), *NAME.finditer(text, formula)] or [re.search("$", text)]
        term = rng.choice(terms)
        nearby = [
            x[0] for x in terms if "\n" not in text[min(x.start(), term.start()) : max(x.end(), term.end())]
        ]
        choices = [ATOMS, NUMBERS, NUMBERS, *[nearby or ATOMS] * 3]
        a, (b, c) = term[0], (rng.choice(rng.choice(choices)) for _ in range(2))
        operator, function = rng.choice(OPERATORS), rng.choice(self.functions + self.types)
        reducer = rng.choice(["sum", "prod", "max", "min", "argmax", "argmin"])
        loop = rng.choice([f"range({b})", f"range({b}, {c})", f"range({c}, {b}, {rng.choice(ATOMS)})"])
        loop += rng.choice(["", f" if {c} {operator} q"])
        new = rng.choice(
            [
                b,
                f"({a} {operator} {b})",
                f"({b} {operator} {a})",
                f"({rng.choice(['-', '~', 'not ', '+'])}{a})",
                f"{function}({a})",
                f"{function}({a}, {b})",
                f"({a} if {b} {operator} {c} else {rng.choice([b, 0])})",
                f"{reducer}({a} for {rng.choice('ijkq')} in {loop})",
                f"{f'{function}({b} {operator} ' * (depth := rng.choice([2, 5, 20, 70]))}{a}{')' * depth}",
            ]
        )
        return text[: term.start()] + new + text[term.end() :]

    def change_token(self, text, rng):
        token = rng.choice(list(TOKEN.finditer(text)) or list(re.finditer("$", text)))
        same_kind = [words for words in (OPERATORS, KEYS, self.functions, self.types) if token[0] in words]
        new = rng.choice(rng.choice(same_kind or [ATOMS, ATOMS, ["", token[0]]]))
        if rng.random() < 0.2:
            return re.sub(rf"\b{re.escape(token[0])}\b", lambda _: new, text)
        return text[: token.start()] + new + text[token.end() :]

    def change_line(self, text, rng):
        lines, names = text.split("\n"), re.findall(r"\b[A-Z]\w*", text) or ["N"]
        values = rng.choices([*ATOMS, *names], k=2)
        written = rng.choice(LINES).format(*rng.choices(names, k=2), *values, rng.choice(self.types))
        at = rng.randrange(len(lines))
        lines[at : at + rng.randrange(2)] = rng.choice(
            [[written], [written], [], [rng.choice(self.lines)], [rng.choice(lines)]]
        )
        return "\n".join(lines)


class TooSlow(BaseException):
    """No `except Exception` in the parser can swallow this."""


def too_slow(*_):
    raise TooSlow


class Session:
    def __init__(self, folder, cpu_seconds, replays):
        self.folder, self.cpu_seconds, self.replays = folder, cpu_seconds, replays
        self.file = Path(tempfile.mkdtemp(dir=folder), "fuzzed.yaml")
        self.counts, self.slowest, self.start = Counter(), 0.0, time.process_time()
        self.accepted = []
        signal.signal(signal.SIGPROF, too_slow)

    def read(self, data):
        from pipeline import language
        from pipeline.base.errors import UserError

        self.file.write_bytes(data)
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_FOR_ONE_INPUT)
        try:
            op = language.load_operator(self.file)
            language.structural_hash(op), language.flops(op)
            self.counts["accepted"] += 1
            self.accepted.append(data)
        except UserError:
            self.counts["refused"] += 1
        except (Exception, TooSlow) as error:
            self.keep(data, error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        self.slowest = max(self.slowest, time.process_time() - start)
        if time.process_time() - self.start > self.cpu_seconds:
            self.finish()

    def keep(self, data, error):
        self.counts["findings"] += 1
        place = traceback.extract_tb(error.__traceback__)[-1]
        path = self.folder / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}.yaml"
        if not path.exists() or len(data) < path.stat().st_size:
            path.write_bytes(data)
            path.with_suffix(".txt").write_text("".join(traceback.format_exception(error, limit=-12)))

    def finish(self):
        counts, seconds = self.counts, time.process_time() - self.start
        print(
            f"{counts.total():,} inputs in {seconds:.0f} s of CPU time: {counts['accepted']:,} accepted, "
            f"{counts['refused']:,} refused, {counts['findings']:,} findings. Slowest: {self.slowest:.1f} s.",
            flush=True,
        )
        self.file.unlink()
        self.file.parent.rmdir()
        if not self.replays:
            os._exit(bool(counts["findings"]))  # libFuzzer would report an ordinary exit as a crash.
        sys.exit(bool(counts["findings"]))


def fuzz(session, corpus):
    import atheris

    with atheris.instrument_imports(include=["pipeline"]):
        import_module("pipeline.language")
    seeds = [path.read_text() for path in sorted(Path(__file__).parents[2].glob("operators/*.yaml"))]
    seeds += EXTRA_SEEDS
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_text(seed)
    functions = [*import_module("pipeline.base.functions").BUILTINS, "min", "max", "abs", "sum", "range"]
    types = list(import_module("pipeline.base.dtypes").BITS)
    words = [*ATOMS, *OPERATORS, *functions, *types, *(f"{key}: " for key in KEYS), " for ", " if ", " else "]
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    (dictionary := session.folder / "dictionary").write_text("".join(f'"{word}"\n' for word in escaped))
    # libFuzzer's own limit is in real time. It only ends a hang inside C code, where no signal handler runs.
    options = [f"-dict={dictionary}", f"-artifact_prefix={session.folder}{os.sep}", "-timeout=600"]
    atheris.Setup(
        [sys.argv[0], str(corpus), "-max_len=4096", "-mutate_depth=1", *options],
        session.read,
        custom_mutator=Mutator(
            seeds, session.accepted, functions, types, lambda *given: atheris.Mutate(*given)
        ),
    )
    session.start = time.process_time()
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpu-seconds", type=float, default=600)
    parser.add_argument("--replay", action="store_true")
    options = parser.parse_args()
    (corpus := options.folder / "corpus").mkdir(parents=True, exist_ok=True)
    session = Session(options.folder, options.cpu_seconds, options.replay)
    if not options.replay:
        fuzz(session, corpus)
    for path in corpus.iterdir():
        session.read(path.read_bytes())
    session.finish()


if __name__ == "__main__":
    main()
