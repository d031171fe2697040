"""Runs each workload in Pullback and in its peers, checks that they did the same work, and prints the ratios."""

import argparse
import json
import math
import os
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import report
from commands import output_of
from report import TARGETS, Figures, Results, Row

BENCH = Path(__file__).resolve().parent
PYTHON_PEERS = {
    "JAX": ("jax", "jax_workloads.py", set(TARGETS) - {"scalar"}),
    "PyTorch": ("torch", "pytorch_workloads.py", {"fashion", "wide", "conv", "transformer"}),
}
BY_HAND = {"scalar", "housing1", "housing32", "housing506", "pointwise"}


@dataclass
class Runner:
    pullback: Path
    cpp_peers: Path
    environments: Path
    folder: Path
    repetitions: int
    seconds: float
    context: dict[str, str] = field(default_factory=dict)

    def benchmark(self, *command: object) -> Figures:
        """The medians of one Google Benchmark. Memory is that of the first repetition, which starts cold."""
        flags = [f"--benchmark_repetitions={self.repetitions}", f"--benchmark_min_time={self.seconds}"]
        result = json.loads(output_of(*command, *flags, "--benchmark_format=json"))
        runs = [run for run in result["benchmarks"] if run["run_type"] == "iteration"]
        self.context |= result["context"]
        counters = {name: runs[0][name] for name in ("peak_MB", "planning_ms") if name in runs[0]}
        return {"microseconds": statistics.median(run["real_time"] for run in runs), **counters}

    def check_same_work(self, workload: str, peer: str, results: list[float]) -> None:
        ours = [float(word) for word in (self.folder / f"{workload}.results").read_text().split()]
        if len(ours) != len(results) or not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(ours, results)):
            sys.exit(f"{workload}: {peer} did different work.\n  Pullback: {ours}\n  {peer}: {results}")

    def cpp_peer(self, program: str, workload: str, threads: int) -> Figures:
        figures = self.benchmark(self.cpp_peers / program, self.folder, workload, threads)
        self.check_same_work(workload, program, [float(word) for word in self.context["results"].split()])
        return figures

    def floor(self, workload: str, threads: int) -> Figures:
        if workload in BY_HAND:
            return self.cpp_peer("floors", workload, threads)
        billion = self.benchmark(self.cpp_peers / "floors", self.folder, "peak", 1)["microseconds"]
        arithmetic = float((self.folder / f"{workload}.arithmetic").read_text())
        return {"microseconds": arithmetic / 1e9 * billion / (1 if workload == "rnn" else threads)}

    def measure(self, workload: str, threads: int) -> Row:
        row = {
            mode: self.benchmark(self.pullback, f"--benchmark_filter=^{workload}/{mode}/threads:{threads}/")
            for mode in report.MODES
        }
        for peer, (environment, script, workloads) in PYTHON_PEERS.items():
            if workload in workloads:
                python = self.environments / environment / "bin/python"
                arguments = [self.folder, workload, threads, self.repetitions, self.seconds]
                figures = json.loads(output_of(python, BENCH / "peers" / script, *arguments))
                self.check_same_work(workload, peer, figures.pop("results"))
                row[peer] = figures
        if workload != "transformer":
            row["libtorch"] = self.cpp_peer("libtorch_bench", workload, threads)
        if workload.startswith("housing"):
            for loss in ("plain", "jit"):
                row[f"fit/{loss}"] = self.benchmark(self.pullback, f"--benchmark_filter=^fit/{loss}/batch:{workload[7:]}/")
        return row | {"floor": self.floor(workload, threads)}


def keep_better(best: Row, row: Row) -> None:
    for who, figures in row.items():
        best[who] = {name: min(value, best.get(who, figures)[name]) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --peers", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("environments", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--repetitions", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of one repetition")
    parser.add_argument("--rounds", type=int, default=2, help="every side keeps its best median of this many")
    parser.add_argument("--chart", type=Path, help="also write a chart to this SVG file")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(TARGETS):
        parser.error(f"there is no workload {', '.join(unknown)}")

    print("Building the C++ peers", file=sys.stderr)
    cpp_peers = options.build.parent / "peers"
    torch = f"-DTORCH_PREFIX={options.environments}/torch"
    output_of("cmake", "-S", BENCH / "peers", "-B", cpp_peers, "-DCMAKE_BUILD_TYPE=Release", torch)
    output_of("cmake", "--build", cpp_peers, "-j", 2)
    cores = len(os.sched_getaffinity(0))
    results: Results = {workload: {1: {}, cores: {}} for workload in options.workloads or TARGETS}
    with tempfile.TemporaryDirectory() as folder:
        pullback = options.build / "bench/pullback_bench"
        runner = Runner(pullback, cpp_peers, options.environments, Path(folder), options.repetitions, options.seconds)
        output_of(pullback, f"--export={folder}")
        for number in range(1, options.rounds + 1):
            for workload, by_threads in results.items():
                print(f"Round {number}: {workload}", file=sys.stderr)
                for threads, best in by_threads.items():
                    keep_better(best, runner.measure(workload, threads))

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else os.uname().machine}, {cores} cores, {runner.context['simd']}\n")
    print(report.tables(results))
    if options.chart:
        options.chart.write_text(report.chart(results))


main()
