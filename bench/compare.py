"""Runs each workload in Pullback and in its peers, checks that they did the same work, and prints a table of ratios."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import report
from report import TARGETS, Row

BENCH = Path(__file__).resolve().parent
ENVIRONMENTS = {"torch": ["pytorch-cpu=2.13"], "jax": ["jax=0.10", "jaxlib=*=cpu*"]}
PYTHON_PEERS = {
    "JAX": ("jax", "jax_workloads.py", set(TARGETS) - {"scalar"}),
    "PyTorch": ("torch", "pytorch_workloads.py", {"fashion", "wide"}),
}


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def install_peers(home: Path, build: Path) -> None:
    for name, packages in ENVIRONMENTS.items():
        if (home / name / "bin/python").exists():
            continue
        installer = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
        if installer is None:
            sys.exit("The peers come from conda-forge. Install micromamba, mamba or conda, and run this again.")
        print(f"Installing {' '.join(packages)} in {home / name}", file=sys.stderr)
        output_of(installer, "create", "-y", "-p", home / name, "--override-channels", "-c", "conda-forge", *packages)
    print("Building the libtorch workloads", file=sys.stderr)
    output_of("cmake", "-S", BENCH / "peers", "-B", build, "-DCMAKE_BUILD_TYPE=Release", f"-DTORCH_PREFIX={home}/torch")
    output_of("cmake", "--build", build)


@dataclass
class Runner:
    pullback: Path
    libtorch: Path
    peers: Path
    folder: Path
    repetitions: int
    seconds: float
    context: dict[str, Any] = field(default_factory=dict)

    def benchmark(self, *command: object) -> tuple[dict[str, Any], dict[str, Any]]:
        """One Google Benchmark's median, and its context."""
        flags = [f"--benchmark_repetitions={self.repetitions}", f"--benchmark_min_time={self.seconds}"]
        result = json.loads(output_of(*command, *flags, "--benchmark_format=json"))
        runs = [run for run in result["benchmarks"] if run["run_type"] == "iteration"]
        median = {"microseconds": statistics.median(run["real_time"] for run in runs)}
        return median | {"peak_MB": runs[0].get("peak_MB")}, result["context"]

    def check_same_work(self, workload: str, peer: str, results: list[float]) -> None:
        ours = [float(word) for word in (self.folder / f"{workload}.results").read_text().split()]
        if len(ours) != len(results) or not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(ours, results)):
            sys.exit(f"{workload}: {peer} did different work.\n  Pullback: {ours}\n  {peer}: {results}")

    def measure(self, workload: str, threads: int) -> Row:
        row: Row = {}
        for mode in ["eager"]:
            name = f"^{workload}/{mode}/threads:{threads}/"
            row[mode], self.context = self.benchmark(self.pullback, f"--benchmark_filter={name}")
        row["libtorch"], context = self.benchmark(self.libtorch, self.folder, workload, threads)
        self.check_same_work(workload, "libtorch", [float(word) for word in context["results"].split()])
        for peer, (environment, script, workloads) in PYTHON_PEERS.items():
            if workload in workloads:
                python = self.peers / environment / "bin/python"
                arguments = [self.folder, workload, threads, self.repetitions, self.seconds]
                row[peer] = json.loads(output_of(python, BENCH / "peers" / script, *arguments))
                self.check_same_work(workload, peer, row[peer].pop("results"))
        return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --peers", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--repetitions", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of one repetition")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(TARGETS):
        parser.error(f"there is no workload {', '.join(unknown)}")

    peers = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pullback/peers"
    libtorch = options.build.parent / "libtorch"
    install_peers(peers, libtorch)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        pullback = options.build / "bench/pullback_bench"
        runner = Runner(pullback, libtorch / "libtorch_bench", peers, Path(folder), options.repetitions, options.seconds)
        output_of(pullback, f"--export={folder}")
        for workload in options.workloads or TARGETS:
            print(f"Timing {workload}", file=sys.stderr)
            results[workload] = {n: runner.measure(workload, n) for n in sorted({1, len(os.sched_getaffinity(0))})}
    print(report.tables(results, runner.context))


main()
