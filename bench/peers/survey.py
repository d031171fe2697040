"""Times the same work in Pullback and in PyTorch, after checking that they agree, and prints the worst ratio first."""

import os

# PyTorch's threads would otherwise spin for 200 ms after each call, into the other side's turn.
os.environ["KMP_BLOCKTIME"] = "3"

import argparse  # noqa: E402
import math  # noqa: E402
import re  # noqa: E402
import secrets  # noqa: E402
import statistics  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from dataclasses import dataclass  # noqa: E402
from pathlib import Path  # noqa: E402

import safetensors.torch  # noqa: E402
import torch  # noqa: E402

import models  # noqa: E402
import survey_cases  # noqa: E402
from survey_cases import Job, Named  # noqa: E402

SIZEABLE = 200  # Microseconds of PyTorch's.


@dataclass
class Row:
    name: str
    mode: str
    note: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class Pullback:
    def __init__(self, *command: object) -> None:
        words = [str(word) for word in command]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *words: object) -> list[str]:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(*words, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"Pullback stopped at: {words}")
        return line.split()


def time_of(work: Callable[[], object], seconds: float) -> float:
    """The least mean time of a batch of calls, in microseconds."""
    end, best, batches, calls = time.perf_counter() + seconds, math.inf, 0, 1
    while batches < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        elapsed = time.perf_counter() - start
        best, batches, calls = min(best, elapsed / calls), batches + 1, calls * (2 if elapsed < 5e-4 else 1)
    return best * 1e6


def measure(pullback: Pullback, name: str, modes: list[str], job: Job, options: argparse.Namespace) -> list[Row]:
    """The sides take turns, and PyTorch has its best number of threads and its best form."""
    cores = len(os.sched_getaffinity(0))
    ours, theirs = dict.fromkeys(modes, math.inf), dict.fromkeys(job.modes, math.inf)
    for round_number in range(options.rounds):
        for mode, forms in job.modes.items():
            for threads in (cores, 1) if round_number == 0 and not options.models else (cores,):
                torch.set_num_threads(threads)
                theirs[mode] = min(theirs[mode], *(time_of(form, options.seconds) for form in forms))
        time.sleep(0.005)
        for mode in modes:
            ours[mode] = min(ours[mode], float(pullback.ask("time", mode, options.seconds)[0]))
    return [Row(name, mode, job.note, ours[mode], theirs.get(mode) or theirs["any"]) for mode in modes]


def print_rows(rows: list[Row]) -> None:
    print(f"{'ratio':>6}{'Pullback µs':>13}{'PyTorch µs':>13}")
    for row in rows:
        print(f"{row.ratio:6.2f}{row.ours:13.1f}{row.theirs:13.1f}  {row.name} {row.mode}  {row.note}")


def print_means(rows: list[Row]) -> None:
    def line(name: str, some: list[Row]) -> str:
        sizeable = [row.ratio for row in some if row.theirs > SIZEABLE] or [math.nan]
        rest = [row.ratio for row in some if row.theirs <= SIZEABLE] or [math.nan]
        losses = sum(ratio < 1 for ratio in sizeable)
        mean = statistics.geometric_mean
        return f"{name:16}{len(sizeable):6}{mean(sizeable):7.2f}{min(sizeable):7.2f}{losses:7}{mean(rest):9.2f}"

    print(f"\nWhere PyTorch takes over {SIZEABLE} µs, and the geometric mean of the rest:")
    print(f"{'':16}{'cases':>6}{'mean':>7}{'worst':>7}{'losses':>7}{'the rest':>9}")
    for family in sorted({row.name.split("/")[0] for row in rows}):
        print(line(family, [row for row in rows if row.name.startswith(family + "/")]))
    print(line("all", rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --survey | --models", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--models", action="store_true", help="whole models, and not single ops")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the cases whose names match")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="for sizes; a new one by default")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, help="for each timing")
    options = parser.parse_args()
    options.seconds = options.seconds or (0.3 if options.models else 0.008)

    rows, faults = [], []
    with tempfile.TemporaryDirectory() as folder:
        pullback = Pullback(options.program, folder, "models" if options.models else options.seed)
        target, *names = pullback.ask("list")
        for number, name in enumerate(names):
            if not re.search(options.only, name):
                continue
            if sys.stderr.isatty():
                print(f"{number + 1} of {len(names)}: {name}\033[K", end="\r", file=sys.stderr)
            modes = pullback.ask("open", number)
            with safetensors.safe_open(f"{folder}/inputs.safetensors", "pt") as file:
                inputs: Named = {key: file.get_tensor(key).clone() for key in file.keys()}
                description = file.metadata() or {}
            torch.set_num_threads(len(os.sched_getaffinity(0)))
            job = (models if options.models else survey_cases).job_of(name, description, inputs)
            pullback.ask("check")
            if fault := job.check(safetensors.torch.load_file(f"{folder}/results.safetensors")):
                faults.append(f"{name} {job.note}: {fault}")
            else:
                rows += measure(pullback, name, modes, job, options)

    print(f"PyTorch {torch.__version__}, {len(os.sched_getaffinity(0))} cores, {target}", end="")
    print("" if options.models else f", seed {options.seed}")
    print_rows(rows if options.models else sorted(rows, key=lambda row: row.ratio))
    if not options.models:
        print_means(rows)
    if faults:
        sys.exit("\nThe two sides disagree:\n" + "\n".join(faults))


main()
