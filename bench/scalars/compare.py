"""Times the scalar workloads in Pullback, Adept, Stan Math and CppAD, checks them against forward mode, and prints the ratios."""

import argparse
import json
import math
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from commands import output_of  # noqa: E402

TOOLS = ["gradient", "jit", "lanes", "Adept", "Stan", "CppAD"]
# For real::gradient against the faster of Adept and Stan, and for real::jit against the fastest of the three.
TARGETS = {"scalar": (1, 1), "burgers": (2.2, 4), "rk4": (2.2, 6), "mlp": (2, 4), "kalman": (2, 6)}
WORKLOADS = [*TARGETS, "branches", "dynamic", "long"]
LANES_TARGET = 3


def ratio(value: float, target: float | None) -> str:
    return f"{value:.1f}" + ("" if target is None else f" ({target}{', missed' if value < target else ''})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench --scalars", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("environments", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="every side keeps its best time of this many")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}")

    print("Building the scalar peers", file=sys.stderr)
    peers = options.build.parent / "scalar_peers"
    output_of("cmake", "-S", HERE, "-B", peers, f"-DPEERS={options.environments}/scalar")
    output_of("cmake", "--build", peers, "-j", 2)
    programs = [options.build / "bench/pullback_scalars", peers / "adept", peers / "stan", peers / "cppad"]

    print(f"| µs | {' | '.join(TOOLS)} | gradient's lead | jit's lead | lanes over jit |\n| --- |{' ---: |' * (len(TOOLS) + 3)}")
    for workload in options.workloads or WORKLOADS:
        best: dict[str, float] = {}
        for _ in range(1 if workload == "long" else options.rounds):
            flags = [f"--benchmark_filter=^{workload}/", "--benchmark_min_time=0.05", "--benchmark_format=json"]
            outputs = [json.loads(text) for program in programs if (text := output_of(program, *flags))]
            runs = {run["name"].split("/")[1]: run for output in outputs for run in output["benchmarks"]}
            for tool, run in runs.items():
                for result in ("value", "slope"):
                    if not math.isclose(run[result], runs["forward"][result], rel_tol=1e-8):
                        sys.exit(f"{workload}: {tool} gives the {result} {run[result]}, and forward mode {runs['forward'][result]}")
                best[tool] = min(run["real_time"], best.get(tool, math.inf))
        tapes = min(best.get("Adept", math.inf), best["Stan"])
        of_gradient, of_jit = TARGETS.get(workload, (None, None))
        leads = [
            ratio(tapes / best["gradient"], of_gradient),
            ratio(min(tapes, best["CppAD"]) / best["jit"], of_jit),
            ratio(best["jit"] / best["lanes"], LANES_TARGET if workload in TARGETS else None),
        ]
        times = [f"{float(f'{best[tool]:.3g}'):,g}" if tool in best else "" for tool in TOOLS]
        print(f"| {' | '.join([workload, *times, *leads])} |", flush=True)


main()
